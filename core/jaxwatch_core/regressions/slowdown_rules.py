"""Finds the cells whose metrics look worse than before.

One measurement is only a hint. A search then times both environments in alternation, to confirm or dismiss it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Slowdown
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.regressions.baselines import Baselines
from jaxwatch_core.regressions.cell_result import CellResult, group_by_row, oldest_first
from jaxwatch_core.search.metrics import SMALLEST_SLOWDOWN, Metric, ratios

SIGNATURE = "slowdown:"


@dataclass(frozen=True)
class SuspectedSlowdown:
    """Metrics that one measurement shows to be worse in `bad` than in `good`."""

    good: CellResult
    bad: CellResult
    metrics: list[Metric]

    @property
    def signature(self) -> str:
        """A name that is equal for suspected slowdowns that one search would answer."""
        return SIGNATURE + digest(self.bad.cell.row, source_and_lock(self.good), source_and_lock(self.bad))[:16]


def source_and_lock(cell: CellResult) -> tuple[str, str | None]:
    """Returns what a cell ran. Where two cells of a row agree in this, any difference in their metrics is noise."""
    lock = cell.result.lock
    return cell.revision.content, lock.identity if lock else None


def find_suspected_slowdowns(
    cells: Sequence[CellResult], past: Callable[[Cell], Sequence[CellResult]], thorough: bool
) -> Iterator[SuspectedSlowdown]:
    """Yields a suspected slowdown for each cell that is slower than its own past, or than a cell with older releases.

    With `thorough`, each row's oldest and newest cell are timed even if their single measurements look alike. That
    search covers the whole row, and so replaces those between its cells.
    """
    for row in group_by_row(oldest_first(cells)).values():
        by_cell = (_against_baselines(cell, Baselines(cell, row, past(cell.cell))) for cell in row)
        suspects = [suspect for suspect in by_cell if suspect]
        whole_row = _between_ends(row) if thorough else None
        if whole_row:
            yield whole_row
            suspects = [suspect for suspect in suspects if suspect.good not in row]
        yield from suspects


def _against_baselines(cell: CellResult, baselines: Baselines) -> SuspectedSlowdown | None:
    """Compares a cell with its own latest measurement, and then with the nearest on older releases."""
    for earlier in (baselines.own_past, baselines.older):
        measured = (baseline for baseline in earlier if baseline.result.report.metrics)
        good = next((baseline for baseline in measured if source_and_lock(baseline) != source_and_lock(cell)), None)
        if good and (metrics := _worse_metrics(good, cell, SMALLEST_SLOWDOWN)):
            return SuspectedSlowdown(good, cell, metrics)
    return None


def _between_ends(row: Sequence[CellResult]) -> SuspectedSlowdown | None:
    oldest, newest = row[0], row[-1]
    if source_and_lock(oldest) == source_and_lock(newest):
        return None
    metrics = _worse_metrics(oldest, newest, least_ratio=0)
    return SuspectedSlowdown(oldest, newest, metrics) if metrics else None


def _worse_metrics(good: CellResult, bad: CellResult, least_ratio: float) -> list[Metric]:
    """Returns the metrics that are worse by at least a ratio, and whose test passes in both cells."""
    return [
        metric
        for metric, ratio in ratios(good.result.report.metrics, bad.result.report.metrics).items()
        if ratio >= least_ratio and good.result.passes(metric.test) and bad.result.passes(metric.test)
    ]


def looks_recovered(slowdowns: Sequence[Slowdown], cell: CellResult) -> bool:
    """Whether each metric is more than halfway back, as a ratio: under 1.2× for a slowdown of 1.44×."""
    for slowdown in slowdowns:
        before = {slowdown.test: {slowdown.name: slowdown.before}}
        ratio = Metric(slowdown.test, slowdown.name).ratio(before, cell.result.report.metrics)
        if ratio is None or ratio >= slowdown.ratio**0.5:
            return False
    return True
