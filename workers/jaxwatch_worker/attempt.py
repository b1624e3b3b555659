"""Carries out one attempt at a job: it keeps the lease alive, has the task done, and reports the result."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from jaxwatch_clients.service import Connection, Refused, Unreachable
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import AnyResult, NotDone, job_status
from jaxwatch_core.protocol.worker import AttemptProgress, Completion, Heartbeat, Lease
from jaxwatch_worker.cache.eviction import trim
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

logger = logging.getLogger(__name__)
_SIGNAL_LAG_SECONDS = 1  # how much later than its tests the worker may get a cluster's signal
_LONGEST_HEARTBEAT_SECONDS = 2
_BRIEF_PHASE_SECONDS = 0.2  # a phase that is over so soon needs no heartbeat of its own
_REPORT_RETRY_SECONDS = 600


class Attempt:
    """This worker's try at one leased job. Setting `stop` cancels it, and ends its processes."""

    def __init__(
        self, connection: Connection, lease: Lease, machine: Machine, worker_stopping: threading.Event
    ) -> None:
        self._connection = connection
        self._lease = lease
        self._machine = machine
        self._worker_stopping = worker_stopping
        self._context: AttemptContext | None = None
        self._log = AttemptLog(lease.credentials.secrets)
        self._phase = "starting"
        self._wake_heartbeat = threading.Event()
        self._is_finished = False
        self.stop = threading.Event()

    def run(self, on_device_fault: Callable[[str], None], worker_draining: threading.Event) -> None:
        """Does the job's task in a new folder, reports the result, and then trims the cache.

        A second thread sends heartbeats meanwhile. A result with the status `cancelled` hands the job back.
        """
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        try:
            with attempt_folder() as folder:
                self._context = AttemptContext(
                    folder,
                    self._machine,
                    self._log,
                    self._lease.credentials,
                    self.stop,
                    self._set_phase,
                    source_login=self._lease.source_login,
                )
                with closing(self._context):
                    result = perform(self._context, self._lease.task, self._find_reusable)
                # A cluster that wants its node back signals the tests too, which is no fault of theirs.
                if self._context.signalled.is_set() and worker_draining.wait(_SIGNAL_LAG_SECONDS):
                    result = NotDone(status=Status.CANCELLED, reason="The worker and its tests were told to stop.")
                self._report(result)
            # Other attempts fill the cache too, but an attempt that installs always follows them.
            if self._context.has_installed:
                trim(self._machine.cache, self._machine.cache_limit)
        except DeviceFault as fault:
            on_device_fault(str(fault))  # first, so that the job does not come straight back to this worker
            self._report(NotDone(status=Status.CANCELLED, reason=f"A device is at fault: {fault}"))
        except OSError as error:
            self._report(NotDone(status=Status.ERROR, reason=f"The worker cannot make a folder for the job: {error}"))
        finally:
            self._is_finished = True
            self._wake_heartbeat.set()

    def _set_phase(self, phase: str) -> None:
        self._phase = phase
        self._wake_heartbeat.set()

    def _send_heartbeats(self) -> None:
        """Renews the lease until the attempt ends, and sends its phase, progress and devices, and any new log."""
        log_size_sent = 0
        while True:
            self._wake_heartbeat.wait(min(_LONGEST_HEARTBEAT_SECONDS, self._lease.seconds / 4))
            time.sleep(_BRIEF_PHASE_SECONDS)
            self._wake_heartbeat.clear()
            if self._is_finished:
                return
            log_size = self._log.size
            log = self._log.text(is_finished=False) if log_size != log_size_sent else None
            devices = tuple(device.id for device in self._context.devices) if self._context else ()
            progress = self._context.progress.snapshot(self._log.secrets) if self._context else AttemptProgress()
            try:
                self._post("heartbeat", Heartbeat(phase=self._phase, log=log, devices=devices, progress=progress))
                log_size_sent = log_size
            except Refused:  # the job was cancelled, or given to another worker
                self.stop.set()
                return
            except Unreachable as error:
                logger.warning("Job %s: %s", self._lease.job, error)

    def _find_reusable(self, key: str) -> int | None:
        """Asks the service for an earlier job that passed with this reuse key. Returns its id, or None."""
        with suppress(Unreachable, Refused):
            return int(self._post("reuse", key=key)) or None
        return None

    def _report(self, result: AnyResult) -> None:
        """Sends the result and the log, and tries again while the service is down and the worker is not stopping.

        If the service rejects the result itself, an error that says so is sent in its place.
        """
        status = job_status(result)
        logger.info("Job %s (%s): %s", self._lease.job, self._lease.task.kind, status)
        is_too_late = stop_after_delay(_REPORT_RETRY_SECONDS)
        retrying = Retrying(
            retry=retry_if_exception_type(Unreachable),
            wait=wait_random_exponential(0.2, max=5),
            stop=lambda state: self._worker_stopping.is_set() or is_too_late(state),
            reraise=True,
        )
        try:
            retrying(self._post, "complete", Completion(result=result, log=self._log.text()))
        except (Refused, Unreachable) as error:
            logger.info("Job %s: the result was not taken. %s", self._lease.job, error)
            # A conflict means that the lease is lost, so that the service would take no other result either.
            is_rejected = isinstance(error, Refused) and error.status != HTTPStatus.CONFLICT
            if is_rejected and status is not Status.ERROR:
                self._report(NotDone(status=Status.ERROR, reason=f"The service refused the result: {error}"))

    def _post(self, action: str, body: Heartbeat | Completion | None = None, **query: str) -> bytes:
        path = f"/attempts/{self._lease.attempt}/{action}"
        return self._connection.request("POST", path, body, self._lease.token, **query).content
