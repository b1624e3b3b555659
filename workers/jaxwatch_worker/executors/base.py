"""The interface of an executor, which runs an attempt's commands, and the errors that end an attempt early."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

import psutil

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.devices import Device

INJECTED = Path(__file__).parents[1] / "injected"
POLL_SECONDS = 0.1


class Stopped(Exception):
    """The attempt was cancelled, or the worker is going down."""


class Unavailable(JaxwatchError):
    """This worker lacks something that the job needs."""


class Purpose(Enum):
    """Why a command runs. A container is shown the tool cache only while it is installing."""

    INSTALLING = auto()
    PREPARING = auto()
    TESTING = auto()


@dataclass(frozen=True)
class Command:
    """One command for an executor to run."""

    argv: Sequence[str]
    variables: Mapping[str, str]
    cwd: Path
    timeout: float
    stop: threading.Event
    on_stdout: Callable[[bytes], object] | None  # if it is None, standard output goes to `on_output` too
    on_output: Callable[[bytes], object]
    purpose: Purpose
    devices: Sequence[Device]


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    timed_out: bool = False
    memory_limit: int | None = None  # set if the command was killed for passing it


class Executor(Protocol):
    """Runs the commands of one attempt, either as processes or in containers."""

    image: str | None  # the id of the containers' image, or None for processes
    tool_cache: Path  # holds uv's cache and the compiled bytecode

    def variables(self) -> dict[str, str]:
        """Returns the variables that every command starts from."""

    def share(self, file: Path) -> Path:
        """Returns the path at which commands can read one of the worker's own files or folders."""

    def mount(self, folder: Path, at: Path) -> None:
        """Shows later commands a folder of the worker's, writable, at a path inside the attempt's folder."""

    def run(self, command: Command) -> Exit:
        """Runs a command to its end, and leaves nothing of it running. Raises Stopped once `command.stop` is set."""


@dataclass(frozen=True)
class ContainerPolicy:
    """When a worker uses containers, and what it allows each container."""

    always: bool = False  # otherwise only for a suite with an `image`, and for untrusted code
    image: str = "python:{python}"  # for a suite that names none
    network: str = "bridge"  # of trusted code; untrusted code has none
    memory: int = field(default_factory=lambda: psutil.virtual_memory().total // 2)
    processes: int = 16_384  # threads count too
    shared_memory: int = 2 << 30
    device_root: Path = Path("/")
