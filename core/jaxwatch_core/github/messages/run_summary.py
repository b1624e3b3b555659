"""The job summary that `jaxwatch run` writes under GitHub Actions."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.findings import Severity
from jaxwatch_core.github.markdown import code, document, paragraphs
from jaxwatch_core.github.messages.culprits import culprit_lines
from jaxwatch_core.github.messages.lists import MOST_GROUPS, advice_lines, cell_line, held_back_lines
from jaxwatch_core.github.messages.remedies import diff_lines, fix_lines, no_site
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.ending_groups import group_endings
from jaxwatch_core.reports.headlines import after_change
from jaxwatch_core.reports.remedy_rows import fix_headline
from jaxwatch_core.views.runs import RunView

_SUMMARY_BYTES = 1_000_000  # GitHub drops a summary of more than 1 MiB
_DIFF_BYTES = 100_000


def run_summary(runs: Sequence[RunView]) -> str:
    """Returns the summary in Markdown: the warnings, every culprit's card with its fix, and each run's results."""
    lines = ["## jaxwatch", *held_back_lines(held for run in runs for held in run.held_back)]
    for run in runs:
        lines += _culprit_sections(run)
    for run in runs:
        lines += _run_section(run)
    return document(lines, limit=_SUMMARY_BYTES) + "\n"


def _culprit_sections(run: RunView) -> Iterator[str]:
    for culprit in run.culprits:
        yield ""
        yield f"### Culprit: {code(culprit.change)}{after_change(culprit.change, culprit.effect)} {code(run.project)}"
        shown = culprit.but(remedies=()) if run.fix else culprit
        yield from (*culprit_lines(shown), *diff_lines(shown.remedies, no_site, _DIFF_BYTES))
    if run.fix:
        yield from ("", f"### {code(run.project)}: {fix_headline(run.fix)}", *fix_lines(run, no_site, _DIFF_BYTES))


def _run_section(run: RunView) -> Iterator[str]:
    yield from ("", f"### {code(run.project)} at {code(run.revision or 'no revision')}")
    if run.partial:
        yield from ("This run is partial: it has only some of the tests.", "")
    for cell in run.cells:
        remark = f" ({code(cell.bounds_remark)})" if cell.bounds_remark else ""
        yield cell_line(cell.title, cell.status, cell.reason, None) + remark
    yield from _error_lines(run)
    yield from paragraphs(f"No culprit: {code(note)}" for search in run.searches for note in search.notes)
    for ending in group_endings(run.ended):
        yield from ("", f"{ending.heading}: {code(ending.subject)}. {code(ending.summary, 1000)}")
    findings = run.advice.findings if run.advice else ()
    urgent = [finding for finding in findings if finding.severity is not Severity.NOTE]
    if urgent:
        yield from ("", "Advice:", "", *advice_lines(urgent))


def _error_lines(run: RunView) -> Iterator[str]:
    if run.errors:
        yield from ("", "Errors:", "")
    for group in run.errors[:MOST_GROUPS]:
        retried = ", passed on a retry" if group.outcome is Outcome.FLAKY else ""
        yield f"- {code(group.example.error)} ({count(group.test_count, 'test')}{retried})"
    if run.error_count > MOST_GROUPS:
        yield f"- And {count(run.error_count - MOST_GROUPS, 'more error')}."
