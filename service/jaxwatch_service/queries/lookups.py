"""The queries that many views share: rows by id, pages of rows, and the views of a cell, a run and a search."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session, joinedload, selectinload

from jaxwatch_core.fix.spec import FixReport
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.runs import WITHOUT_CELLS, JobState, RunState, RunTrigger
from jaxwatch_core.model.upstreams import commit_url
from jaxwatch_core.reports.statuses import tally_key
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.views.runs import (
    CellView,
    FailureView,
    LinkedRun,
    RunSummary,
    SearchView,
)
from jaxwatch_service.context import NotFound
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.excerpts import judged_failures
from jaxwatch_service.store.results import load_lock
from jaxwatch_service.store.tables import CellRow, JobRow, ResultRow, RunRow, SearchRow, Table

Row = TypeVar("Row", bound=Table)
Value = TypeVar("Value", bound=str)
MOST_FAILURES_SHOWN = 200


def find(session: Session, table: type[Row], id: int) -> Row:
    """Returns the row with this id, or raises NotFound with a message for the user."""
    if (row := session.get(table, id)) is None:
        raise NotFound(f"There is no {table.__name__.removesuffix('Row').lower()} {id}.")
    return row


def newest_first(table: type[Row], before: int | None, **equal: object) -> Select[Row]:
    """Returns a query for the rows with ids below `before` whose columns have these values. None means any."""
    query = select(table).filter_by(**{name: value for name, value in equal.items() if value is not None})
    if before:
        query = query.where(table.id < before)
    return query.order_by(table.id.desc())


def distinct_values(session: Session, column: InstrumentedAttribute[Value], *where: Any) -> Iterator[Value]:
    """Yields a column's values in order. It takes one step along an index for each, where DISTINCT reads every row."""
    smallest = select(column).where(*where).order_by(column).limit(1)
    value = session.scalar(smallest)
    while value is not None:
        yield value
        value = session.scalar(smallest.where(column > value))


def matrix_runs(project: str, ref: str | None, before: int | None = None) -> Select[RunRow]:
    """Returns a query for a project's runs that have cells, newest first. A `ref` of None takes every ref."""
    return newest_first(RunRow, before, project=project, ref=ref).where(RunRow.trigger.not_in(WITHOUT_CELLS))


def bare_cells_of(session: Session, run_ids: Iterable[int]) -> Sequence[CellRow]:
    """Returns the cells of these runs, oldest first. Unlike `cells_of`, it loads nothing along with them."""
    return session.scalars(select(CellRow).where(CellRow.run_id.in_(run_ids)).order_by(CellRow.id)).all()


def cells_of(session: Session, runs: Sequence[RunRow], attempts: bool = False) -> Sequence[CellRow]:
    """Returns the cells of these runs, newest run first, with their results and jobs, and if asked their attempts."""
    jobs = selectinload(CellRow.jobs)
    loaded = (joinedload(CellRow.result), jobs.selectinload(JobRow.attempts) if attempts else jobs)
    cells = select(CellRow).where(CellRow.run_id.in_([run.id for run in runs])).options(*loaded)
    return session.scalars(cells.order_by(CellRow.run_id.desc(), CellRow.id)).all()


def planned_cell(session: Session, row: CellRow) -> PlannedCell:
    """Returns the cell, with the versions that its choices resolved to once it has a lock."""
    cell = PlannedCell.of(row.cell)
    lock = load_lock(session, row.result) if row.result else None
    if lock is None:
        return cell
    resolved = {name: lock.labels[name] for name in cell.choices if name in lock.labels}
    return cell.but(packages=cell.packages | resolved, held_back=lock.held_back)


def representative_job(row: CellRow) -> int | None:
    """Returns the job to read first for a cell. Of several shards, that is the first with the cell's own status."""
    if len(row.jobs) > 1 and row.result:
        for job in row.jobs:
            if job.result and job.result.status == row.result.status:
                return job.id
    return row.jobs[0].id if row.jobs else None


def _phase(row: CellRow) -> str:
    """Returns what a cell with no result is doing, in the words of its first running job's worker."""
    job = next((job for job in row.jobs if job.state == JobState.RUNNING), None)
    if job is None:
        return "waiting"
    phase = job.attempts[-1].phase
    is_a_retry = any(attempt.result and attempt.result.status.is_red for attempt in job.attempts)
    return f"{phase} (retry)" if is_a_retry else phase


