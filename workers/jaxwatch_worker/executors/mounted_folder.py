"""Passes an attempt's folder between the worker and the containers that mount it.

A container may leave a link to any path. Were the worker to follow it, the container's code could read or overwrite
the worker's files. So such links are removed after each command, and put back before the next one.
"""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path


def _walk(folder: str) -> Iterator[os.DirEntry[str]]:
    """Yields all that a folder holds, without following links. It makes each subfolder accessible to its owner."""
    pending = [folder]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry, entry.stat().st_mode | 0o700)  # noqa: PTH101
                    pending.append(entry.path)
                yield entry


def prepare_for_container(folder: Path, user: tuple[int, int], links: Mapping[Path, Path]) -> None:
    """Makes the folder the container user's, and puts back the `links` that `sanitize_folder` removed."""
    for link, target in links.items():
        with suppress(OSError):  # the worker has since removed its folder, or used its name
            if link.parent.resolve() == link.parent:
                link.symlink_to(target)
    if user[0] != os.getuid():
        os.chown(folder, *user)
        for entry in _walk(str(folder)):
            if entry.stat(follow_symlinks=False).st_uid != user[0]:
                os.chown(entry, *user, follow_symlinks=False)


def sanitize_folder(folder: Path) -> dict[Path, Path]:
    """Removes whatever would make the worker read or write outside the folder, or wait for ever on a pipe.

    Returns the links that it removed, with their targets. An environment's link to its interpreter is one of them.
    """
    folder.chmod(0o700)
    removed = {}
    for entry in list(_walk(str(folder))):
        if entry.is_symlink():
            link = Path(entry)
            target = link.readlink()
            if not _stays_inside(link, target, folder):
                removed[link] = target
                link.unlink()
        elif not entry.is_dir() and not entry.is_file():
            Path(entry).unlink()
    return removed


def _stays_inside(link: Path, target: Path, folder: Path) -> bool:
    """Tells, from its spelling alone, whether a link's target is sure to lie inside the folder.

    Resolving the link would prove nothing, since where it leads can change with other links and with later folders.
    """
    levels_up = len(list(itertools.takewhile(lambda part: part == "..", target.parts)))
    if ".." in target.parts[levels_up:]:
        return False
    if target.is_absolute():
        return target.is_relative_to(folder)
    return levels_up <= len(link.parent.relative_to(folder).parts)
