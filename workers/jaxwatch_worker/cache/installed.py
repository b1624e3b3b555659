"""Keeps installed distributions between jobs, so that a new environment needs no copying.

A job takes a distribution by moving its files into the environment, and moves them back when it ends. So no two jobs
ever share a file. Each file has a fingerprint that includes its change time, which no program can set. A distribution
that was changed in any way, by a job or while in the cache, is therefore noticed and dropped.

A distribution moves as a set of *roots*: files and folders that hold nothing of any other distribution. pytest's roots
include `bin/pytest` and the folder `_pytest`, but not `bin` itself.
"""

import json
import os
import stat
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_COPIES = 8  # of one distribution, for jobs that run side by side
_NANOSECONDS_PER_SECOND = 10**9
_ROOT_ITSELF = ""

# The fingerprint of each path in one root. A path is written from the root on, such as "/numpy/linalg.py".
_Fingerprints = dict[str, int]
# The fingerprints of one distribution, by root. A root is written relative to the environment's folder.
_Manifest = dict[str, _Fingerprints]


class _CannotMove(Exception):
    """A file has changed since its fingerprint was taken, or its destination already exists."""


def _fingerprint(status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):  # a folder's time changes whenever Python adds bytecode to it
        return hash((status.st_ino, status.st_mode))
    return hash((status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns))


def _fingerprint_root(root: Path) -> _Fingerprints:
    status = root.lstat()
    fingerprints = {_ROOT_ITSELF: _fingerprint(status)}
    root_length = len(str(root))
    unvisited = [str(root)] if stat.S_ISDIR(status.st_mode) else []
    while unvisited:
        with os.scandir(unvisited.pop()) as children:
            for child in children:
                fingerprints[child.path[root_length:]] = _fingerprint(child.stat(follow_symlinks=False))
                if child.is_dir(follow_symlinks=False):
                    unvisited.append(child.path)
    return fingerprints


def _remove_paths(root: Path, paths: Iterable[str]) -> None:
    for inner in sorted(paths, reverse=True):  # a folder's contents before the folder
        path = Path(f"{root}{inner}")
        if stat.S_ISDIR(path.lstat().st_mode):
            path.rmdir()
        else:
            path.unlink()


def _move_distribution(manifest: _Manifest, source: Path, target: Path) -> _Manifest:
    """Moves a distribution's roots from `source` to `target`, and returns its manifest there.

    If it raises _CannotMove, it has moved nothing. Files that were only added, such as more bytecode, are removed.
    """
    current = {root: _fingerprint_root(source / root) for root in manifest}
    for root, expected in manifest.items():
        is_unchanged = expected.items() <= current[root].items()
        if not is_unchanged or os.path.lexists(target / root):
            raise _CannotMove
    moved = {}
    for root, expected in manifest.items():
        _remove_paths(source / root, current[root].keys() - expected.keys())
        (target / root).parent.mkdir(parents=True, exist_ok=True)
        (source / root).rename(target / root)
        # Moving a file sets its change time.
        moved[root] = expected | {_ROOT_ITSELF: _fingerprint((target / root).lstat())}
    return moved


def _repoint_scripts(roots: Iterable[str], old_prefix: str, prefix: Path) -> _Manifest:
    """Makes the `#!` line of each script name the Python in `prefix`. Returns the scripts' new fingerprints."""
    scripts = [root for root in roots if root.startswith("bin/") and (prefix / root).is_file()]
    for script in scripts:
        with (prefix / script).open("rb") as file:
            if file.read(2) != b"#!":
                continue
            text = file.read()
        (prefix / script).write_bytes(b"#!" + text.replace(os.fsencode(old_prefix), os.fsencode(prefix), 1))
    return {script: _fingerprint_root(prefix / script) for script in scripts}


def _root_of(file: str, own_folders: set[str]) -> str:
    """Returns the outermost of `own_folders` that holds the file, or else the file itself."""
    parts = file.split("/")
    for depth in range(1, len(parts)):
        folder = "/".join(parts[:depth])
        if folder in own_folders:
            return folder
    return file


def _find_roots(distribution: Distribution, prefix: Path) -> set[str]:
    """Returns its packages, its .dist-info and its loose files. Folders such as bin/ and google/ are shared."""
    site = distribution.site.relative_to(prefix)
    files = [os.path.normpath(f"{site}/{file}") for file in distribution.hashes]
    own_folders = {file.removesuffix("/__init__.py") for file in files if file.endswith("/__init__.py")}
    own_folders.discard(str(site))
    own_folders.add(str(distribution.info.relative_to(prefix)))
    roots = {_root_of(file, own_folders) for file in files}
    loose_modules = [prefix / root for root in roots if root.endswith(".py")]
    for module in loose_modules:
        for bytecode in module.parent.glob(f"__pycache__/{module.stem}.*.pyc"):
            roots.add(str(bytecode.relative_to(prefix)))
    return roots


