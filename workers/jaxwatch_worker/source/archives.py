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
    """Unpacks an archive into `target`, and returns the folder that is the source's root."""
    _extract(archive, filename, target)
    top = list(target.iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() else target


def _extract(archive: Path, filename: str, target: Path) -> None:
    try:
        if filename.endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(target)
        else:
            with tarfile.open(archive) as tarred:
                # Member by member, as plain files: the Python of Debian 12 has no extraction filters.
                for member in tarred:
                    path = target / member.name
                    if path.resolve().is_relative_to(target) and member.isdir():
                        path.mkdir(parents=True, exist_ok=True)
                    elif path.resolve().is_relative_to(target):
                        _extract_file(tarred, member, path)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise JaxwatchError(f"{filename} cannot be unpacked: {error}") from None


def _extract_file(tarred: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    with suppress(KeyError):  # a link that leaves the archive
        if content := tarred.extractfile(member):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            modified = max(member.mtime, _EARLIEST_IN_A_WHEEL)
            os.utime(path, (modified, modified))
