"""What a job needs of a worker, and which job goes next."""

from collections.abc import Sequence

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.devices import cuda_in, groups_for
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.protocol.tasks import AnyTask, ProjectTask, SuiteTask
from jaxwatch_core.protocol.worker import WorkerInfo, WorkerState


class JobRequirements(Model):
    accelerator: Accelerator = Accelerator()
    cuda: int | None = None
    holds_devices: bool = False  # resolving needs only to know the driver
    labels: tuple[str, ...] = ()
    container: bool = False
    alone: bool = False  # it measures time, so its worker takes nothing else meanwhile

    @classmethod
    def of(cls, task: AnyTask) -> "JobRequirements":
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

    def lacking_in(self, offer: WorkerInfo) -> list[str]:
        lacking = [f"the label '{label}'" for label in self.labels if label not in offer.labels]
        if self.container and not offer.containers:
            lacking.append("Docker, to run it in a container")
        if self.accelerator.kind != "cpu" and not groups_for(self.accelerator, offer.devices, self.cuda):
            lacking.insert(0, f"a {self.accelerator} device" + (f" fit for CUDA {self.cuda}" if self.cuda else ""))
        return lacking

    def is_met_by(self, offer: WorkerInfo) -> bool:
        return not self.lacking_in(offer)

    def spare_devices(self, offer: WorkerInfo, running: Sequence["JobRequirements"]) -> int:
        """How many of the devices that would do are not yet promised. Below zero, a job is already waiting for some."""
        own = {device.id for group in groups_for(self.accelerator, offer.devices, self.cuda) for device in group}

        def competes(other: JobRequirements) -> bool:
            groups = groups_for(other.accelerator, offer.devices, other.cuda)
            return other.holds_devices and any(device.id in own for group in groups for device in group)

        return len(own) - sum(other.accelerator.count for other in running if competes(other))


def why_unmet(demand: JobRequirements, offers: Sequence[WorkerInfo]) -> str | None:
    """Why none of these workers will take a job, or None if one may."""
    fitting = [offer for offer in offers if demand.is_met_by(offer)]
    if any(offer.state != WorkerState.SICK for offer in fitting):
        return None
    if fitting:
        return f"The worker that fits, {fitting[0].name}, is out of service: {fitting[0].problem}"
    nobody = demand.lacking_in(WorkerInfo(id="none", name=""))
    everywhere = [need for need in nobody if all(need in demand.lacking_in(offer) for offer in offers)]
    return f"No worker has {' and '.join(everywhere or nobody)}."