def _find_immovable(roots: Iterable[str]) -> set[str]:
    """Returns the roots that occur twice, that lie one inside another, or that lie outside the environment."""
    counts = Counter(roots)
    immovable = {root for root, count in counts.items() if count > 1 or root.startswith("..")}
    for root in counts:
        enclosing = {str(parent) for parent in PurePosixPath(root).parents if str(parent) in counts}
        if enclosing:
            immovable |= {root, *enclosing}
    return immovable


class InstalledPackageCache:
    """Lends cached distributions to the environment at `prefix`, and takes them back when the attempt closes.

    Callers give each distribution a key, which covers all that decides its installed files.
    """

    def __init__(self, context: AttemptContext, prefix: Path) -> None:
        self._context = context
        self._prefix = prefix
        self._store = context.cache / "installed"
        self._manifest_by_key: dict[str, _Manifest] = {}  # of all that will go back to the cache
        self._taken_roots_by_name: dict[str, set[str]] = {}
        self._store.mkdir(parents=True, exist_ok=True)
        self._is_usable = self._can_move_and_check_files()
        context.cleanups.callback(self._give_back)

    def _can_move_and_check_files(self) -> bool:
        if self._context.executor.image:  # a container's files change owner, and so their change times
            return False
        environment = self._prefix.stat()
        is_same_file_system = environment.st_dev == self._store.stat().st_dev
        has_fine_times = environment.st_ctime_ns % _NANOSECONDS_PER_SECOND != 0  # whole seconds could miss an edit
        return is_same_file_system and has_fine_times

    def take(self, key_by_name: Mapping[str, str]) -> set[str]:
        """Moves into the environment those of these distributions that the cache has, and returns their names."""
        if not self._is_usable:
            return set()
        entries = sorted(self._store.iterdir())
        for name, key in key_by_name.items():
            copies = [entry for entry in entries if entry.name.startswith(key)]
            for copy in copies:
                if manifest := self._take_entry(copy):
                    self._manifest_by_key[key] = manifest
                    self._taken_roots_by_name[name] = set(manifest)
                    break
        return set(self._taken_roots_by_name)

    def _take_entry(self, entry: Path) -> _Manifest | None:
        """Moves one entry's files into the environment. Returns None if the entry is gone or damaged."""
        try:
            claimed = entry.rename(self._context.folder.with_name(entry.name))
        except OSError:  # another job was first, or the cache is another mount of the same disk
            return None
        with suppress(_CannotMove, FileNotFoundError, NotADirectoryError):
            if stored := read_entry(claimed / "stamps"):
                old_prefix, manifest = json.loads(stored)
                moved = _move_distribution(manifest, claimed / "files", self._prefix)
                return moved | _repoint_scripts(moved, old_prefix, self._prefix)
        return None

    def adopt(self, key_by_name: Mapping[str, str], installed: Mapping[str, Distribution]) -> None:
        """Fingerprints the distributions that uv has just installed, so that they too go to the cache afterwards.

        Call it before any of the project's code runs.
        """
        if not self._is_usable:
            return
        new_roots_by_name = {
            name: _find_roots(distribution, self._prefix)
            for name, distribution in installed.items()
            if name not in self._taken_roots_by_name
        }
        roots_by_name = self._taken_roots_by_name | new_roots_by_name
        immovable = _find_immovable(root for roots in roots_by_name.values() for root in roots)
        for name, roots in new_roots_by_name.items():
            if name in key_by_name and roots.isdisjoint(immovable):
                with suppress(OSError):  # its RECORD names a file that it does not have
                    manifest = {root: _fingerprint_root(self._prefix / root) for root in roots}
                    self._manifest_by_key[key_by_name[name]] = manifest

    def _give_back(self) -> None:
        """Moves each distribution that the job left unchanged into the cache."""
        copies_by_key = Counter(entry.name.partition("-")[0] for entry in self._store.glob("*"))
        for key, manifest in self._manifest_by_key.items():
            if copies_by_key[key] >= _MOST_COPIES:
                continue
            # The entry is put together beside the job's folder, so that no other job finds half of it.
            entry = self._context.folder.with_name(f"{key}-{uuid.uuid4().hex}")
            with suppress(_CannotMove, OSError):
                moved = _move_distribution(manifest, self._prefix, entry / "files")
                write_entry(entry / "stamps", json.dumps([str(self._prefix), moved]).encode())
                entry.rename(self._store / entry.name)
