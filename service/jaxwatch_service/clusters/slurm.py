"""Starts workers as Slurm batch jobs, through sbatch, squeue and scancel. It needs no accounting database."""

import os
import shlex
import subprocess

from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus, Phase
from jaxwatch_service.clusters.base import ClusterError, launcher_tag, worker_command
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


def batch_job(launcher: Launcher, request: LaunchRequest) -> tuple[list[str], str]:
    """Returns the options of sbatch, and its script. The token is in the script, which other users cannot read."""
    accelerator = request.accelerator
    options = ["--output=/dev/null"]
    if accelerator.kind != "cpu":
        gres = ":".join(filter(None, [accelerator.kind, accelerator.model, str(accelerator.count)]))
        options.append(f"--gres={gres}")
    options += launcher.sbatch
    # The service's own variables must not reach the worker, and only the service decides on a second try.
    options += ["--export=NONE", "--no-requeue", f"--job-name={request.name}", f"--comment={launcher_tag(launcher)}"]
    # Slurm sets CUDA_VISIBLE_DEVICES only for a job that asked for GPUs.
    hidden = {} if accelerator.kind == "gpu" else {"CUDA_VISIBLE_DEVICES": ""}
    exports = [
        f"export {name}={shlex.quote(value)}"
        for name, value in (launcher.env | hidden | {"JAXWATCH_TOKEN": request.token}).items()
    ]
    return options, "\n".join(["#!/bin/sh", *exports, f"exec {shlex.join(worker_command(launcher, request))}", ""])


def _phase_of(state: str) -> Phase:
    if state in _ENDED:
        return "ended"
    return "running" if state in _RUNNING else "pending"


class Slurm:
    """A `Cluster` that runs Slurm's commands as the service's own user."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._finished: set[str] = set()

    def submit(self, request: LaunchRequest) -> None:
        options, script = batch_job(self._launcher, request)
        _call("sbatch", *options, script=script)

    def list_launches(self) -> dict[str, LaunchStatus]:
        # Without --all, a job in a hidden partition would seem to have vanished.
        listing = _call(
            "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%k|%j|%T|%r"
        )
        statuses = {}
        for line in listing.splitlines():
            fields = line.split("|", 3)
            if len(fields) == 4 and fields[0] == launcher_tag(self._launcher):
                _, name, state, reason = fields
                statuses[name] = LaunchStatus(_phase_of(state), state if reason == "None" else f"{state} ({reason})")
        self._finished = {name for name, status in statuses.items() if status.phase == "ended"}
        return statuses

    def remove(self, name: str) -> None:
        if name not in self._finished:  # Slurm forgets those by itself
            _call("scancel", f"--user={os.getuid()}", f"--name={name}")
