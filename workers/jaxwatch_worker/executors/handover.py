"""A job's folder, passed between the worker and a container."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# An environment's links to its interpreter lead into the image, and the worker never opens them.
_INTERPRETER = re.compile(r".*/bin/python[\d.]*")


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    pending = [folder]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry, entry.stat().st_mode | 0o700)  # noqa: PTH101
                    pending.append(entry.path)
                yield entry


def hand_over(folder: Path, user: tuple[int, int]) -> None:
    if user[0] != os.getuid():
        os.chown(folder, *user)
        for entry in _entries(str(folder)):
            if entry.stat(follow_symlinks=False).st_uid != user[0]:
                os.chown(entry, *user, follow_symlinks=False)


def take_back(folder: Path) -> None:
    """Removes whatever would make the worker read or write outside the folder, or wait for ever on a pipe."""
    folder.chmod(0o700)
    for entry in list(_entries(str(folder))):
        if entry.is_symlink():
            target = Path(os.path.realpath(entry))
            is_interpreter = _INTERPRETER.fullmatch(entry.path) and not target.is_dir()
            is_harmless = target.is_relative_to(folder) or is_interpreter
        else:
            is_harmless = entry.is_dir() or entry.is_file()
        if not is_harmless:
            Path(entry).unlink()
