"""The checks on a commit: one for each cell, and one over them all."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from jaxwatch_core.github.markdown import code, document, one_line
from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.results import Counts, Status
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.reports.statuses import status_style, summarize_counts

MOST_ANNOTATIONS = 50
_LONGEST_NAME = 200
Conclusion = Literal["success", "failure", "neutral", "cancelled", "timed_out", "action_required"]


class Annotation(Model):
    """A failure that GitHub shows beside its line in the diff."""

    path: str
    start_line: int
    end_line: int
    title: str
    message: str
    annotation_level: str = "failure"


class CheckState(Model):
    """What one check on GitHub should show."""

    sha: str
    name: str
    conclusion: Conclusion | None  # None while it runs
    title: str
    summary: str
    external_id: str
    generation: int  # when it changes, a new check run is made, since a completed one cannot start again
    url: str | None = None
    annotations: tuple[Annotation, ...] = ()


def overall_check(
    cells: Sequence[CheckedCell], required: Collection[str], command: str
) -> tuple[Conclusion | None, str]:
    """Returns the conclusion and the title of the check over all cells. The conclusion is None while some run.

    Success needs every cell whose key is in `required` to have run, so a command for a few suites cannot turn the
    check green.
    """
    counted = [checked for checked in cells if checked.counts_for_the_check]
    must_pass = [checked for checked in counted if not checked.cell.allow_failure]
    statuses = Counter(checked.result.status for checked in must_pass if checked.result)
    if statuses.total() < len(must_pass):
        return None, f"{statuses.total()} of {count(len(must_pass), 'cell')} done"
    title = ", ".join(f"{number} {status_style(status).word}" for status, number in statuses.items())
    if held_back := sorted({held.package for checked in must_pass for held in checked.cell.held_back}):
        title += f"; the latest {' and '.join(held_back)} is held back"
    not_green = {status for status in statuses if not status.is_green}
    if not_green == {Status.CANCELLED}:
        return "cancelled", title
    if not_green:
        return "failure", title
    if missing := set(required) - {checked.key for checked in counted}:
        return "action_required", f"{count(len(missing), 'cell')} will run once a maintainer comments {command}"
    if not counted:
        return "action_required", "No cell of the matrix has run"
    return "success", title or "No cell must pass"


def cell_check(checked: CheckedCell, sha: str, prefix: str, external_id: str, url: str | None) -> CheckState:
    """Returns what one cell's check should show. Its name starts with `prefix`."""
    cell, result = checked.cell, checked.result
    running = CheckState(
        sha=sha,
        name=_check_name(checked, prefix),
        conclusion=None,
        title="Running",
        summary=code(cell.title),
        external_id=external_id,
        generation=checked.id,
        url=url,
    )
    if result is None:
        return running
    return running.but(
        conclusion=_conclusion(result.status, cell.allow_failure),
        title=_title(result),
        summary=document([code(cell.title), "", *_summary_lines(result)]),
        annotations=_annotations(result),
    )


def _check_name(checked: CheckedCell, prefix: str) -> str:
    """Names a cell by its choices and not its versions, so that the name stays when `latest` moves on."""
    name = f"{prefix} / {checked.cell.but(packages=checked.cell.choices).title}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{one_line(name, _LONGEST_NAME - 10)} {checked.key[:8]}"


def _conclusion(status: Status, allow_failure: bool) -> Conclusion:
    if status.is_green:
        return "success"
    if allow_failure:
        return "neutral"
    if status is Status.TIMED_OUT:
        return "timed_out"
    return "cancelled" if status is Status.CANCELLED else "failure"


def _title(result: SuiteResult) -> str:
    status = status_style(result.status).word.capitalize()
    tests = summarize_counts(Counts.of(result.report.outcomes))
    return f"{status}: {tests}" if tests else status


def _summary_lines(result: SuiteResult) -> list[str]:
    if failures := result.failing:
        return [f"- {code(failure.test)}: {code(failure.headline)}" for failure in failures]
    return [code(result.reason, 1000)] if result.reason else []


def _annotations(result: SuiteResult) -> tuple[Annotation, ...]:
    annotations = [
        Annotation(
            path=frame.path,
            start_line=max(frame.line, 1),
            end_line=max(frame.line, 1),
            title=one_line(failure.test, 255),
            message=one_line(failure.headline, 1000),
        )
        for failure in result.failing
        if (frame := failure.project_frame)
    ]
    return tuple(annotations[:MOST_ANNOTATIONS])
