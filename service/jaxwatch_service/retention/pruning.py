"""Deletes what has expired, a run at a time, so that no transaction holds up the queue for long."""

import logging
from collections.abc import Iterable
from threading import Event
from time import monotonic
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, or_, select, update
from sqlalchemy.orm import Session

from jaxwatch_core.model.text import count
from jaxwatch_service.context import Service
from jaxwatch_service.retention.keep_rules import Expired, find_expired
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.database import Database, now
from jaxwatch_service.store.results import batches
from jaxwatch_service.store.tables import (
    AdviceRow,
    AttemptRow,
    CellRow,
    CommitRow,
    CommitRunRow,
    CursorRow,
    DeliveryRow,
    DurationsRow,
    FailureRow,
    HeadRow,
    JobRow,
    LaunchRow,
    LockRow,
    ObservationRow,
    OutboxRow,
    RegressionOccurrenceRow,
    RegressionRow,
    RepositoryRow,
    ResultObservationsRow,
    ResultRow,
    RosterRow,
    RunRow,
    SearchRow,
    Table,
    TestRow,
    TokenRow,
    WorkerRow,
)

logger = logging.getLogger(__name__)
DAY = 24 * 3600
_SECONDS_BETWEEN = 3600
# The tables of small rows that are never deleted, and why. A test checks that pruning shrinks every other table.
LASTING = {
    TokenRow: "a revoked one must stay refused, and its name explains the log",
    TestRow: "each name is stored once, and rosters hold its id where SQL cannot see it",
    DeliveryRow: "its digest is what refuses a replay",
    HeadRow: "approving a fork's commit depends on every head that it has had",
    RepositoryRow: "it has one row for each project",
    CommitRow: "it says which cells a check requires",
    OutboxRow: "it knows which comment, issue or check to edit",
    CursorRow: "there are a few for each project",
}


def expired(database: Database, policy: Policy, days: float) -> Expired:
    """Returns what `prune` would delete if runs are kept for this many days. It changes nothing."""
    with database.reading() as session:
        time = now(session)
        return find_expired(session, time - days * DAY, time - policy.reuse_seconds)


def _delete(session: Session, table: type[Table], *where: ColumnElement[bool], returning: Any = None) -> set[int]:
    """Deletes the matching rows, and returns their ids, or else the ids that they held in the column `returning`."""
    statement = delete(table).where(*where).execution_options(synchronize_session=False)
    return set(filter(None, session.scalars(statement.returning(table.id if returning is None else returning))))


def _delete_unused(session: Session, table: type[Table], ids: Iterable[int]) -> None:
    """Deletes those of the rows with these ids that no foreign key points to."""
    keys = (key for referrer in Table.metadata.sorted_tables for key in referrer.foreign_keys)
    unused = [~exists().where(key.parent == table.id) for key in keys if key.column.table is table.__table__]
    for batch in batches(sorted(ids)):
        _delete(session, table, table.id.in_(batch), *unused)


def _delete_results(session: Session, ids: Iterable[int]) -> None:
    """Deletes those of the results that no cell, job or attempt holds, with the parts that only they used."""
    held = (exists().where(table.result_id == ResultRow.id) for table in (CellRow, JobRow, AttemptRow))
    unheld = select(ResultRow.id, ResultRow.lock_id, ResultRow.roster_id).where(~or_(*held))
    for batch in batches(sorted(ids)):
        rows = session.execute(unheld.where(ResultRow.id.in_(batch))).all()
        result_ids = [row.id for row in rows]
        remarks = _delete(
            session, ObservationRow, ObservationRow.result_id.in_(result_ids), returning=ObservationRow.remarks_id
        )
        _delete(session, FailureRow, FailureRow.result_id.in_(result_ids))
        _delete(session, DurationsRow, DurationsRow.result_id.in_(result_ids))
        _delete(session, ResultRow, ResultRow.id.in_(result_ids))
        _delete_unused(session, ResultObservationsRow, remarks)
        _delete_unused(session, LockRow, {row.lock_id for row in rows if row.lock_id})
        _delete_unused(session, RosterRow, {row.roster_id for row in rows if row.roster_id})


def _delete_run(session: Session, run: int) -> None:
    jobs = select(JobRow.id).where(JobRow.run_id == run)
    _delete(session, LaunchRow, LaunchRow.job_id.in_(jobs))
    _delete(session, RegressionOccurrenceRow, RegressionOccurrenceRow.run_id == run)
    _delete(session, AdviceRow, AdviceRow.run_id == run)
    results = _delete(session, AttemptRow, AttemptRow.job_id.in_(jobs), returning=AttemptRow.result_id)
    results |= _delete(session, JobRow, JobRow.run_id == run, returning=JobRow.result_id)
    results |= _delete(session, CellRow, CellRow.run_id == run, returning=CellRow.result_id)
    _delete(session, SearchRow, SearchRow.run_id == run)
    _delete(session, RunRow, RunRow.id == run)
    _delete_results(session, results)


def prune(database: Database, plan: Expired, stop: Event | None = None) -> None:
    """Deletes what has expired. It may be stopped at any point: what is left is consistent, and goes next time."""
    with database.writing() as session:
        for batch in batches(plan.regressions):
            _delete(session, RegressionOccurrenceRow, RegressionOccurrenceRow.regression_id.in_(batch))
            _delete(session, RegressionRow, RegressionRow.id.in_(batch))
        for batch in batches(plan.runs):
            _delete(session, CommitRunRow, CommitRunRow.run_id.in_(batch))
        # Otherwise a longer JAXWATCH_REUSE_DAYS could revive a pass whose later failure has been deleted.
        stale = (AttemptRow.reuse_key.is_not(None), AttemptRow.finished < min(plan.before, plan.reusable_since))
        session.execute(update(AttemptRow).where(*stale).values(reuse_key=None))
    stop = stop or Event()
    for run in plan.runs:
        began = monotonic()
        with database.writing() as session:
            _delete_run(session, run)
        # SQLite's writers take no turns, so one that never paused would starve the workers' heartbeats.
        pause = monotonic() - began if database.is_sqlite else 0
        if stop.wait(pause):
            return
    with database.writing() as session:
        silent = select(WorkerRow.id).where(WorkerRow.last_seen < min(plan.before, now(session) - DAY))
        _delete_unused(session, WorkerRow, session.scalars(silent).all())


def prune_when_due(service: Service) -> None:
    """Prunes if JAXWATCH_KEEP_DAYS is set, and no replica has done so in the last hour."""
    days = service.policy.keep_days
    if days is None:
        return
    with service.database.writing() as session:
        time, cursor = now(session), lock_cursor(session, "retention")
        if cursor.at > time - _SECONDS_BETWEEN:
            return
        cursor.at = time
    plan = expired(service.database, service.policy, days)
    prune(service.database, plan, service.closing)
    if plan.runs:
        fields = {"action": "retention.pruned", "runs": len(plan.runs), "spared": plan.spared}
        logger.info("Pruned %s older than %g days", count(len(plan.runs), "run"), days, extra=fields)
