"""Which results stand for a project today, and what they add up to. Silence is not green."""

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
    cell: Cell
    view: CellView
    started: datetime

    @property
    def is_settled(self) -> bool:
        return self.view.status not in (None, Status.CANCELLED)


def standing_cells(runs: Iterable[tuple[Selection | None, Callable[[], Sequence[LatestResult]]]]) -> list[LatestResult]:
    """Each cell's newest result, from runs given newest first.

    A complete run retires the older cells that it would have run if they still existed. A run without a selection
    repeats some cells of another, and retires none.
    """
    found: dict[str, LatestResult] = {}
    complete: list[Selection] = []
    for selection, load in runs:
        if selection in complete:
            continue
        cells = load()
        for one in cells:
            newer = found.get(one.cell.key)
            retired = newer is None and any(whole.would_take(one.cell) for whole in complete)
            if not retired and (newer is None or (one.is_settled and not newer.is_settled)):
                found[one.cell.key] = one
        if selection is not None and all(one.is_settled for one in cells):
            if selection.is_whole:
                break
            complete.append(selection)
    return list(found.values())


def is_stale(cells: Sequence[LatestResult], schedule: str | None, now: datetime) -> bool:
    """A fresh run of one cell does not vouch for the others."""
    settled = [one for one in cells if one.is_settled]
    if not settled:
        return False
    regular = [one.started for one in settled if _SCHEDULED.is_triggered(one.cell)]
    tested = min(regular, default=max(one.started for one in settled))
    ticks = list(islice(CronSim(schedule, tested), 2)) if schedule else []
    return now > (min(ticks[-1], ticks[0] + _LONGEST_GRACE) if ticks else tested + _FRESH_WITHOUT_A_SCHEDULE)


def health_of(cells: Sequence[CellView], *, stale: bool, regressed: bool = False) -> Health:
    statuses = {cell.status for cell in cells if not cell.allow_failure} or {cell.status for cell in cells}
    if regressed or any(status and status.is_red for status in statuses):
        return "failing"
    if not statuses:
        return "never_run"
    if any(status and not status.is_green for status in statuses):
        return "incomplete"
    return "running" if None in statuses else "stale" if stale else "passing"


def by_version(cells: Sequence[LatestResult], package: str) -> dict[str, list[LatestResult]]:
    """Under the version that each cell installed, and under a choice such as `latest`."""
    found: dict[str, list[LatestResult]] = {}
    for one in cells:
        choice = one.view.choices.get(package)
        for version in {one.view.packages.get(package), choice} - {None}:
            found.setdefault(str(version), []).append(one)
    return found
