"""Decides which queued job goes next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.runs import WITHOUT_CELLS, RunScope, RunTrigger, ScopeKind
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask
from jaxwatch_core.scheduling.matching import JobRequirements

# Lower goes first. Within each class, jobs that run no tests come one step earlier, since others wait on them.
_PULL_REQUEST, _ASKED_FOR, _UNATTENDED, _SPARE = 1, 3, 5, 9
_CLASS_STEP = 2
_CLASSES = {
    RunTrigger.PULL_REQUEST: _PULL_REQUEST,
    RunTrigger.COMMENT: _PULL_REQUEST,
    RunTrigger.SCHEDULE: _UNATTENDED,
    RunTrigger.RELEASE: _UNATTENDED,
}
_AGING_SECONDS = 600


def priority_of(trigger: RunTrigger, scope: RunScope, task: AnyTask, is_probe: bool, can_wait: bool = False) -> int:
    """Returns a job's priority, from what started its run. Lower goes first.

    A job that `can_wait`, such as one for a remedy that nobody asked for, comes after every cell and every probe.
    """
    is_scan_of_a_pull = trigger is RunTrigger.SCAN and scope.kind is ScopeKind.UPSTREAM_PULL_REQUEST
    rank = _PULL_REQUEST if is_scan_of_a_pull else _CLASSES.get(trigger, _ASKED_FOR)
    if can_wait:
        rank = _SPARE
    elif is_probe and trigger not in WITHOUT_CELLS:
        # Nobody is waiting for a search that started by itself, so its probes go one class later.
        rank += _CLASS_STEP
    return rank if isinstance(task, SuiteTask) else rank - 1


def environment_of(task: AnyTask) -> str | None:
    """Returns a key that is equal for jobs that would find each other's downloads in a worker's cache."""
    if not isinstance(task, SuiteTask) or not task.revision.trusted:
        return None
    recipe, environment = task.recipe, task.environment
    packages = environment.identity if isinstance(environment, Lock) else (recipe.project, environment.choices)
    return digest(recipe.python, recipe.accelerator.kind, recipe.image, packages)


@dataclass(frozen=True)
class Lane:
    """The queued jobs of one project that have the same priority and requirements."""

    name: str
    project: str
    priority: int
    demand: JobRequirements
    queued: float  # when the oldest was queued


def order_lanes(lanes: Sequence[Lane], now: float, running: Counter[str], recent: Counter[str]) -> list[Lane]:
    """Orders lanes by urgency, and then puts first the project that has had the fewest jobs lately.

    A lane gains one step for every ten minutes that it waits, but never the urgency of a pull request.
    """

    def urgency(lane: Lane) -> int:
        return max(min(lane.priority, _ASKED_FOR), lane.priority - int((now - lane.queued) // _AGING_SECONDS))

    return sorted(lanes, key=lambda lane: (urgency(lane), running[lane.project], recent[lane.project], lane.queued))
