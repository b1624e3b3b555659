"""A worker's settings for the machine that it runs on."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_worker.executors.base import ContainerPolicy
from jaxwatch_worker.host.hardware import Hardware


@dataclass(frozen=True)
class Machine:
    """What all the attempts of one worker share: the cache folder, the hardware and the rules for containers."""

    cache: Path
    hardware: Hardware = field(default_factory=Hardware)
    containers: ContainerPolicy = field(default_factory=ContainerPolicy)
    cache_limit: int = 20 * 10**9  # in bytes

    @cached_property
    def why_no_containers(self) -> str | None:
        """The reason why this machine cannot run containers, or None if it can. Docker is asked only once."""
        if not os.environ.get("DOCKER_HOST") and not Path("/var/run/docker.sock").exists():
            return "No Docker engine was found. Start one, or set DOCKER_HOST."
        from jaxwatch_worker.executors.container import check_engine  # slow to import

        try:
            check_engine()
        except JaxwatchError as error:
            return f"{error} Check that the engine runs, and that this user may use its socket."
        return None