def cell_view(session: Session, row: CellRow, brief: bool = True) -> CellView:
    """Returns a cell's result, or its phase if it has none yet. `brief` leaves out failures and notes."""
    view = CellView(
        **dict(PlannedCell.of(row.cell)),
        id=row.id,
        run=row.run_id,
        partial=row.run.scope.is_partial,
        jobs=tuple(job.id for job in row.jobs),
        job=representative_job(row),
        attempts=max((len(job.attempts) for job in row.jobs), default=0),
    )
    if row.result is None:
        return view.but(phase=_phase(row))
    result = row.result.outline
    needs_lock = not brief or not result.installed or LATEST in view.choices.values()
    lock = load_lock(session, row.result) if needs_lock else None
    view = view.but(
        status=result.status,
        reused=result.reused_from is not None,
        selected_nothing=result.report.selected_nothing,
        tests=row.result.counts,
        seconds=round(result.report.seconds, 2),
        reason=result.reason,
        packages=result.installed or (lock.labels if lock else view.packages),
        held_back=lock.held_back if lock else (),
    )
    if brief:
        return view
    shown = Outcome.FLAKY if result.status.is_green else Outcome.FAILED
    failures = (failure for failure, outcome in judged_failures(session, row.result) if outcome is shown)
    return view.but(
        notes=(*(lock.notes if lock else ()), *result.notes),
        deviations=lock.deviations if lock else (),
        failures=tuple(map(FailureView.of, islice(failures, MOST_FAILURES_SHOWN))),
    )


def _reports_of_bisects(session: Session, runs: Sequence[RunRow]) -> dict[int, SearchReport]:
    """Returns, by run, the report of each run that is one search. Any other run gets an empty report."""
    reports = dict.fromkeys((run.id for run in runs), SearchReport())
    if bisects := [run.id for run in runs if run.trigger == RunTrigger.BISECT]:
        found = session.execute(select(SearchRow.run_id, SearchRow.findings).where(SearchRow.run_id.in_(bisects)))
        reports.update((run_id, report) for run_id, report in found if not isinstance(report, FixReport))
    return reports


def _cell_totals(session: Session, runs: Sequence[RunRow]) -> dict[int, Counter[str]]:
    """Counts each run's cells by `tally_key`. Only those that did not pass are decoded, to learn of their bounds."""
    totals: dict[int, Counter[str]] = {run.id: Counter() for run in runs}
    # A subquery, since PostgreSQL would rather read all results than join a few hundred.
    status = select(ResultRow.status).where(ResultRow.id == CellRow.result_id).scalar_subquery()
    cells = select(CellRow.run_id, status.label("status")).where(CellRow.run_id.in_(totals)).subquery()
    counts = select(cells.c.run_id, cells.c.status, func.count()).group_by(*cells.c)
    for run_id, found, number in session.execute(counts):
        if found is None or found.is_green:
            totals[run_id][tally_key(found, is_outside_bounds=False)] = number
    not_green = status.in_([member for member in Status if not member.is_green])
    with_cells = select(CellRow.run_id, status, CellRow.cell).where(CellRow.run_id.in_(totals), not_green)
    for run_id, found, cell in session.execute(with_cells):
        totals[run_id][tally_key(found, bool(cell.outside_bounds))] += 1
    return totals


def run_summaries(session: Session, runs: Sequence[RunRow]) -> list[RunSummary]:
    """Returns a summary of each run, with the number of its cells that have each status."""
    statuses = _cell_totals(session, runs)
    reports = _reports_of_bisects(session, runs)
    return [
        RunSummary(
            id=run.id,
            project=run.project,
            trigger=run.trigger,
            ref=run.ref,
            state=run.state,
            revision=run.revision,
            started=moment(run.started),
            finished=moment(run.finished) if run.finished else None,
            statuses=statuses[run.id],
            partial=run.scope.is_partial,
            verdict=reports[run.id].verdict,
            blamed=tuple(str(culprit.change) for culprit in reports[run.id].culprits),
        )
        for run in runs
    ]


def linked_run(session: Session, run: RunRow, cells: Sequence[CellRow]) -> LinkedRun:
    """Returns a run's summary, with a link to its commit if the source is a hosted repository."""
    commit = run.revision.commit if run.revision else None
    url = commit_url(cells[0].cell.recipe.source.location, commit) if cells and commit else None
    return LinkedRun(**dict(run_summaries(session, [run])[0]), commit_url=url)


def searches_of(session: Session, run: RunRow) -> tuple[list[SearchRow], SearchRow | None]:
    """Returns the searches that a run started, and apart from them its search for remedies, if it has one."""
    rows = session.scalars(select(SearchRow).filter_by(run_id=run.id).order_by(SearchRow.id)).all()
    fix_search = next((row for row in rows if isinstance(row.findings, FixReport)), None)
    return [row for row in rows if row is not fix_search], fix_search


def search_view(row: SearchRow) -> SearchView:
    view = SearchView(**dict(row.findings), id=row.id, run=row.run_id)
    return view.but(fix=view.fix.proved_by(row.id)) if view.fix else view


def has_its_culprits(session: Session, run: RunRow) -> bool:
    """Returns whether a run has ended, or has only its remedies and its advice left to do."""
    return run.state != RunState.RUNNING or searches_of(session, run)[1] is not None
