"""The comment on an upstream's pull request: who would break, and what was not run."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.github.downstream import Downstream, Suite, WhyNotRun, cells_not_run
from jaxwatch_core.github.markdown import code, document, link
from jaxwatch_core.github.messages import RunUrl, failure_lines, listed
from jaxwatch_core.github.triage import Checked, Fault, triage
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.text import count

HIDDEN_PROJECTS = "Projects that are not known to be public are left out. `github.public: true` declares one public."
_WOULD_BREAK, _NOT_COMPARED, _RUNNING, _WOULD_BE_FIXED, _UNAFFECTED = _HEADINGS = (
    "Would break",
    "Could not be compared",
    "Still running",
    "Would be fixed",
    "Unaffected",
)
_WHY_NOT_RUN = {
    WhyNotRun.NOT_SELECTED: "the command's words and the default tags do not select it",
    WhyNotRun.NOT_TRIGGERED: "its `triggers` leave out comments",
    WhyNotRun.NOT_USED: "the project's recent locks do not have this package",
    WhyNotRun.NO_CELLS: "it has no cells",
}
_MOST_CELLS = 3


def _obstacle(checked: Checked) -> str | None:
    """Why a finished cell cannot show that the pull request is harmless, if it cannot."""
    result, base = checked.result, checked.base
    if result is None or checked.base_is_running:
        return None
    if not (result.status.is_green or result.status.is_red):
        return f"{result.status}: {result.reason}"
    if result.status.is_red and (result.report.wrong_environment or not result.report.outcomes):
        return result.reason
    faults = {failure.fault for failure in triage([checked]).failures if result.failure_of(failure.failure.test)}
    if faults & {Fault.UNKNOWN, Fault.DIFFERENT, Fault.FLAKY}:
        return "it fails, and has no clean pass on the base to be compared with"
    if result.status.is_red and result.status is not Status.FAILED:
        return f"it stops before its end, as on the base: {result.reason}"
    lost = [
        test
        for test, outcome in (base.report.outcomes if base else {}).items()
        if outcome.is_pass and result.report.outcomes.get(test) in (None, Outcome.SKIPPED, Outcome.KNOWN)
    ]
    return f"{count(len(lost), 'test')} passed on the base but not here, such as {lost[0]}" if lost else None


def _verdict(own: Sequence[Checked], name: str, is_whole: bool) -> Iterator[tuple[str, list[str]]]:
    """The headings under which one project goes, each with its lines."""
    found = triage(own)
    broken = [failure for failure in found.failures if failure.fault is Fault.PULL_REQUEST]
    broken_cells = {failure.checked.key for failure in broken}
    obstacles = [
        f"{name}: {code(checked.cell.title)}: {code(obstacle)}"
        for checked in own
        if checked.key not in broken_cells and (obstacle := _obstacle(checked))
    ]
    is_running = any(checked.result is None or checked.base_is_running for checked in own)
    if broken:
        yield _WOULD_BREAK, [name, *(f"  {line}" for line in failure_lines(broken))]
    if obstacles:
        yield _NOT_COMPARED, obstacles
    if is_running:
        yield _RUNNING, [name]
    if not (broken or obstacles or is_running):
        line = name if is_whole else f"{name}, as far as it ran: {listed(checked.cell.title for checked in own)}"
        if failing := sum(len(checked.result.failing) for checked in own if checked.result):
            line += f" ({failing:,} also failing on the base)"
        yield _WOULD_BE_FIXED if found.fixes else _UNAFFECTED, [line]


def _not_run(suite: Suite, cells: Sequence[Checked], package: str) -> str | None:
    name = code(f"{suite.project}/{suite.name}")
    ran = [
        checked.cell for checked in cells if (checked.cell.project, checked.cell.suite) == (suite.project, suite.name)
    ]
    if not ran:
        return f"- {name}: {_WHY_NOT_RUN[suite.why_not_run]}"
    if others := cells_not_run(suite, ran, package):
        titles = listed((cell.title for cell in others), _MOST_CELLS)
        return f"- {name}: {count(len(others), 'cell')} of its matrix: {titles}"
    return None


def downstream_report(
    cells: Sequence[Checked], downstream: Downstream, package: str, sha: str, notes: Sequence[str], run_url: RunUrl
) -> str:
    cells = [checked for checked in cells if checked.cell.project in downstream.projects]
    not_run = [(suite.project, line) for suite in downstream.suites if (line := _not_run(suite, cells, package))]
    incomplete = {project for project, _ in not_run}
    sections: dict[str, list[str]] = {heading: [] for heading in _HEADINGS}
    for project in dict.fromkeys(checked.cell.project for checked in cells):
        own = [checked for checked in cells if checked.cell.project == project]
        name = f"- **{link(code(project), run_url(own[0].run))}**"
        for heading, lines in _verdict(own, name, is_whole=project not in incomplete):
            sections[heading] += lines
    sections["Not run"] = [line for _, line in not_run]
    if downstream.has_hidden_projects:
        sections["Not run"].append(f"- {HIDDEN_PROJECTS}")
    lines = [f"### jaxwatch at {sha[:10]}: downstream projects", *(line for note in notes for line in ("", note))]
    for heading, items in sections.items():
        if items:
            lines += ["", f"#### {heading}", *items]
    return document(lines)
