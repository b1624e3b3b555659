"""What one attempt has to work with: a folder, a log, the machine's caches, and a way to run commands."""

import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from jaxwatch_core.base import JaxwatchError
from jaxwatch_core.credentials import Credentials
from jaxwatch_core.verdict import Ending
from jaxwatch_worker.joblog import JobLog

INJECTED = Path(__file__).with_name("injected")
_FOLDER_PREFIX = "jaxwatch-job-"
_OUTPUT_KEPT = 64_000
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 10
_SETTLED_SECONDS = 60


class Stopped(Exception):
    """The attempt was cancelled, or the worker is going down."""


class Unavailable(JaxwatchError):
    """This worker lacks something that the job needs."""


@dataclass
class Job:
    folder: Path
    cache: Path
    log: JobLog
    credentials: Credentials = field(default_factory=Credentials)
    stop: threading.Event = field(default_factory=threading.Event)
    on_phase: Callable[[str], None] = lambda phase: None
    timeout: float = 3600

    def enter(self, phase: str) -> None:
        self.log.say(f"── {phase}")
        self.on_phase(phase)

    def scratch(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))

    def cached(self, *parts: str) -> Path:
        path = self.cache.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def holding(self, path: Path) -> Iterator[None]:
        """A lock on a cache entry, among all the jobs and processes of this machine."""
        lock = filelock.FileLock(f"{path}.lock")
        while not lock.is_locked:
            if self.stop.is_set():
                raise Stopped
            with suppress(filelock.Timeout):
                lock.acquire(timeout=_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def run(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str],
        cwd: Path | None = None,
        stdout: Path | None = None,
        quiet: bool = False,
    ) -> Ending:
        """Runs a command and all that it starts, for no longer than `timeout`."""
        started, output = time.monotonic(), bytearray()
        with ExitStack() as stack:
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            with open(writer, "wb") as pipe:  # noqa: PTH123
                process = subprocess.Popen(
                    [sys.executable, "-I", INJECTED / "supervise.py", *command],
                    cwd=cwd or self.folder,
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=stack.enter_context(stdout.open("wb")) if stdout else pipe,
                    stderr=pipe,
                    start_new_session=True,
                )
            stack.enter_context(process)  # on the way out, closes the supervisor's input and waits for it
            assert process.stdin
            timed_out = False
            while (elapsed := time.monotonic() - started) < self.timeout + _GRACE_SECONDS:
                if self.stop.is_set():
                    raise Stopped
                if elapsed > self.timeout and not timed_out:
                    timed_out = True
                    process.stdin.close()
                if select.select([reader], [], [], _POLL_SECONDS)[0]:
                    if not (data := os.read(reader, 1 << 16)):
                        break
                    output += data
                    del output[:-_OUTPUT_KEPT]
                    if not quiet:
                        self.log.write(data)
                elif process.poll() is not None:
                    break
        seconds = self.timeout if timed_out else time.monotonic() - started
        return Ending(process.returncode, output.decode(errors="replace"), seconds, timed_out)

    def read(
        self, command: Sequence[str | Path], variables: Mapping[str, str], cwd: Path | None = None
    ) -> tuple[Ending, str]:
        """Runs a command for what it prints, keeping it out of the log."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as printed:
            ending = self.run(command, variables, cwd, stdout=Path(printed.name), quiet=True)
            return ending, os.fsdecode(printed.read())

    def bash(self, script: str, variables: Mapping[str, str], cwd: Path) -> Ending:
        self.log.say(f"$ {script}")
        return self.run(["bash", "-e", "-o", "pipefail", "-c", script], variables, cwd)


@contextmanager
def job_folder() -> Iterator[Path]:
    # Not under the cache, which may sit inside a repository whose pytest settings would then apply.
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        with filelock.FileLock(folder / "in-use"):
            yield folder


def sweep_abandoned_folders() -> None:
    """Removes what killed workers left behind."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            status = folder.stat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _SETTLED_SECONDS:
                with filelock.FileLock(folder / "in-use", timeout=0):
                    shutil.rmtree(folder)
