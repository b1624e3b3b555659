"""What a job needs of a worker, and which job goes next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.base import Model, digest
from jaxwatch_core.devices import Device, cuda_in, groups_for
from jaxwatch_core.lock import Lock
from jaxwatch_core.recipe import Accelerator
from jaxwatch_core.tasks import AnyTask, ProjectTask, SuiteTask

PROTOCOL = 3
# Lower goes first. Within each class, jobs that run no tests come one step earlier, since others wait on them.
_PULL_REQUEST, _ASKED_FOR, _UNATTENDED, _BACKGROUND_PROBE = 1, 3, 5, 7
_CLASSES = {"pull_request": _PULL_REQUEST, "comment": _PULL_REQUEST, "schedule": _UNATTENDED, "release": _UNATTENDED}
_AGING_SECONDS = 600


class Offer(Model):
    """A worker's description of itself."""

    protocol: int = PROTOCOL
    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    name: Annotated[str, Field(max_length=200)]
    slots: Annotated[int, Field(ge=1, le=10_000)] = 1
    labels: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    containers: bool = False
    state: Literal["ready", "draining", "sick", "gone"] = "ready"
    problem: str = ""
    launched: bool = False  # for one job, by a launcher
    token_id: int | None = None  # of the stored token that it last used; the service sets it
    wait: Annotated[float, Field(ge=0, le=60)] = 0


class Demand(Model):
    accelerator: Accelerator = Accelerator()
    cuda: int | None = None
    holds_devices: bool = False  # resolving needs only to know the driver
    labels: tuple[str, ...] = ()
    container: bool = False
    alone: bool = False  # it measures time, so its worker takes nothing else meanwhile

    @classmethod
    def of(cls, task: AnyTask) -> "Demand":
        if not isinstance(task, ProjectTask):
            return cls()
        recipe = task.recipe
        lock = task.environment if isinstance(task, SuiteTask) else None
        cuda = (cuda_in(lock.by_name) if isinstance(lock, Lock) else None) or recipe.cuda
        return cls(
            accelerator=recipe.accelerator,
            cuda=cuda if recipe.accelerator.kind == "gpu" else None,
            holds_devices=isinstance(task, SuiteTask) and recipe.accelerator.kind != "cpu",
            labels=recipe.runs_on,
            container=bool(recipe.image) or not task.revision.trusted,
            alone=isinstance(task, SuiteTask) and task.against is not None,
        )

    def lacking_in(self, offer: Offer) -> list[str]:
        lacking = [f"the label '{label}'" for label in self.labels if label not in offer.labels]
        if self.container and not offer.containers:
            lacking.append("Docker, to run it in a container")
        if self.accelerator.kind != "cpu" and not groups_for(self.accelerator, offer.devices, self.cuda):
            lacking.insert(0, f"a {self.accelerator} device" + (f" fit for CUDA {self.cuda}" if self.cuda else ""))
        return lacking

    def is_met_by(self, offer: Offer) -> bool:
        return not self.lacking_in(offer)

    def spare_devices(self, offer: Offer, running: Sequence["Demand"]) -> int:
        """How many of the devices that would do are not yet promised. Below zero, a job is already waiting for some."""
        own = {device.id for group in groups_for(self.accelerator, offer.devices, self.cuda) for device in group}

        def competes(other: Demand) -> bool:
            groups = groups_for(other.accelerator, offer.devices, other.cuda)
            return other.holds_devices and any(device.id in own for group in groups for device in group)

        return len(own) - sum(other.accelerator.count for other in running if competes(other))


def why_unmet(demand: Demand, offers: Sequence[Offer]) -> str | None:
    """Why none of these workers will take a job, or None if one may."""
    fitting = [offer for offer in offers if demand.is_met_by(offer)]
    if any(offer.state != "sick" for offer in fitting):
        return None
    if fitting:
        return f"The worker that fits, {fitting[0].name}, is out of service: {fitting[0].problem}"
    nobody = demand.lacking_in(Offer(id="none", name=""))
    everywhere = [need for need in nobody if all(need in demand.lacking_in(offer) for offer in offers)]
    return f"No worker has {' and '.join(everywhere or nobody)}."


def priority_of(trigger: str, task: AnyTask, is_probe: bool) -> int:
    rank = _CLASSES.get(trigger, _ASKED_FOR)
    if is_probe and trigger != "bisect":
        rank = _ASKED_FOR if rank == _PULL_REQUEST else rank + 2
    return rank - (not isinstance(task, SuiteTask))


def environment_of(task: AnyTask) -> str | None:
    """Equal for jobs that would find each other's downloads and bytecode in a worker's cache."""
    if not isinstance(task, SuiteTask) or not task.revision.trusted:
        return None
    recipe, environment = task.recipe, task.environment
    packages = environment.identity if isinstance(environment, Lock) else (recipe.project, environment.choices)
    return digest(recipe.python, recipe.accelerator.kind, recipe.image, packages)


@dataclass(frozen=True)
class Lane:
    """The queued jobs of one project with one priority and one demand, by their oldest."""

    name: str
    project: str
    priority: int
    demand: Demand
    queued: float


def in_turn(lanes: Sequence[Lane], now: float, running: Counter[str], recent: Counter[str]) -> list[Lane]:
    """Most urgent first, then the project that gets least. Waiting adds urgency, but never a pull request's."""

    def urgency(lane: Lane) -> int:
        return max(min(lane.priority, _ASKED_FOR), lane.priority - int((now - lane.queued) // _AGING_SECONDS))

    return sorted(lanes, key=lambda lane: (urgency(lane), running[lane.project], recent[lane.project], lane.queued))
