"""Gives an attempt devices of its own, or the whole host, and checks that the devices work.

The locks are files that every jaxwatch process on the host respects. Each kind of lock has a *turnstile*: a second
lock, which an attempt holds for as long as it waits. Nobody can then overtake it, so an attempt that needs four GPUs
is not kept waiting for ever by attempts that need one.
"""

import fcntl
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_worker.executors.base import INJECTED, POLL_SECONDS, Purpose, Stopped, Unavailable
from jaxwatch_worker.host.hardware import Hardware
from jaxwatch_worker.workspace.context import AttemptContext

# What the CUDA and TPU runtimes print when the fault is the device's, or another program's.
_DEVICE_FAULT = re.compile(
    r"CUDA_ERROR_(ECC_UNCORRECTABLE|HARDWARE_STACK_ERROR|NVLINK_UNCORRECTABLE|SYSTEM_NOT_READY|DEVICE_UNAVAILABLE)"
    r"|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|GPU is lost|TPU is already in use|Device or resource busy"
)


class DeviceFault(Exception):
    """A device is faulty. This worker goes out of service, and hands the job back for another worker to run."""


def _try_lock(hardware: Hardware, name: str, held: ExitStack, shared: bool = False) -> bool:
    """Takes a lock of the host's if it is free, and says whether it was. Closing `held` releases the lock."""
    # Not under TMPDIR, which differs between users and between Slurm jobs.
    folder = hardware.root / "tmp" / "jaxwatch-devices"
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    with ExitStack() as opened:
        descriptor = os.open(folder / re.sub(r"\W", "-", name), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW)
        opened.callback(os.close, descriptor)
        with suppress(PermissionError):  # the file is another user's
            os.fchmod(descriptor, 0o644)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.push(opened.pop_all())
        return True


def _pause(stop: threading.Event) -> None:
    if stop.wait(POLL_SECONDS):
        raise Stopped


def _wait_until(condition: Callable[[], bool], stop: threading.Event) -> None:
    while not condition():
        _pause(stop)


@contextmanager
def holding_host(context: AttemptContext, alone: bool) -> Iterator[None]:
    """Waits until the attempt may run on this host: `alone` if it measures time, or else beside other attempts."""

    def wait_for_lock(name: str, held: ExitStack) -> None:
        def try_lock() -> bool:
            return _try_lock(context.machine.hardware, name, held, shared=not alone)

        if not try_lock():
            context.start_phase("waiting for the host's other jobs" if alone else "waiting for a timing on this host")
            _wait_until(try_lock, context.stop)

    with ExitStack() as held:
        try:
            with ExitStack() as turnstile:
                wait_for_lock("host-turnstile", turnstile)
                wait_for_lock("host", held)
        except OSError:
            # Where no lock can be made, no timing can run either, so other attempts are safe without one.
            if alone:
                raise
        yield


@contextmanager
def holding_devices(
    hardware: Hardware, groups: Sequence[Sequence[Device]], count: int, stop: threading.Event
) -> Iterator[list[Device]]:
    """Waits until `count` devices of one of the groups are free, and yields them, locked."""
    turnstile_name = f"{groups[0][0].kind}-turnstile"
    with ExitStack() as held:
        with ExitStack() as turnstile:
            _wait_until(lambda: _try_lock(hardware, turnstile_name, turnstile), stop)
            while not (devices := _try_lock_devices(hardware, groups, count, held)):
                _pause(stop)
        yield devices


def _try_lock_devices(
    hardware: Hardware, groups: Sequence[Sequence[Device]], count: int, held: ExitStack
) -> list[Device]:
    """Locks `count` devices of the first group that has so many free. If no group has, it locks none."""
    for group in groups:
        with ExitStack() as locks:
            taken: list[Device] = []
            for device in group:
                if _try_lock(hardware, f"{device.kind}-{device.id}", locks):
                    taken.append(device)
                if len(taken) == count:
                    held.push(locks.pop_all())
                    return taken
    return []


def raise_if_device_fault(context: AttemptContext, output: str = "") -> None:
    """Raises DeviceFault if the attempt's devices, and not its code, explain a failure that printed `output`."""
    survey = context.machine.hardware.survey()
    printed_faults = [line.strip()[:300] for line in output.splitlines() if _DEVICE_FAULT.search(line)]
    faults = [*survey.faults, *survey.describe_missing(context.devices), *printed_faults]
    if faults:
        raise DeviceFault(faults[0])


def verify_devices(
    context: AttemptContext, python: Path, variables: Mapping[str, str], accelerator: Accelerator
) -> bool:
    """Checks that the environment's jax computes on the attempt's devices, and returns True if it does.

    Returns False if jax dies before it can tell, as it does on an unknown XLA flag. Raises DeviceFault if a device
    is to blame, and Unavailable if jax starts without the devices.
    """
    context.start_phase("checking the devices")
    script = context.share(INJECTED / "check_devices.py")
    exited, stdout = context.capture([python, script], variables, purpose=Purpose.TESTING)
    context.log.write_line(exited.output)
    answer = json.loads(stdout.splitlines()[-1]) if stdout.endswith("}\n") else {}
    platforms = answer.get("platforms", [])
    if platforms.count(accelerator.kind) >= accelerator.count:
        return True
    raise_if_device_fault(context, f"{answer.get('error', '')}\n{exited.output}")
    if not answer:
        return False
    reason = answer.get("error") or f"it sees only {', '.join(platforms)}"
    raise Unavailable(f"jax cannot use the {accelerator} here, and the tests would not have run on it: {reason}")
