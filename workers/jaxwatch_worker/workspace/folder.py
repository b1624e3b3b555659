"""Each job's temporary folder."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from jaxwatch_worker.workspace.machine import Machine

_PREFIX = "jaxwatch-job-"
_SETTLED_SECONDS = 10


@contextmanager
def attempt_folder() -> Iterator[Path]:
    # Not under the cache, which may sit inside a repository whose pytest settings would then apply.
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        private = Path(name).resolve()
        with filelock.FileLock(private / "in-use"):
            (private / "work").mkdir()
            yield private / "work"


def sweep_abandoned(machine: Machine) -> None:
    """Removes the folders and containers that killed workers left behind."""
    for private in Path(tempfile.gettempdir()).resolve().glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = private.stat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _SETTLED_SECONDS:
                with filelock.FileLock(private / "in-use", timeout=0):
                    if not machine.why_no_containers:
                        from jaxwatch_worker.executors.container import remove_containers_of

                        remove_containers_of(private / "work")
                    shutil.rmtree(private)
