"""Reads the store into the API's documents."""

import json
from collections.abc import Sequence
from typing import TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from jaxwatch_core.credentials import redact
from jaxwatch_core.results import Counts, Status
from jaxwatch_core.search.merging import merged
from jaxwatch_core.views import (
    AttemptView,
    CellView,
    FailureView,
    JobSummary,
    JobView,
    PlannedCell,
    RegressionView,
    RunSummary,
    RunView,
    SearchView,
)
from jaxwatch_service.context import NotFound
from jaxwatch_service.regressions import culprits_of
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.results import load_failures, load_lock, load_result
from jaxwatch_service.store.tables import (
    CellRow,
    JobRow,
    RegressionRow,
    ResultRow,
    RunRow,
    SearchRow,
    SightingRow,
    Table,
)

Row = TypeVar("Row", bound=Table)
_MOST_FAILURES_SHOWN = 200


def find(session: Session, table: type[Row], id: int) -> Row:
    if (row := session.get(table, id)) is None:
        raise NotFound(f"There is no {table.__name__.removesuffix('Row').lower()} {id}.")
    return row


def planned(session: Session, row: CellRow) -> PlannedCell:
    """The cell, with the versions that its choices came to."""
    cell = PlannedCell.of(row.cell)
    lock = load_lock(session, row.result) if row.result else None
    return cell.but(
        packages=cell.packages | {name: lock.labels[name] for name in cell.choices if lock and name in lock.labels}
    )


def _phase(row: CellRow) -> str:
    running = [job.attempts for job in row.jobs if job.state == "running"]
    if not running:
        return "waiting"
    retrying = any(one.result and Status(one.result.status).is_red for one in running[0])
    return running[0][-1].phase + (" (retry)" if retrying else "")


def _cell(session: Session, row: CellRow, brief: bool) -> CellView:
    view = CellView(
        **dict(PlannedCell.of(row.cell)),
        id=row.id,
        jobs=tuple(job.id for job in row.jobs),
        attempts=max((len(job.attempts) for job in row.jobs), default=0),
    )
    if row.result is None:
        return view.but(phase=_phase(row))
    result = row.result.outline
    view = view.but(
        status=result.status,
        reused=result.reused_from is not None,
        tests=row.result.counts,
        seconds=round(result.report.seconds, 2),
        reason=result.reason,
        packages=result.installed or view.packages,
    )
    if brief:
        return view
    lock = load_lock(session, row.result)
    failing = load_result(session, row.result).report.failing if result.status.is_red else []
    recovered = load_failures(session, row.result, _MOST_FAILURES_SHOWN) if result.status is Status.FLAKY else ()
    return view.but(
        packages=result.installed or (lock.labels if lock else view.packages),
        notes=(*(lock.notes if lock else ()), *result.notes),
        failures=tuple(map(FailureView.of, (*failing[:_MOST_FAILURES_SHOWN], *recovered))),
    )


def run_summary(session: Session, run: RunRow) -> RunSummary:
    statuses = (
        select(ResultRow.status, func.count()).select_from(CellRow).outerjoin(ResultRow).where(CellRow.run_id == run.id)
    )
    return RunSummary(
        id=run.id,
        project=run.project,
        trigger=run.trigger,
        state=run.state,
        revision=run.revision,
        started=moment(run.started),
        finished=moment(run.finished) if run.finished else None,
        statuses={
            status or "running": number for status, number in session.execute(statuses.group_by(ResultRow.status))
        },
    )


def run_view(session: Session, run: RunRow, brief: bool = False) -> RunView:
    """`brief` leaves out failures and notes while the run is going, for those who poll."""
    brief = brief and run.state == "running"
    loaded = (selectinload(CellRow.result), selectinload(CellRow.jobs).selectinload(JobRow.attempts))
    cells = session.scalars(select(CellRow).where(CellRow.run_id == run.id).order_by(CellRow.id).options(*loaded))
    sightings = session.scalars(select(SightingRow).where(SightingRow.run_id == run.id)).all()
    own = session.scalars(select(SearchRow).where(SearchRow.run_id == run.id)).all()
    searches = {one.id: one for one in (*own, *(sighting.search for sighting in sightings)) if one}
    culprits = [one for sighting in sightings for one in culprits_of(sighting.regression, sighting.search)]
    culprits += [one for search in own if run.trigger == "bisect" for one in search.findings.culprits]
    fixed = select(RegressionRow).where(RegressionRow.closed_in == run.id, RegressionRow.state == "fixed")
    return RunView(
        **dict(run_summary(session, run)),
        cells=tuple(_cell(session, row, brief) for row in cells),
        dropped=tuple(run.dropped),
        searches=tuple(search_view(one) for one in searches.values()),
        culprits=merged(culprits),
        fixed=regression_views(session, session.scalars(fixed).all()),
        problem=run.problem,
    )


def search_view(row: SearchRow) -> SearchView:
    return SearchView(**dict(row.findings), id=row.id, run=row.run_id)


def regression_views(session: Session, rows: Sequence[RegressionRow]) -> tuple[RegressionView, ...]:
    return tuple(
        RegressionView(
            id=row.id,
            cell=planned(session, row.cell),
            state=row.state,
            signature=row.signature,
            error=row.error,
            tests=tuple(row.tests),
            opened_in=row.cell.run_id,
            closed_in=row.closed_in,
            changes=row.changes,
            search=row.search_id,
            stage=row.search.findings.stage if row.search else "",
            culprits=tuple(culprits),
        )
        for row in rows
        if (culprits := culprits_of(row, row.search)) or row.has_passed
    )


def job_summary(job: JobRow) -> JobSummary:
    return JobSummary(
        id=job.id,
        run=job.run_id,
        kind=job.kind,
        state=job.state,
        status=job.result.outline.status if job.result else None,
    )


def job_view(session: Session, job: JobRow) -> JobView:
    attempts = (
        AttemptView(
            id=one.id,
            worker=one.worker.offer.name,
            status=one.result.outline.status if one.result else None,
            phase=one.phase,
            reason=one.result.outline.reason if one.result else "",
            tests=one.result.counts if one.result else Counts(),
            started=moment(one.started),
            finished=moment(one.finished) if one.finished else None,
        )
        for one in job.attempts
    )
    failures = load_failures(session, job.result, _MOST_FAILURES_SHOWN) if job.result else ()
    return JobView(
        **dict(job_summary(job)),
        task=json.loads(redact(job.task.model_dump_json())),
        attempts=tuple(attempts),
        lock=load_lock(session, job.result) if job.result else None,
        failures=tuple(map(FailureView.of, failures)),
    )


def job_log(job: JobRow) -> str:
    if len(job.attempts) == 1:
        return job.attempts[0].log
    return "".join(f"══ attempt {number}\n{one.log}" for number, one in enumerate(job.attempts, 1))
