"""What an executor is asked, and must do."""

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
    INSTALLING = auto()  # may use the tool cache
    PREPARING = auto()
    TESTING = auto()


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    variables: Mapping[str, str]
    cwd: Path
    timeout: float
    stop: threading.Event
    on_stdout: Callable[[bytes], object] | None  # None: together with the rest
    on_output: Callable[[bytes], object]
    purpose: Purpose
    devices: Sequence[Device]


@dataclass(frozen=True)
class Exit:
    code: int
    timed_out: bool = False
    memory_limit: int | None = None  # set if the command was killed for passing it


class Executor(Protocol):
    image: str | None  # by its id
    tool_cache: Path  # for uv and bytecode

    def variables(self) -> dict[str, str]:
        """What every command starts from."""

    def share(self, file: Path) -> Path:
        """Where commands can read one of the worker's own files."""

    def mount(self, folder: Path, at: Path) -> None:
        """Shows later commands a folder of the worker's, writable, at a path inside the job's folder."""

    def run(self, command: Command) -> Exit:
        """Leaves nothing running. Raises Stopped."""


@dataclass(frozen=True)
class ContainerPolicy:
    always: bool = False  # or only for a suite with an `image`, and for untrusted code
    image: str = "python:{python}"
    network: str = "bridge"  # of trusted code; untrusted code has none
    memory: int = field(default_factory=lambda: psutil.virtual_memory().total // 2)
    processes: int = 16_384  # threads count too
    shared_memory: int = 2 << 30
    device_root: Path = Path("/")
