"""The tasks that workers have completed for a replay, and how a step finds the result of one."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from jaxwatch_core.model.base import digest
from jaxwatch_core.protocol.results import AnyResult, NotDone
from jaxwatch_core.protocol.tasks import AnyTask, ProjectTask, Returns
from jaxwatch_core.replay.suspend import require

Result = TypeVar("Result", bound=AnyResult)


class Span(NamedTuple):
    """When a job ran, by the database's clock."""

    began: float
    ended: float


@dataclass(frozen=True)
class CompletedTask:
    """A task, with the job that did it and that job's result."""

    job: int
    task: AnyTask
    result: AnyResult
    span: Span | None = None  # None: the jobs ran one at a time, in the order of their ids

    @cached_property
    def key(self) -> str:
        return task_key(self.task)


def task_key(task: AnyTask) -> str:
    """Returns a name that tells a task from the other tasks of one replay.

    Their recipes differ at most in the suite, the accelerator, the variables, the Python and the requirements, so the
    rest is left out.
    """
    setting = None
    if isinstance(task, ProjectTask):
        recipe = task.recipe
        setting = (recipe.suite, recipe.accelerator, recipe.env, recipe.python, recipe.requirements, recipe.constraints)
    return digest(setting, task.model_dump(exclude={"recipe", "indexes"}))


def distinct_tasks(tasks: Iterable[AnyTask]) -> list[AnyTask]:
    return list({task_key(task): task for task in tasks}.values())


class StoredResults:
    """Finds the result of a task among the completed ones."""

    def __init__(self, completed: Iterable[CompletedTask]) -> None:
        self._by_key = {completed_task.key: completed_task for completed_task in completed}

    def completed(self, task: AnyTask) -> CompletedTask:
        """Returns the task with its job and its result. May suspend."""
        completed_task = self._by_key.get(task_key(task))
        if completed_task is None:
            require([task])
        return completed_task

    def ask(self, task: Returns[Result]) -> Result | NotDone:
        """Returns a task's result, of the type that goes with the task. May suspend."""
        return cast("Result | NotDone", self.completed(cast("AnyTask", task)).result)
