"""Tells a missing test requirement from a regression that looks like one, by the results in which the test passed."""

from collections.abc import Callable, Sequence

from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.baselines import Baselines
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.suite_status.judge import failure_summary


def is_a_setup_problem(failure: Failure, cell: CellResult, good: CellResult | None) -> bool:
    """Whether a failure only shows that the suite must ask for another package. `good` is where the test passed."""
    if failure.missing is None:
        return False
    if good is None or good.result.lock is None:
        return True
    if had := good.result.lock.by_name.get(failure.missing.name):
        return not had.required_by  # or else a package has stopped bringing it in
    # The test did without it. An edit may have added the import, or have deleted a module of the project's own.
    return failure.missing.is_on_the_index and good.revision.content != cell.revision.content


def as_regressed(
    cell: CellResult, cells: Sequence[CellResult], past: Callable[[Cell], Sequence[CellResult]]
) -> SuiteResult | None:
    """Returns a `needs_setup` result as a `failed` one, if other results show that it is a regression after all."""
    result = cell.result
    if result.status is not Status.NEEDS_SETUP:
        return None
    baselines = Baselines(cell, cells, past(cell.cell))
    lacking = [failure for failure in result.report.failing if failure.missing]
    if all(is_a_setup_problem(failure, cell, baselines.last_pass(failure.test)) for failure in lacking):
        return None
    return result.but(status=Status.FAILED, reason=failure_summary(result.report))
