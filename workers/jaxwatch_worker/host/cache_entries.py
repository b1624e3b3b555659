"""Entries of the machine's cache: locked among all its jobs and processes, written whole, and checked when read."""

import fcntl
import hashlib
import math
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxwatch_core.model.base import digest

LOCKS, TRASH = "in-use", "trash"
_POLL_SECONDS = 0.01


def lock_file_for(cache: Path, entry: Path, purpose: str = "use") -> Path:
    return cache / LOCKS / digest(str(entry.relative_to(cache)), purpose)


def _try_lock(opened: BinaryIO, file: Path, shared: bool) -> bool:
    try:
        fcntl.flock(opened, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(opened.fileno()), file.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


@contextmanager
def locked(file: Path, *, shared: bool = False, keep_waiting: Callable[[], bool] = lambda: False) -> Iterator[bool]:
    """Yields whether it got the lock. Whoever holds one alone may delete its file, which filelock does not allow."""
    file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with file.open("a+b") as opened:
            is_held = _try_lock(opened, file, shared)
            if is_held or not keep_waiting():
                yield is_held
                return
        time.sleep(_POLL_SECONDS)


def for_up_to(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def touch(entry: Path) -> None:
    """An entry's modification time is that of its last use."""
    with suppress(OSError):
        os.utime(entry)


def move_to_trash(cache: Path, entry: Path) -> None:
    """At once, so that nobody finds half of it. `empty_trash` then frees the space."""
    (cache / TRASH).mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        entry.rename(cache / TRASH / uuid.uuid4().hex)


def empty_trash(cache: Path) -> None:
    for entry in (cache / TRASH).glob("*"):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)


def write_entry(entry: Path, content: bytes) -> None:
    body = b"%d\n" % time.time() + content
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        partial = Path(folder, "partial")
        partial.write_bytes(_seal(body) + body)
        partial.rename(entry)


def read_entry(entry: Path, lifetime: float = math.inf) -> bytes | None:
    """None if the entry is missing, damaged or too old."""
    try:
        sealed = entry.read_bytes()
    except FileNotFoundError:
        return None
    seal, _, body = sealed.partition(b"\n")
    written, _, content = body.partition(b"\n")
    return content if seal + b"\n" == _seal(body) and time.time() - int(written) < lifetime else None


def _seal(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode() + b"\n"
