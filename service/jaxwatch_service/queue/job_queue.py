"""Queues jobs, leases them to workers, and takes their results. Only this module changes the state of a job.

    From       To         Function              When
    -          queued     enqueue_job           a run or a search has a task
    queued     running    start_attempt         a worker claims the job (see claim_job)
    queued     launching  mark_job_launching    a launcher asks its cluster for a worker
    launching  running    start_attempt         that worker claims the job
    launching  queued     requeue_job           the launch was lost, and another may work
    running    done       finish_attempt        the worker reports a result that is final
    running    queued     finish_attempt        the worker reports an error, failures to retry, or hands the job back
    running    queued     revoke_attempt        the lease lapsed, or the launch was lost; this counts as an error
    running    queued     take_back_attempt     the worker's token was revoked; this counts as handing the job back
    unfinished done       cancel_jobs           the run was stopped, or no worker or launcher can take the job

A job that has had too many errors in a row, or has been handed back too often, is done instead of queued again.

An attempt is running for exactly as long as its job is. It ends as done through finish_attempt, and as revoked in every
other way. Each attempt has its own token, so a worker that has lost its lease cannot write to the job's next attempt.

Every function works inside the caller's transaction. To avoid deadlocks, lock rows in the order run, job, attempt.
"""

import hmac

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import AnyResult, NotDone, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask, TestSelection
from jaxwatch_core.protocol.worker import Completion, Heartbeat, Lease, WorkerInfo, WorkerState
from jaxwatch_core.scheduling.backoff import FailedTry, pause_after
from jaxwatch_core.scheduling.matching import JobRequirements, why_unmet
from jaxwatch_core.scheduling.priority import Lane, environment_of, priority_of
from jaxwatch_core.suite_status.retries import merge_attempts, next_try
from jaxwatch_service.context import Service
from jaxwatch_service.queue import lanes, next_job, reuse, workers
from jaxwatch_service.store.database import now
from jaxwatch_service.store.results import load_result, save_result
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, ResultRow, RunRow, Table, WorkerRow
from jaxwatch_service.store.tokens import hash_of, new_token

_MOST_HAND_BACKS = 20


class Fenced(Exception):
    """The attempt or the launch has ended, so the service refuses what its worker sends."""


class WrongToken(Exception):
    """There is no such attempt, or the token is not the attempt's own."""


def lock_rows(session: Session, *rows: Table) -> None:
    """Locks these rows until the transaction ends, and reads them again. Give them in the order run, job, attempt."""
    session.flush()
    for row in rows:
        session.refresh(row, with_for_update={"key_share": True})


def context_of(recipe: Recipe, revision: Revision) -> str:
    """Returns a digest that is equal for jobs which run the same suite on the same source, with any packages."""
    return digest(recipe.context, revision.content, revision.trusted)


def _set_task(job: JobRow, task: AnyTask) -> None:
    job.task = task
    job.demand = JobRequirements.of(task).model_dump_json()
    job.lane = digest(job.project, job.priority, job.demand)


def enqueue_job(
    session: Session,
    run: RunRow,
    task: AnyTask,
    queued: float,
    *,
    cell_id: int | None = None,
    search_id: int | None = None,
    key: str | None = None,
    can_wait: bool = False,
) -> None:
    """Adds a job for a task of this run, due at the time `queued`. With `key`, the caller can find the job again."""
    # A search takes the jobs of its context for runs of the suite itself, which a user's part of it is not.
    context = context_of(task.recipe, task.revision) if isinstance(task, SuiteTask) and not task.part else None
    job = JobRow(
        run_id=run.id,
        cell_id=cell_id,
        search_id=search_id,
        key=key,
        project=run.project,
        kind=task.kind,
        context=context,
        environment=environment_of(task),
        owner=run.owner,
        priority=priority_of(run.trigger, run.scope, task, is_probe=search_id is not None, can_wait=can_wait),
        queued=queued,
    )
    _set_task(job, task)
    session.add(job)


def mark_job_launching(job: JobRow) -> None:
    """Keeps a queued job for the worker that a cluster is about to start. The caller has locked the job."""
    job.state = JobState.LAUNCHING


def requeue_job(job: JobRow, due: float) -> None:
    """Puts a locked job back in the queue. No worker or launcher sees it before the time `due`."""
    job.state, job.queued = JobState.QUEUED, due


def finish_job(job: JobRow, result: ResultRow) -> None:
    """Gives a locked job its result. The same transaction tells the reconciler, so that no crash can lose the news."""
    job.state, job.result = JobState.DONE, result
    job.run.has_news = True


def claim_job(session: Session, service: Service, info: WorkerInfo) -> Lease | None:
    """Records that a worker is alive, and leases it the next job that it should run, if there is one."""
    worker = workers.record_worker(session, service, info)
    if info.state != WorkerState.READY:
        return None
    job = next_job.lock_next_job(session, service, worker)
    return start_attempt(session, service, worker, job) if job else None


