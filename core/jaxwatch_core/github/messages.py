"""The words of comments, issues and notifications."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from jaxwatch_core.advice.findings import Finding
from jaxwatch_core.advice.merge import CommitAdvice
from jaxwatch_core.github.commands import CommandMistake
from jaxwatch_core.github.markdown import card_lines, code, document, link, one_line, some
from jaxwatch_core.github.triage import Checked, Fault, Gone, Sorted, triage
from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.regressions.ending_wording import held_back
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.ending_groups import EndingGroup, group_endings
from jaxwatch_core.reports.headlines import after_change, issue_headline
from jaxwatch_core.views.runs import RunView

RunUrl = Callable[[int], str | None]
_MOST_GROUPS, _MOST_TESTS, _MOST_CELLS = 15, 5, 100
_GLYPHS = {"passed": "✅", "flaky": "🔁", "failed": "❌", "crashed": "❌", "timed_out": "❌", None: "⏳"}
_HEADINGS = {
    Fault.PULL_REQUEST: "Caused by this pull request",
    Fault.UPSTREAM: "Caused by an upstream release",
    Fault.BASE: "Already failing on the base",
    Fault.DIFFERENT: "Failing on the base too, but differently",
    Fault.FLAKY: "Flaky",
    Fault.OTHER_PACKAGES: "Failed, and then passed on other packages",
    Fault.UNKNOWN: "Not compared with the base",
}
_GONE_HEADINGS = {
    RegressionState.FIXED: "Fixed by this pull request",
    RegressionState.CAPPED: "Failing on the base, and capped here",
    RegressionState.KNOWN: "Failing on the base, and accepted as known here",
    RegressionState.NO_LONGER_RUN: "Failing on the base, and no longer run here",
}


def listed(names: Iterable[object], most: int = 20) -> str:
    return some([code(name, 150) for name in dict.fromkeys(names)], most)


def _cell_line(title: str, status: str | None, reason: str, url: str | None) -> str:
    glyph = _GLYPHS.get(status, "⚠️")
    why = f": {code(reason)}" if reason and status not in _GLYPHS else ""
    return f"- {glyph} {link(code(title), url)} {(status or 'running').replace('_', ' ')}{why}"


def failure_lines(failures: Sequence[Sorted]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Sorted]] = {}
    for one in failures:
        groups.setdefault((str(one.culprit.change) if one.culprit else "", one.failure.symptom), []).append(one)
    for group in sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]:
        first = group[0]
        yield f"- {code(first.failure.headline)}"
        if culprit := first.culprit:
            card = culprit_card(culprit)
            yield f"  - Culprit: **{code(card.title)}**"
            yield from (f"  {line}" for line in card_lines(card.remedies))
        if first.changes:
            yield f"  - Changed in between: {listed(first.changes)}"
        yield f"  - Tests: {listed((one.failure.test for one in group), _MOST_TESTS)}"
        yield f"  - Cells: {listed((one.checked.cell.title for one in group), 3)}"
    if len(groups) > _MOST_GROUPS:
        yield f"- And {count(len(groups) - _MOST_GROUPS, 'more cause')}."


def _advice_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for one in findings[:_MOST_GROUPS]:
        jobs = ", ".join(str(job) for job in dict.fromkeys(proof.job for proof in one.evidence[:_MOST_TESTS]))
        yield f"- {code(one.title)}" + (f" at {code(one.line)}" if one.line else "") + f" (jobs {jobs})" * bool(jobs)
        if one.kind == "stopped_tests":
            shown = one.tests[:_MOST_TESTS]
            rest = "" if one.test_total == len(shown) else f" {and_more(len(shown), one.test_total)}"
            yield f"  - {listed(shown)}{rest}"
    if len(findings) > _MOST_GROUPS:
        yield f"- And {len(findings) - _MOST_GROUPS:,} more."


def _advice_sections(advice: Sequence[CommitAdvice]) -> Iterator[str]:
    for heading, findings in (
        ("New warnings", [finding for one in advice for finding in one.new]),
        ("Standing advice", [finding for one in advice for finding in one.standing]),
    ):
        yield from ["", f"#### {heading}", *_advice_lines(findings)] * bool(findings)


def _gone_sections(gone: Sequence[Gone]) -> Iterator[str]:
    for state, heading in _GONE_HEADINGS.items():
        if own := [failure for failure in gone if failure.state is state]:
            yield from ("", f"#### {heading}", listed(failure.test for failure in own))
            if caps := list(dict.fromkeys(cap for failure in own for cap in failure.caps)):
                yield f"- This pull request gets {code(held_back(caps))}."


def commit_report(
    cells: Sequence[Checked],
    sha: str,
    headline: str,
    notes: Sequence[str],
    run_url: RunUrl,
    is_pull: bool,
    advice: Sequence[CommitAdvice] = (),
) -> str:
    found = triage(cells)
    lines = [f"### jaxwatch at {sha[:10]}: {headline}", *(line for note in notes for line in ("", note))]
    faults = {one.fault for one in found.failures} - {Fault.FLAKY, Fault.OTHER_PACKAGES}
    if is_pull and faults and not faults & {Fault.PULL_REQUEST, Fault.DIFFERENT, Fault.UNKNOWN}:
        lines += ["", "**No failure is this pull request's own.**"]
    for fault, heading in _HEADINGS.items():
        if failures := [one for one in found.failures if one.fault is fault]:
            if fault is Fault.UNKNOWN and (not is_pull or any(one.checked.base_is_running for one in failures)):
                heading = "Failing, while the base runs for comparison" if is_pull else "Failing"
            lines += ["", f"#### {heading}", *failure_lines(failures)]
    for culprit in {
        one.cause: one for cell in cells for one in cell.culprits if not is_pull or one.kind == "project"
    }.values():
        lines += ["", f"#### Culprit: {code(culprit.change)}", *culprit_lines(culprit)]
    no_culprit = list(dict.fromkeys(note for cell in cells for note in cell.notes))
    for note in no_culprit[:_MOST_TESTS]:
        lines += ["", f"No culprit: {code(note)}"]
    if len(no_culprit) > _MOST_TESTS:
        lines += ["", f"And {count(len(no_culprit) - _MOST_TESTS, 'more failure')} with no culprit."]
    lines += _gone_sections(found.gone)
    lines += _advice_sections(advice)
    worst_first = sorted(cells, key=lambda one: bool(one.result and one.result.status.is_green))
    lines += ["", "#### Cells"] * bool(cells)
    for one in worst_first[:_MOST_CELLS]:
        status, reason = (one.result.status, one.result.reason) if one.result else (None, "")
        lines.append(_cell_line(one.cell.title, status, reason, run_url(one.run)))
    return document([*lines, *[f"- And {len(cells) - _MOST_CELLS:,} more."] * (len(cells) > _MOST_CELLS)])


def _did(culprit: Culprit) -> str:
    return after_change(culprit.change, culprit.effect)


def culprit_lines(culprit: Culprit) -> list[str]:
    return list(card_lines(culprit_card(culprit, most_tests=20).rows))


def issue_title(culprit: Culprit) -> str:
    return one_line(issue_headline(culprit), 200)


def issue_body(culprit: Culprit, cells: Sequence[str], ending: EndingGroup | None, url: str | None) -> str:
    lines = [f"**{ending.heading}.** {code(ending.summary, 1000)}", ""] if ending else []
    lines += [
        f"{link(code(culprit.change), url)}{_did(culprit)} {count(len(culprit.tests), 'test')}.",
        "",
        *culprit_lines(culprit),
    ]
    return document([*lines, f"- Cells: {listed(cells)}"])


def notification(culprit: Culprit, ending: EndingGroup | None, url: str | None) -> str:
    """In Slack's markup, where only these three characters can make a mention or a link."""
    advice = one_line(culprit.error, 300) + (f"\nPin {culprit.pin}" if culprit.pin else "")
    if ending:
        advice = f"{ending.heading}. {one_line(ending.summary, 1000)}"
    tests = count(len(culprit.tests), "test")
    text = f"{culprit.change}{_did(culprit)} {tests} in {culprit.project}.\n{advice}"
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b") + (
        f"\n{url}" if url else ""
    )


