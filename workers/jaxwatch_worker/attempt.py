"""One leased try at a job: keeps the lease alive, and reports back."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from jaxwatch_clients.service import Connection, Refused, Unreachable
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import AnyResult, NotDone, SuiteResult, as_suite_result, job_status
from jaxwatch_core.protocol.worker import Completion, Heartbeat, Lease
from jaxwatch_worker.cache.eviction import trim
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

logger = logging.getLogger(__name__)
_SIGNALLED = re.compile(r"\(signal (9|15)\)")
_SIGNAL_LAG_SECONDS = 1
_LONGEST_HEARTBEAT_SECONDS = 2
_BRIEF_PHASE_SECONDS = 0.2  # one that is over so soon needs no request
_REPORT_PATIENCE_SECONDS = 600


class Attempt:
    def __init__(self, connection: Connection, lease: Lease, machine: Machine, going_down: threading.Event) -> None:
        self._connection = connection
        self._lease = lease
        self._machine = machine
        self._context: AttemptContext | None = None
        self._going_down = going_down
        self._log = AttemptLog(lease.credentials.secrets)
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
            time.sleep(_BRIEF_PHASE_SECONDS)
            self._news.clear()
            if self._over:
                return
            size = self._log.size
            try:
                devices = tuple(device.id for device in self._context.devices) if self._context else ()
                log = self._log.text(is_finished=False) if size != sent else None
                self._post("heartbeat", Heartbeat(phase=self._phase, log=log, devices=devices))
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

    def run(self, on_sickness: Callable[[str], None], draining: threading.Event) -> None:
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            with attempt_folder() as folder:
                self._context = AttemptContext(
                    folder, self._machine, self._log, self._lease.credentials, self.stop, self._enter
                )
                with closing(self._context):
                    result = perform(self._context, self._lease.task, self._find_reusable)
                # A cluster that wants its node back signals the tests too, which is no fault of theirs.
                failures = as_suite_result(result).failing if isinstance(result, SuiteResult | NotDone) else []
                was_signalled = any(_SIGNALLED.search(failure.message) for failure in failures)
                if was_signalled and draining.wait(_SIGNAL_LAG_SECONDS):
                    result = NotDone(status=Status.CANCELLED, reason="The worker and its tests were told to stop.")
                self._report(result)
            if self._context.has_installed:  # whatever else fills the cache comes before such a job
                trim(self._machine.cache, self._machine.cache_limit)
        except DeviceFault as fault:
            on_sickness(str(fault))  # first, so that the job does not come straight back
            self._report(NotDone(status=Status.CANCELLED, reason=f"A device is at fault: {fault}"))
        except OSError as error:
            self._report(NotDone(status=Status.ERROR, reason=f"The worker cannot make a folder for the job: {error}"))
        finally:
            self._over = True
            self._news.set()

    def _report(self, result: AnyResult) -> None:
        status = job_status(result)
        logger.info("Job %s (%s): %s", self._lease.job, self._lease.task.kind, status)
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
            if isinstance(error, Refused) and error.status != HTTPStatus.CONFLICT and status is not Status.ERROR:
                self._report(NotDone(status=Status.ERROR, reason=f"The service refused the result: {error}"))
