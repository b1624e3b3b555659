"""A run's results, as advice reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.regressions.detect import CellResult


@dataclass(frozen=True, eq=False)
class CellResultWithJob(CellResult):
    job: int
    is_ancestor: bool = True  # of an earlier result: its source led to this run's, so its tests should still exist
    past: Sequence["CellResultWithJob"] = ()  # of the same cell, newest first, leaving out those with the same outcomes

    @property
    def remarks(self) -> Observations:
        return self.result.report.remarks

    @cached_property
    def title(self) -> str:
        planned = PlannedCell.of(self.cell)
        return planned.but(packages=planned.packages | self.labels).title.partition("/")[2]

    @cached_property
    def row_title(self) -> str:
        """The same for cells that differ only in their package choices."""
        return " · ".join([self.cell.recipe.suite, *PlannedCell.of(self.cell).setting])

    @property
    def releases(self) -> dict[str, str]:
        return self.result.lock.releases if self.result.lock else {}

    def evidence(self, verb: str) -> Evidence:
        return Evidence(job=self.job, shows=f"{verb} in {self.title}")
