"""What every kind of cluster must do."""

from typing import Protocol

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus
from jaxwatch_service.queue.launches import LaunchRequest


class ClusterError(JaxwatchError):
    pass


class Cluster(Protocol):
    def submit(self, order: LaunchRequest) -> None: ...

    def sightings(self) -> dict[str, LaunchStatus]:
        """This launcher's launches, by name."""

    def remove(self, name: str) -> None: ...


def mark_of(launcher: Launcher) -> str:
    """Tells this launcher's launches from those of other installations on the same cluster."""
    return digest(launcher.server, launcher.name)[:12]


def worker_command(launcher: Launcher, order: LaunchRequest) -> list[str]:
    labels = [word for label in launcher.labels for word in ("--label", label)]
    return [*launcher.command, "worker", "--once", "--server", launcher.server, "--name", order.name, *labels]
