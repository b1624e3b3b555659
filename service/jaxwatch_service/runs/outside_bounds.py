"""Marks the cells that are outside the project's own bounds, and adds to the run the cells that stand in for them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.matrix.stand_ins import stand_ins
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.protocol.tasks import SuiteTask, TestSelection
from jaxwatch_core.regressions.cell_result import resolve_request_for
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import partial_runs
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.results import load_lock
from jaxwatch_service.store.tables import CellRow, RunRow


def record_bounds(session: Session, run: RunRow, settled: CellRow) -> None:
    """Records the bounds that a cell broke. If it is the last of its row to get a result, adds the row's stand-ins.

    Call it in the transaction that gives the cell its result, so that no reader finds the row complete without them.
    """
    assert settled.result
    lock = load_lock(session, settled.result) if settled.cell.choices else None
    broken = lock.broken_bounds if lock else settled.result.outline.broken_bounds
    by_its_choices = tuple(bound for bound in broken if settled.cell.choices_behind(bound.package))
    if by_its_choices != settled.cell.broken_bounds:
        settled.cell = settled.cell.but(broken_bounds=by_its_choices)
    in_the_row = select(CellRow).filter_by(run_id=run.id, row=settled.row).order_by(CellRow.id)
    if session.scalar(select(in_the_row.where(CellRow.result_id.is_(None)).exists())):
        return
    row = {member.key: member for member in session.scalars(in_the_row)}
    for stand_in in stand_ins([member.cell for member in row.values()]):
        _add_cell(session, run, stand_in, like=row.get(stand_in.stands_in_for, settled))


def _add_cell(session: Session, run: RunRow, cell: Cell, like: CellRow) -> None:
    """Stores a cell, and queues jobs that differ from those of `like` only in their packages."""
    added = CellRow(run_id=run.id, key=cell.key, row=cell.row, cell=cell)
    session.add(added)
    session.flush()
    for job in like.jobs:
        assert isinstance(job.task, SuiteTask)
        task = job.task.but(
            environment=resolve_request_for(cell, moment(run.started)),
            part=partial_runs.part_for(session, run.request, cell),
            only=TestSelection(),  # a retry narrows these two
            may_reuse=not run.request.fresh,
        )
        job_queue.enqueue_job(session, run, task, now(session), cell_id=added.id)
