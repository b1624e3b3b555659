"""Asks an environment questions that need no tests."""

import json
import shlex
from contextlib import suppress

from jaxwatch_core.tasks import Inspection, InspectTask
from jaxwatch_worker import variables
from jaxwatch_worker.environments import build_environment
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.job import Job
from jaxwatch_worker.suites import installer_for
from jaxwatch_worker.unread import unread_variables

_COMPUTE = "import jax; jax.jit(lambda x: x + 1)(1.0)"


def inspect(job: Job, task: InspectTask) -> Inspection:
    recipe = task.recipe
    environment = build_environment(installer_for(job, recipe, task.revision), recipe, task.lock)
    python, given = environment.python, job.executor.variables() | variables.NO_DEVICES
    job.enter("inspecting")

    def computes_with(*flags: str) -> bool:
        job.log.say(f"XLA_FLAGS={shlex.quote(' '.join(flags))}")
        ending = job.run([python, "-I", "-c", _COMPUTE], given | {"XLA_FLAGS": " ".join(flags)}, None, Purpose.TESTING)
        # Killed from outside, it says nothing about a flag.
        return ending.code == 0 or (bool(flags) and "flag" not in ending.output.lower())

    holds: dict[str, bool] = {}
    if task.names:
        script = job.share(INJECTED / "inspect_environment.py")
        _, printed = job.read([python, "-I", script, *task.names], given, Purpose.TESTING)
        with suppress(ValueError, IndexError):
            holds |= json.loads(printed.splitlines()[-1])
    if task.xla_flags and computes_with():
        all_do = computes_with(*task.xla_flags)
        holds |= {flag: all_do or (len(task.xla_flags) > 1 and computes_with(flag)) for flag in task.xla_flags}
    unread = unread_variables(task.variables, environment.distributions, environment.distributions)
    return Inspection(holds=holds | {name: name not in unread for name in task.variables})
