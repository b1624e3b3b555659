"""The job queue: leases, fencing and retries."""

import hmac

from sqlalchemy import ColumnElement, and_, select, update
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import AnyResult, NotDone, SuiteResult, as_suite_result, job_status
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask, TestSelection
from jaxwatch_core.protocol.worker import Completion, Heartbeat, Lease, WorkerInfo, WorkerState
from jaxwatch_core.redaction.credentials import Credentials
from jaxwatch_core.scheduling.backoff import FailedTry, pause_after
from jaxwatch_core.scheduling.matching import JobRequirements, why_unmet
from jaxwatch_core.scheduling.priority import environment_of, priority_of
from jaxwatch_core.verdict.retries import next_try, settle
from jaxwatch_service.context import Service
from jaxwatch_service.queue import next_job
from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.results import load_result, save_result
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, ResultRow, RunRow, Table, WorkerRow
from jaxwatch_service.store.tokens import hash_of, new_token

_MOST_HAND_BACKS = 20


class Fenced(Exception):
    """The attempt is no longer the job's own, so its writes are refused."""


class WrongToken(Exception):
    pass


def context_of(recipe: Recipe, revision: Revision) -> str:
    return digest(recipe.context, revision.content, revision.trusted)


def _set_task(job: JobRow, task: AnyTask) -> None:
    job.task, job.demand = task, JobRequirements.of(task).model_dump_json()
    job.lane = digest(job.project, job.priority, job.demand)


def enqueue_job(session: Session, run: RunRow, task: AnyTask, queued: float, **links: int | str) -> None:
    job = JobRow(
        run_id=run.id,
        project=run.project,
        kind=task.kind,
        context=context_of(task.recipe, task.revision) if isinstance(task, SuiteTask) else None,
        environment=environment_of(task),
        owner=run.owner,
        priority=priority_of(run.trigger, task, is_probe="search_id" in links),
        queued=queued,
        **links,
    )
    _set_task(job, task)
    session.add(job)


def record_worker(session: Session, service: Service, offer: WorkerInfo) -> WorkerRow:
    fields = {"owner": service.owner, "offer": offer, "last_seen": now(session)}
    if not session.scalar(update(WorkerRow).where(WorkerRow.key == offer.id).values(fields).returning(WorkerRow.id)):
        session.execute(insert_if_absent(session, WorkerRow).values(key=offer.id, **fields))
    return session.scalars(select(WorkerRow).where(WorkerRow.key == offer.id)).one()


def is_still_ready(session: Session, offer: WorkerInfo) -> bool:
    """A worker may fall sick or start to drain while its request for work is waiting."""
    latest = session.scalar(select(WorkerRow.offer).where(WorkerRow.key == offer.id))
    return latest is None or latest.state == offer.state


def claim_job(session: Session, service: Service, offer: WorkerInfo) -> Lease | None:
    worker = record_worker(session, service, offer)
    job = next_job.next_job(session, service, worker) if offer.state == WorkerState.READY else None
    return start_attempt(session, service, worker, job) if job else None


def start_attempt(session: Session, service: Service, worker: WorkerRow, job: JobRow) -> Lease:
    token, seconds, task, time = new_token(), service.policy.lease_seconds, job.task, worker.last_seen
    only = task.only if isinstance(task, SuiteTask) else TestSelection()
    attempt = AttemptRow(
        job=job, worker=worker, token_hash=hash_of(token), only=only, started=time, expires=time + seconds
    )
    job.state = JobState.RUNNING
    session.add(attempt)
    session.flush()
    credentials = service.config.credentials.needed_by(task.model_dump_json()) if service.config else Credentials()
    return Lease(attempt=attempt.id, job=job.id, token=token, seconds=seconds, task=task, credentials=credentials)


def lock_rows(session: Session, *rows: Table) -> None:
    """Takes rows for this transaction, and reads them again. Always in the order run, job, attempt."""
    session.flush()
    for row in rows:
        session.refresh(row, with_for_update={"key_share": True})


def authenticate_attempt(session: Session, attempt_id: int, token: str) -> AttemptRow:
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None or not hmac.compare_digest(attempt.token_hash, hash_of(token)):
        raise WrongToken
    return attempt


def _require_running(attempt: AttemptRow) -> None:
    if attempt.state != AttemptState.RUNNING:
        raise Fenced(f"Attempt {attempt.id} is over: {attempt.result.outline.reason if attempt.result else ''}")


