"""Moves a run along as its jobs end, and stops it early.

A run goes through these steps:

1. Fetch. `opening` stores the run and queues its source task. `advance_run` records the revision that it finds.
2. Plan. `planning` decides the cells for that revision, and queues their jobs.
3. Test. `advance_run` gives each cell the result of its jobs.
4. Compare. Once every cell has a result, `advance_run` opens and ends regressions.
5. Search. `advance_run` steps the searches for culprits until all are over. People are told of them from here on.
6. Conclude. It steps the search for their remedies, records advice, and finishes the run.

A partial run finishes after step 3, since some tests of a suite say too little to open or end anything.
"""

from collections.abc import Sequence

from sqlalchemy import Select, exists, func, select, true
from sqlalchemy.orm import Session

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, WITHOUT_CELLS, JobState, RunState
from jaxwatch_core.protocol.results import NotDone, SourceResult
from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_core.suite_status.partial import judge_empty_part
from jaxwatch_core.suite_status.retries import merge_shards
from jaxwatch_service.context import SERVER_OWNER, Service
from jaxwatch_service.queries.past_results import forget_cell_results
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import advising, cap_trials, fixing, regression_endings, regressions, searches, slowdowns
from jaxwatch_service.runs.outside_bounds import record_bounds
from jaxwatch_service.store.cursors import lock_cursor, time_of_cursor
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.results import load_result, load_task_result, save_result
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, JobRow, RunRow, SearchRow

_ABANDONED_SECONDS = 60


def unsettled_cells(session: Session, run: RunRow) -> list[CellRow]:
    """Returns the run's cells that have no result yet, in the order in which they were planned."""
    return list(session.scalars(_unsettled(run).order_by(CellRow.id)))


def _unsettled(run: RunRow) -> Select[CellRow]:
    return select(CellRow).where(CellRow.run_id == run.id, CellRow.result_id.is_(None))


def _running_searches(session: Session, run: RunRow) -> Sequence[SearchRow]:
    return session.scalars(select(SearchRow).filter_by(run_id=run.id, state=SearchStatus.RUNNING)).all()


def advance_run(session: Session, service: Service, run: RunRow) -> None:
    """Takes every step that the jobs which have ended make possible. Safe to repeat."""
    run.has_news = False
    is_fetching = run.revision is None and not run.compared
    if is_fetching and not _record_source(session, run):
        return
    if run.awaits_plan:
        return
    _settle_cells(session, run)
    if session.scalar(select(_unsettled(run).exists())):
        return
    if run.scope.is_partial:
        run.state, run.finished = RunState.FINISHED, now(session)
        return
    if not run.compared:
        _compare_with_history(session, service, run)
    if not _step_searches(session, service, _running_searches(session, run)):
        return
    slowdowns.record_search_verdicts(session, run)
    regression_endings.credit_fixes(session, run)
    if _find_remedies_and_advice(session, service, run):
        run.state, run.finished = RunState.FINISHED, now(session)
    elif run.ref == OWN_REF:
        lock_cursor(session, _findings_cursor(run.project)).at = now(session)


def _findings_cursor(project: str) -> str:
    return f"findings of {project}"


def time_of_last_findings(session: Session, project: str) -> float:
    """Returns when a run of the project's own ref last ended, or had culprits or remedies with more left to do."""
    ends = select(func.max(RunRow.finished)).where(RunRow.project == project, RunRow.ref == OWN_REF)
    return max(session.scalar(ends) or 0, time_of_cursor(session, _findings_cursor(project)))


def fetched_source(session: Session, run: RunRow) -> SourceResult | NotDone | None:
    """Returns the result of the run's source task, once there is one."""
    job = session.scalars(select(JobRow).where(JobRow.run_id == run.id, JobRow.kind == "source")).one()
    if job.result is None:
        return None
    assert isinstance(job.task, SourceTask)
    return load_task_result(session, job.result, job.task)


