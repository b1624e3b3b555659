"""The routes that workers use. A claim needs a worker's or a user's token, and the rest that attempt's own."""

import time
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.fleet import PROTOCOL, Offer
from jaxwatch_core.tasks import Completion, Heartbeat, Lease
from jaxwatch_service import launches, queue, scheduling
from jaxwatch_service.api import access
from jaxwatch_service.api.access import TheService, Token
from jaxwatch_service.api.waiting import until

router = APIRouter(tags=["workers"])
Id = Annotated[int, Path(ge=1, lt=2**53)]
_POLL_SECONDS = 1


class _Outdated(Exception):
    """The worker has described itself anew since it asked for work."""


def _launch_of(request: Request, service: TheService, token: Token) -> int | None:
    """A launch's token is good for its one job. Any other must be a worker's or a user's."""
    with service.database.reading() as session:
        launch = launches.id_for(session, token)
    if launch is None:
        access.worker(request, service, token)
    return launch


Launch = Annotated[int | None, Depends(_launch_of)]


def _check_protocol(offer: Offer) -> None:
    if offer.protocol != PROTOCOL:
        versions = f"The worker speaks protocol {offer.protocol}, and the service {PROTOCOL}."
        raise HTTPException(426, f"{versions} Install the same jaxwatch on both.")


@router.post("/offers", status_code=204)
def describe_a_worker(offer: Offer, service: TheService, launch: Launch) -> None:
    _check_protocol(offer)
    if launch is None:  # a launched worker is no part of the standing fleet
        with service.database.writing() as session:
            queue.announce(session, service, offer)
        if offer.state != "ready":
            service.jobs_queued.ring_here()


@router.post("/claims", response_model=Lease, responses={204: {}})
async def claim_a_job(offer: Offer, service: TheService, launch: Launch, request: Request) -> Lease | Response:
    _check_protocol(offer)

    def claim(announce: bool) -> Lease | None:
        with service.database.reading() as session:
            if not announce and not queue.is_still_ready(session, offer):
                raise _Outdated
            if not announce and not scheduling.has_work_for(session, service, offer):
                return None
        with service.database.writing() as session:
            return launches.claim(session, service, launch, offer) if launch else queue.claim(session, service, offer)

    deadline = time.monotonic() + offer.wait
    with service.jobs_queued.listening() as rung:
        lease = await run_in_threadpool(claim, True)
        while lease is None and (left := deadline - time.monotonic()) > 0:
            await until(rung, min(left, _POLL_SECONDS))
            if service.closing.is_set() or await request.is_disconnected():
                break
            try:
                lease = await run_in_threadpool(claim, False)
            except _Outdated:
                break
    return lease or Response(status_code=204)


@router.post("/attempts/{id}/heartbeat", status_code=204)
def renew_a_lease(id: Id, heartbeat: Heartbeat, service: TheService, token: Token) -> None:
    with service.database.writing() as session:
        queue.renew(session, service, queue.attempt_for(session, id, token), heartbeat)


@router.post("/attempts/{id}/reuse")
def find_a_reusable_job(id: Id, key: str, service: TheService, token: Token) -> int:
    """The job whose pass stands for this key, or 0."""
    with service.database.reading() as session:
        queue.attempt_for(session, id, token)
        earlier = queue.reusable(session, service, key)
        return earlier.job_id if earlier else 0


@router.post("/attempts/{id}/complete", status_code=204)
def complete_an_attempt(id: Id, completion: Completion, service: TheService, token: Token) -> None:
    with service.database.writing() as session:
        attempt = queue.attempt_for(session, id, token)
        queue.complete(session, attempt, completion)
        makes_work = attempt.job.state == "queued" or attempt.devices
    service.news.set()
    if makes_work:
        service.jobs_queued.ring()