def renew_lease(session: Session, service: Service, attempt: AttemptRow, heartbeat: Heartbeat) -> None:
    lock_rows(session, attempt)
    _require_running(attempt)
    attempt.expires = now(session) + service.policy.lease_seconds
    attempt.phase, attempt.devices = heartbeat.phase, ",".join(heartbeat.devices)
    if heartbeat.log is not None:
        attempt.log = heartbeat.log


def find_reusable_attempt(session: Session, service: Service, key: str) -> AttemptRow | None:
    """The latest real run with this key, if it was a clean pass and is recent. A later failure voids a pass."""
    latest = session.scalar(
        select(AttemptRow).where(AttemptRow.reuse_key == key).order_by(AttemptRow.finished.desc()).limit(1)
    )
    if latest is None or latest.result is None or latest.job.result is None:
        return None
    recent = now(session) - (latest.finished or 0) < service.policy.reuse_seconds
    clean = latest.result.status == latest.job.result.status == Status.PASSED
    return latest if recent and clean else None


def finish_attempt(session: Session, attempt: AttemptRow, completion: Completion, patience: float = 0) -> None:
    """Takes a worker's report. `patience` is how many seconds the job may wait for an outage to end."""
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state == AttemptState.DONE:
        return  # the worker did not hear the first answer
    _require_running(attempt)
    attempt.log = completion.log
    _end(session, attempt, AttemptState.DONE, _checked(session, attempt, completion.result), patience)


def _checked(session: Session, attempt: AttemptRow, result: AnyResult) -> AnyResult:
    """Returns the result to store for what a worker reported, and records whether later jobs may reuse it."""
    job = attempt.job
    if not isinstance(result, NotDone) and result.kind != job.kind:
        return NotDone(status=Status.ERROR, reason=f"The worker sent a {result.kind} result for a {job.kind} task.")
    if not isinstance(result, SuiteResult):
        return result
    if job.run.revision and not job.run.revision.trusted:
        return result.but(reuse_key=None, reused_from=None)
    if result.reused_from:
        return _reused(session, result)
    if result.status.is_green or result.status.is_red:
        attempt.reuse_key = result.reuse_key
    return result


def _reused(session: Session, claimed: SuiteResult) -> SuiteResult | NotDone:
    earlier = session.scalar(
        select(ResultRow)
        .join(AttemptRow)
        .where(AttemptRow.job_id == claimed.reused_from, AttemptRow.reuse_key == claimed.reuse_key)
        .where(ResultRow.status == Status.PASSED)
    )
    if earlier is None:
        return NotDone(status=Status.ERROR, reason=f"Job {claimed.reused_from} has no pass to reuse.")
    return load_result(session, earlier).but(reused_from=claimed.reused_from, lock=claimed.lock)


def _errors_in_a_row(job: JobRow) -> list[FailedTry]:
    """The job's errors since a try last got as far as a verdict, oldest first."""
    errors: list[FailedTry] = []
    for attempt in job.attempts:
        assert attempt.result and attempt.finished is not None
        if attempt.result.status == Status.ERROR:
            errors.append(FailedTry(attempt.finished, attempt.result.outline.transient))
        elif attempt.result.status != Status.CANCELLED:
            errors = []
    return errors


def _end(session: Session, attempt: AttemptRow, state: AttemptState, result: AnyResult, patience: float = 0) -> None:
    job, status = attempt.job, job_status(result)
    attempt.state, attempt.finished = state, now(session)
    attempt.result = save_result(session, job.run.project, result)
    hand_backs = sum(tried.result is not None and tried.result.status == Status.CANCELLED for tried in job.attempts)
    if status is Status.CANCELLED and hand_backs >= _MOST_HAND_BACKS:
        reason = f"Workers kept handing the job back. {attempt.result.outline.reason}"
        finish_job(job, save_result(session, job.project, NotDone(status=Status.ERROR, reason=reason)))
    elif status is Status.CANCELLED:
        job.state, job.queued = JobState.QUEUED, attempt.finished
    elif status is Status.ERROR and (pause := pause_after(_errors_in_a_row(job), patience)) is not None:
        # No worker or launcher sees a job before its `queued` time.
        job.state, job.queued = JobState.QUEUED, attempt.finished + pause
    elif job.cell_id:
        _retry_or_settle(session, attempt, as_suite_result(result))
    else:
        finish_job(job, attempt.result)


