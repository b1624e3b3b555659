"""Describes this worker to the service, and pulls jobs from it."""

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
_PULSE_SECONDS = 10
# A fault that only a job could see may not show in a survey, so it counts for this long.
_QUARANTINE_SECONDS = 600


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text(encoding="ascii").split())
        cores = min(cores, max(1, round(quota / period)))
    return cores


class Agent:
    def __init__(
        self, connection: Connection, machine: Machine, slots: int, labels: Sequence[str] = (), name: str = ""
    ) -> None:
        if machine.containers.always and machine.why_no_containers:
            raise UsageError(f"JAXWATCH_EXECUTOR is docker. {machine.why_no_containers}")
        self._connection = connection
        self._machine = machine
        self._offer = WorkerInfo(
            id=uuid.uuid4().hex,
            name=name or socket.gethostname(),
            slots=slots,
            labels=tuple(labels),
            containers=not machine.why_no_containers,
        )
        self._free = threading.Semaphore(slots)
        self._draining, self._going_down, self._changed = threading.Event(), threading.Event(), threading.Event()
        self._quarantine = (0.0, "")
        self._asking_as: WorkerInfo | None = None
        self._attempts: dict[Attempt, threading.Thread] = {}
        self._lock = threading.Lock()
        self._examine()

    def _examine(self) -> None:
        survey, (until, seen) = self._machine.hardware.survey(), self._quarantine
        known = self._offer.devices
        gone = [f"{device.kind.upper()} {device.id} has gone." for device in known if device not in survey.devices]
        problem = next(iter([*survey.faults, *gone, *[seen] * (time.monotonic() < until)]), "")
        if problem != self._offer.problem:
            logger.warning("This worker is %s", f"out of service: {problem}" if problem else "back in service.")
        self._offer = self._offer.but(devices=known if gone else tuple(survey.devices), problem=problem)

    def _described(self) -> WorkerInfo:
        state = (
            WorkerState.DRAINING
            if self._draining.is_set()
            else WorkerState.SICK
            if self._offer.problem
            else WorkerState.READY
        )
        return self._offer.but(state=WorkerState.GONE if self._going_down.is_set() else state)

    def _announce(self) -> None:
        with suppress(JaxwatchError):
            self._connection.request("POST", "/offers", self._described())

    def _pulse(self) -> None:
        while not self._going_down.is_set():
            sweep_abandoned(self._machine)
            self._changed.wait(_PULSE_SECONDS)
            self._changed.clear()
            if not self._going_down.is_set():
                self._examine()
                if self._described() != self._asking_as:  # a request for work describes it too
                    self._announce()

    def _fall_sick(self, fault: str) -> None:
        self._quarantine = (time.monotonic() + _QUARANTINE_SECONDS, fault)
        self._examine()
        self._announce()

    def work(self, once: bool = False) -> None:
        """Until drained or stopped, or with `once` for one job. Raises Refused if the service will not have it."""
        self._machine.cache.mkdir(parents=True, exist_ok=True)
        (self._machine.cache / STATE_MARKER).touch()
        threading.Thread(target=self._pulse, daemon=True).start()
        while self._free.acquire() and (lease := self._claim()):
            attempt = Attempt(self._connection, lease, self._machine, self._going_down)
            with self._lock:
                if self._going_down.is_set():
                    attempt.stop.set()
                thread = self._attempts[attempt] = threading.Thread(target=self._run, args=(attempt,), daemon=True)
                thread.start()
            if once:
                break
        for thread in self._running().values():
            thread.join()

    def _running(self) -> dict[Attempt, threading.Thread]:
        with self._lock:
            return dict(self._attempts)

    def _claim(self) -> Lease | None:
        pause = 0.0
        while not self._draining.wait(pause):
            try:
                offer = self._asking_as = self._described()
                response = self._connection.request("POST", "/claims", offer.but(wait=_CLAIM_WAIT_SECONDS))
            except Unreachable as error:
                if not pause and not self._draining.is_set():
                    logger.warning("%s. Trying again.", error)
                pause = min(5, pause * 2 + 0.2)
                continue
            except Refused as refusal:
                if refusal.status != HTTPStatus.CONFLICT:
                    raise
                logger.info("%s", refusal)  # it was launched for a job that no longer needs it
                return None
            finally:
                self._asking_as = None
            pause = 0
            if response.status_code != HTTPStatus.NO_CONTENT:
                return Lease.model_validate_json(response.content)
        return None

    def _run(self, attempt: Attempt) -> None:
        try:
            attempt.run(self._fall_sick, self._draining)
        finally:
            with self._lock:
                del self._attempts[attempt]
            self._free.release()

    def drain(self) -> None:
        """Takes no more jobs, and lets `work` return once the running ones are done."""
        self._draining.set()
        self._changed.set()

    def stop(self, patience: float = 15) -> None:
        """Ends the running jobs' processes, and hands the jobs back."""
        self._going_down.set()
        self.drain()
        self._announce()
        attempts = self._running()
        for attempt in attempts:
            attempt.stop.set()
        deadline = time.monotonic() + patience
        for thread in attempts.values():
            thread.join(max(0, deadline - time.monotonic()))