def mistake_reply(mistake: CommandMistake, settings: CommandSettings) -> str:
    meant = f" Did you mean {code(mistake.meant)}?" if mistake.meant else ""
    return f"Nothing was started: {code(mistake.word, 100)} {mistake}.{meant} See {code(f'{settings.word} help')}."


def help_reply(settings: CommandSettings, suites: Collection[str], tags: Collection[str]) -> str:
    word, groups = settings.word, dict[str, list[str]]()
    for tag in tags:
        groups.setdefault(settings.group_of(tag.lower()), []).append(code(tag))
    usage = {
        word: "runs the default suites"
        + (f" ({', '.join(map(code, settings.defaults))})" if settings.defaults else ""),
        f"{word} TAG SUITE …": "runs the suites that match one word of each group below",
        f"{word} jax==0.6.2 flax==latest gpu": "adds pins and accelerators",
        f"{word} retry": "runs again what did not pass",
        f"{word} bisect": "searches for the cause of the failures",
        f"{word} cancel": "stops what is running",
    }
    lines = [f"- {code(form)} {does}" for form, does in usage.items()]
    lines += ["", "Groups:", "", *(f"- {code(name)}: {some(words, 50)}" for name, words in groups.items())]
    return document([*lines, f"- `suites`: {listed(suites, 50)}"])


def _error_lines(run: RunView) -> Iterator[str]:
    if run.errors:
        yield from ("", "Errors:", "")
    for group in run.errors[:_MOST_GROUPS]:
        retried = ", passed on a retry" if group.outcome is Outcome.FLAKY else ""
        yield f"- {code(group.example.error)} ({count(group.test_count, 'test')}{retried})"
    if run.error_count > _MOST_GROUPS:
        yield f"- And {count(run.error_count - _MOST_GROUPS, 'more error')}."


def run_summary(runs: Sequence[RunView]) -> str:
    """For the job summary of GitHub Actions."""
    lines = ["## jaxwatch"]
    for run in runs:
        for culprit in run.culprits:
            lines += [
                "",
                f"### Culprit: {code(culprit.change)}{_did(culprit)} {code(run.project)}",
                *culprit_lines(culprit),
            ]
    for run in runs:
        lines += ["", f"### {code(run.project)} at {code(run.revision or 'no revision')}"]
        lines += [_cell_line(cell.title, cell.status, cell.reason, None) for cell in run.cells]
        lines += _error_lines(run)
        lines += [
            line for search in run.searches for note in search.notes for line in ("", f"No culprit: {code(note)}")
        ]
        for ending in group_endings(run.ended):
            lines += ["", f"{ending.heading}: {code(ending.subject)}. {code(ending.summary, 1000)}"]
        if due := [one for one in run.advice.findings if one.severity != "note"] if run.advice else []:
            lines += ["", "Advice:", "", *_advice_lines(due)]
    return document(lines, limit=1_000_000) + "\n"