def start_attempt(session: Session, service: Service, worker: WorkerRow, job: JobRow) -> Lease:
    """Leases a locked job to a worker. The worker must renew the lease in time, and end it with a result."""
    task, token = job.task, new_token()
    started, seconds = worker.last_seen, service.policy.lease_seconds
    only = task.only if isinstance(task, SuiteTask) else TestSelection()
    attempt = AttemptRow(
        job=job, worker=worker, token_hash=hash_of(token), only=only, started=started, expires=started + seconds
    )
    job.state = JobState.RUNNING
    session.add(attempt)
    session.flush()
    credentials = service.server_config.credentials_for(job.run.project).needed_by(task.model_dump_json())
    return Lease(attempt=attempt.id, job=job.id, token=token, seconds=seconds, task=task, credentials=credentials)


def authenticate_attempt(session: Session, attempt_id: int, token: str) -> AttemptRow:
    """Returns the attempt, even one that has ended, if the token is its own. Otherwise it raises WrongToken."""
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None or not hmac.compare_digest(attempt.token_hash, hash_of(token)):
        raise WrongToken
    return attempt


def _require_running(attempt: AttemptRow) -> None:
    if attempt.state != AttemptState.RUNNING:
        raise Fenced(f"Attempt {attempt.id} is over: {attempt.result.outline.reason if attempt.result else ''}")


def renew_lease(session: Session, service: Service, attempt: AttemptRow, heartbeat: Heartbeat) -> None:
    """Extends a lease, and stores the progress that the worker reports. It raises Fenced if the attempt has ended."""
    lock_rows(session, attempt)
    _require_running(attempt)
    attempt.expires = now(session) + service.policy.lease_seconds
    attempt.phase, attempt.devices = heartbeat.phase, ",".join(heartbeat.devices)
    attempt.progress = heartbeat.progress
    if heartbeat.log is not None:
        attempt.log = heartbeat.log


def finish_attempt(session: Session, attempt: AttemptRow, completion: Completion, patience: float = 0) -> None:
    """Stores a worker's result, and then finishes the job or queues it for another attempt.

    A worker may safely send its result twice. `patience` is how many seconds the job may wait for an outage to end.
    """
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state == AttemptState.DONE:
        return  # the worker did not hear the first answer
    _require_running(attempt)
    attempt.log = completion.log
    _end_attempt(session, attempt, AttemptState.DONE, _accept_result(session, attempt, completion.result), patience)


def _accept_result(session: Session, attempt: AttemptRow, result: AnyResult) -> AnyResult:
    """Returns the result to store for what a worker reported, and records whether later jobs may reuse it."""
    job = attempt.job
    if not isinstance(result, NotDone) and result.kind != job.kind:
        return NotDone(status=Status.ERROR, reason=f"The worker sent a {result.kind} result for a {job.kind} task.")
    if not isinstance(result, SuiteResult):
        return result
    if job.run.revision and not job.run.revision.trusted:
        return result.but(reuse_key=None, reused_from=None)
    if result.reused_from:
        return reuse.load_reused_pass(session, result)
    if result.status.is_green or result.status.is_red:
        attempt.reuse_key = result.reuse_key
    return result


def _end_attempt(
    session: Session, attempt: AttemptRow, state: AttemptState, result: AnyResult, patience: float = 0
) -> None:
    """Gives a running attempt its result, and decides what becomes of its job."""
    job, ended = attempt.job, now(session)
    row = save_result(session, job.project, result)
    attempt.state, attempt.finished, attempt.result = state, ended, row
    if row.status is Status.CANCELLED:
        _requeue_handed_back(session, job, ended, row.outline.reason)
        return
    pause = pause_after(_errors_in_a_row(job), patience) if row.status is Status.ERROR else None
    if pause is not None:
        requeue_job(job, ended + pause)
    elif job.cell_id and not job.run.scope.is_partial:  # someone waits for a partial run, and expects it to fail
        _retry_or_finish(session, attempt, row, as_suite_result(result))
    else:
        finish_job(job, row)


def _requeue_handed_back(session: Session, job: JobRow, time: float, reason: str) -> None:
    hand_backs = [attempt for attempt in job.attempts if attempt.result and attempt.result.status is Status.CANCELLED]
    if len(hand_backs) < _MOST_HAND_BACKS:
        requeue_job(job, time)
    else:
        error = NotDone(status=Status.ERROR, reason=f"Workers kept handing the job back. {reason}")
        finish_job(job, save_result(session, job.project, error))


def _errors_in_a_row(job: JobRow) -> list[FailedTry]:
    """Returns the job's errors since an attempt last got as far as a verdict, oldest first."""
    errors: list[FailedTry] = []
    for attempt in job.attempts:
        assert attempt.result and attempt.finished is not None
        if attempt.result.status == Status.ERROR:
            errors.append(FailedTry(attempt.finished, attempt.result.outline.transient))
        elif attempt.result.status != Status.CANCELLED:
            errors = []
    return errors


