"""Launchers start one worker for one job. This is what they can take, and what to make of their news."""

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

    def accelerator_for(self, demand: JobRequirements) -> Accelerator | None:
        """What to ask the cluster for, or None if this launcher cannot take the job."""
        if not set(demand.labels) <= set(self.labels) or (demand.container and not self.containers):
            return None
        wanted = demand.accelerator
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
    reason: str
    is_final: bool = False  # another launch would fare no better


def loss_of(
    launcher: Launcher, sighting: LaunchStatus | None, age: float, was_seen: bool, has_claimed: bool
) -> Loss | None:
    """For a launch whose job still waits on it."""
    if sighting is None:
        return Loss(f"Its launch vanished from {launcher.name}.") if was_seen or age > _LISTING_LAG_SECONDS else None
    if sighting.phase == "ended":
        return Loss(f"Its launch on {launcher.name} ended without a result: {sighting.detail}")
    if not has_claimed and age > launcher.pending_timeout:
        why = sighting.detail if sighting.phase == "pending" else f"its worker never reached {launcher.server}"
        return Loss(f"{launcher.name} did not start it within {launcher.pending_timeout:.0f} s: {why}", is_final=True)
    return None
