"""Runs the same tests in two environments by turns, so that whatever disturbs one also disturbs the other."""

from contextlib import closing
from dataclasses import replace

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult, Turn
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.tasks.run_suite import SuiteRun, device_groups, installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder

_NO_COMPILATION_CACHE = {"JAX_COMPILATION_CACHE_DIR": None, "JAX_ENABLE_COMPILATION_CACHE": "false"}


def _prepared(context: AttemptContext, task: SuiteTask) -> SuiteRun:
    lock = task.environment
    assert isinstance(lock, Lock)
    installer = installer_for(context, task.recipe, task.revision)
    return SuiteRun(context, task, lock, build_environment(installer, task.recipe, lock))


def time_by_turns(context: AttemptContext, task: SuiteTask) -> SuiteResult:
    against = task.against
    assert against
    task = task.but(recipe=task.recipe.but(env=task.recipe.env | _NO_COMPILATION_CACHE), may_reuse=False)
    with attempt_folder() as folder, closing(replace(context, folder=folder)) as other_job:
        # Both are run alike, in a container or outside one.
        revision = against.revision.but(trusted=against.revision.trusted and task.revision.trusted)
        reference = _prepared(other_job, task.but(revision=revision, environment=against.lock))
        own = _prepared(context, task)
        turns: list[Turn] = []
        for turn in range(against.turns):
            results = {}
            for side in (reference, own) if turn % 2 else (own, reference):
                results[side is own] = side.run(device_groups(context, task.recipe, side.lock))
                side.recipe = side.recipe.but(setup=())
            result, other = results[True].but(lock=own.lock), results[False]
            if not result.status.is_green:
                return result
            if not other.status.is_green:
                return SuiteResult(status=Status.UNINSTALLABLE, reason=f"The reference does not pass: {other.reason}")
            turns.append(Turn(reference=other.report.metrics, own=result.report.metrics))
    return result.but(turns=tuple(turns))
