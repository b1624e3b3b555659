"""Makes each attempt's temporary folder, and removes those that killed workers left behind."""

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
_GRACE_SECONDS = 10  # the owner of a newer folder may not have locked it yet


@contextmanager
def attempt_folder() -> Iterator[Path]:
    """Yields an empty folder for one attempt, and deletes it afterwards.

    The folder's parent is new too. The worker keeps there whatever the attempt's containers must not see.
    """
    # Not under the cache, which may sit inside a repository whose pytest settings would then apply.
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        private = Path(name).resolve()
        with filelock.FileLock(private / "in-use"):
            (private / "work").mkdir()
            yield private / "work"


def sweep_abandoned(machine: Machine) -> None:
    """Removes the folders and containers that this user's killed workers left behind."""
    for private in Path(tempfile.gettempdir()).resolve().glob(f"{_PREFIX}*"):
        with suppress(OSError):  # which includes filelock's Timeout, for a folder that is in use
            status = private.stat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _GRACE_SECONDS:
                _remove_unless_in_use(private, machine)


def _remove_unless_in_use(private: Path, machine: Machine) -> None:
    with filelock.FileLock(private / "in-use", timeout=0):
        if not machine.why_no_containers:
            from jaxwatch_worker.executors.container import remove_containers_of  # slow to import

            remove_containers_of(private / "work")
        shutil.rmtree(private)
