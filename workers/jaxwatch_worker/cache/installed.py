"""Installed distributions, kept between jobs so that an environment needs no copying.

A job takes a spare by moving its files, so no two jobs ever share one. Each file is known by its change time, which no
program can set: a spare that was touched in any way, by a job or in the cache, is dropped.
"""

import json
import os
import stat
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_COPIES = 8
_SECOND = 10**9
# By root, a file or folder that holds nothing of another distribution's: the stamp of each path in it.
Stamps = dict[str, dict[str, int]]


class _Touched(Exception):
    pass


def _stamp(status: os.stat_result) -> int:
    is_folder = stat.S_ISDIR(status.st_mode)
    return hash((status.st_ino, status.st_mode, *(() if is_folder else (status.st_size, status.st_ctime_ns))))


def _stamps(root: Path) -> dict[str, int]:
    status, start = root.lstat(), len(str(root))
    found, pending = {"": _stamp(status)}, [str(root)] * stat.S_ISDIR(status.st_mode)
    while pending:
        with os.scandir(pending.pop()) as children:
            for child in children:
                found[child.path[start:]] = _stamp(child.stat(follow_symlinks=False))
                if child.is_dir(follow_symlinks=False):
                    pending.append(child.path)
    return found


def _move(stamps: Stamps, source: Path, target: Path) -> Stamps:
    """Raises _Touched before it moves anything. What was only added, such as more bytecode, is removed."""
    found = {root: _stamps(source / root) for root in stamps}
    if any(not stamps[root].items() <= found[root].items() or os.path.lexists(target / root) for root in stamps):
        raise _Touched
    moved = {}
    for root, known in stamps.items():
        for added in sorted(found[root].keys() - known.keys(), reverse=True):
            path = Path(f"{source / root}{added}")
            path.rmdir() if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
        (target / root).parent.mkdir(parents=True, exist_ok=True)
        (source / root).rename(target / root)
        moved[root] = known | {"": _stamp((target / root).lstat())}  # moving a file changes its time
    return moved


def _repoint_scripts(roots: Iterable[str], old: str, prefix: Path) -> Stamps:
    """A script names its environment's Python."""
    scripts = [root for root in roots if root.startswith("bin/") and (prefix / root).is_file()]
    for script in scripts:
        with (prefix / script).open("rb") as file:
            text = file.read() if file.read(2) == b"#!" else b""
        if text:
            (prefix / script).write_bytes(b"#!" + text.replace(os.fsencode(old), os.fsencode(prefix), 1))
    return {script: _stamps(prefix / script) for script in scripts}


def _roots(distribution: Distribution, prefix: Path) -> set[str]:
    """Its packages and loose files. Folders such as bin/ and google/ are shared."""
    site = distribution.site.relative_to(prefix)
    files = [os.path.normpath(f"{site}/{file}") for file in distribution.hashes]
    own = {file.rpartition("/")[0] for file in files if file.endswith("/__init__.py")} - {str(site)}
    own |= {str(distribution.info.relative_to(prefix))}
    roots = set()
    for file in files:
        parts = file.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        roots.add(next((folder for folder in folders if folder in own), file))
    for module in [prefix / root for root in roots if root.endswith(".py")]:
        roots |= {str(one.relative_to(prefix)) for one in module.parent.glob(f"__pycache__/{module.stem}.*.pyc")}
    return roots


def _overlapping(roots: Iterable[str]) -> set[str]:
    counts = Counter(roots)
    found = {root for root, count in counts.items() if count > 1 or root.startswith("..")}
    for root in counts:
        if above := counts.keys() & map(str, PurePosixPath(root).parents):
            found |= {root, *above}
    return found


@dataclass
class InstalledPackageCache:
    """Those of one environment. They go back to the cache when the job closes."""

    context: AttemptContext
    prefix: Path

    def __post_init__(self) -> None:
        self._store = self.context.cache / "installed"
        self._held: dict[str, Stamps] = {}  # by key
        self._roots: dict[str, set[str]] = {}  # by name
        self._store.mkdir(parents=True, exist_ok=True)
        here, there = self.prefix.stat(), self._store.stat()
        # A container's files change owner, and times in whole seconds could miss an edit.
        self._usable = (
            not self.context.executor.image and here.st_dev == there.st_dev and bool(here.st_ctime_ns % _SECOND)
        )
        self.context.cleanups.callback(self._give_back)

    def take(self, keys: Mapping[str, str]) -> set[str]:
        """Moves in what the cache has of these distributions, and returns their names."""
        stored = sorted(self._store.iterdir()) if self._usable else []
        for name, key in keys.items():
            if any(self._take(key, entry) for entry in stored if entry.name.startswith(key)):
                self._roots[name] = set(self._held[key])
        return set(self._roots)

    def _take(self, key: str, entry: Path) -> bool:
        try:
            ours = entry.rename(self.context.folder.with_name(entry.name))
        except OSError:  # another job was first, or the cache is another mount of the same disk
            return False
        with suppress(_Touched, FileNotFoundError, NotADirectoryError):
            if stored := read_entry(ours / "stamps"):
                last_prefix, stamps = json.loads(stored)
                moved = _move(stamps, ours / "files", self.prefix)
                self._held[key] = moved | _repoint_scripts(moved, last_prefix, self.prefix)
        return key in self._held

    def adopt(self, keys: Mapping[str, str], installed: Mapping[str, Distribution]) -> None:
        """Notes the distributions that were just installed, before any code of the project's has run."""
        if not self._usable:
            return
        new = {name: _roots(one, self.prefix) for name, one in installed.items() if name not in self._roots}
        contested = _overlapping(root for roots in (self._roots | new).values() for root in roots)
        for name, roots in new.items():
            if name in keys and roots.isdisjoint(contested):
                with suppress(OSError):  # its RECORD names a file that it does not have
                    self._held[keys[name]] = {root: _stamps(self.prefix / root) for root in roots}

    def _give_back(self) -> None:
        copies = Counter(entry.name.partition("-")[0] for entry in self._store.glob("*"))
        for key, stamps in self._held.items():
            if copies[key] < _MOST_COPIES:
                with suppress(_Touched, OSError):
                    entry = self.context.folder.with_name(f"{key}-{uuid.uuid4().hex}")
                    moved = _move(stamps, self.prefix, entry / "files")
                    write_entry(entry / "stamps", json.dumps([str(self.prefix), moved]).encode())
                    entry.rename(self._store / entry.name)
