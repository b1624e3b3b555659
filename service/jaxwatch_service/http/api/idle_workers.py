"""Where idle workers wait for work. One task watches the queue for all of them, and wakes only as many as it needs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.protocol.worker import Lease, WorkerInfo
from jaxwatch_service.context import Service
from jaxwatch_service.http.api.long_poll import POLL_SECONDS, until
from jaxwatch_service.queue import next_job, revocation

logger = logging.getLogger(__name__)


class Outdated(Exception):
    """The worker has gone, or described itself anew, since it asked for work."""


class IdleWorkers:
    """It hands out nothing: a worker that it wakes claims as any other does, and one that it misses asks again."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, WorkerInfo] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def serve(
        self, service: Service, offer: WorkerInfo, claim: Callable[[bool], Awaitable[Lease | None]]
    ) -> Lease | None:
        """`claim` is told whether the worker has waited."""
        deadline, called = time.monotonic() + offer.wait, asyncio.Event()
        self._waiting[called] = offer  # before the claim, so that no job can slip in between
        has_waited = False
        try:
            while not (lease := await claim(has_waited)) and time.monotonic() < deadline:
                if self._watcher is None or self._watcher.done():
                    self._watcher = asyncio.create_task(self._watch(service))
                if not await until(called, deadline - time.monotonic()) or service.closing.is_set():
                    return None
                has_waited = True
        except Outdated:
            lease = None
        finally:
            del self._waiting[called]
        if has_waited or lease:
            service.jobs_queued.ring_here()  # there may be more, or another must go in its place
        return lease

    def tell_of(self, offer: WorkerInfo) -> None:
        """A worker that has changed its state must ask anew."""
        for called, earlier in self._waiting.items():
            if earlier.id == offer.id and earlier.state != offer.state:
                called.set()

    async def _watch(self, service: Service) -> None:
        def choose(offers: list[WorkerInfo]) -> set[str]:
            """The workers to wake: those that may get a job, and those whose claim will now be refused."""
            try:
                with service.database.reading() as session:
                    revoked = revocation.revoked_among(session, {offer.token_id for offer in offers if offer.token_id})
                    refused = {offer.id for offer in offers if offer.token_id in revoked}
                    return refused | next_job.worth_waking(session, service, {offer.id for offer in offers} - refused)
            except Exception as error:
                logger.warning("Looking for queued jobs failed: %s", error)
                return set()

        with service.jobs_queued.listening() as rung:
            while self._waiting and not service.closing.is_set():
                chosen = await run_in_threadpool(choose, list(self._waiting.values()))
                for called, offer in self._waiting.items():
                    if offer.id in chosen:
                        called.set()
                await until(rung, POLL_SECONDS)
        for called in self._waiting:
            called.set()
