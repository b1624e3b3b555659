"""What all reports read from the store: rows by id, runs, cells and failures."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session, joinedload, selectinload

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.results import SUITE, Failure, Outcome, Status
from jaxwatch_core.model.runs import JobState, RunTrigger
from jaxwatch_core.model.upstreams import commit_url
from jaxwatch_core.views.runs import (
    CellView,
    FailureGroup,
    FailurePlace,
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
_MOST_TESTS_NAMED = 50


def find(session: Session, table: type[Row], id: int) -> Row:
    if (row := session.get(table, id)) is None:
        raise NotFound(f"There is no {table.__name__.removesuffix('Row').lower()} {id}.")
    return row


def newest_first(table: type[Row], before: int | None, **equal: object) -> Select[Row]:
    """A value of None takes all."""
    query = select(table).filter_by(**{name: value for name, value in equal.items() if value is not None})
    return (query.where(table.id < before) if before else query).order_by(table.id.desc())


def distinct_values(session: Session, column: InstrumentedAttribute[Value], *where: Any) -> Iterator[Value]:
    """Yields a column's values in order. It takes one step along an index for each, where DISTINCT reads every row."""
    smallest = select(column).where(*where).order_by(column).limit(1)
    value = session.scalar(smallest)
    while value is not None:
        yield value
        value = session.scalar(smallest.where(column > value))


def matrix_runs(project: str, ref: str | None, before: int | None = None) -> Select[RunRow]:
    """The runs that have cells."""
    return newest_first(RunRow, before, project=project, ref=ref).where(RunRow.trigger != RunTrigger.BISECT)


def cells_of(session: Session, runs: Sequence[RunRow], attempts: bool = False) -> Sequence[CellRow]:
    """With their results and jobs, newest run first."""
    jobs = selectinload(CellRow.jobs)
    loaded = (joinedload(CellRow.result), jobs.selectinload(JobRow.attempts) if attempts else jobs)
    cells = select(CellRow).where(CellRow.run_id.in_([run.id for run in runs])).options(*loaded)
    return session.scalars(cells.order_by(CellRow.run_id.desc(), CellRow.id)).all()


def planned_cell(session: Session, row: CellRow) -> PlannedCell:
    """The cell, with the versions that its choices came to."""
    cell = PlannedCell.of(row.cell)
    lock = load_lock(session, row.result) if row.result else None
    return cell.but(
        packages=cell.packages | {name: lock.labels[name] for name in cell.choices if lock and name in lock.labels}
    )


def representative_job(row: CellRow) -> int | None:
    if len(row.jobs) > 1 and row.result:
        return next((job for job in row.jobs if job.result and job.result.status == row.result.status), row.jobs[0]).id
    return row.jobs[0].id if row.jobs else None


def _phase(row: CellRow) -> str:
    running = [job.attempts for job in row.jobs if job.state == JobState.RUNNING]
    if not running:
        return "waiting"
    retrying = any(one.result and one.result.status.is_red for one in running[0])
    return running[0][-1].phase + (" (retry)" if retrying else "")


def cell_view(session: Session, row: CellRow, brief: bool = True) -> CellView:
    """`brief` leaves out failures and notes."""
    view = CellView(
        **dict(PlannedCell.of(row.cell)),
        id=row.id,
        run=row.run_id,
        jobs=tuple(job.id for job in row.jobs),
        job=representative_job(row),
        attempts=max((len(job.attempts) for job in row.jobs), default=0),
    )
    if row.result is None:
        return view.but(phase=_phase(row))
    result = row.result.outline
    lock = None if brief and result.installed else load_lock(session, row.result)
    view = view.but(
        status=result.status,
        reused=result.reused_from is not None,
        tests=row.result.counts,
        seconds=round(result.report.seconds, 2),
        reason=result.reason,
        packages=result.installed or (lock.labels if lock else view.packages),
    )
    if brief:
        return view
    shown = Outcome.FAILED if result.status.is_red else Outcome.FLAKY
    failures = (failure for failure, outcome in judged_failures(session, row.result) if outcome is shown)
    return view.but(
        notes=(*(lock.notes if lock else ()), *result.notes),
        failures=tuple(map(FailureView.of, islice(failures, MOST_FAILURES_SHOWN))),
    )


def run_summaries(session: Session, runs: Sequence[RunRow]) -> list[RunSummary]:
    statuses: dict[int, dict[str, int]] = {run.id: {} for run in runs}
    # A subquery, since PostgreSQL would rather read all results than join a few hundred.
    status = select(ResultRow.status).where(ResultRow.id == CellRow.result_id).scalar_subquery()
    cells = select(CellRow.run_id, status.label("status")).where(CellRow.run_id.in_(statuses)).subquery()
    counts = select(cells.c.run_id, cells.c.status, func.count()).group_by(*cells.c)
    for run_id, name, number in session.execute(counts):
        statuses[run_id][name or "running"] = number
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
        )
        for run in runs
    ]


def linked_run(session: Session, run: RunRow, cells: Sequence[CellRow]) -> LinkedRun:
    commit = run.revision.commit if run.revision else None
    url = commit_url(cells[0].cell.recipe.source.location, commit) if cells and commit else None
    return LinkedRun(**dict(run_summaries(session, [run])[0]), commit_url=url)


def search_view(row: SearchRow) -> SearchView:
    return SearchView(**dict(row.findings), id=row.id, run=row.run_id)


def failure_groups(
    session: Session,
    results: Sequence[tuple[FailurePlace, ResultRow]],
    label: Callable[[Failure], str] = attrgetter("signature"),
) -> list[FailureGroup]:
    """Groups all the failures that share a label and an outcome. Real failures come first, and of those the widest."""
    groups: dict[tuple[str, Outcome], tuple[FailureView, dict[str, None], dict[int, FailurePlace]]] = {}
    for at, (place, row) in enumerate(results):
        for failure, outcome in judged_failures(session, row):
            if (key := (label(failure), outcome)) not in groups:
                groups[key] = (FailureView.of(failure), {}, {})
            _, tests, places = groups[key]
            tests[failure.test], places[at] = None, place
    found = (
        FailureGroup(
            signature=example.cause,
            outcome=outcome,
            example=example,
            test_count=len(tests),
            tests=tuple(tests)[:_MOST_TESTS_NAMED],
            places=tuple(places.values()),
        )
        for (_, outcome), (example, tests, places) in groups.items()
    )
    return sorted(found, key=lambda one: (-list(Outcome).index(one.outcome), -one.test_count, -len(one.places)))


def _with_failures(session: Session, cells: Sequence[CellRow]) -> list[tuple[FailurePlace, ResultRow]]:
    return [
        (FailurePlace(cell=planned_cell(session, row).title, job=representative_job(row)), row.result)
        for row in cells
        if row.result and any(judged_failures(session, row.result))
    ]


def run_failures(session: Session, run: RunRow) -> list[FailureGroup]:
    return failure_groups(session, _with_failures(session, cells_of(session, [run])))


def _error_of(failure: Failure) -> str:
    """Outside any test, the numbers in a message matter: they are exit statuses, signals and versions."""
    return failure.headline if failure.test == SUITE else failure.symptom


def run_errors(session: Session, cells: Sequence[CellRow]) -> list[FailureGroup]:
    """The failures by their error alone, wherever it was raised. Known failures are left out."""
    not_passed = [row for row in cells if row.result and row.result.status != Status.PASSED]
    groups = failure_groups(session, _with_failures(session, not_passed), _error_of)
    return [group for group in groups if group.outcome is not Outcome.KNOWN]
