"""Keeps jaxwatch's own files from the other users of a host."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def _is_shared_folder(path: Path) -> bool:
    """Whether other users keep files there, or may, as in /tmp."""
    if not path.is_dir():
        return False
    status = path.stat()
    return bool(status.st_mode & stat.S_ISVTX) or any(entry.lstat().st_uid != status.st_uid for entry in path.iterdir())


def keep_from_other_users(path: Path) -> None:
    """Takes all access away from the group and from others, unless the path is someone else's or a shared folder."""
    with suppress(OSError):
        status = path.stat()
        if status.st_uid == os.getuid() and not _is_shared_folder(path):
            path.chmod(stat.S_IMODE(status.st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))
