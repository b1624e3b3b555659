"""The job queue: leases, fencing and retries."""

import hmac
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.base import digest
from jaxwatch_core.credentials import Credentials
from jaxwatch_core.fleet import Demand
from jaxwatch_core.recipe import Recipe, Revision
from jaxwatch_core.results import Status
from jaxwatch_core.retries import next_try, settle
from jaxwatch_core.tasks import AnyTask, Completion, Heartbeat, Lease, Offer, Only, Result, SuiteTask
from jaxwatch_service.context import Service
from jaxwatch_service.store.database import now
from jaxwatch_service.store.results import load_result, save_result
from jaxwatch_service.store.tables import AttemptRow, JobRow, ResultRow, RunRow, WorkerRow
from jaxwatch_service.tokens import hash_of, new_token

MOST_ERRORS = 3
# Lower goes first. Quick jobs unblock others, and a cell's answer comes before any search.
_QUICK, _CELL, _PROBE = 0, 1, 2


class Fenced(Exception):
    """The attempt is no longer the job's own, so its writes are refused."""


class WrongToken(Exception):
    pass


def context_of(recipe: Recipe, revision: Revision) -> str:
    return digest(recipe.context, revision.content)


def enqueue(session: Session, run: RunRow, task: AnyTask, queued: float, **links: int | str) -> None:
    is_test = isinstance(task, SuiteTask)
    job = JobRow(
        run_id=run.id,
        kind=task.kind,
        task=task,
        context=context_of(task.recipe, task.revision) if isinstance(task, SuiteTask) else None,
        owner=run.owner,
        demand=Demand.of(task).model_dump_json(),
        priority=_QUICK if not is_test else _CELL if "cell_id" in links else _PROBE,
        queued=queued,
        **links,
    )
    session.add(job)


def _queued_demands(session: Session, owner: str) -> dict[str, Demand]:
    waiting = select(JobRow.demand).where(JobRow.state == "queued", JobRow.owner == owner).distinct()
    return {text: Demand.model_validate_json(text) for text in session.scalars(waiting)}


def _next_job(session: Session, owner: str, offer: Offer) -> JobRow | None:
    first = select(JobRow).where(JobRow.state == "queued", JobRow.owner == owner).order_by(JobRow.priority, JobRow.id)
    demands = [text for text, demand in _queued_demands(session, owner).items() if demand.is_met_by(offer)]
    heads = (session.scalars(first.where(JobRow.demand == text).limit(1)).one() for text in demands)
    return min(heads, key=lambda job: (job.priority, job.id), default=None)


def has_work_for(session: Session, service: Service, offer: Offer) -> bool:
    return any(demand.is_met_by(offer) for demand in _queued_demands(session, service.owner).values())


def claim(session: Session, service: Service, offer: Offer) -> Lease | None:
    time = now(session)
    worker = session.scalar(select(WorkerRow).where(WorkerRow.key == offer.id)) or WorkerRow(key=offer.id)
    worker.owner, worker.offer, worker.last_seen = service.owner, offer, time
    session.add(worker)
    if (job := _next_job(session, service.owner, offer)) is None:
        return None
    token, seconds, task = new_token(), service.policy.lease_seconds, job.task
    only = task.only if isinstance(task, SuiteTask) else Only()
    attempt = AttemptRow(
        job=job, worker=worker, token_hash=hash_of(token), only=only, started=time, expires=time + seconds
    )
    job.state = "running"
    session.add(attempt)
    session.flush()
    credentials = service.config.credentials.needed_by(task.model_dump_json()) if service.config else Credentials()
    return Lease(attempt=attempt.id, job=job.id, token=token, seconds=seconds, task=task, credentials=credentials)


def attempt_for(session: Session, attempt_id: int, token: str) -> AttemptRow:
    attempt = session.get(AttemptRow, attempt_id)
    if attempt is None or not hmac.compare_digest(attempt.token_hash, hash_of(token)):
        raise WrongToken
    return attempt


def _require_running(attempt: AttemptRow) -> None:
    if attempt.state != "running":
        raise Fenced(f"Attempt {attempt.id} is over: {attempt.result.outline.reason if attempt.result else ''}")


def renew(session: Session, service: Service, attempt: AttemptRow, heartbeat: Heartbeat) -> None:
    _require_running(attempt)
    attempt.worker.last_seen = now(session)
    attempt.expires, attempt.phase = attempt.worker.last_seen + service.policy.lease_seconds, heartbeat.phase
    if heartbeat.log is not None:
        attempt.log = heartbeat.log


def reusable(session: Session, service: Service, key: str) -> AttemptRow | None:
    """The latest real run with this key, if it was a clean pass and is recent. A later failure voids a pass."""
    latest = session.scalar(
        select(AttemptRow).where(AttemptRow.reuse_key == key).order_by(AttemptRow.finished.desc()).limit(1)
    )
    if latest is None or latest.result is None or latest.job.result is None:
        return None
    recent = now(session) - (latest.finished or 0) < service.policy.reuse_seconds
    clean = latest.result.status == latest.job.result.status == Status.PASSED
    return latest if recent and clean else None


