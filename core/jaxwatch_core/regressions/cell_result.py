"""A cell with its result, which is what regressions and advice compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from packaging.version import Version

from jaxwatch_core.model.choices import end_of_day, is_exact
from jaxwatch_core.model.recipe import Cell, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import SUITE
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.search.spec import End


def resolve_request_for(cell: Cell, now: datetime) -> ResolveRequest:
    """Returns the request that resolves a cell's package choices to a lock."""
    return ResolveRequest(now=now, choices=cell.choices, as_of=end_of_day(cell.day, now) if cell.day else None)


@dataclass(frozen=True, eq=False)
class CellResult:
    """A cell of some run, with its result."""

    id: int
    cell: Cell
    revision: Revision
    started: datetime  # when its run started
    result: SuiteResult

    @property
    def end(self) -> End:
        """The cell's environment, as the good or the bad end of a search."""
        wanted = resolve_request_for(self.cell, self.started)
        return End(revision=self.revision, wanted=wanted, lock=self.result.lock, cell=self.cell.key, python=self.python)

    @property
    def python(self) -> str:
        return self.cell.recipe.python

    @property
    def labels(self) -> dict[str, str]:
        return self.result.lock.labels if self.result.lock else {}

    def version(self, name: str) -> Version:
        """Returns a package's version for sorting cells: the locked one, or else the pinned one, or else 0."""
        locked = self.result.lock.by_name.get(name) if self.result.lock else None
        if locked and locked.version:
            return parse_version(locked.version)
        choice = self.cell.choices.get(name, "0")
        return parse_version(choice if is_exact(choice) else "0")

    def versions(self, names: Iterable[str]) -> list[Version]:
        return [self.version(name) for name in names]

    def counts_as_pass(self, test: str) -> bool:
        """Whether a failure of `test` elsewhere can be compared with this result.

        For a failure of the whole suite, such as a crash, it is enough that the suite ended here and some test passed.
        """
        if self.result.passes(test):
            return True
        if test != SUITE:
            return False
        ran_to_the_end = all(failure.test != SUITE for failure in self.result.failing)
        return ran_to_the_end and self.result.report.has_passes


AnyCellResult = TypeVar("AnyCellResult", bound=CellResult)


def group_by_row(cells: Iterable[AnyCellResult]) -> dict[str, list[AnyCellResult]]:
    """Groups cells into rows. The cells of a row differ only in their package choices."""
    rows: dict[str, list[AnyCellResult]] = {}
    for cell in cells:
        rows.setdefault(cell.cell.row, []).append(cell)
    return rows


def oldest_first(cells: Iterable[CellResult]) -> list[CellResult]:
    """Sorts cells by the versions of the packages that each chooses."""
    return sorted(cells, key=lambda cell: cell.versions(cell.cell.choices))
