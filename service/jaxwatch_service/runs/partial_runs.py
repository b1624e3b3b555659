"""Chooses the cells and the tests of a partial run, from the results that those cells last had."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunScope, RunTrigger
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuitePart, SuiteTask
from jaxwatch_core.suite_status.partial import LastFailed, last_failed
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow


def _refs_of(request: RunRequest) -> tuple[str, str]:
    """Returns the `ref` of the whole runs that a request follows, and that of the partial ones."""
    ref = request.ref or OWN_REF
    return ref, RunScope.partial(ref).ref


def _last_failed(session: Session, request: RunRequest, cell: Cell) -> LastFailed:
    """Adds up the cell's last whole result and the partial ones since. A cancelled cell has no result."""
    newest_first = (
        select(CellRow.id)
        .join(RunRow)
        .join(ResultRow)
        .where(CellRow.key == cell.key, RunRow.ref.in_(_refs_of(request)), ResultRow.status != Status.CANCELLED)
        .order_by(CellRow.id.desc())
    )
    results: list[tuple[SuitePart | None, SuiteResult]] = []
    for cell_id in session.scalars(newest_first).all():
        row = session.get_one(CellRow, cell_id)
        assert row.result
        if not row.run.scope.is_partial:
            if not row.result.status.is_green:
                results.append((None, load_result(session, row.result)))
            break
        if row.jobs:  # or else the run's source could not be fetched
            task = row.jobs[0].task
            assert isinstance(task, SuiteTask)
            results.append((task.part, load_result(session, row.result)))
    return last_failed(reversed(results))


def failed_cells(session: Session, request: RunRequest, cells: Sequence[Cell]) -> list[Cell]:
    """Returns those of the cells in which something has failed, and has not passed since."""
    return [cell for cell in cells if _last_failed(session, request, cell)]


def with_last_versions(session: Session, request: RunRequest) -> RunRequest | None:
    """Returns the request with the last run's pins and Pythons, if that run had any and the request has none.

    So `--failed` finds the cells of `run --pin jax==nightly`, which are not in the matrix.
    """
    if request.pins or request.python:
        return None
    runs = lookups.matrix_runs(request.project, None).where(RunRow.ref.in_(_refs_of(request)))
    last = session.scalar(runs.where(RunRow.trigger == RunTrigger.MANUAL).limit(1))
    if last is None or not (last.request.pins or last.request.python):
        return None
    return request.but(pins=last.request.pins, python=last.request.python)


def part_for(session: Session, request: RunRequest, cell: Cell) -> SuitePart | None:
    """Returns the part of a cell's suite that a request asks for, or None if the run is not partial."""
    if not request.is_partial:
        return None
    tests = _last_failed(session, request, cell).tests if request.failed else ()
    return SuitePart(tests=tuple(sorted(tests)), arguments=request.pytest)
