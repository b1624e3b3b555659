"""Decides which jobs a launcher can start a worker for, and when such a launch is lost."""

from dataclasses import dataclass
from typing import Literal

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.devices import is_model
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.scheduling.matching import JobRequirements

# A launch that has only just been submitted may not be listed yet.
_LISTING_LAG_SECONDS = 30
Phase = Literal["pending", "running", "ended"]


class Launcher(Model):
    """A Kubernetes or Slurm cluster on which the service may start workers."""

    name: str
    kind: Literal["kubernetes", "slurm"]
    server: str
    accelerators: tuple[Accelerator, ...]
    labels: tuple[str, ...]
    limit: int
    pending_timeout: float
    command: tuple[str, ...]
    env: dict[str, str]
    containers: bool
    image: str | None
    namespace: str
    gke: bool
    pod: str | None
    sbatch: tuple[str, ...]

    def accelerator_for(self, requirements: JobRequirements) -> Accelerator | None:
        """Returns what to ask the cluster for, or None if this launcher cannot take the job."""
        if not set(requirements.labels) <= set(self.labels) or (requirements.container and not self.containers):
            return None
        wanted = requirements.accelerator
        for offered in self.accelerators:
            is_the_model = not wanted.model or (offered.model and is_model(wanted.model, offered.model))
            if offered.kind == wanted.kind and offered.count >= wanted.count and is_the_model:
                # A TPU machine is taken whole, and the worker slices it.
                return offered if offered.kind == "tpu" else offered.but(count=wanted.count)
        return None


@dataclass(frozen=True)
class LaunchStatus:
    """What a cluster says of one launch."""

    phase: Phase
    detail: str = ""


@dataclass(frozen=True)
class Loss:
    """Why a launch will never run its job."""

    reason: str
    is_final: bool = False  # another launch would fare no better


def loss_of(
    launcher: Launcher, status: LaunchStatus | None, age: float, was_seen: bool, has_claimed: bool
) -> Loss | None:
    """Returns why a launch is lost, or None if its job should go on waiting for it.

    `status` is None if the cluster does not list the launch, and `age` is the seconds since it was submitted.
    """
    if status is None:
        return Loss(f"Its launch vanished from {launcher.name}.") if was_seen or age > _LISTING_LAG_SECONDS else None
    if status.phase == "ended":
        return Loss(f"Its launch on {launcher.name} ended without a result: {status.detail}")
    if not has_claimed and age > launcher.pending_timeout:
        why = status.detail if status.phase == "pending" else f"its worker never reached {launcher.server}"
        return Loss(f"{launcher.name} did not start it within {launcher.pending_timeout:.0f} s: {why}", is_final=True)
    return None
