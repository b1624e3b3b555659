"""The comment on an upstream's pull request: which projects it would break, and which suites were not run."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import assert_never

from jaxwatch_core.github.downstream import Downstream, Suite, WhyNotRun, cells_not_run
from jaxwatch_core.github.markdown import code, code_list, document, link, paragraphs, section
from jaxwatch_core.github.messages.downstream_names import scan_lines
from jaxwatch_core.github.messages.lists import RunUrl, failure_lines
from jaxwatch_core.github.triage import Attribution, CheckedCell, triage
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.reports.ecosystem import ProjectScan

HIDDEN_PROJECTS = "Projects that are not known to be public are left out. `github.public: true` declares one public."
_MOST_CELLS = 3


class _Heading(StrEnum):
    """The comment's sections, in their order."""

    WOULD_BREAK = "Would break"
    MISSED_BY_TESTS = "No test breaks, but a removed name is used"
    NOT_COMPARED = "Could not be compared"
    RUNNING = "Still running"
    WOULD_BE_FIXED = "Would be fixed"
    UNAFFECTED = "Unaffected"
    NOT_RUN = "Not run"


def downstream_report(
    cells: Sequence[CheckedCell],
    downstream: Downstream,
    package: str,
    sha: str,
    notes: Sequence[str],
    run_url: RunUrl,
    scans: Sequence[ProjectScan] = (),
) -> str:
    """Returns the comment in Markdown. It names only the projects in `downstream`, which its readers may see."""
    cells = [checked for checked in cells if checked.cell.project in downstream.projects]
    scans = [scanned for scanned in scans if scanned.run.project in downstream.projects]
    with_removed_names = {run.project for run, scan in scans if scan and scan.has_removed_names}
    sections: dict[_Heading, list[str]] = {heading: [] for heading in _Heading}
    partly_run = set()
    for suite in downstream.suites:
        if line := _not_run_line(suite, cells, package):
            sections[_Heading.NOT_RUN].append(line)
            partly_run.add(suite.project)
    if downstream.has_hidden_projects:
        sections[_Heading.NOT_RUN].append(f"- {HIDDEN_PROJECTS}")
    for project in dict.fromkeys(checked.cell.project for checked in cells):
        project_cells = [checked for checked in cells if checked.cell.project == project]
        item = f"- **{link(code(project), run_url(project_cells[0].run))}**"
        for heading, project_lines in _place_project(project_cells, item, ran_whole=project not in partly_run):
            is_unharmed = heading in (_Heading.UNAFFECTED, _Heading.WOULD_BE_FIXED)
            is_missed_by_tests = is_unharmed and project in with_removed_names
            sections[_Heading.MISSED_BY_TESTS if is_missed_by_tests else heading] += project_lines
    lines = [f"### jaxwatch at {sha[:10]}: downstream projects", *paragraphs(notes)]
    lines += section("Names (inferred, not tested)", scan_lines(scans, run_url))
    for heading, items in sections.items():
        lines += section(heading, items)
    return document(lines)


def _place_project(cells: Sequence[CheckedCell], item: str, ran_whole: bool) -> Iterator[tuple[_Heading, list[str]]]:
    """Yields the headings under which one project goes, each with its lines. `item` is the project's list item."""
    triaged = triage(cells)
    broken = [failure for failure in triaged.failures if failure.attribution is Attribution.PULL_REQUEST]
    broken_cells = {failure.checked.key for failure in broken}
    not_compared = []
    for checked in cells:
        if checked.key not in broken_cells and (reason := _why_not_compared(checked)):
            not_compared.append(f"{item}: {code(checked.cell.title)}: {code(reason)}")
    is_running = any(checked.result is None or checked.base_is_running for checked in cells)
    if broken:
        yield _Heading.WOULD_BREAK, [item, *(f"  {line}" for line in failure_lines(broken))]
    if not_compared:
        yield _Heading.NOT_COMPARED, not_compared
    if is_running:
        yield _Heading.RUNNING, [item]
    if not (broken or not_compared or is_running):
        heading = _Heading.WOULD_BE_FIXED if triaged.fixes else _Heading.UNAFFECTED
        yield heading, [_unharmed_line(cells, item, ran_whole)]


def _unharmed_line(cells: Sequence[CheckedCell], item: str, ran_whole: bool) -> str:
    line = item
    if not ran_whole:
        line += f", as far as it ran: {code_list(checked.cell.title for checked in cells)}"
    if failing := sum(len(checked.result.failing) for checked in cells if checked.result):
        line += f" ({failing:,} also failing on the base)"
    return line


def _why_not_compared(checked: CheckedCell) -> str | None:
    """Says why a finished cell cannot show that the pull request is harmless. None if it can, or is still running."""
    result = checked.result
    if result is None or checked.base_is_running:
        return None
    if not (result.status.is_green or result.status.is_red):
        return f"{result.status}: {result.reason}"
    if result.status.is_red and (result.report.wrong_environment or not result.report.outcomes):
        return result.reason
    attributions = {
        triaged.attribution for triaged in triage([checked]).failures if result.failure_of(triaged.failure.test)
    }
    if attributions & {Attribution.UNKNOWN, Attribution.DIFFERENT, Attribution.FLAKY}:
        return "the cell fails, and the base has no clean pass to compare it with"
    if result.status.is_red and result.status is not Status.FAILED:
        return f"the suite stops early, as it does on the base: {result.reason}"
    if checked.base and (lost := _passes_lost(checked.base, result)):
        return f"{count(len(lost), 'test')} passed on the base but not here, such as {lost[0]}"
    return None


def _passes_lost(base: SuiteResult, result: SuiteResult) -> list[str]:
    """Returns the tests that passed on the base, and are now missing, skipped or excused."""
    return [
        test
        for test, outcome in base.report.outcomes.items()
        if outcome.is_pass and result.report.outcomes.get(test) in (None, Outcome.SKIPPED, Outcome.KNOWN)
    ]


def _not_run_line(suite: Suite, cells: Sequence[CheckedCell], package: str) -> str | None:
    """Says what part of a suite was not run. None if all of it was."""
    name = code(f"{suite.project}/{suite.name}")
    ran = [
        checked.cell for checked in cells if checked.cell.project == suite.project and checked.cell.suite == suite.name
    ]
    if not ran:
        return f"- {name}: {_explain(suite.why_not_run)}"
    if left_out := cells_not_run(suite, ran, package):
        titles = code_list((cell.title for cell in left_out), _MOST_CELLS)
        return f"- {name}: {count(len(left_out), 'cell')} of its matrix: {titles}"
    return None


def _explain(reason: WhyNotRun) -> str:
    match reason:
        case WhyNotRun.NOT_SELECTED:
            return "the command's words and the default tags do not select it"
        case WhyNotRun.NOT_TRIGGERED:
            return "its `triggers` leave out comments"
        case WhyNotRun.NOT_USED:
            return "the project's recent locks do not have this package"
        case WhyNotRun.NO_CELLS:
            return "it has no cells"
    assert_never(reason)
