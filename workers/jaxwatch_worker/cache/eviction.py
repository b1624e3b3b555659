"""Keeps the machine's cache within its size limit.

The entries that have gone unused for longest are removed first, but never one that a job is using. Each cache of uv's
counts as a single entry, because only uv knows what is inside.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_worker.cache import uv_cache
from jaxwatch_worker.host import cache_entries

logger = logging.getLogger(__name__)
# The folders that hold one entry in each child. The cache may also hold files that are not jaxwatch's to delete.
_ENTRY_FOLDERS = (
    "builds",
    "commits",
    "compiled",
    "git",
    "installed",
    "ipython",
    "locks",
    "metadata",
    "names",
    "persist",
    "quirks",
    "uses",
)
# A run's jobs need its snapshot, which may be all that is left of an edit.
_SNAPSHOT_GRACE_SECONDS = 3600
_LOCK_WAIT_SECONDS = 2
# Every job uses uv's cache, so by age alone it would grow until it had pushed out everything else.
_LARGEST_UV_SHARE = 0.5
# With this much room, there is no need to measure again until jobs could have filled it.
_AMPLE_ROOM_BYTES = 5 * 10**9
_FASTEST_GROWTH_BYTES_PER_SECOND = 80 * 10**6
_BLOCK_BYTES = 512

# The last measurement: for each entry's path, its modification time in nanoseconds and its size in bytes.
_Ledger = dict[str, list[int]]


@dataclass
class _Entry:
    path: Path
    last_used_ns: int
    guard: Path  # the path that jobs lock while they use this entry
    grace_seconds: float = 0  # for how long after its last use it must stay
    is_uv_cache: bool = False
    size: int = 0

    @property
    def is_for_installs(self) -> bool:
        """Whether jobs hold it only while they install, as they do uv's cache and the bytecode beside that."""
        return self.is_uv_cache or self.guard != self.path

    @property
    def is_within_grace(self) -> bool:
        return time.time() - self.last_used_ns / 1e9 < self.grace_seconds


def _entries_at(
    paths: Iterable[Path], guard: Path | None = None, grace_seconds: float = 0, is_uv_cache: bool = False
) -> Iterator[_Entry]:
    for path in paths:
        with suppress(FileNotFoundError):
            yield _Entry(path, path.lstat().st_mtime_ns, guard or path, grace_seconds, is_uv_cache)


def _list_entries(cache: Path) -> Iterator[_Entry]:
    for folder in _ENTRY_FOLDERS:
        yield from _entries_at(cache.glob(f"{folder}/*"))
    yield from _entries_at(cache.glob("sources/*/*"), grace_seconds=_SNAPSHOT_GRACE_SECONDS)
    # The host and each container image have downloads and bytecode of their own.
    for tool_cache in (cache, *cache.glob("containers/*")):
        yield from _entries_at(tool_cache.glob("bytecode/*"), guard=tool_cache / "uv")
        yield from _entries_at([tool_cache / "uv"], is_uv_cache=True)


def _disk_usage(path: Path) -> int:
    blocks = path.lstat().st_blocks
    unvisited = [str(path)]
    while unvisited:
        with suppress(OSError), os.scandir(unvisited.pop()) as children:
            for child in children:
                blocks += child.stat(follow_symlinks=False).st_blocks
                if child.is_dir(follow_symlinks=False):
                    unvisited.append(child.path)
    return blocks * _BLOCK_BYTES


def _size_of(entry: _Entry, ledger: _Ledger) -> int:
    if entry.is_uv_cache:
        return uv_cache.measure(entry.path)
    measured_at_ns, size = ledger.get(str(entry.path), (0, 0))
    if measured_at_ns == entry.last_used_ns:
        return size
    return _disk_usage(entry.path)


def _measure_entries(cache: Path, ledger: _Ledger) -> list[_Entry]:
    entries = []
    for entry in _list_entries(cache):
        with suppress(FileNotFoundError):
            entry.size = _size_of(entry, ledger)
            entries.append(entry)
    return entries


def _total_size(entries: Iterable[_Entry]) -> int:
    return sum(entry.size for entry in entries)


