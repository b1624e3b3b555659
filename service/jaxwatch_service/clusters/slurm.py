"""Slurm, through its commands. It needs no accounting database."""

import os
import shlex
import subprocess

from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus, Phase
from jaxwatch_service.clusters.base import ClusterError, mark_of, worker_command
from jaxwatch_service.queue.launches import LaunchRequest

_TIMEOUT_SECONDS = 60
# squeue shows a flag such as SIGNALING in place of the state, and releases add flags. So only the ends are listed.
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT".split()  # noqa: SIM905
_RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "COMPLETING", "STAGE_OUT")


def _call(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ClusterError(f"{command[0]} did not run: {error}") from None
    if done.returncode:
        raise ClusterError(" ".join(done.stderr.split()))
    return done.stdout


def batch_job(launcher: Launcher, order: LaunchRequest) -> tuple[list[str], str]:
    """The options of sbatch, and its script. The token is in the script, which other users cannot read."""
    accelerator = order.accelerator
    gres = ":".join(filter(None, [accelerator.kind, accelerator.model, str(accelerator.count)]))
    options = [
        "--output=/dev/null",
        *[f"--gres={gres}"] * (accelerator.kind != "cpu"),
        *launcher.sbatch,
        # The service's own variables stay here, and a second try is the service's to make.
        *("--export=NONE", "--no-requeue", f"--job-name={order.name}", f"--comment={mark_of(launcher)}"),
    ]
    # Slurm sets CUDA_VISIBLE_DEVICES only for a job that asked for GPUs.
    hidden = {} if accelerator.kind == "gpu" else {"CUDA_VISIBLE_DEVICES": ""}
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in (launcher.env | hidden | {"JAXWATCH_TOKEN": order.token}).items()
    ]
    return options, "\n".join(["#!/bin/sh", *exports, f"exec {shlex.join(worker_command(launcher, order))}", ""])


class Slurm:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._finished: set[str] = set()

    def submit(self, order: LaunchRequest) -> None:
        options, script = batch_job(self._launcher, order)
        _call("sbatch", *options, script=script)

    def sightings(self) -> dict[str, LaunchStatus]:
        # Without --all, a job in a hidden partition would seem to have vanished.
        listing = _call(
            "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%k|%j|%T|%r"
        )
        found = {}
        for line in listing.splitlines():
            mark, name, state, reason = [*line.split("|", 3), "", "", ""][:4]
            if mark == mark_of(self._launcher):
                phase: Phase = "ended" if state in _ENDED else "running" if state in _RUNNING else "pending"
                found[name] = LaunchStatus(phase, state if reason == "None" else f"{state} ({reason})")
        self._finished = {name for name, sighting in found.items() if sighting.phase == "ended"}
        return found

    def remove(self, name: str) -> None:
        if name not in self._finished:  # Slurm forgets those by itself
            _call("scancel", f"--user={os.getuid()}", f"--name={name}")