def _retry_or_settle(session: Session, attempt: AttemptRow, result: SuiteResult) -> None:
    job, task = attempt.job, attempt.job.task
    assert isinstance(task, SuiteTask) and attempt.result
    earlier = [
        one for one in job.attempts[:-1] if one.result and one.result.status not in (Status.ERROR, Status.CANCELLED)
    ]
    tries = [*((one.only, load_result(session, one.result)) for one in earlier if one.result), (attempt.only, result)]
    if only := next_try(tries):
        _set_task(job, task.but(environment=result.lock or task.environment, only=only, may_reuse=False))
        job.state, job.queued = JobState.QUEUED, now(session)
        return
    settled = settle(tries)
    rows = [*(one.result for one in earlier), attempt.result]
    unchanged = next((row for row, (_, one) in zip(rows, tries, strict=True) if one is settled), None)
    finish_job(job, unchanged or save_result(session, job.run.project, settled))


def finish_job(job: JobRow, result: ResultRow) -> None:
    """The follow-up is recorded in the same transaction, so no crash can lose it."""
    job.state, job.result = JobState.DONE, result
    job.run.has_news = True


def cancel_jobs(session: Session, run: RunRow, which: ColumnElement[bool], result: NotDone) -> None:
    """Ends some of a run's jobs from outside. A worker that still runs one learns of it at its next heartbeat."""
    lock_rows(session, run)
    chosen = select(JobRow).where(JobRow.run_id == run.id, JobRow.state != JobState.DONE, which).order_by(JobRow.id)
    if jobs := session.scalars(chosen.with_for_update(key_share=True).execution_options(populate_existing=True)).all():
        row, time = save_result(session, run.project, result), now(session)
        for job in jobs:
            if job.state == JobState.RUNNING:
                attempt = job.attempts[-1]
                attempt.state, attempt.finished, attempt.result = AttemptState.REVOKED, time, row
            finish_job(job, row)


def revoke_attempt(session: Session, attempt: AttemptRow, reason: str, only_if_expired: bool = False) -> None:
    """Takes a job back from a worker that is gone."""
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state == AttemptState.RUNNING and not (only_if_expired and attempt.expires >= now(session)):
        _end(session, attempt, AttemptState.REVOKED, NotDone(status=Status.ERROR, reason=reason))


def take_back_attempt(session: Session, attempt: AttemptRow, reason: str) -> None:
    """Requeues the job of a worker that may no longer report. It does not count as one of the job's errors."""
    lock_rows(session, attempt.job.run, attempt.job, attempt)
    if attempt.state == AttemptState.RUNNING:
        _end(session, attempt, AttemptState.REVOKED, NotDone(status=Status.CANCELLED, reason=reason))


def expire_leases(session: Session, service: Service) -> bool:
    overdue = (
        select(AttemptRow)
        .join(JobRow)
        .where(AttemptRow.state == AttemptState.RUNNING, AttemptRow.expires < now(session))
    )
    attempts = session.scalars(overdue.where(JobRow.owner == service.owner).order_by(JobRow.run_id)).all()
    for attempt in attempts:
        revoke_attempt(
            session, attempt, f"The worker {attempt.worker.offer.name} stopped answering.", only_if_expired=True
        )
    return bool(attempts)


def cancel_unmatched_jobs(session: Session, service: Service) -> None:
    """With no worker at all, jobs wait for one. With workers that all lack what a job needs, it is unavailable."""
    lanes = next_job.lanes(session, service.owner)
    offers = next_job.known_offers(session, service) if lanes else []
    for lane in lanes:
        if not offers and not (service.launchers and lane.demand != JobRequirements()):
            continue
        reason = why_unmet(lane.demand, offers)
        if reason and not any(launcher.accelerator_for(lane.demand) for launcher in service.launchers):
            waited = JobRow.queued <= now(session) - service.policy.unmatched_seconds
            stuck = and_(
                JobRow.state == JobState.QUEUED, JobRow.owner == service.owner, JobRow.lane == lane.name, waited
            )
            for run in session.scalars(
                select(RunRow).where(RunRow.id.in_(select(JobRow.run_id).where(stuck))).order_by(RunRow.id)
            ).all():
                cancel_jobs(session, run, stuck, NotDone(status=Status.UNAVAILABLE, reason=reason))
