"""Unpacks source archives."""

import os
import shutil
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError

_EARLIEST_IN_A_WHEEL = 315_619_200  # 2 January 1980: a zip file cannot hold an earlier year


def unpack(archive: Path, filename: str, target: Path) -> Path:
    """Unpacks an archive into `target`, and returns the source's root. `filename` tells a zip from a tar file."""
    try:
        if filename.endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(target)
        else:
            _extract_tar(archive, target)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise JaxwatchError(f"{filename} cannot be unpacked: {error}") from None
    top_level = list(target.iterdir())
    if len(top_level) == 1 and top_level[0].is_dir():
        return top_level[0]
    return target


def _extract_tar(archive: Path, target: Path) -> None:
    """Extracts folders and plain files, and nothing outside `target`. A link becomes a copy of its file.

    It goes member by member, since the Python of Debian 12 has no extraction filters.
    """
    with tarfile.open(archive) as tarred:
        for member in tarred:
            path = target / member.name
            if not path.resolve().is_relative_to(target):
                continue
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            else:
                _extract_file(tarred, member, path)


def _extract_file(tarred: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    with suppress(KeyError):  # a link that leaves the archive
        if content := tarred.extractfile(member):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            modified = max(member.mtime, _EARLIEST_IN_A_WHEEL)
            os.utime(path, (modified, modified))
