"""Which cells' metrics look worse than before. One measurement is only a hint: a search then times both by turns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Slowdown
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.regressions.detect import Baselines, CellResult
from jaxwatch_core.search.metrics import SMALLEST_SLOWDOWN, Metric, ratios

SIGNATURE = "slowdown:"


@dataclass(frozen=True)
class SuspectedSlowdown:
    good: CellResult
    bad: CellResult
    metrics: list[Metric]

    @property
    def signature(self) -> str:
        """Equal for hunches that one search would answer."""
        return SIGNATURE + digest(self.bad.cell.row, point_of(self.good), point_of(self.bad))[:16]


def point_of(cell: CellResult) -> tuple[str, str | None]:
    return cell.revision.content, cell.result.lock.identity if cell.result.lock else None


def _worse(good: CellResult, bad: CellResult, least: float) -> list[Metric]:
    found = ratios(good.result.report.metrics, bad.result.report.metrics)
    return [
        one
        for one, ratio in found.items()
        if ratio >= least and all(cell.result.passes(one.test) for cell in (good, bad))
    ]


def hunches(
    cells: Sequence[CellResult], past: Callable[[Cell], Sequence[CellResult]], thorough: bool
) -> Iterator[SuspectedSlowdown]:
    """`thorough` has a row's oldest and newest cell timed even if their single measurements look alike."""
    rows: dict[str, list[CellResult]] = {}
    for cell in sorted(cells, key=lambda cell: [cell.version(name) for name in cell.cell.choices]):
        rows.setdefault(cell.cell.row, []).append(cell)
    for row in rows.values():
        found = []
        for cell in row:
            for others in Baselines(cell, row, past(cell.cell)).earlier:
                good = next(
                    (one for one in others if one.result.report.metrics and point_of(one) != point_of(cell)), None
                )
                if good and (metrics := _worse(good, cell, SMALLEST_SLOWDOWN)):
                    found.append(SuspectedSlowdown(good, cell, metrics))
                    break
        if thorough and point_of(row[0]) != point_of(row[-1]) and (metrics := _worse(row[0], row[-1], 0)):
            found = [SuspectedSlowdown(row[0], row[-1], metrics), *(one for one in found if one.good not in row)]
        yield from found


def looks_recovered(slowdowns: Sequence[Slowdown], cell: CellResult) -> bool:
    def does(one: Slowdown) -> bool:
        ratio = Metric(one.test, one.name).ratio({one.test: {one.name: one.before}}, cell.result.report.metrics)
        return ratio is not None and ratio < one.ratio**0.5

    return all(map(does, slowdowns))
