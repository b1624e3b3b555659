"""Keeps jaxwatch's own files from the other users of a host."""

import stat
from contextlib import suppress
from pathlib import Path


def keep_from_other_users(path: Path) -> None:
    """Takes all access away from the group and from others.

    It leaves alone what belongs to someone else, and a folder that was made for sharing, such as /tmp.
    """
    with suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if not mode & stat.S_ISVTX:
            path.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))
