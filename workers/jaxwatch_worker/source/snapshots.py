"""Copies of folders, named by their content. A run tests one, whatever is edited meanwhile."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_worker.host.cache_entries import move_to_trash, read_entry, touch, write_entry

STATE_MARKER = ".jaxwatch-state"
_KEPT_PER_SOURCE = 30
_LITTER = {".git", ".hg", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", ".jaxwatch"}
_LITTER_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", STATE_MARKER)


def _is_litter(folder: Path) -> bool:
    # setuptools would ship what an earlier build left in build/lib.
    stale_build = folder.name == "build" and any(folder.glob("bdist.*"))
    marked = any((folder / marker).exists() for marker in _LITTER_MARKERS)
    return stale_build or marked or folder.suffix == ".egg-info"


def _entries(root: Path, ignored: Collection[str], folder: Path, above: frozenset[Path]) -> Iterator[tuple[Path, int]]:
    """Each path with its mode. A link that leaves the root is followed, since what it points to is content too."""
    for path in sorted(folder.iterdir()):
        if path.name in _LITTER or path.relative_to(root).as_posix() in ignored:
            continue
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode) and path.exists():
            stays_inside = not path.readlink().is_absolute() and path.resolve().is_relative_to(root)
            if not stays_inside and not any(parent.is_relative_to(path.resolve()) for parent in above):
                mode = path.stat().st_mode
        if stat.S_ISDIR(mode) and not _is_litter(path):
            yield path, mode
            yield from _entries(root, ignored, path, above | {path.resolve()})
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path, mode


def _walk(root: Path, ignored: Collection[str]) -> Iterator[tuple[Path, int]]:
    return _entries(root, ignored, root, frozenset({root}))


def content_of(root: Path, ignored: Collection[str] = ()) -> str:
    total = hashlib.sha256()
    for path, mode in _walk(root, ignored):
        total.update(os.fsencode(path.relative_to(root)) + b"\0")
        if stat.S_ISLNK(mode):
            total.update(b"link" + os.fsencode(path.readlink()) + b"\0")
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                total.update((b"x" if mode & stat.S_IXUSR else b"-") + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]


def copy(root: Path, ignored: Collection[str], target: Path) -> None:
    for path, mode in _walk(root, ignored):
        copied = target / path.relative_to(root)
        if stat.S_ISDIR(mode):
            copied.mkdir()
        else:
            shutil.copy2(path, copied, follow_symlinks=not stat.S_ISLNK(mode))
            if stat.S_ISREG(mode):
                copied.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)


class Snapshots:
    """The stored snapshots of one source."""

    def __init__(self, cache: Path, location: str) -> None:
        self._cache = cache
        self.folder = cache / "sources" / digest(location)
        self.folder.mkdir(parents=True, exist_ok=True)

    def find(self, content: str) -> Path | None:
        """One that is damaged is dropped."""
        snapshot = self.folder / content
        with suppress(FileNotFoundError):
            os.utime(snapshot)
            touch(self._seal(content))
            if content_of(snapshot.resolve()).encode() == (read_entry(self._seal(content)) or content.encode()):
                return snapshot
            move_to_trash(self._cache, snapshot)
        return None

    def _seal(self, content: str) -> Path:
        """For a snapshot that is named after its archive, and not by `content_of`."""
        return self.folder / f"{content}.seal"

    def keep(self, tree: Path, content: str) -> None:
        """`tree` must be in `folder`, so that it appears whole or not at all."""
        if (found := content_of(tree.resolve())) != content:
            write_entry(self._seal(content), found.encode())
        with suppress(OSError):  # another job was first
            tree.rename(self.folder / content)
        touch(self.folder / content)
        with suppress(FileNotFoundError):
            for old in sorted(self.folder.glob("*/"), key=lambda path: path.stat().st_mtime)[:-_KEPT_PER_SOURCE]:
                move_to_trash(self._cache, old)
