"""A worker's main loop: it describes the worker to the service, claims jobs, and runs each in a thread."""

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

from jaxwatch_clients.service import Connection, Refused, Unreachable
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.protocol.worker import Lease, WorkerInfo, WorkerState
from jaxwatch_worker.attempt import Attempt
from jaxwatch_worker.source.snapshots import STATE_MARKER
from jaxwatch_worker.workspace.folder import sweep_abandoned
from jaxwatch_worker.workspace.machine import Machine

logger = logging.getLogger(__name__)
_CLAIM_WAIT_SECONDS = 10
_LONGEST_RETRY_SECONDS = 5
_MONITOR_SECONDS = 10
# A device fault that an attempt met may not show in a hardware survey, so it counts for this long.
_QUARANTINE_SECONDS = 600


def usable_cores() -> int:
    """Counts the cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split())
        cores = min(cores, max(1, round(quota / period)))
    return cores


class Agent:
    """Claims jobs from the service, and runs up to `slots` attempts at a time.

    `work` is the loop. Another thread or a signal handler ends it, with `drain` or with `stop`. Meanwhile a
    background thread watches the hardware, and takes the worker out of service while a device is faulty.
    """

    def __init__(
        self, connection: Connection, machine: Machine, slots: int, labels: Sequence[str] = (), name: str = ""
    ) -> None:
        if machine.containers.always and machine.why_no_containers:
            raise UsageError(f"JAXWATCH_EXECUTOR is docker. {machine.why_no_containers}")
        self._connection = connection
        self._machine = machine
        self._info = WorkerInfo(
            id=uuid.uuid4().hex,
            name=name or socket.gethostname(),
            slots=slots,
            labels=tuple(labels),
            containers=not machine.why_no_containers,
        )
        self._info_in_open_claim: WorkerInfo | None = None
        self._free_slots = threading.Semaphore(slots)
        self._draining = threading.Event()
        self._stopping = threading.Event()
        self._wake_monitor = threading.Event()
        self._quarantine = (0.0, "")  # the time at which it ends, and the fault
        self._attempts: dict[Attempt, threading.Thread] = {}
        self._attempts_lock = threading.Lock()
        self._check_hardware()

    def work(self, once: bool = False) -> None:
        """Runs jobs until the worker is drained or stopped. With `once`, it runs only one job.

        Raises Refused if the service rejects this worker, such as for a wrong token.
        """
        self._machine.cache.mkdir(parents=True, exist_ok=True)
        (self._machine.cache / STATE_MARKER).touch()
        threading.Thread(target=self._monitor, daemon=True).start()
        while True:
            self._free_slots.acquire()
            lease = self._claim_job()
            if lease is None:
                break
            self._start_attempt(lease)
            if once:
                break
        for thread in self._running_attempts().values():
            thread.join()

    def drain(self) -> None:
        """Takes no more jobs, and lets `work` return once the running attempts are done."""
        self._draining.set()
        self._wake_monitor.set()

    def stop(self, wait_seconds: float = 15) -> None:
        """Ends the processes of the running attempts, and waits for the attempts to hand their jobs back."""
        self._stopping.set()
        self.drain()
        self._announce()
        attempts = self._running_attempts()
        for attempt in attempts:
            attempt.stop.set()
        deadline = time.monotonic() + wait_seconds
        for thread in attempts.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _claim_job(self) -> Lease | None:
        """Asks the service for a job until it gives one. Returns None if this worker is to take no more."""
        pause = 0.0
        while not self._draining.wait(pause):
            try:
                info = self._info_in_open_claim = self._current_info()
                response = self._connection.request("POST", "/claims", info.but(wait=_CLAIM_WAIT_SECONDS))
            except Unreachable as error:
                if not pause and not self._draining.is_set():
                    logger.warning("%s. Trying again.", error)
                pause = min(_LONGEST_RETRY_SECONDS, pause * 2 + 0.2)
                continue
            except Refused as refusal:
                if refusal.status != HTTPStatus.CONFLICT:
                    raise
                logger.info("%s", refusal)  # a launcher started this worker for a job that no longer needs it
                return None
            finally:
                self._info_in_open_claim = None
            pause = 0
            if response.status_code != HTTPStatus.NO_CONTENT:
                return Lease.model_validate_json(response.content)
        return None

    def _start_attempt(self, lease: Lease) -> None:
        attempt = Attempt(self._connection, lease, self._machine, self._stopping)
        thread = threading.Thread(target=self._run_attempt, args=(attempt,), daemon=True)
        with self._attempts_lock:
            if self._stopping.is_set():  # `stop` may already have listed the attempts, without this one
                attempt.stop.set()
            self._attempts[attempt] = thread
            thread.start()

    def _run_attempt(self, attempt: Attempt) -> None:
        try:
            attempt.run(self._start_quarantine, self._draining)
        finally:
            with self._attempts_lock:
                del self._attempts[attempt]
            self._free_slots.release()

    def _running_attempts(self) -> dict[Attempt, threading.Thread]:
        with self._attempts_lock:
            return dict(self._attempts)

    def _monitor(self) -> None:
        """Regularly cleans up after killed workers, checks the hardware, and reports to the service."""
        while not self._stopping.is_set():
            sweep_abandoned(self._machine)
            self._wake_monitor.wait(_MONITOR_SECONDS)
            self._wake_monitor.clear()
            if not self._stopping.is_set():
                self._check_hardware()
                if self._current_info() != self._info_in_open_claim:  # a claim describes the worker too
                    self._announce()

    def _check_hardware(self) -> None:
        """Updates the worker's list of devices, and the problem that keeps it out of service, if there is one."""
        survey = self._machine.hardware.survey()
        lost = survey.describe_missing(self._info.devices)
        problems = [*survey.faults, *lost]
        quarantine_end, quarantine_fault = self._quarantine
        if time.monotonic() < quarantine_end:
            problems.append(quarantine_fault)
        problem = problems[0] if problems else ""
        if problem != self._info.problem:
            logger.warning("This worker is %s", f"out of service: {problem}" if problem else "back in service.")
        # A lost device stays on the list, so that the next check misses it too.
        devices = self._info.devices if lost else tuple(survey.devices)
        self._info = self._info.but(devices=devices, problem=problem)

    def _start_quarantine(self, fault: str) -> None:
        """Takes the worker out of service for a while, because an attempt met a faulty device."""
        self._quarantine = (time.monotonic() + _QUARANTINE_SECONDS, fault)
        self._check_hardware()
        self._announce()

    def _current_info(self) -> WorkerInfo:
        if self._stopping.is_set():
            return self._info.but(state=WorkerState.GONE)
        if self._draining.is_set():
            return self._info.but(state=WorkerState.DRAINING)
        return self._info.but(state=WorkerState.SICK if self._info.problem else WorkerState.READY)

    def _announce(self) -> None:
        """Tells the service this worker's state. If that fails, the next claim or announcement will tell it."""
        with suppress(JaxwatchError):
            self._connection.request("POST", "/offers", self._current_info())
