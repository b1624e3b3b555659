"""The Markdown lists that several messages share: cells, failures and advice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import assert_never

from jaxwatch_core.advice.findings import Finding
from jaxwatch_core.github.markdown import card_lines, code, code_list, link, paragraphs
from jaxwatch_core.github.triage import TriagedFailure
from jaxwatch_core.model.held_back import HeldBack, distinct
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.statuses import Tone, status_style

RunUrl = Callable[[int], str | None]  # gives a run's page, or None if the service has no public address
MOST_GROUPS = 15
_MOST_TESTS = 5
_MOST_JOBS = 5
_MOST_CELLS = 3


def _emoji(tone: Tone) -> str:
    """GitHub's Markdown has no colours, so an emoji stands in for one."""
    match tone:
        case Tone.GOOD:
            return "✅"
        case Tone.BAD:
            return "❌"
        case Tone.WARN:
            return "🔁"
        case Tone.BUSY:
            return "⏳"
        case Tone.ODD | Tone.INFO | Tone.IDLE:
            return "⚠️"
    assert_never(tone)


def cell_line(title: str, status: Status | None, reason: str, url: str | None) -> str:
    """Returns one cell's list item. It gives the reason only if the cell could not be tested."""
    style = status_style(status)
    line = f"- {_emoji(style.tone)} {link(code(title), url)} {style.word}"
    if reason and status and not (status.is_green or status.is_red):
        return f"{line}: {code(reason)}"
    return line


def held_back_lines(held_back: Iterable[HeldBack]) -> Iterator[str]:
    """Gives a warning, as a paragraph, for each `latest` that is not the newest release."""
    return paragraphs(f"⚠️ **Warning:** {code(held)}" for held in distinct(held_back)[:MOST_GROUPS])


def failure_lines(failures: Sequence[TriagedFailure]) -> Iterator[str]:
    """Lists failures grouped by culprit and error, with the largest group first."""
    groups: dict[object, list[TriagedFailure]] = {}
    for triaged in failures:
        change = triaged.culprit.change if triaged.culprit else None
        groups.setdefault((change, triaged.failure.symptom), []).append(triaged)
    for group in sorted(groups.values(), key=len, reverse=True)[:MOST_GROUPS]:
        yield f"- {code(group[0].failure.headline)}{_where(group[0])}"
        yield from (f"  {line}" for line in _group_details(group))
    if len(groups) > MOST_GROUPS:
        yield f"- And {count(len(groups) - MOST_GROUPS, 'more cause')}."


def _where(triaged: TriagedFailure) -> str:
    """Returns the words after an error, which link to its line and to its log."""
    frame, links, words = triaged.failure.project_frame, triaged.checked.links, ""
    if frame:
        page = links.file(frame.path)
        words += f" at {link(code(f'{frame.path}:{frame.line}'), page and f'{page}#L{frame.line}')}"
    return f"{words} ({link('log', links.log)})" if links.log else words


def _group_details(group: Sequence[TriagedFailure]) -> Iterator[str]:
    first = group[0]
    if first.culprit:
        card = culprit_card(first.culprit)
        issue = first.checked.links.issues.get(first.culprit.cause_name)
        yield f"- Culprit: **{code(card.title)}**" + (f", tracked in #{issue}" if issue else "")
        yield from card_lines(card.remedies)
    if first.changes:
        yield f"- Changed in between: {code_list(first.changes)}"
    yield f"- Tests: {code_list((triaged.failure.test for triaged in group), _MOST_TESTS)}"
    yield f"- Cells: {code_list((triaged.checked.cell.title for triaged in group), _MOST_CELLS)}"


def advice_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings[:MOST_GROUPS]:
        yield _finding_line(finding)
        if finding.kind == "stopped_tests":
            yield f"  - {_tests_of(finding)}"
    if len(findings) > MOST_GROUPS:
        yield f"- And {len(findings) - MOST_GROUPS:,} more."


def _finding_line(finding: Finding) -> str:
    line = f"- {code(finding.title)}"
    if finding.line:
        line += f" at {code(finding.line)}"
    jobs = dict.fromkeys(str(evidence.job) for evidence in finding.evidence[:_MOST_JOBS])
    if jobs:
        line += f" (jobs {', '.join(jobs)})"
    return line


def _tests_of(finding: Finding) -> str:
    shown = finding.tests[:_MOST_TESTS]
    if finding.test_total == len(shown):
        return code_list(shown)
    return f"{code_list(shown)} {and_more(len(shown), finding.test_total)}"
