"""Finds each cell's latest result, and sums those up as a project's health.

A project that has not been tested lately is stale, and not passing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from cronsim import CronSim

from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.views.dashboard import Health
from jaxwatch_core.views.runs import CellView

_FRESH_WITHOUT_A_SCHEDULE = timedelta(days=7)
_LONGEST_GRACE = timedelta(days=1)
_SCHEDULED = Selection(trigger="schedule")


@dataclass(frozen=True)
class LatestResult:
    """A cell's result, with the time at which its run started."""

    cell: Cell
    view: CellView
    started: datetime

    @property
    def is_settled(self) -> bool:
        """Whether the cell came to its end, and so says something about the project."""
        return self.view.status not in (None, Status.CANCELLED)


def latest_per_cell(
    runs: Iterable[tuple[Selection | None, Callable[[], Sequence[LatestResult]]]],
) -> list[LatestResult]:
    """Returns each cell's newest result, preferring one that is settled.

    `runs` is newest first, and gives each run's selection and a function that loads its cells. If a complete run would
    have selected an older cell but did not run it, that cell has left the matrix, and is dropped. A run without a
    selection repeats some cells of another run, and drops none.
    """
    latest: dict[str, LatestResult] = {}
    complete: list[Selection] = []
    for selection, load_cells in runs:
        if selection in complete:
            continue
        results = load_cells()
        if selection is not None and (selection.pins or selection.python or selection.accelerators):
            # Its cells may be in no matrix, so one that was cancelled leaves nothing untested.
            results = [result for result in results if result.view.status is not Status.CANCELLED]
        for result in results:
            newer = latest.get(result.cell.key)
            if newer is None:
                has_left_the_matrix = any(later.would_take(result.cell) for later in complete)
                if not has_left_the_matrix:
                    latest[result.cell.key] = result
            elif result.is_settled and not newer.is_settled:
                latest[result.cell.key] = result
        if selection is not None and all(result.is_settled for result in results):
            if selection.is_whole:
                break
            complete.append(selection)
    return list(latest.values())


def is_stale(results: Sequence[LatestResult], schedule: str | None, now: datetime) -> bool:
    """Whether a project is overdue for a run.

    The oldest of the scheduled cells decides, since a fresh run of one cell says nothing about the others.
    """
    settled = [result for result in results if result.is_settled]
    if not settled:
        return False
    scheduled = [result.started for result in settled if _SCHEDULED.is_triggered(result.cell)]
    tested = min(scheduled) if scheduled else max(result.started for result in settled)
    return now > _fresh_until(tested, schedule)


def _fresh_until(tested: datetime, schedule: str | None) -> datetime:
    """The next scheduled run has until the one after it to finish, but no more than a day."""
    next_runs = list(islice(CronSim(schedule, tested), 2)) if schedule else []
    if not next_runs:
        return tested + _FRESH_WITHOUT_A_SCHEDULE
    return min(next_runs[-1], next_runs[0] + _LONGEST_GRACE)


def health_of(cells: Sequence[CellView], *, stale: bool, regressed: bool = False) -> Health:
    """Sums up cells in one word.

    Cells with `allow_failure` count only if there are no others, and those outside the project's bounds never do.
    """
    inside = [cell for cell in cells if not cell.outside_bounds]
    counted = [cell for cell in inside if not cell.allow_failure] or inside
    statuses = {cell.status for cell in counted}
    if regressed or any(status and status.is_red for status in statuses):
        return "failing"
    if not statuses:
        return "outside_bounds" if cells else "never_run"
    if any(status and not status.is_green for status in statuses) or any(cell.partial for cell in cells):
        return "incomplete"
    if None in statuses:
        return "running"
    if stale:
        return "stale"
    return "imports_only" if all(cell.import_only for cell in counted) else "passing"


def by_version(results: Sequence[LatestResult], package: str) -> dict[str, list[LatestResult]]:
    """Groups results by a package's version. A cell with a choice such as `latest` is also listed under that choice."""
    groups: dict[str, list[LatestResult]] = {}
    for result in results:
        for version in {result.view.packages.get(package), result.view.choices.get(package)}:
            if version is not None:
                groups.setdefault(version, []).append(result)
    return groups
