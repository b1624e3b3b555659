"""The checks on a commit: one for each cell, and one over them all."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from jaxwatch_core.github.markdown import code, document, one_line
from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.github.verdict import Standing, cells_that_count, cells_to_retest, standing_of
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.results import Counts, Status
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.reports.statuses import status_style, summarize_counts

MOST_ANNOTATIONS = 50
_LONGEST_NAME = 200
Conclusion = Literal["success", "failure", "neutral", "skipped", "cancelled", "timed_out", "action_required"]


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


@dataclass(frozen=True)
class Runs:
    """What a commit's runs say of it, apart from their cells."""

    are_planned: bool = True  # so that no more cells are to come
    problem: str = ""  # that stopped one of them before it was planned
    has_filtered_suites: bool = False


def overall_check(
    cells: Sequence[CheckedCell], required: Collection[str], command: str, runs: Runs | None = None
) -> tuple[Conclusion | None, str]:
    """Returns the conclusion and the title of the check over all cells. The conclusion is None while some run.

    Success needs every cell whose key is in `required` to have run, so a command for a few suites cannot turn the
    check green.
    """
    runs = runs or Runs()
    if runs.problem:
        return "failure", "Could not be tested"
    if not runs.are_planned:
        return None, "Fetching the source"
    if runs.has_filtered_suites and not (cells or required):
        return "success", "No suite is for this change"
    conclusion, title = _over_the_matrix(cells, required, command)
    asked_for = [checked for checked in cells if not checked.counts_for_the_check]
    if all(checked.result and checked.result.status.is_green for checked in asked_for):
        return conclusion, title
    # They decide nothing, but whoever asked for them must not read the matrix's passes as theirs.
    return conclusion, f"Beside the matrix, {_tally(asked_for)}. In it: {title}"


def _tally(cells: Iterable[CheckedCell]) -> str:
    words = Counter(status_style(checked.result.status if checked.result else None).word for checked in cells)
    return ", ".join(f"{number} {word}" for word, number in words.items())


def _over_the_matrix(
    cells: Sequence[CheckedCell], required: Collection[str], command: str
) -> tuple[Conclusion | None, str]:
    deciding = cells_that_count(cells)
    by_standing: dict[Standing, list[CheckedCell]] = {standing: [] for standing in Standing}
    for checked in deciding:
        by_standing[standing_of(checked, cells)].append(checked)
    if running := by_standing[Standing.RUNNING]:
        return None, f"{len(deciding) - len(running)} of {count(len(deciding), 'cell')} done"
    title, failed = _title_over(by_standing), by_standing[Standing.FAILS]
    if held_back := sorted({held.package for checked in deciding for held in checked.cell.held_back}):
        title += f"; the latest {' and '.join(held_back)} is held back"
    if failed and all(checked.result and checked.result.status is Status.CANCELLED for checked in failed):
        return "cancelled", title
    if failed:
        return "failure", title
    if by_standing[Standing.AWAITS_BASE] or cells_to_retest(cells):
        return None, f"{title}; comparing with the base"
    if by_standing[Standing.UNTESTED]:
        return "failure", title
    counted = [checked for checked in cells if checked.counts_for_the_check]
    if missing := set(required) - {checked.key for checked in counted}:
        waiting = f"{title}; {count(len(missing), 'more cell')}" if title else "The tests"
        return "action_required", f"{waiting} will run once a maintainer comments {command}"
    if not counted:
        return "action_required", "No cell of the matrix has run"
    return "success", title or "No cell must pass"


def _title_over(by_standing: Mapping[Standing, Sequence[CheckedCell]]) -> str:
    """Counts the cells by their statuses, with the worst first, and apart from them those that fail on the base."""
    parts = [_tally([*by_standing[Standing.FAILS], *by_standing[Standing.AWAITS_BASE], *by_standing[Standing.PASSES]])]
    if excused := by_standing[Standing.EXCUSED]:
        parts.append(f"{len(excused)} failed as on the base")
    if untested := by_standing[Standing.UNTESTED]:
        parts.append(f"{len(untested)} failed as on the base, where no test can run")
    return ", ".join(filter(None, parts))


def problem_annotations(problem: str) -> tuple[Annotation, ...]:
    """Returns an annotation for each part of a problem that starts with a file and a line, as in a broken matrix."""
    found = re.findall(r"(?m)^([^\s:]+):(\d+): (.+)", problem)[:MOST_ANNOTATIONS]
    return tuple(
        Annotation(path=path, start_line=int(line), end_line=int(line), title="jaxwatch", message=one_line(text, 1000))
        for path, line, text in found
    )


def cell_check(
    checked: CheckedCell, sha: str, prefix: str, external_id: str, url: str | None, is_excused: bool = False
) -> CheckState:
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
        conclusion=_conclusion(result.status, cell.may_fail or is_excused),
        title=_title(result) + (", as on the base" if is_excused else ""),
        summary=document([code(cell.title), "", *_summary_lines(result)]),
        annotations=_annotations(result),
    )


def _check_name(checked: CheckedCell, prefix: str) -> str:
    """Names a cell by its choices and not its versions, so that the name stays when `latest` moves on."""
    name = f"{prefix} / {checked.cell.but(packages=checked.cell.choices).title}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{one_line(name, _LONGEST_NAME - 10)} {checked.key[:8]}"


def _conclusion(status: Status, may_fail: bool) -> Conclusion:
    if status.is_green:
        return "success"
    if may_fail:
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
