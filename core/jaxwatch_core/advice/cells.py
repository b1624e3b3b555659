"""A run's results, as advice reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.regressions.cell_result import CellResult


@dataclass(frozen=True, eq=False)
class CellResultWithJob(CellResult):
    """A cell's result, with the job that a finding can give as its evidence, and the cell's earlier results."""

    job: int
    # Only for an earlier result: its source led to this run's source, so its tests should still exist.
    is_ancestor: bool = True
    # The same cell's earlier results, newest first. Those that repeat a newer result's outcomes are left out.
    past: Sequence["CellResultWithJob"] = ()

    @property
    def observations(self) -> Observations:
        return self.result.report.remarks

    @cached_property
    def title(self) -> str:
        """The cell's title without its project, and with the version that each choice resolved to."""
        planned = PlannedCell.of(self.cell)
        return planned.but(packages=planned.packages | self.labels).title_in_project

    @cached_property
    def row_title(self) -> str:
        """The title of the cell's row, which cells share if they differ only in their package choices."""
        return " · ".join([self.cell.recipe.suite, *PlannedCell.of(self.cell).setting])

    @property
    def releases(self) -> dict[str, str]:
        return self.result.lock.releases if self.result.lock else {}

    def evidence(self, what_happened: str) -> Evidence:
        """Offers this cell's job as evidence. `what_happened` is a phrase such as "warned" or "did not run"."""
        return Evidence(job=self.job, shows=f"{what_happened} in {self.title}")