def complete(session: Session, attempt: AttemptRow, completion: Completion) -> None:
    if attempt.state == "done":
        return  # the worker did not hear the first answer
    _require_running(attempt)
    result = completion.result
    if result.reused_from:
        result = _reused(session, result)
    elif result.status.is_green or result.status.is_red:
        attempt.reuse_key = result.reuse_key
    attempt.log = completion.log
    _end(session, attempt, "done", result)


def _reused(session: Session, claimed: Result) -> Result:
    earlier = session.scalar(
        select(ResultRow)
        .join(AttemptRow)
        .where(AttemptRow.job_id == claimed.reused_from, AttemptRow.reuse_key == claimed.reuse_key)
        .where(ResultRow.status == Status.PASSED)
    )
    if earlier is None:
        return Result(status=Status.ERROR, reason=f"Job {claimed.reused_from} has no pass to reuse.")
    return load_result(session, earlier).but(reused_from=claimed.reused_from, lock=claimed.lock)


def _end(session: Session, attempt: AttemptRow, state: str, result: Result) -> None:
    job = attempt.job
    attempt.state, attempt.finished = state, now(session)
    attempt.result = save_result(session, job.run.project, result)
    errors = sum(one.result is not None and one.result.status == Status.ERROR for one in job.attempts)
    handed_back = result.status is Status.CANCELLED and state == "done"
    if handed_back or (result.status is Status.ERROR and errors < MOST_ERRORS):
        job.state, job.queued = "queued", attempt.finished
    elif job.cell_id and result.status is not Status.CANCELLED:
        _retry_or_settle(session, attempt, result)
    else:
        finish(job, attempt.result)


def _retry_or_settle(session: Session, attempt: AttemptRow, result: Result) -> None:
    job, task = attempt.job, attempt.job.task
    assert isinstance(task, SuiteTask) and attempt.result
    earlier = [
        one for one in job.attempts[:-1] if one.result and one.result.status not in (Status.ERROR, Status.CANCELLED)
    ]
    tries = [*((one.only, load_result(session, one.result)) for one in earlier if one.result), (attempt.only, result)]
    if only := next_try(tries):
        job.task = task.but(environment=result.lock or task.environment, only=only, may_reuse=False)
        job.state, job.queued = "queued", now(session)
        return
    settled = settle(tries)
    rows = [*(one.result for one in earlier), attempt.result]
    unchanged = next((row for row, (_, one) in zip(rows, tries, strict=True) if one is settled), None)
    finish(job, unchanged or save_result(session, job.run.project, settled))


def finish(job: JobRow, result: ResultRow) -> None:
    """The follow-up is recorded in the same transaction, so no crash can lose it."""
    job.state, job.result = "done", result
    job.run.has_news = True


def close_jobs(session: Session, jobs: Sequence[JobRow], result: Result) -> None:
    """Ends jobs from outside. A worker that still runs one learns of it at its next heartbeat."""
    row = save_result(session, "", result) if jobs else None
    for job in jobs:
        if job.state == "running":
            attempt = job.attempts[-1]
            attempt.state, attempt.finished, attempt.result = "revoked", now(session), row
        assert row
        finish(job, row)


def expire_leases(session: Session, service: Service) -> None:
    overdue = select(AttemptRow).join(JobRow).where(AttemptRow.state == "running", AttemptRow.expires < now(session))
    for attempt in session.scalars(overdue.where(JobRow.owner == service.owner)).all():
        reason = f"The worker {attempt.worker.offer.name} stopped answering."
        _end(session, attempt, "revoked", Result(status=Status.ERROR, reason=reason))


def live_workers(session: Session, service: Service) -> Sequence[WorkerRow]:
    # An idle worker is heard from once per long poll.
    recent = WorkerRow.last_seen > now(session) - max(service.policy.lease_seconds, 30)
    return session.scalars(select(WorkerRow).where(recent, WorkerRow.owner == service.owner)).all()


def idle_slots(session: Session, service: Service) -> int:
    unfinished = select(func.count()).where(JobRow.state.in_(("queued", "running")), JobRow.owner == service.owner)
    return (
        sum(worker.offer.slots for worker in live_workers(session, service)) - session.execute(unfinished).scalar_one()
    )


def close_unmatched(session: Session, service: Service) -> None:
    """With no worker at all, jobs wait for one. With workers that all lack what a job needs, it is unavailable."""
    demands = _queued_demands(session, service.owner)
    offers = [worker.offer for worker in live_workers(session, service)] if demands else []
    for text, demand in demands.items():
        if offers and not any(map(demand.is_met_by, offers)):
            waited = JobRow.queued <= now(session) - service.policy.unmatched_seconds
            jobs = select(JobRow).where(
                JobRow.state == "queued", JobRow.owner == service.owner, JobRow.demand == text, waited
            )
            close_jobs(
                session,
                session.scalars(jobs).all(),
                Result(status=Status.UNAVAILABLE, reason=f"No worker has {demand}."),
            )
