"""The routes that workers use. A claim needs a worker's or a user's token, and the rest that attempt's own."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import job_status
from jaxwatch_core.protocol.worker import PROTOCOL, Completion, Heartbeat, Lease, WorkerInfo
from jaxwatch_service.context import Service
from jaxwatch_service.http.access import auth
from jaxwatch_service.http.access.auth import TheService, Token
from jaxwatch_service.http.api.idle_workers import IdleWorkers, Outdated
from jaxwatch_service.queue import job_queue, launches, reuse, workers
from jaxwatch_service.store import tokens

logger = logging.getLogger(__name__)
router = APIRouter(tags=["workers"])
Id = Annotated[int, Path(ge=1, lt=2**53)]


@dataclass(frozen=True)
class Caller:
    """What a worker's token stands for. This process's own worker has neither."""

    launch_id: int | None = None
    token_id: int | None = None


def _caller(request: Request, service: TheService, token: Token) -> Caller:
    """A launch's token is good for its one job. Any other must be a worker's or a user's."""
    with service.database.reading() as session:
        launch_id = launches.launch_id_for(session, token)
    if launch_id is not None:
        return Caller(launch_id=launch_id)
    return Caller(token_id=auth.worker(request, service, token))


async def _lobby(request: Request) -> IdleWorkers:
    lobby: IdleWorkers = request.app.state.lobby
    return lobby


TheCaller = Annotated[Caller, Depends(_caller)]
TheLobby = Annotated[IdleWorkers, Depends(_lobby)]


async def _check_protocol(request: Request, _: TheCaller) -> None:
    """Before the offer is validated, since another version's may have fields that this one lacks."""
    with suppress(ValueError, LookupError, TypeError):
        if isinstance(spoken := (await request.json())["protocol"], int) and spoken != PROTOCOL:
            versions = f"The worker speaks protocol {spoken}, and the service {PROTOCOL}."
            raise HTTPException(426, f"{versions} Install the same jaxwatch on both.")


@router.post("/offers", status_code=204, dependencies=[Depends(_check_protocol)])
async def describe_a_worker(offer: WorkerInfo, service: TheService, caller: TheCaller, lobby: TheLobby) -> None:
    offer = offer.but(token_id=caller.token_id)

    def announce() -> None:
        with service.database.writing() as session:
            workers.record_worker(session, service, offer)

    if caller.launch_id is None:  # a launched worker is no part of the standing fleet
        await run_in_threadpool(announce)
        lobby.tell_of(offer)


@router.post("/claims", response_model=Lease, responses={204: {}}, dependencies=[Depends(_check_protocol)])
async def claim_a_job(
    offer: WorkerInfo, service: TheService, caller: TheCaller, token: Token, lobby: TheLobby, request: Request
) -> Lease | Response:
    offer, launch = offer.but(token_id=caller.token_id), caller.launch_id

    def claim(has_waited: bool) -> Lease | None:
        with service.database.writing() as session:
            if caller.token_id and not tokens.hold_unrevoked(session, caller.token_id):
                raise auth.refusal_of(token)
            if has_waited and not workers.is_still_ready(session, offer):
                raise Outdated
            return (
                launches.claim_launched_job(session, service, launch, offer)
                if launch
                else job_queue.claim_job(session, service, offer)
            )

    async def claim_if_still_there(has_waited: bool) -> Lease | None:
        if has_waited and await request.is_disconnected():
            raise Outdated
        return await run_in_threadpool(claim, has_waited)

    # A launch has one job, which is there now or never.
    lease = await (claim_if_still_there(False) if launch else lobby.serve(service, offer, claim_if_still_there))
    return lease or Response(status_code=204)


@router.post("/attempts/{id}/heartbeat", status_code=204)
def renew_a_lease(id: Id, heartbeat: Heartbeat, service: TheService, token: Token) -> None:
    with service.database.writing() as session:
        job_queue.renew_lease(session, service, job_queue.authenticate_attempt(session, id, token), heartbeat)


@router.post("/attempts/{id}/reuse")
def find_a_reusable_job(id: Id, key: str, service: TheService, token: Token) -> int:
    """The job whose pass stands for this key, or 0."""
    with service.database.reading() as session:
        job_queue.authenticate_attempt(session, id, token)
        earlier = reuse.find_reusable_attempt(session, service, key)
        return earlier.job_id if earlier else 0


@router.post("/attempts/{id}/complete", status_code=204)
async def complete_an_attempt(
    id: Id, completion: Completion, service: TheService, token: Token, request: Request
) -> None:
    (await request.json()).clear()  # which is as large as the result, and would be held until that is stored
    await run_in_threadpool(_complete, id, completion, service, token)


def _complete(id: int, completion: Completion, service: Service, token: str) -> None:
    with service.database.writing() as session:
        attempt = job_queue.authenticate_attempt(session, id, token)
        job_queue.finish_attempt(session, attempt, completion, service.policy.outage_seconds)
        status = job_status(completion.result)
        fields = {"action": "attempt.completed", "run": attempt.job.run_id, "job": attempt.job_id, "status": status}
        makes_work = attempt.job.state == JobState.QUEUED or attempt.devices
    logger.info("Job %s was reported: %s", fields["job"], status, extra=fields)
    service.news.set()
    if makes_work:
        service.jobs_queued.ring()