def _record_source(session: Session, run: RunRow) -> bool:
    """Records the result of the run's source task, and returns False if there is none yet."""
    source = fetched_source(session, run)
    if source is None:
        return False
    if isinstance(source, NotDone):
        run.problem = source.reason
        run.compared = True  # nothing was tested, so there is nothing to compare
        _fail_unsettled_cells(session, run, source)
    else:
        run.revision = source.revision
        run.awaits_plan = True
    return True


def _fail_unsettled_cells(session: Session, run: RunRow, result: NotDone) -> None:
    if cells := unsettled_cells(session, run):
        stored = save_result(session, run.project, result)
        for cell in cells:
            cell.result = stored


def _settle_cells(session: Session, run: RunRow) -> None:
    """Gives a result to each cell whose jobs have all ended."""
    has_jobs = exists().where(JobRow.cell_id == CellRow.id)
    has_unfinished_jobs = has_jobs.where(JobRow.state != JobState.DONE)
    for cell in session.scalars(_unsettled(run).where(has_jobs, ~has_unfinished_jobs)).all():
        shards = [job.result for job in cell.jobs if job.result]
        if len(shards) == 1:
            cell.result = shards[0]
        else:
            merged = merge_shards([load_result(session, shard) for shard in shards])
            cell.result = save_result(session, run.project, merged)
        if run.scope.is_partial and (empty := judge_empty_part(load_result(session, cell.result))):
            cell.result = save_result(session, run.project, empty)
        record_bounds(session, run, cell)


def _compare_with_history(session: Session, service: Service, run: RunRow) -> None:
    """Ends the regressions that the run no longer shows, and opens one for each new failure or slowdown."""
    serialize(session, f"regressions of {run.project}")
    regressions.reconsider_setup_problems(session, run)
    regression_endings.update_states(session, run)
    regressions.record_failures(session, service, run)
    slowdowns.record_slowdowns(session, run)
    forget_cell_results(session)
    run.compared = True


def _step_searches(session: Session, service: Service, running: Sequence[SearchRow]) -> bool:
    """Takes each search as far as its results allow, and returns whether all of them are over."""
    for search in running:
        searches.step(session, service, search)
    return all(search.state != SearchStatus.RUNNING for search in running)


def _find_remedies_and_advice(session: Session, service: Service, run: RunRow) -> bool:
    """Takes the steps that follow the culprits. Returns False while they still wait for jobs."""
    if not _step_searches(session, service, fixing.open_fix_search(session, service, run)):
        return False
    fixing.record_remedies(session, run)
    if not _step_searches(session, service, advising.open_advice_searches(session, run)):
        return False
    if run.trigger in WITHOUT_CELLS:
        return True
    if not (cap_trials.advance_trials(session, run) and advising.gather_facts(session, run)):
        return False
    advising.record_advice(session, service, run)
    return True


def stop_run(session: Session, run: RunRow, status: Status, reason: str) -> None:
    """Ends a run early. Its unfinished jobs, and its cells that have no result, get this status and reason."""
    job_queue.lock_rows(session, run)
    if run.state != RunState.RUNNING:
        return
    result = NotDone(status=status, reason=reason)
    _settle_cells(session, run)
    job_queue.cancel_jobs(session, run, true(), result)
    _fail_unsettled_cells(session, run, result)
    for search in _running_searches(session, run):
        searches.abandon(search, reason)
    run.state = RunState.CANCELLED if status is Status.CANCELLED else RunState.FINISHED
    run.finished = now(session)
    run.problem = reason
    run.has_news = run.awaits_plan = False


def heartbeat_runs(session: Session, service: Service) -> None:
    """Marks an embedded service's own runs as alive, and cancels the runs of commands that were killed."""
    time = now(session)
    of_commands = select(RunRow).where(RunRow.state == RunState.RUNNING, RunRow.owner != SERVER_OWNER)
    for run in session.scalars(of_commands.order_by(RunRow.id)).all():
        if run.owner == service.owner:
            run.tended = time
        elif run.tended < time - _ABANDONED_SECONDS:
            stop_run(session, run, Status.CANCELLED, "The command that started this run has gone.")
