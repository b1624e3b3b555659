"""Asks an environment what needs no test to answer, such as whether XLA takes a flag."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.protocol.results import Inspection, InspectResult
from jaxwatch_core.protocol.tasks import InspectTask
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.host import variables
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.testing.unread_variables import unread_variables
from jaxwatch_worker.workspace.context import AttemptContext

_COMPUTE = "import jax; jax.jit(lambda x: x + 1)(1.0)"


def _read_defaults(
    context: AttemptContext, python: Path, modules: Iterable[str], given: Mapping[str, str]
) -> dict[str, str]:
    """Returns the defaults of these modules' config options, or nothing if they cannot be read."""
    script = context.share(INJECTED / "jaxwatch_options.py")
    _, printed = context.capture([python, "-I", script, *modules], given, Purpose.TESTING)
    with suppress(ValueError, IndexError):
        return dict(json.loads(printed.splitlines()[-1]))
    return {}


def _flags_taken(
    context: AttemptContext, python: Path, flags: Sequence[str], given: Mapping[str, str]
) -> dict[str, bool]:
    """Returns whether XLA takes each flag. A flag is left out if jax failed for another reason, such as a signal."""

    def computes_with(*tried: str) -> bool | None:
        value = " ".join(tried)
        context.log.write_line(f"XLA_FLAGS={shlex.quote(value)}")
        process = context.run([python, "-I", "-c", _COMPUTE], {**given, "XLA_FLAGS": value}, None, Purpose.TESTING)
        if process.code == 0:
            return True
        return False if "flag" in process.output.lower() else None

    if not flags or not computes_with():
        return {}
    takes_all = computes_with(*flags)
    if takes_all or len(flags) == 1:
        answers = dict.fromkeys(flags, takes_all)
    else:
        answers = {flag: computes_with(flag) for flag in flags}
    return {flag: is_taken for flag, is_taken in answers.items() if is_taken is not None}


def inspect_environment(context: AttemptContext, task: InspectTask) -> InspectResult:
    """Builds the task's environment, and answers each of its questions on the CPU."""
    recipe = task.recipe
    environment = build_environment(installer_for(context, recipe, task.revision), recipe, task.lock)
    python, given = environment.python, context.variables() | variables.NO_DEVICES
    context.start_phase("inspecting")
    defaults: dict[str, str] = {}
    if task.defaults:
        modules = environment.modules_of(environment.watched_versions(recipe, task.lock))
        of_the_suite = variables.for_suite(recipe, context.variables(), context.trusted) | variables.NO_DEVICES
        defaults = _read_defaults(context, python, modules, of_the_suite)
    holds = _flags_taken(context, python, task.xla_flags, given)
    unread = unread_variables(task.variables, environment.distributions, environment.distributions)
    holds |= {name: name not in unread for name in task.variables}
    return InspectResult(inspection=Inspection(holds=holds, defaults=defaults))
