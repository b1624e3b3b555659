"""Gives a job devices of its own, through locks that every jaxwatch on the host respects."""

import fcntl
import itertools
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_worker.executors.base import INJECTED, POLL_SECONDS, Purpose, Stopped, Unavailable
from jaxwatch_worker.host.hardware import Hardware
from jaxwatch_worker.workspace.context import AttemptContext

# What the runtimes say when the fault is the device's, or another program's.
_DEVICE_FAULT = re.compile(
    r"CUDA_ERROR_(ECC_UNCORRECTABLE|HARDWARE_STACK_ERROR|NVLINK_UNCORRECTABLE|SYSTEM_NOT_READY|DEVICE_UNAVAILABLE)"
    r"|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|GPU is lost|TPU is already in use|Device or resource busy"
)


class DeviceFault(Exception):
    """The job is another worker's to run, and this one is out of service."""


def _try_lock(hardware: Hardware, name: str, held: ExitStack, mode: int = fcntl.LOCK_EX) -> bool:
    # Not under TMPDIR, which differs between users and between Slurm jobs.
    folder = hardware.root / "tmp" / "jaxwatch-devices"
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    descriptor = os.open(folder / re.sub(r"\W", "-", name), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    with suppress(PermissionError):
        os.fchmod(descriptor, 0o644)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def holding_host(context: AttemptContext, alone: bool) -> Iterator[None]:
    """Jobs share the host, but for one that measures time. While that waits at the turnstile, no other gets in."""

    def wait_for(name: str, held: ExitStack) -> None:
        for tries in itertools.count():
            with ExitStack() as attempt:
                if _try_lock(context.machine.hardware, name, attempt, fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
                    held.push(attempt.pop_all())
                    return
            if not tries:
                context.start_phase(
                    "waiting for the host's other jobs" if alone else "waiting for a timing on this host"
                )
            if context.stop.wait(POLL_SECONDS):
                raise Stopped

    with ExitStack() as held:
        # Where no lock can be made, no timing can take one either.
        with ExitStack() as turnstile, suppress(*[OSError] * (not alone)):
            wait_for("host-turnstile", turnstile)
            wait_for("host", held)
        yield


def _take(hardware: Hardware, group: Sequence[Device], count: int, held: ExitStack) -> list[Device]:
    with ExitStack() as locks:
        taken: list[Device] = []
        for device in group:
            if len(taken) < count and _try_lock(hardware, f"{device.kind}-{device.id}", locks):
                taken.append(device)
        if len(taken) < count:
            return []
        held.push(locks.pop_all())
        return taken


@contextmanager
def holding_devices(
    hardware: Hardware, groups: Sequence[Sequence[Device]], count: int, stop: threading.Event
) -> Iterator[list[Device]]:
    """Waiters pass a turnstile one at a time, so devices that come free add up for a big job."""
    with ExitStack() as held:
        taken: list[Device] = []
        while not taken:
            with ExitStack() as turnstile:
                is_next = _try_lock(hardware, f"{groups[0][0].kind}-turnstile", turnstile)
                while is_next and not (
                    taken := next(filter(None, (_take(hardware, one, count, held) for one in groups)), [])
                ):
                    if stop.wait(POLL_SECONDS):
                        raise Stopped
            if not taken and stop.wait(POLL_SECONDS):
                raise Stopped
        yield taken


def raise_if_device_fault(context: AttemptContext, said: str = "") -> None:
    """Raises DeviceFault if the job's devices, and not its code, explain a failure."""
    survey = context.machine.hardware.survey()
    gone = [
        f"{device.kind.upper()} {device.id} has gone." for device in context.devices if device not in survey.devices
    ]
    if (
        faults := survey.faults
        + gone
        + [line.strip()[:300] for line in said.splitlines() if _DEVICE_FAULT.search(line)]
    ):
        raise DeviceFault(faults[0])


def verify_devices(context: AttemptContext, python: Path, variables: Mapping[str, str], wanted: Accelerator) -> bool:
    """Whether jax computes on the job's devices. False if it dies before it can tell, as on an unknown flag."""
    context.start_phase("checking the devices")
    ending, printed = context.capture(
        [python, context.share(INJECTED / "check_devices.py")], variables, purpose=Purpose.TESTING
    )
    context.log.write_line(ending.output)
    found = json.loads(printed.splitlines()[-1]) if printed.endswith("}\n") else {}
    platforms = found.get("platforms", [])
    if platforms.count(wanted.kind) >= wanted.count:
        return True
    raise_if_device_fault(context, f"{found.get('error', '')}\n{ending.output}")
    if not found:
        return False
    saw = found.get("error") or f"it sees only {', '.join(platforms)}"
    raise Unavailable(f"jax cannot use the {wanted} here, and the tests would not have run on it: {saw}")
