"""Decides which workers can take a job."""

from collections.abc import Sequence

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.devices import cuda_in, groups_for
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.protocol.tasks import AnyTask, ProjectTask, SuiteTask
from jaxwatch_core.protocol.worker import WorkerInfo, WorkerState


class JobRequirements(Model):
    """What a job needs of the worker that takes it."""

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

    def lacking_in(self, worker: WorkerInfo) -> list[str]:
        """Returns, in words, each requirement that a worker does not meet."""
        lacking = [f"the label '{label}'" for label in self.labels if label not in worker.labels]
        if self.container and not worker.containers:
            lacking.append("Docker, to run it in a container")
        if self.accelerator.kind != "cpu" and not groups_for(self.accelerator, worker.devices, self.cuda):
            lacking.insert(0, f"a {self.accelerator} device" + (f" fit for CUDA {self.cuda}" if self.cuda else ""))
        return lacking

    def is_met_by(self, worker: WorkerInfo) -> bool:
        return not self.lacking_in(worker)

    def spare_devices(self, worker: WorkerInfo, running: Sequence["JobRequirements"]) -> int:
        """Returns how many of a worker's fitting devices its running jobs have not taken.

        A number below zero means that one of those jobs is already waiting for devices.
        """
        fitting = {device.id for group in groups_for(self.accelerator, worker.devices, self.cuda) for device in group}

        def competes(job: JobRequirements) -> bool:
            groups = groups_for(job.accelerator, worker.devices, job.cuda)
            return job.holds_devices and any(device.id in fitting for group in groups for device in group)

        return len(fitting) - sum(job.accelerator.count for job in running if competes(job))


def why_unmet(requirements: JobRequirements, workers: Sequence[WorkerInfo]) -> str | None:
    """Says why none of these workers will take a job, or returns None if one may."""
    fitting = [worker for worker in workers if requirements.is_met_by(worker)]
    if any(worker.state != WorkerState.SICK for worker in fitting):
        return None
    if fitting:
        return f"The worker that fits, {fitting[0].name}, is out of service: {fitting[0].problem}"
    all_needs = requirements.lacking_in(WorkerInfo(id="none", name=""))
    met_by_none = [need for need in all_needs if all(need in requirements.lacking_in(worker) for worker in workers)]
    return f"No worker has {' and '.join(met_by_none or all_needs)}."
