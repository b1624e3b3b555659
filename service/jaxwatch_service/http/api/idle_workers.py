"""Where idle workers wait for work. One task watches the queue for all of them, and wakes only as many as it needs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.protocol.worker import Lease, WorkerInfo
from jaxwatch_service.context import Service
from jaxwatch_service.http.api.long_poll import POLL_SECONDS, wait_for_event
from jaxwatch_service.queue import next_job, revocation

logger = logging.getLogger(__name__)


class StaleClaim(Exception):
    """The worker has gone, or described itself anew, since it asked for work."""


class IdleWorkers:
    """The workers whose requests for a job are being held open.

    This class only wakes workers, and gives out no jobs. A woken worker claims a job as any other does, and a worker
    that is wrongly left asleep asks again when its wait ends.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, WorkerInfo] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def wait_for_job(
        self, service: Service, worker: WorkerInfo, claim: Callable[[bool], Awaitable[Lease | None]]
    ) -> Lease | None:
        """Calls `claim` now, and again whenever the worker is woken, until it gets a job or its wait is over.

        `claim` is told whether the worker has waited, since the worker may have gone meanwhile.
        """
        deadline = time.monotonic() + worker.wait
        wake_up = asyncio.Event()
        self._waiting[wake_up] = worker  # before the claim, so that no job can slip in between
        has_waited = False
        try:
            while not (lease := await claim(has_waited)) and time.monotonic() < deadline:
                if self._watcher is None or self._watcher.done():
                    self._watcher = asyncio.create_task(self._watch(service))
                if not await wait_for_event(wake_up, deadline - time.monotonic()) or service.closing.is_set():
                    return None
                has_waited = True
        except StaleClaim:
            lease = None
        finally:
            del self._waiting[wake_up]
        if has_waited or lease:
            service.jobs_queued.notify_locally()  # there may be more jobs, or another worker must be woken in its place
        return lease

    def wake_if_changed(self, worker: WorkerInfo) -> None:
        """Ends a worker's wait if the worker has since reported another state, such as draining."""
        for wake_up, earlier in self._waiting.items():
            if earlier.id == worker.id and earlier.state != worker.state:
                wake_up.set()

    async def _watch(self, service: Service) -> None:
        """Wakes workers whenever the queue changes, for as long as any are waiting."""

        def choose_whom_to_wake(workers: list[WorkerInfo]) -> set[str]:
            """Returns the ids of the workers that may get a job, and of those whose claim will now be refused."""
            try:
                with service.database.reading() as session:
                    revoked = revocation.revoked_among(
                        session, {worker.token_id for worker in workers if worker.token_id}
                    )
                    refused = {worker.id for worker in workers if worker.token_id in revoked}
                    return refused | next_job.worth_waking(
                        session, service, {worker.id for worker in workers} - refused
                    )
            except Exception as error:
                logger.warning("Looking for queued jobs failed: %s", error)
                return set()

        with service.jobs_queued.listening() as notified:
            while self._waiting and not service.closing.is_set():
                chosen = await run_in_threadpool(choose_whom_to_wake, list(self._waiting.values()))
                for wake_up, worker in self._waiting.items():
                    if worker.id in chosen:
                        wake_up.set()
                await wait_for_event(notified, POLL_SECONDS)
        for wake_up in self._waiting:
            wake_up.set()
