"""A run's life: planned, given its source, run, compared, searched and finished."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import exists, select, true
from sqlalchemy.orm import Session

from jaxwatch_core.matrix.plan import Plan, selected_projects
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, JobState, RunScope, RunState, RunTrigger
from jaxwatch_core.model.text import suggest
from jaxwatch_core.protocol.results import NotDone, SourceResult
from jaxwatch_core.protocol.tasks import SourceTask, SuiteTask
from jaxwatch_core.regressions.detect import wanted_by
from jaxwatch_core.verdict.retries import merge_shards
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_core.views.search_request import check_ends, question_for, searched_cell
from jaxwatch_service.context import NoCells, NotFound, Service
from jaxwatch_service.queries.past_results import forget_loaded
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import advising, cap_trials, regression_endings, regressions, searches, slowdowns
from jaxwatch_service.runs.ordering import Forecast
from jaxwatch_service.runs.planning import planner_for
from jaxwatch_service.store.database import moment, now, serialize
from jaxwatch_service.store.results import load_result, load_task_result, save_result
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, JobRow, RunRow, SearchRow

_ABANDONED_SECONDS = 60
_UNATTENDED = (RunTrigger.SCHEDULE, RunTrigger.RELEASE)
_SUPERSEDING = (RunTrigger.PUSH, RunTrigger.PULL_REQUEST)


@dataclass(frozen=True)
class PlannedRun:
    """A run that is planned, and not yet started."""

    request: RunRequest
    trigger: RunTrigger
    plan: Plan
    started: float
    scope: RunScope


def plan_run(service: Service, request: RunRequest, trigger: RunTrigger) -> PlannedRun:
    """Reads the index, so it belongs outside any transaction."""
    config = service.config
    if config is None or request.project not in config.projects:
        known = suggest(request.project, config.projects) if config else "This server has no matrix.yaml."
        raise NotFound(f"There is no project '{request.project}'. {known}")
    selected_projects(config, (request.project,), request.selection)
    with service.database.reading() as session:
        started = now(session)
    plan = planner_for(config, moment(started)).plan(request.project, request.selection)
    if not plan.cells:
        raise NoCells(
            " ".join([f"Project '{request.project}' has no cells to run.", *(f"{one}." for one in plan.dropped[:5])])
        )
    if isinstance(request, SearchRequest):
        check_ends(request)
        plan = Plan([searched_cell(request, plan.cells, service.constraints)])
    if request.trigger and trigger == RunTrigger.MANUAL:
        trigger = RunTrigger(request.trigger)
    if trigger in _UNATTENDED and config.projects[request.project].options.advise:
        request = request.but(advise=True)
    return PlannedRun(request, trigger, plan, started, RunScope.parse(request.ref or OWN_REF))


def open_run(session: Session, service: Service, order: PlannedRun, series: str | None = None) -> RunRow:
    request, cells = order.request, order.plan.cells
    run = RunRow(
        project=request.project,
        trigger=order.trigger,
        series=series,
        ref=order.scope.ref,
        owner=service.owner,
        request=request.but(depth=request.depth or service.policy.depth),
        dropped=order.plan.dropped,
        started=order.started,
        tended=now(session),
    )
    session.add(run)
    session.flush()
    session.add_all(CellRow(run_id=run.id, key=cell.key, row=cell.row, cell=cell) for cell in cells)
    job_queue.enqueue_job(
        session, run, SourceTask(source=cells[0].recipe.source, indexes=cells[0].recipe.indexes), order.started
    )
    return run


def start_run(service: Service, request: RunRequest, trigger: RunTrigger) -> int:
    order = plan_run(service, request, trigger)
    series = digest(request.project, request.selection) if order.trigger in _SUPERSEDING else None
    with service.database.writing() as session:
        if series:
            serialize(session, series)
            for older in session.scalars(
                select(RunRow).filter_by(state=RunState.RUNNING, owner=service.owner, series=series)
            ).all():
                stop_run(session, older, Status.CANCELLED, "A newer run superseded this one.")
        run = open_run(session, service, order, series)
    service.jobs_queued.ring()
    return run.id


def _open_cells(session: Session, run: RunRow) -> list[CellRow]:
    query = select(CellRow).where(CellRow.run_id == run.id, CellRow.result_id.is_(None))
    return list(session.scalars(query.order_by(CellRow.id)))


def _close_cells(session: Session, run: RunRow, result: NotDone) -> None:
    if cells := _open_cells(session, run):
        row = save_result(session, run.project, result)
        for cell in cells:
            cell.result = row


def _take_source(session: Session, run: RunRow, source: SourceResult | NotDone) -> None:
    if isinstance(source, NotDone):
        run.problem, run.compared = source.reason, True
        _close_cells(session, run, source)
        return
    run.revision = source.revision
    cells, time = _open_cells(session, run), now(session)
    if isinstance(run.request, SearchRequest):
        # A search has no cells of its own: the planned one only says how to run the suite.
        question = question_for(run.request, cells[0].cell, run.revision, moment(run.started))
        session.delete(cells[0])
        searches.open_search(session, run, question)
        run.compared = True
        return
    forecast = Forecast(session, run)
    for row in forecast.in_order(cells):
        cell: Cell = row.cell
        wanted, placement = wanted_by(cell, moment(run.started)), forecast.placement(row)
        for shard in range(cell.recipe.shards) if cell.recipe.shards > 1 else [None]:
            task = SuiteTask(
                recipe=cell.recipe,
                revision=run.revision,
                environment=wanted,
                shard=shard,
                placement=placement,
                may_reuse=not run.request.fresh,
            )
            job_queue.enqueue_job(session, run, task, time, cell_id=row.id)


def _settle_cells(session: Session, run: RunRow) -> None:
    its_jobs = JobRow.cell_id == CellRow.id
    ready = select(CellRow).where(CellRow.run_id == run.id, CellRow.result_id.is_(None))
    for cell in session.scalars(
        ready.where(exists().where(its_jobs), ~exists().where(its_jobs, JobRow.state != JobState.DONE))
    ).all():
        shards = [job.result for job in cell.jobs if job.result]
        if len(shards) == 1:
            cell.result = shards[0]
        else:
            cell.result = save_result(session, run.project, merge_shards([load_result(session, one) for one in shards]))


def advance(session: Session, service: Service, run: RunRow) -> None:
    """Does whatever the jobs that have ended make possible. Safe to repeat."""
    run.has_news = False
    if run.revision is None and not run.compared:
        source = session.scalars(select(JobRow).where(JobRow.run_id == run.id, JobRow.kind == "source")).one()
        if source.result is None:
            return
        assert isinstance(source.task, SourceTask)
        _take_source(session, run, load_task_result(session, source.result, source.task))
    _settle_cells(session, run)
    if session.scalar(select(exists().where(CellRow.run_id == run.id, CellRow.result_id.is_(None)))):
        return
    if not run.compared:
        serialize(session, f"regressions of {run.project}")
        regression_endings.follow(session, run)
        regressions.record_failures(session, service, run)
        slowdowns.record_slowdowns(session, run)
        forget_loaded(session)
        run.compared = True
    running = session.scalars(
        select(SearchRow).where(SearchRow.run_id == run.id, SearchRow.state == SearchStatus.RUNNING)
    ).all()
    if not (_step(session, service, running) and _step(session, service, advising.open_inquiries(session, run))):
        return
    if not isinstance(run.request, SearchRequest):
        if not (cap_trials.step(session, run) and advising.gather_facts(session, run)):
            return
        slowdowns.record_search_verdicts(session, run)
        regression_endings.name_fixes(session, run)
        advising.record_advice(session, service, run)
    run.state, run.finished = RunState.FINISHED, now(session)


def _step(session: Session, service: Service, running: Sequence[SearchRow]) -> bool:
    """Whether they are all over."""
    for search in running:
        searches.step(session, service, search)
    return all(search.state != SearchStatus.RUNNING for search in running)


def stop_run(session: Session, run: RunRow, status: Status, reason: str) -> None:
    job_queue.lock_rows(session, run)
    if run.state != RunState.RUNNING:
        return
    result = NotDone(status=status, reason=reason)
    _settle_cells(session, run)
    job_queue.cancel_jobs(session, run, true(), result)
    _close_cells(session, run, result)
    for search in session.scalars(
        select(SearchRow).where(SearchRow.run_id == run.id, SearchRow.state == SearchStatus.RUNNING)
    ):
        searches.abandon(search, reason)
    run.state = RunState.CANCELLED if status is Status.CANCELLED else RunState.FINISHED
    run.finished, run.problem, run.has_news = now(session), reason, False


def tend(session: Session, service: Service) -> None:
    """Marks this service's runs as alive, and cancels those of a `jaxwatch run` that was killed."""
    time = now(session)
    for run in session.scalars(
        select(RunRow).where(RunRow.state == RunState.RUNNING, RunRow.owner != "").order_by(RunRow.id)
    ).all():
        if run.owner == service.owner:
            run.tended = time
        elif run.tended < time - _ABANDONED_SECONDS:
            stop_run(session, run, Status.CANCELLED, "The command that started this run has gone.")
