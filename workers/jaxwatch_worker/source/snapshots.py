"""Stores copies of folders, named by their content, so that a run tests one state whatever is edited meanwhile."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_worker.host.cache_entries import move_to_trash, read_entry, touch, write_entry

STATE_MARKER = ".jaxwatch-state"  # keeps jaxwatch's own folders out of a snapshot, should they lie inside a project
_KEPT_PER_SOURCE = 30
# What tools leave among a project's files: known by its name, or by a file inside it.
_TOOL_NAMES = {".git", ".hg", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", ".jaxwatch"}
_TOOL_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", STATE_MARKER)


class Snapshots:
    """The stored snapshots of one source."""

    def __init__(self, cache: Path, location: str) -> None:
        self._cache = cache
        self.folder = cache / "sources" / digest(location)
        self.folder.mkdir(parents=True, exist_ok=True)

    def find(self, content: str) -> Path | None:
        """Returns the snapshot with this name, or None. A snapshot whose files have changed is dropped."""
        snapshot = self.folder / content
        with suppress(FileNotFoundError):
            os.utime(snapshot)
            touch(self._checksum_file(content))
            expected = read_entry(self._checksum_file(content)) or content.encode()
            if content_of(snapshot.resolve()).encode() == expected:
                return snapshot
            move_to_trash(self._cache, snapshot)
        return None

    def add_copy(self, root: Path, ignored: Collection[str]) -> str:
        """Stores a copy of a folder, unless an equal one is stored already, and returns the snapshot's name."""
        content = content_of(root, ignored)
        if not self.find(content):
            with tempfile.TemporaryDirectory(dir=self.folder) as partial:
                tree = Path(partial, "tree")
                _copy(root, ignored, tree)
                content = content_of(tree.resolve())  # a file may have been saved in between
                self.add(tree, content)
        return content

    def add(self, tree: Path, content: str) -> None:
        """Moves a folder into the store under the name `content`, and drops the least recently used snapshots.

        `tree` must lie inside `self.folder`, so that a rename makes it appear whole or not at all.
        """
        checksum = content_of(tree.resolve())
        if checksum != content:
            write_entry(self._checksum_file(content), checksum.encode())
        with suppress(OSError):  # another attempt was first
            tree.rename(self.folder / content)
        touch(self.folder / content)
        with suppress(FileNotFoundError):
            by_last_use = sorted(self.folder.glob("*/"), key=lambda path: path.stat().st_mtime)
            for snapshot in by_last_use[:-_KEPT_PER_SOURCE]:
                move_to_trash(self._cache, snapshot)

    def _checksum_file(self, content: str) -> Path:
        """Returns the file that holds `content_of` a snapshot that is named otherwise, as an sdist's is."""
        return self.folder / f"{content}.seal"


def content_of(root: Path, ignored: Collection[str] = ()) -> str:
    """Returns a digest of a folder: of its paths, its files' bytes and executable bits, and its links' targets."""
    total = hashlib.sha256()
    for path, mode in _walk(root, ignored):
        total.update(os.fsencode(path.relative_to(root)) + b"\0")
        if stat.S_ISLNK(mode):
            total.update(b"link" + os.fsencode(path.readlink()) + b"\0")
        elif stat.S_ISREG(mode):
            total.update(b"x" if mode & stat.S_IXUSR else b"-")
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]


def file_digests(root: Path) -> dict[str, str]:
    """Returns a digest of each file that a snapshot of a folder would hold, and the target of each such link."""
    digests = {}
    for path, mode in _walk(root, ()):
        if stat.S_ISLNK(mode):
            digests[path.relative_to(root).as_posix()] = str(path.readlink())
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                digests[path.relative_to(root).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def fits_within(path: Path, most_files: int, most_bytes: int) -> bool:
    """Whether a file or a folder can be read, and its snapshot would be no larger than this. It stops at the limit."""
    try:
        entries = _walk(path, ()) if path.is_dir() else [(path, path.stat().st_mode)]
        size = 0
        for number, (entry, mode) in enumerate(entries, start=1):
            size += entry.stat().st_size if stat.S_ISREG(mode) else 0
            if number > most_files or size > most_bytes or (stat.S_ISREG(mode) and not os.access(entry, os.R_OK)):
                return False
    except OSError:
        return False
    return True


def _copy(root: Path, ignored: Collection[str], target: Path) -> None:
    target.mkdir()
    for path, mode in _walk(root, ignored):
        copied = target / path.relative_to(root)
        if stat.S_ISDIR(mode):
            copied.mkdir()
        else:
            shutil.copy2(path, copied, follow_symlinks=not stat.S_ISLNK(mode))
            if stat.S_ISREG(mode):
                copied.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)


def _walk(root: Path, ignored: Collection[str]) -> Iterator[tuple[Path, int]]:
    """Yields each folder, file and link that belongs in a snapshot, with its mode, in a fixed order."""

    def walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[tuple[Path, int]]:
        for path in sorted(folder.iterdir()):
            if path.name in _TOOL_NAMES or path.relative_to(root).as_posix() in ignored:
                continue
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode) and _must_follow(path, root, ancestors):
                mode = path.stat().st_mode
            if stat.S_ISDIR(mode) and not _is_left_by_a_tool(path):
                yield path, mode
                yield from walk(path, ancestors | {path.resolve()})
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                yield path, mode

    return walk(root, frozenset({root}))


def _must_follow(link: Path, root: Path, ancestors: frozenset[Path]) -> bool:
    """Tells whether a snapshot holds what a link points to, because a copy of the link itself would lead outside."""
    if not link.exists():
        return False
    target = link.resolve()
    stays_inside = not link.readlink().is_absolute() and target.is_relative_to(root)
    is_a_loop = any(ancestor.is_relative_to(target) for ancestor in ancestors)
    return not stays_inside and not is_a_loop


def _is_left_by_a_tool(folder: Path) -> bool:
    # setuptools would ship what an earlier build left in build/lib.
    is_stale_build = folder.name == "build" and any(folder.glob("bdist.*"))
    is_marked = any((folder / marker).exists() for marker in _TOOL_MARKERS)
    return is_stale_build or is_marked or folder.suffix == ".egg-info"
