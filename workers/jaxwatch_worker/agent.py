"""Pulls jobs from the service, keeps their leases alive, and reports back."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from jaxwatch_core.results import Status
from jaxwatch_core.tasks import Completion, Heartbeat, Lease, Offer, Result
from jaxwatch_worker.connection import Connection, Refused, Unreachable
from jaxwatch_worker.job import Job, job_folder, sweep_abandoned_folders
from jaxwatch_worker.joblog import JobLog
from jaxwatch_worker.perform import perform
from jaxwatch_worker.snapshots import STATE_MARKER

logger = logging.getLogger(__name__)
_CLAIM_WAIT_SECONDS = 10
_LONGEST_HEARTBEAT_SECONDS = 2
_REPORT_PATIENCE_SECONDS = 600


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split())
        cores = min(cores, max(1, round(quota / period)))
    return cores


class Attempt:
    def __init__(self, connection: Connection, lease: Lease, cache: Path, going_down: threading.Event) -> None:
        self._connection = connection
        self._lease = lease
        self._cache = cache
        self._going_down = going_down
        self._log = JobLog(lease.credentials.secrets)
        self._phase = "starting"
        self._news = threading.Event()
        self._over = False
        self.stop = threading.Event()

    def _post(self, action: str, body: Heartbeat | Completion | None = None, **query: str) -> bytes:
        path = f"/attempts/{self._lease.attempt}/{action}"
        return self._connection.request("POST", path, body, self._lease.token, **query).content

    def _enter(self, phase: str) -> None:
        self._phase = phase
        self._news.set()

    def _beat(self) -> None:
        sent = 0
        while True:
            self._news.wait(min(_LONGEST_HEARTBEAT_SECONDS, self._lease.seconds / 4))
            time.sleep(0.05)  # phases that are over at once need no request
            self._news.clear()
            if self._over:
                return
            size = self._log.size
            try:
                self._post("heartbeat", Heartbeat(phase=self._phase, log=self._log.text() if size != sent else None))
                sent = size
            except Refused:  # cancelled, or given to another worker
                self.stop.set()
                return
            except Unreachable as error:
                logger.warning("Job %s: %s", self._lease.job, error)

    def _find_reusable(self, key: str) -> int | None:
        with suppress(Unreachable, Refused):
            return int(self._post("reuse", key=key)) or None
        return None

    def run(self) -> None:
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            with job_folder() as folder:
                job = Job(folder, self._cache, self._log, self._lease.credentials, self.stop, self._enter)
                self._report(perform(job, self._lease.task, self._find_reusable))
        except OSError as error:
            self._report(Result(status=Status.ERROR, reason=f"The worker cannot make a folder for the job: {error}"))
        finally:
            self._over = True
            self._news.set()

    def _report(self, result: Result) -> None:
        logger.info("Job %s (%s): %s", self._lease.job, self._lease.task.kind, result.status)
        retrying = Retrying(
            retry=retry_if_exception_type(Unreachable),
            wait=wait_random_exponential(0.2, max=5),
            stop=lambda state: self._going_down.is_set() or stop_after_delay(_REPORT_PATIENCE_SECONDS)(state),
            reraise=True,
        )
        try:
            retrying(self._post, "complete", Completion(result=result, log=self._log.text()))
        except (Refused, Unreachable) as error:
            logger.info("Job %s: the result was not taken. %s", self._lease.job, error)
            if isinstance(error, Refused) and error.status != HTTPStatus.CONFLICT and result.status is not Status.ERROR:
                self._report(Result(status=Status.ERROR, reason=f"The service refused the result: {error}"))


class Agent:
    def __init__(
        self, connection: Connection, cache: Path, slots: int, labels: Sequence[str] = (), name: str = ""
    ) -> None:
        self._connection = connection
        self._cache = cache
        self._offer = Offer(id=uuid.uuid4().hex, name=name or socket.gethostname(), slots=slots, labels=tuple(labels))
        self._free = threading.Semaphore(slots)
        self._going_down = threading.Event()
        self._attempts: dict[Attempt, threading.Thread] = {}
        self._changing = threading.Lock()

    def work(self, once: bool = False) -> None:
        """Until `stop`, or with `once` for one job. Raises Refused if the service will not have this worker."""
        self._cache.mkdir(parents=True, exist_ok=True)
        (self._cache / STATE_MARKER).touch()
        threading.Thread(target=sweep_abandoned_folders, daemon=True).start()
        while self._free.acquire() and (lease := self._claim()):
            attempt = Attempt(self._connection, lease, self._cache, self._going_down)
            with self._changing:
                if self._going_down.is_set():
                    attempt.stop.set()
                thread = self._attempts[attempt] = threading.Thread(target=self._run, args=(attempt,), daemon=True)
                thread.start()
            if once:
                thread.join()
                return

    def _claim(self) -> Lease | None:
        pause = 0.0
        while not self._going_down.wait(pause):
            try:
                response = self._connection.request("POST", "/claims", self._offer.but(wait=_CLAIM_WAIT_SECONDS))
            except Unreachable as error:
                if not pause and not self._going_down.is_set():
                    logger.warning("%s. Trying again.", error)
                pause = min(5, pause * 2 + 0.2)
                continue
            pause = 0
            if response.status_code != HTTPStatus.NO_CONTENT:
                return Lease.model_validate_json(response.content)
        return None

    def _run(self, attempt: Attempt) -> None:
        try:
            attempt.run()
        finally:
            with self._changing:
                del self._attempts[attempt]
            self._free.release()

    def stop(self, patience: float = 15) -> None:
        """Ends the running jobs' processes, and hands the jobs back."""
        with self._changing:
            self._going_down.set()
            attempts = dict(self._attempts)
        for attempt in attempts:
            attempt.stop.set()
        deadline = time.monotonic() + patience
        for thread in attempts.values():
            thread.join(max(0, deadline - time.monotonic()))
