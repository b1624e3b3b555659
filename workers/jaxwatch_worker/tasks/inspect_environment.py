"""Asks an environment questions that need no tests."""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from jaxwatch_core.protocol.results import Inspection
from jaxwatch_core.protocol.tasks import InspectTask
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.host import variables
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.testing.unread_variables import unread_variables
from jaxwatch_worker.workspace.context import AttemptContext

_COMPUTE = "import jax; jax.jit(lambda x: x + 1)(1.0)"


def inspect(context: AttemptContext, task: InspectTask) -> Inspection:
    recipe = task.recipe
    environment = build_environment(installer_for(context, recipe, task.revision), recipe, task.lock)
    python, given = environment.python, context.variables() | variables.NO_DEVICES
    context.start_phase("inspecting")

    def computes_with(*flags: str) -> bool | None:
        """None if it failed for some other reason than a flag, such as being killed."""
        context.log.write_line(f"XLA_FLAGS={shlex.quote(' '.join(flags))}")
        ending = context.run(
            [python, "-I", "-c", _COMPUTE], given | {"XLA_FLAGS": " ".join(flags)}, None, Purpose.TESTING
        )
        if ending.code == 0:
            return True
        return False if "flag" in ending.output.lower() else None

    def ask(script: str, arguments: Iterable[str], found: Mapping[str, str]) -> dict[str, Any]:
        _, printed = context.capture(
            [python, "-I", context.share(INJECTED / script), *arguments], found, Purpose.TESTING
        )
        with suppress(ValueError, IndexError):
            return dict(json.loads(printed.splitlines()[-1]))
        return {}

    holds: dict[str, bool] = ask("inspect_environment.py", task.names, given) if task.names else {}
    defaults: dict[str, str] = {}
    if task.defaults:
        modules = environment.modules_of(environment.watched_versions(recipe, task.lock))
        of_the_suite = variables.for_suite(recipe, context.variables(), context.trusted) | variables.NO_DEVICES
        defaults = ask("jaxwatch_options.py", modules, of_the_suite)
    if task.xla_flags and computes_with():
        takes_all = computes_with(*task.xla_flags)
        for flag in task.xla_flags:
            takes_it = takes_all if takes_all or len(task.xla_flags) == 1 else computes_with(flag)
            if takes_it is not None:
                holds[flag] = takes_it
    unread = unread_variables(task.variables, environment.distributions, environment.distributions)
    return Inspection(holds=holds | {name: name not in unread for name in task.variables}, defaults=defaults)
