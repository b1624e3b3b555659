"""What every kind of cluster must do."""

from typing import Protocol

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus
from jaxwatch_service.queue.launches import LaunchRequest


class ClusterError(JaxwatchError):
    """The cluster refused a request, or could not be reached."""


class Cluster(Protocol):
    """The cluster of one launcher. Each method raises ClusterError if the cluster fails."""

    def submit(self, request: LaunchRequest) -> None:
        """Asks the cluster to start one worker. It does not wait for the worker."""

    def list_launches(self) -> dict[str, LaunchStatus]:
        """Returns the status of each of this launcher's launches that the cluster still knows, by name."""

    def remove(self, name: str) -> None:
        """Stops a launch, and deletes it from the cluster. A launch that is already gone is no error."""


def launcher_tag(launcher: Launcher) -> str:
    """Returns the tag that tells this launcher's launches from those of other installations on the same cluster."""
    return digest(launcher.server, launcher.name)[:12]


def worker_command(launcher: Launcher, request: LaunchRequest) -> list[str]:
    """Returns the command of a worker that takes one job and exits. Its token goes in a variable instead."""
    labels = [word for label in launcher.labels for word in ("--label", label)]
    return [*launcher.command, "worker", "--once", "--server", launcher.server, "--name", request.name, *labels]
