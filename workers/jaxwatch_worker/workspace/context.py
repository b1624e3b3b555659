"""What one attempt has to work with: a folder, a log, the machine's caches, and a way to run commands."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from jaxwatch_core.model.base import JaxwatchError, Outage
from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials
from jaxwatch_core.verdict.judge import ProcessExit
from jaxwatch_worker.executors.base import Command, Executor, Purpose, Stopped, Unavailable
from jaxwatch_worker.executors.process import ProcessExecutor
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import lock_file_for, locked, touch
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

if TYPE_CHECKING:
    from jaxwatch_worker.executors.index_proxy import IndexProxy

_OUTPUT_KEPT = 64_000
Words = Sequence[str | Path]


@dataclass
class AttemptContext:
    folder: Path  # all that a container sees; its parent is the worker's alone
    machine: Machine
    log: AttemptLog
    credentials: Credentials = field(default_factory=Credentials)
    stop: threading.Event = field(default_factory=threading.Event)
    on_phase: Callable[[str], None] = lambda phase: None
    timeout: float = 3600
    devices: Sequence[Device] = ()
    trusted: bool = True

    def __post_init__(self) -> None:
        self.cache = self.machine.cache
        self.host: Executor = ProcessExecutor(self.cache)
        self.executor: Executor = self.host
        self.cleanups = ExitStack()
        self.has_installed = False
        self._used: set[Path] = set()
        self._index_proxy: IndexProxy | None = None
        self.log.secrets |= Credentials.found_in(variables.portable().values()).secrets  # of the worker's proxies

    def close(self) -> None:
        """Lets go of what it took from the cache. Its environment is of no use after this."""
        self.cleanups.close()

    def mark_untrusted(self) -> None:
        """From here on, nothing is read from or written to the machine's caches."""
        self.trusted, self.cache = False, self.folder.with_name("cache")

    def use_containers(self, image: str, indexes: Indexes) -> None:
        """From here on, the project's code and the installer run in containers.

        Those of an untrusted job reach `indexes`, and nothing else.
        """
        if reason := self.machine.why_no_containers:
            raise Unavailable(f"The job must run in a container. {reason}")
        # These are slow to import.
        from jaxwatch_worker.executors.container import ContainerExecutor
        from jaxwatch_worker.executors.index_proxy import IndexProxy
        from jaxwatch_worker.executors.sandbox import SandboxExecutor

        self.start_phase(f"getting the image {image}")
        if self.trusted:
            self.executor = ContainerExecutor(self.machine.containers, image, self.folder, self.cache)
            return
        proxy = self._index_proxy = IndexProxy(
            self.folder.with_name("index"), indexes, self.credentials, self.log.write_line
        )
        self.cleanups.callback(proxy.close)
        self.executor = SandboxExecutor(self.machine.containers, image, self.folder, proxy)
        self.log.write_line(
            f"This code is untrusted, so it has no network. The package index is at {proxy.index_address}"
        )

    def index_address(self, url: str) -> str:
        """Where this job's commands reach the matrix's index, with its password if they may have that."""
        return self._index_proxy.index_address if self._index_proxy else self.credentials.restore(url)

    def links_address(self, location: str) -> str:
        """The same for a find-links page or folder. This opens it to the job, so untrusted code must not choose it."""
        if self._index_proxy and location.startswith(("http://", "https://")):
            return self._index_proxy.open_links(location)
        return self.credentials.restore(location)

    def connection_error(self, said: str) -> JaxwatchError:
        """The error to raise for the last command, which `said` that it could not reach a server."""
        if self._index_proxy:  # had the index been down, the sandbox would have raised that
            return Unavailable(
                "Untrusted code can reach only the package index, so it cannot have a git or URL requirement, "
                f"or a build that downloads. {said}"
            )
        return Outage(said)

    def start_phase(self, phase: str) -> None:
        self.log.write_line(f"── {phase}")
        self.on_phase(phase[:200])

    def new_folder(self, name: str) -> Path:
        """Makes a new folder. Its name is the same in every attempt, since paths get into test ids and messages."""
        candidates = (self.folder / f"{name}-{number}" for number in itertools.count(1))
        folder = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        folder.mkdir()
        return folder

    def variables(self) -> dict[str, str]:
        """The variables that the project's code starts from, with a home and a temporary folder of its own."""
        home, temporary = self.folder / "home", self.folder / "tmp"
        for folder in (home, temporary):
            folder.mkdir(exist_ok=True)
        return variables.with_folders(self.executor.variables(), home, temporary)

    def share(self, file: Path) -> Path:
        return self.executor.share(file)

    def cache_entry(self, *parts: str) -> Path:
        """An entry of the cache, which may not exist yet. The size limit leaves it alone until this job closes."""
        path = self.cache.joinpath(*parts)
        if path not in self._used:
            self._used.add(path)
            self.cleanups.enter_context(self.lock_entry(path, "use", shared=True))
            self.cleanups.callback(touch, path)
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def lock_entry(self, path: Path, purpose: str = "write", shared: bool = False) -> Iterator[None]:
        """A lock on a cache entry, among all the jobs and processes of this machine."""
        lock = lock_file_for(self.cache, path, purpose)
        with locked(lock, shared=shared, keep_waiting=lambda: not self.stop.is_set()) as is_held:
            if not is_held:
                raise Stopped
            yield

    def run(
        self,
        words: Words,
        variables: Mapping[str, str],
        cwd: Path | None = None,
        purpose: Purpose = Purpose.PREPARING,
        quiet: bool = False,
        on_stdout: Callable[[bytes], object] | None = None,
        on_host: bool = False,
    ) -> ProcessExit:
        """Runs a command and all that it starts, for no longer than `timeout`."""
        started, output = time.monotonic(), bytearray()

        def on_output(data: bytes) -> None:
            output.extend(data)
            del output[:-_OUTPUT_KEPT]
            if not quiet:
                self.log.write(data)

        command = Command(
            list(map(str, words)),
            variables,
            cwd or self.folder,
            self.timeout,
            self.stop,
            on_stdout,
            on_output,
            purpose,
            self.devices,
        )
        with ExitStack() as stack:
            if purpose is Purpose.INSTALLING and self.trusted:
                self.has_installed = True
                stack.enter_context(self.lock_entry(self.executor.tool_cache / "uv", "use", shared=True))
            left = (self.host if on_host else self.executor).run(command)
        seconds = self.timeout if left.timed_out else time.monotonic() - started
        return ProcessExit(left.code, output.decode(errors="replace"), seconds, left.timed_out, left.memory_limit)

    def capture(
        self, words: Words, variables: Mapping[str, str], purpose: Purpose = Purpose.PREPARING, on_host: bool = False
    ) -> tuple[ProcessExit, str]:
        """Runs a command for what it prints, keeping it out of the log."""
        printed = bytearray()
        ending = self.run(words, variables, None, purpose, quiet=True, on_stdout=printed.extend, on_host=on_host)
        return ending, os.fsdecode(bytes(printed))

    def run_script(
        self, script: str, variables: Mapping[str, str], cwd: Path, purpose: Purpose = Purpose.PREPARING
    ) -> ProcessExit:
        self.log.write_line(f"$ {script}")
        return self.run(["bash", "-e", "-o", "pipefail", "-c", script], variables, cwd, purpose)