def _retry_or_finish(session: Session, attempt: AttemptRow, row: ResultRow, result: SuiteResult) -> None:
    """Queues a cell's job again to retry its failures, or else finishes it with one verdict over all its attempts."""
    job, task = attempt.job, attempt.job.task
    assert isinstance(task, SuiteTask)
    tries: list[tuple[TestSelection, SuiteResult]] = []
    rows: list[ResultRow] = []
    for earlier in job.attempts[:-1]:
        if earlier.result and earlier.result.status not in (Status.ERROR, Status.CANCELLED):
            tries.append((earlier.only, load_result(session, earlier.result)))
            rows.append(earlier.result)
    tries.append((attempt.only, result))
    rows.append(row)
    if only := next_try(tries):
        _set_task(job, task.but(environment=result.lock or task.environment, only=only, may_reuse=False))
        requeue_job(job, now(session))
        return
    verdict = merge_attempts(tries)
    # The verdict is usually one attempt's own result, which need not be stored twice.
    stored = next((row for row, (_, tried) in zip(rows, tries, strict=True) if tried is verdict), None)
    finish_job(job, stored or save_result(session, job.project, verdict))


def revoke_attempt(session: Session, attempt: AttemptRow, reason: str, only_if_expired: bool = False) -> None:
    """Ends the attempt of a worker that is gone. It counts as one of the job's errors."""
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state != AttemptState.RUNNING:
        return
    if only_if_expired and attempt.expires >= now(session):
        return  # a heartbeat came before the lock was taken
    _end_attempt(session, attempt, AttemptState.REVOKED, NotDone(status=Status.ERROR, reason=reason))


def take_back_attempt(session: Session, attempt: AttemptRow, reason: str) -> None:
    """Ends the attempt of a worker that may no longer report. It does not count as one of the job's errors."""
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state == AttemptState.RUNNING:
        _end_attempt(session, attempt, AttemptState.REVOKED, NotDone(status=Status.CANCELLED, reason=reason))


def expire_leases(session: Session, service: Service) -> bool:
    """Revokes the attempts whose leases have lapsed, and returns whether it found any."""
    overdue = select(AttemptRow).join(JobRow).where(JobRow.owner == service.owner).order_by(JobRow.run_id)
    overdue = overdue.where(AttemptRow.state == AttemptState.RUNNING, AttemptRow.expires < now(session))
    attempts = session.scalars(overdue).all()
    for attempt in attempts:
        reason = f"The worker {attempt.worker.offer.name} stopped answering."
        revoke_attempt(session, attempt, reason, only_if_expired=True)
    return bool(attempts)


def cancel_jobs(session: Session, run: RunRow, which: ColumnElement[bool], result: NotDone) -> None:
    """Gives this result to the run's unfinished jobs that match `which`.

    A worker that is running one of them learns of it at its next heartbeat.
    """
    lock_rows(session, run)
    chosen = select(JobRow).where(JobRow.run_id == run.id, JobRow.state != JobState.DONE, which).order_by(JobRow.id)
    jobs = session.scalars(chosen.with_for_update(key_share=True).execution_options(populate_existing=True)).all()
    if not jobs:
        return
    row, time = save_result(session, run.project, result), now(session)
    for job in jobs:
        if job.state == JobState.RUNNING:
            attempt = job.attempts[-1]
            attempt.state, attempt.finished, attempt.result = AttemptState.REVOKED, time, row
        finish_job(job, row)


def cancel_unmatched_jobs(session: Session, service: Service) -> None:
    """Ends as unavailable the jobs that have waited too long, and that no worker or launcher could ever take."""
    due = lanes.due_lanes(session, service.owner)
    known_workers = workers.known_workers(session, service) if due else []
    for lane in due:
        reason = _why_unmatched(service, lane, known_workers)
        if not reason:
            continue
        has_waited = JobRow.queued <= now(session) - service.policy.unmatched_seconds
        stuck = and_(
            JobRow.state == JobState.QUEUED, JobRow.owner == service.owner, JobRow.lane == lane.name, has_waited
        )
        runs = select(RunRow).where(RunRow.id.in_(select(JobRow.run_id).where(stuck))).order_by(RunRow.id)
        for run in session.scalars(runs).all():
            cancel_jobs(session, run, stuck, NotDone(status=Status.UNAVAILABLE, reason=reason))


def _why_unmatched(service: Service, lane: Lane, known_workers: list[WorkerInfo]) -> str | None:
    """Returns why nothing can take a lane's jobs, or None if they should go on waiting."""
    if any(launcher.accelerator_for(lane.demand) for launcher in service.launchers):
        return None
    # With no worker at all, jobs wait for the first to connect. But where launchers stand in for workers, a job with
    # requirements that none of them meets would wait for ever.
    needs_something_special = lane.demand != JobRequirements()
    if not known_workers and not (service.launchers and needs_something_special):
        return None
    return why_unmet(lane.demand, known_workers)