def _lock_out_jobs(cache: Path, entry: _Entry, keep_waiting: Callable[[], bool]) -> AbstractContextManager[bool]:
    """Yields whether no job is using the entry. It waits only for an install, since a whole job may take hours."""
    lock = cache_entries.lock_file_for(cache, entry.guard)
    if entry.is_for_installs:
        return cache_entries.locked(lock, keep_waiting=keep_waiting)
    return cache_entries.locked(lock)


def _prune_uv_caches(cache: Path, entries: list[_Entry]) -> None:
    keep_waiting = cache_entries.for_up_to(_LOCK_WAIT_SECONDS)
    for entry in entries:
        if not entry.is_uv_cache:
            continue
        # A cache that is too damaged to prune can still be emptied.
        with _lock_out_jobs(cache, entry, keep_waiting) as is_unused, suppress(OSError):
            if is_unused:
                uv_cache.prune(entry.path)
                os.utime(entry.path, ns=(entry.last_used_ns, entry.last_used_ns))  # pruning is not a use
                entry.size = uv_cache.measure(entry.path)


def _in_eviction_order(entries: list[_Entry], limit: int) -> list[_Entry]:
    """Puts a cache of uv's that has outgrown its share first, and then the least recently used."""
    oldest_first = sorted(entries, key=lambda entry: entry.last_used_ns)
    oversized, rest = [], []
    for entry in oldest_first:
        if entry.is_uv_cache and entry.size > limit * _LARGEST_UV_SHARE:
            oversized.append(entry)
        elif not entry.is_within_grace:
            rest.append(entry)
    return oversized + rest


def _evict(cache: Path, entries: list[_Entry], limit: int) -> None:
    """Removes entries that no job is using, until the rest fit the limit."""
    excess = _total_size(entries) - limit
    keep_waiting = cache_entries.for_up_to(_LOCK_WAIT_SECONDS)
    for entry in _in_eviction_order(entries, limit):
        if excess <= 0:
            break
        with _lock_out_jobs(cache, entry, keep_waiting) as is_unused:
            if is_unused and entry.is_uv_cache:
                uv_cache.clean(entry.path)
            elif is_unused:
                cache_entries.move_to_trash(cache, entry.path)
        # An install is soon over, and its job then trims again. So it is no reason to remove newer entries.
        if is_unused or entry.is_for_installs:
            excess -= entry.size
    cache_entries.empty_trash(cache)


def _remove_unused_locks(cache: Path) -> None:
    for lock in cache.glob(f"{cache_entries.LOCKS}/*"):
        with cache_entries.locked(lock) as is_unused:
            if is_unused:
                lock.unlink()


def _measure_and_evict(cache: Path, limit: int) -> None:
    ledger_file = cache / "sizes"
    ledger: _Ledger = json.loads(cache_entries.read_entry(ledger_file) or "{}")
    room = limit - sum(size for _, size in ledger.values())
    seconds_to_fill = room / _FASTEST_GROWTH_BYTES_PER_SECOND
    if room > _AMPLE_ROOM_BYTES and cache_entries.read_entry(ledger_file, lifetime=seconds_to_fill):
        return
    entries = _measure_entries(cache, ledger)
    if _total_size(entries) > limit:
        _prune_uv_caches(cache, entries)
        _evict(cache, entries, limit)
    ledger = {str(entry.path): [entry.last_used_ns, entry.size] for entry in entries}
    cache_entries.write_entry(ledger_file, json.dumps(ledger).encode())
    _remove_unused_locks(cache)


def trim(cache: Path, limit: int) -> None:
    """Removes entries until the cache takes at most `limit` bytes, or all that is left is in use.

    One process trims at a time. A failure is only logged: it is no job's fault, and the next job tries again.
    """
    try:
        lock = cache_entries.lock_file_for(cache, cache, "trim")
        with cache_entries.locked(lock, keep_waiting=cache_entries.for_up_to(_LOCK_WAIT_SECONDS)) as is_held:
            if is_held:
                cache_entries.empty_trash(cache)
                _measure_and_evict(cache, limit)
    except OSError as error:
        logger.warning("The cache could not be trimmed: %s", error)
