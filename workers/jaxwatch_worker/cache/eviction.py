"""Keeps the cache to its size limit, dropping what has gone unused for longest and is not in use now."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from jaxwatch_worker.host import cache_entries as entries

logger = logging.getLogger(__name__)
# Nothing else in the folder is ours to delete.
_OWN = ("builds", "commits", "compiled", "git", "installed", "locks", "metadata", "persist", "quirks")
# A run's jobs need its snapshot, which may be all that is left of an edit.
_SNAPSHOT_GRACE_SECONDS = 3600
_INSTALL_PATIENCE_SECONDS = 2
# With ample room, there is no need to measure again until jobs could have filled it.
_AMPLE_ROOM, _MOST_BYTES_A_SECOND = 5 * 10**9, 80 * 10**6
_BLOCK = 512


@dataclass(frozen=True)
class _Entry:
    path: Path
    changed: int
    used: float
    user: Path  # what jobs lock while they use it
    grace: float = 0


def _entries_at(paths: Iterator[Path], user: Path | None = None, grace: float = 0) -> Iterator[_Entry]:
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.lstat()
            yield _Entry(path, status.st_mtime_ns, status.st_mtime, user or path, grace)


def _of_uv(uv: Path) -> Iterator[_Entry]:
    """uv keeps no times of use, but it reads a wheel's RECORD to install it. It fetches again whatever is gone."""
    for entry in _entries_at(uv.glob("archive-v*/*"), uv):
        reads = [record.stat().st_atime for record in entry.path.glob("*.dist-info/RECORD")]
        yield _Entry(entry.path, entry.changed, max([entry.used, *reads]), uv)
    # Listings, built sdists, clones and leftovers. The files that archives share are counted with those.
    for entry in _entries_at(chain(uv.glob("*-v*"), uv.glob(".tmp*")), uv):
        if not entry.path.name.startswith(("archive-", "files-")):
            changed = max(status.st_mtime_ns for status in _statuses(entry.path))
            yield _Entry(entry.path, changed, changed / 1e9, uv)


def _tool_caches(cache: Path) -> list[Path]:
    return [cache, *cache.glob("containers/*")]


def _entries(cache: Path) -> Iterator[_Entry]:
    for kind in _OWN:
        yield from _entries_at(cache.glob(f"{kind}/*"))
    yield from _entries_at(cache.glob("sources/*/*"), grace=_SNAPSHOT_GRACE_SECONDS)
    for tools in _tool_caches(cache):
        yield from _entries_at(tools.glob("bytecode/*"), tools / "uv")
        yield from _of_uv(tools / "uv")


def _statuses(path: Path) -> Iterator[os.stat_result]:
    pending = [str(path)]
    yield path.lstat()
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as children:
            for child in children:
                yield child.stat(follow_symlinks=False)
                pending += [child.path] * child.is_dir(follow_symlinks=False)


def _measure(cache: Path, known: dict[str, list[int]]) -> dict[_Entry, int]:
    sizes = {}
    for entry in _entries(cache):
        changed, size = known.get(str(entry.path), (0, 0))
        with suppress(FileNotFoundError):
            is_known = changed == entry.changed
            sizes[entry] = size if is_known else sum(one.st_blocks * _BLOCK for one in _statuses(entry.path))
    return sizes


def _evict(cache: Path, sizes: dict[_Entry, int], limit: int) -> None:
    excess, patience = sum(sizes.values()) - limit, entries.for_up_to(_INSTALL_PATIENCE_SECONDS)
    for entry in sorted(sizes, key=lambda entry: entry.used):
        if excess <= 0:
            break
        if time.time() - entry.used < entry.grace:
            continue
        is_a_tools = entry.user != entry.path
        lock = entries.lock_file_for(cache, entry.user)
        with entries.locked(lock, keep_waiting=patience if is_a_tools else lambda: False) as is_unused:
            if is_unused:
                entries.move_to_trash(cache, entry.path)
        # An install is soon over, and no reason to drop newer entries instead.
        excess -= sizes[entry] * (is_unused or is_a_tools)
    entries.empty_trash(cache)
    for tools in _tool_caches(cache):
        with entries.locked(entries.lock_file_for(cache, tools / "uv")) as is_unused:
            for shared in tools.glob("uv/files-v*/*/*") if is_unused else ():
                if shared.lstat().st_nlink == 1:
                    shared.unlink()


def _trim(cache: Path, limit: int) -> None:
    ledger = cache / "sizes"
    known: dict[str, list[int]] = json.loads(entries.read_entry(ledger) or "{}")
    room = limit - sum(size for _, size in known.values())
    if room > _AMPLE_ROOM and entries.read_entry(ledger, room / _MOST_BYTES_A_SECOND):
        return
    sizes = _measure(cache, known)
    if sum(sizes.values()) > limit:
        _evict(cache, sizes, limit)
    measured = {str(entry.path): [entry.changed, size] for entry, size in sizes.items()}
    entries.write_entry(ledger, json.dumps(measured).encode())
    for lock in cache.glob(f"{entries.LOCKS}/*"):
        with entries.locked(lock) as is_unused:
            if is_unused:
                lock.unlink()


def trim(cache: Path, limit: int) -> None:
    """A fault here is no job's fault, and the next job tries again."""
    try:
        turn = entries.lock_file_for(cache, cache, "trim")
        with entries.locked(turn, keep_waiting=entries.for_up_to(_INSTALL_PATIENCE_SECONDS)) as is_our_turn:
            if is_our_turn:
                entries.empty_trash(cache)
                _trim(cache, limit)
    except OSError as error:
        logger.warning("The cache could not be trimmed: %s", error)
