"""What one attempt has to work with: a folder, a log, the machine's caches, and a way to run commands."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jaxwatch_core.model.base import JaxwatchError, Outage
from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.redaction.credentials import Credentials, SourceLogin, redact
from jaxwatch_core.suite_status.judge import ProcessExit
from jaxwatch_worker.executors.base import Command, Executor, Purpose, Stopped, Unavailable
from jaxwatch_worker.executors.process import ProcessExecutor
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import lock_file_for, locked, touch
from jaxwatch_worker.workspace.attempt_paths import rewrites_for, without_attempt_paths
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from jaxwatch_worker.workspace.progress import ProgressRecorder

if TYPE_CHECKING:
    from jaxwatch_worker.executors.index_proxy import IndexProxy

_OUTPUT_BYTES_KEPT = 64_000
Argv = Sequence[str | Path]


@dataclass
class AttemptContext:
    """The state of one attempt, which every step of a task is given.

    A new context is trusted, and runs commands as plain processes. A task calls `mark_untrusted` when it finds that
    its code comes from a fork, and `use_containers` when its commands must run in an image.
    """

    folder: Path  # all that a container sees; its parent is the worker's alone
    machine: Machine
    log: AttemptLog
    credentials: Credentials = field(default_factory=Credentials)
    stop: threading.Event = field(default_factory=threading.Event)  # once it is set, commands and waits raise Stopped
    on_phase: Callable[[str], None] = lambda phase: None
    timeout: float = 3600  # in seconds, for each command
    devices: Sequence[Device] = ()  # those that the attempt holds now
    trusted: bool = True
    # Set once SIGKILL or SIGTERM has ended a command from outside. Copies of the context share it.
    signalled: threading.Event = field(default_factory=threading.Event)
    progress: ProgressRecorder = field(default_factory=ProgressRecorder)
    source_login: SourceLogin | None = None  # for the worker's own git, and for no other command

    def __post_init__(self) -> None:
        self.cache = self.machine.cache
        self._host_executor: Executor = ProcessExecutor(self.cache)
        self.executor: Executor = self._host_executor
        self.cleanups = ExitStack()  # run by `close`
        self.has_installed = False  # whether an installer has had the machine's cache, and so may have filled it
        self._entries_in_use: set[Path] = set()
        self._index_proxy: IndexProxy | None = None
        # The worker's proxy variables may hold passwords.
        self.log.secrets |= Credentials.found_in(variables.portable().values()).secrets
        if self.source_login:
            self.log.secrets |= self.source_login.secrets

    def close(self) -> None:
        """Releases all that the attempt took from the cache. The attempt's environment is of no use after this."""
        self.cleanups.close()

    def mark_untrusted(self) -> None:
        """Gives the attempt an empty cache of its own. From here on, it neither reads nor writes the machine's."""
        self.trusted = False
        self.cache = self.folder.with_name("cache")

    def use_containers(self, image: str, indexes: Indexes) -> None:
        """Runs the project's code and the installer in containers of this image, from here on.

        The containers of an untrusted attempt reach `indexes`, and nothing else.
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
        proxy = IndexProxy(self.folder.with_name("index"), indexes, self.credentials, self.log.write_line)
        self._index_proxy = proxy
        self.cleanups.callback(proxy.close)
        self.executor = SandboxExecutor(self.machine.containers, image, self.folder, proxy)
        self.log.write_line(
            f"This code is untrusted, so it has no network. The package index is at {proxy.index_address}"
        )

    def index_address(self, url: str) -> str:
        """Returns the address at which the attempt's commands reach a package index.

        Trusted commands get the URL with its password. Untrusted ones get the address of the index proxy.
        """
        return self._index_proxy.index_address if self._index_proxy else self.credentials.restore(url)

    def links_address(self, location: str) -> str:
        """Returns the address at which the attempt's commands reach a find-links page or folder.

        This opens the page to the sandbox, so `location` must never come from untrusted code.
        """
        if self._index_proxy and location.startswith(("http://", "https://")):
            return self._index_proxy.open_links(location)
        return self.credentials.restore(location)

    def connection_error(self, message: str) -> JaxwatchError:
        """Returns the error to raise for the last command, which failed with a message that it reached no server."""
        if self._index_proxy:  # had the index been down, the sandbox would already have raised an Outage
            return Unavailable(
                "Untrusted code can reach only the package index, so it cannot have a git or URL requirement, "
                f"or a build that downloads. {message}"
            )
        return Outage(message)

    def start_phase(self, phase: str) -> None:
        """Says what the attempt is doing now, such as "installing", in its log and to whoever follows the job."""
        self.log.write_line(f"── {phase}")
        self.on_phase(phase[:200])

    def new_folder(self, name: str) -> Path:
        """Makes an empty folder inside the attempt's own: `name-1`, then `name-2`, and so on.

        The name is not random, since paths get into test ids and messages, which must be the same in every attempt.
        """
        candidates = (self.folder / f"{name}-{number}" for number in itertools.count(1))
        folder = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        folder.mkdir()
        return folder

    def variables(self) -> dict[str, str]:
        """Returns the variables that the project's code starts from, with a home and a temporary folder of its own."""
        home, temporary = self.folder / "home", self.folder / "tmp"
        for folder in (home, temporary):
            folder.mkdir(exist_ok=True)
        return variables.with_folders(self.executor.variables(), home, temporary)

    def share(self, file: Path) -> Path:
        """Returns the path at which the attempt's commands can read one of the worker's own files."""
        return self.executor.share(file)

    def cache_entry(self, *parts: str) -> Path:
        """Returns the path of a cache entry, which may not exist yet, and keeps it from eviction until `close`."""
        path = self.cache.joinpath(*parts)
        if path not in self._entries_in_use:
            self._entries_in_use.add(path)
            self.cleanups.enter_context(self.lock_entry(path, "use", shared=True))
            self.cleanups.callback(touch, path)
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def lock_entry(self, path: Path, purpose: str = "write", shared: bool = False) -> Iterator[None]:
        """Waits for a lock on a cache entry, and holds it against every attempt and process of this machine.

        An entry has a separate lock for each purpose. The holder of "write" is making the entry, so that others
        need not make it too. The holders of "use" keep the entry from being evicted.
        """
        lock_file = lock_file_for(self.cache, path, purpose)
        with locked(lock_file, shared=shared, keep_waiting=lambda: not self.stop.is_set()) as is_held:
            if not is_held:
                raise Stopped
            yield

    def run(
        self,
        argv: Argv,
        variables: Mapping[str, str],
        cwd: Path | None = None,
        purpose: Purpose = Purpose.PREPARING,
        quiet: bool = False,
        on_stdout: Callable[[bytes], object] | None = None,
        on_host: bool = False,
    ) -> ProcessExit:
        """Runs a command, and returns how it ended, with the tail of its output.

        The command and all that it starts are killed after `self.timeout`. The output also goes to the log, unless
        `quiet` is set. `on_host` keeps one of the worker's own tools, such as git, out of the attempt's containers.
        """
        started = time.monotonic()
        output = bytearray()

        def on_output(data: bytes) -> None:
            output.extend(data)
            del output[:-_OUTPUT_BYTES_KEPT]
            if not quiet:
                self.log.write(data)

        command = Command(
            argv=[str(argument) for argument in argv],
            variables=variables,
            cwd=cwd or self.folder,
            timeout=self.timeout,
            stop=self.stop,
            on_stdout=on_stdout,
            on_output=on_output,
            purpose=purpose,
            devices=self.devices,
        )
        executor = self._host_executor if on_host else self.executor
        with ExitStack() as stack:
            if purpose is Purpose.INSTALLING and self.trusted:
                self.has_installed = True
                stack.enter_context(self.lock_entry(self.executor.tool_cache / "uv", "use", shared=True))
            exited = executor.run(command)
        seconds = self.timeout if exited.timed_out else time.monotonic() - started
        text = output.decode(errors="replace")
        process_exit = ProcessExit(exited.code, text, seconds, exited.timed_out, exited.memory_limit)
        if process_exit.killed_by in (signal.SIGKILL, signal.SIGTERM) and not (exited.timed_out or exited.memory_limit):
            self.signalled.set()
        return process_exit

    def capture(
        self, argv: Argv, variables: Mapping[str, str], purpose: Purpose = Purpose.PREPARING, on_host: bool = False
    ) -> tuple[ProcessExit, str]:
        """Runs a command without logging its output. Returns how it ended, and its whole standard output."""
        stdout = bytearray()
        exited = self.run(argv, variables, purpose=purpose, quiet=True, on_stdout=stdout.extend, on_host=on_host)
        return exited, os.fsdecode(bytes(stdout))

    def run_script(
        self,
        script: str,
        variables: Mapping[str, str],
        cwd: Path,
        purpose: Purpose = Purpose.PREPARING,
        on_stdout: Callable[[bytes], object] | None = None,
    ) -> ProcessExit:
        """Runs a script from the matrix in bash, which stops at the first command that fails."""
        self.log.write_line(f"$ {script}")
        return self.run(["bash", "-e", "-o", "pipefail", "-c", script], variables, cwd, purpose, on_stdout=on_stdout)

    def clean_text(self, text: str) -> str:
        """Returns what a test or a tool said, without secrets, escape codes and the attempt's own paths."""
        return without_attempt_paths(strip_control_codes(redact(text, self.log.secrets)), self._path_rewrites)

    @cached_property
    def _path_rewrites(self) -> list[tuple[str, str]]:
        return rewrites_for(self.folder)
