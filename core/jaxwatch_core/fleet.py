"""What a job needs of a worker."""

from jaxwatch_core.base import Model
from jaxwatch_core.recipe import Accelerator
from jaxwatch_core.tasks import AnyTask, Offer, ResolveTask, SuiteTask


class Demand(Model):
    accelerator: Accelerator = Accelerator()
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: AnyTask) -> "Demand":
        if isinstance(task, SuiteTask):
            return cls(accelerator=task.recipe.accelerator, labels=task.recipe.runs_on)
        return cls(labels=task.recipe.runs_on) if isinstance(task, ResolveTask) else cls()

    def is_met_by(self, offer: Offer) -> bool:
        return self.accelerator.kind == "cpu" and set(self.labels) <= set(offer.labels)

    def __str__(self) -> str:
        labels = [f"the label '{label}'" for label in self.labels]
        return " and ".join([f"a {self.accelerator} device"] * (self.accelerator.kind != "cpu") + labels)
