"""Locks, writes, reads and removes the entries of the machine's cache, which all its attempts and processes share."""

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

LOCKS = "in-use"
TRASH = "trash"
_POLL_SECONDS = 0.01


def lock_file_for(cache: Path, entry: Path, purpose: str = "use") -> Path:
    """Returns the file that is locked for one purpose on an entry. Eviction spares an entry that is locked for use."""
    return cache / LOCKS / digest(str(entry.relative_to(cache)), purpose)


def _try_lock(opened: BinaryIO, file: Path, shared: bool) -> bool:
    try:
        fcntl.flock(opened, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        # The last holder may have deleted the file, and a lock on a deleted file keeps nobody out.
        return os.path.samestat(os.fstat(opened.fileno()), file.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


@contextmanager
def locked(file: Path, *, shared: bool = False, keep_waiting: Callable[[], bool] = lambda: False) -> Iterator[bool]:
    """Locks a file, trying again while `keep_waiting()` is true, and yields whether it got the lock.

    Whoever holds an exclusive lock may delete its file, which the filelock package does not allow.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with file.open("a+b") as opened:
            is_held = _try_lock(opened, file, shared)
            if is_held or not keep_waiting():
                yield is_held
                return
        time.sleep(_POLL_SECONDS)


def for_up_to(seconds: float) -> Callable[[], bool]:
    """Returns a `keep_waiting` for `locked` that gives up this many seconds from now."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def touch(entry: Path) -> None:
    """Marks an entry as just used. Eviction takes its modification time for the time of its last use."""
    with suppress(OSError):
        os.utime(entry)


def move_to_trash(cache: Path, entry: Path) -> None:
    """Removes an entry in one step, so that nobody finds half of it. `empty_trash` then frees the space."""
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
    """Writes an entry in one step, after a line with its checksum and a line with the time."""
    body = b"%d\n" % time.time() + content
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        partial = Path(folder, "partial")
        partial.write_bytes(_checksum(body) + b"\n" + body)
        partial.rename(entry)


def read_entry(entry: Path, lifetime: float = math.inf) -> bytes | None:
    """Returns what `write_entry` wrote, or None if that is missing, damaged or over `lifetime` seconds old."""
    try:
        stored = entry.read_bytes()
    except FileNotFoundError:
        return None
    checksum, _, body = stored.partition(b"\n")
    if checksum != _checksum(body):
        return None
    written_at, _, content = body.partition(b"\n")
    if time.time() - int(written_at) >= lifetime:
        return None
    return content


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
