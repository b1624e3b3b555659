"""The routes that workers use.

To claim a job, a worker needs a worker's or a user's token. The routes under an attempt need that attempt's own token.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import job_status
from jaxwatch_core.protocol.worker import PROTOCOL, Completion, Heartbeat, Lease, WorkerInfo
from jaxwatch_service.context import Service
from jaxwatch_service.http.access import auth
from jaxwatch_service.http.access.auth import TheService, Token
from jaxwatch_service.http.api.idle_workers import IdleWorkers, StaleClaim
from jaxwatch_service.http.parameters import Id
from jaxwatch_service.queue import job_queue, launches, reuse, workers
from jaxwatch_service.store import tokens

logger = logging.getLogger(__name__)
router = APIRouter(tags=["workers"])


@dataclass(frozen=True)
class Caller:
    """Who a worker is: the launch or the stored token that admitted it. This process's own worker has neither."""

    launch_id: int | None = None
    token_id: int | None = None


def _caller(request: Request, service: TheService, token: Token) -> Caller:
    """Admits a worker by a launch's token, which is good for one job, or by a worker's or a user's token."""
    with service.database.reading() as session:
        launch_id = launches.launch_id_for(session, token)
    if launch_id is not None:
        return Caller(launch_id=launch_id)
    return Caller(token_id=auth.worker(request, service, token))


async def _idle_workers(request: Request) -> IdleWorkers:
    idle_workers: IdleWorkers = request.app.state.idle_workers
    return idle_workers


TheCaller = Annotated[Caller, Depends(_caller)]
TheIdleWorkers = Annotated[IdleWorkers, Depends(_idle_workers)]


async def _check_protocol(request: Request, _: TheCaller) -> None:
    """Refuses a worker that speaks another protocol.

    This runs before the body is validated, since another version may send fields that this one lacks.
    """
    with suppress(ValueError, LookupError, TypeError):
        spoken = (await request.json())["protocol"]
        if isinstance(spoken, int) and spoken != PROTOCOL:
            versions = f"The worker speaks protocol {spoken}, and the service {PROTOCOL}."
            raise HTTPException(426, f"{versions} Install the same jaxwatch on both.")


@router.post("/offers", status_code=204, dependencies=[Depends(_check_protocol)])
async def describe_a_worker(
    worker: WorkerInfo, service: TheService, caller: TheCaller, idle_workers: TheIdleWorkers
) -> None:
    """Records a worker's state and devices, without giving it a job."""
    worker = worker.but(token_id=caller.token_id)

    def record() -> None:
        with service.database.writing() as session:
            workers.record_worker(session, service, worker)

    if caller.launch_id is None:  # a launched worker is not listed, since it lives for one job
        await run_in_threadpool(record)
        idle_workers.wake_if_changed(worker)


@router.post("/claims", response_model=Lease, responses={204: {}}, dependencies=[Depends(_check_protocol)])
async def claim_a_job(
    worker: WorkerInfo,
    service: TheService,
    caller: TheCaller,
    token: Token,
    idle_workers: TheIdleWorkers,
    request: Request,
) -> Lease | Response:
    """Leases a job to the worker, waiting up to `wait` seconds for one. The answer is 204 if there is none."""
    worker = worker.but(token_id=caller.token_id)

    def claim(has_waited: bool) -> Lease | None:
        with service.database.writing() as session:
            if caller.token_id and not tokens.hold_unrevoked(session, caller.token_id):
                raise auth.refusal_of(token)
            if has_waited and not workers.is_still_ready(session, worker):
                raise StaleClaim
            if caller.launch_id:
                return launches.claim_launched_job(session, service, caller.launch_id, worker)
            return job_queue.claim_job(session, service, worker)

    async def claim_if_still_there(has_waited: bool) -> Lease | None:
        if has_waited and await request.is_disconnected():
            raise StaleClaim
        return await run_in_threadpool(claim, has_waited)

    if caller.launch_id:  # a launch's one job is there now or never, so its worker does not wait
        lease = await claim_if_still_there(has_waited=False)
    else:
        lease = await idle_workers.wait_for_job(service, worker, claim_if_still_there)
    if lease and not service.is_embedded:
        from jaxwatch_service.github.source_logins import with_source_login  # a command starts faster without it

        lease = await run_in_threadpool(with_source_login, service, lease)
    return lease or Response(status_code=204)


@router.post("/attempts/{id}/heartbeat", status_code=204)
def renew_a_lease(id: Id, heartbeat: Heartbeat, service: TheService, token: Token) -> None:
    with service.database.writing() as session:
        job_queue.renew_lease(session, service, job_queue.authenticate_attempt(session, id, token), heartbeat)


@router.post("/attempts/{id}/reuse")
def find_a_reusable_job(id: Id, key: str, service: TheService, token: Token) -> int:
    """Returns the job whose pass can be reused for this key, or 0 if there is none."""
    with service.database.reading() as session:
        job_queue.authenticate_attempt(session, id, token)
        earlier = reuse.find_reusable_attempt(session, service, key)
        return earlier.job_id if earlier else 0


@router.post("/attempts/{id}/complete", status_code=204)
async def complete_an_attempt(
    id: Id, completion: Completion, service: TheService, token: Token, request: Request
) -> None:
    """Stores an attempt's result."""
    # The request keeps its parsed JSON, which is as large as the result, until the result is stored.
    (await request.json()).clear()
    await run_in_threadpool(_complete, id, completion, service, token)


def _complete(id: int, completion: Completion, service: Service, token: str) -> None:
    with service.database.writing() as session:
        attempt = job_queue.authenticate_attempt(session, id, token)
        job_queue.finish_attempt(session, attempt, completion, service.policy.outage_seconds)
        status = job_status(completion.result)
        fields = {"action": "attempt.completed", "run": attempt.job.run_id, "job": attempt.job_id, "status": status}
        may_unblock_a_job = attempt.job.state == JobState.QUEUED or attempt.devices
    logger.info("Job %s was reported: %s", fields["job"], status, extra=fields)
    service.wake_reconciler.set()
    if may_unblock_a_job:
        service.jobs_queued.notify()
