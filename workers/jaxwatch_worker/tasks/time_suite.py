"""Runs the same tests in two environments by turns, so that whatever disturbs one also disturbs the other."""

from contextlib import closing
from dataclasses import replace

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult, Turn
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.search.metrics import describe_turns
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.tasks.run_suite import SuiteRun, device_groups, installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder

_NO_COMPILATION_CACHE = {"JAX_COMPILATION_CACHE_DIR": None, "JAX_ENABLE_COMPILATION_CACHE": "false"}


def _prepare(context: AttemptContext, task: SuiteTask) -> SuiteRun:
    lock = task.environment
    assert isinstance(lock, Lock)
    installer = installer_for(context, task.recipe, task.revision)
    return SuiteRun(context, task, lock, build_environment(installer, task.recipe, lock))


def _run_once(suite: SuiteRun) -> SuiteResult:
    result = suite.run(device_groups(suite.context, suite.recipe, suite.lock))
    suite.recipe = suite.recipe.but(setup=())  # the setup commands run before the first turn only
    return result.but(lock=suite.lock)


def time_suite(context: AttemptContext, task: SuiteTask) -> SuiteResult:
    """Returns the result of the last run in the task's own environment, with the metrics of both sides in each turn."""
    against = task.against
    assert against
    task = task.but(recipe=task.recipe.but(env=task.recipe.env | _NO_COMPILATION_CACHE), may_reuse=False)
    with attempt_folder() as folder, closing(replace(context, folder=folder)) as reference_context:
        # Both are run alike, in a container or outside one.
        revision = against.revision.but(trusted=against.revision.trusted and task.revision.trusted)
        reference = _prepare(reference_context, task.but(revision=revision, environment=against.lock))
        own = _prepare(context, task)
        context.progress.record_lock(own.lock, task.recipe)
        turns: list[Turn] = []
        for turn in range(against.turns):
            # The two take turns to go first, so that neither gains from the order.
            if turn % 2 == 0:
                result = _run_once(own)
                reference_result = _run_once(reference)
            else:
                reference_result = _run_once(reference)
                result = _run_once(own)
            if not result.status.is_green:
                return result
            if not reference_result.status.is_green:
                return SuiteResult(
                    status=Status.UNINSTALLABLE, reason=f"The reference does not pass: {reference_result.reason}"
                )
            turns.append(Turn(reference=reference_result.report.metrics, own=result.report.metrics))
            context.progress.timing = f"after turn {len(turns)} of {against.turns}, {describe_turns(turns)}"
    return result.but(turns=tuple(turns))
