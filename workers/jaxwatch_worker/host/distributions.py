"""Reads what is installed in an environment from its files, without running its Python.

`importlib.metadata` does not serve here. From Python 3.12 it leaves missing files out of a RECORD, which would hide
them from the integrity check, and it raises on a METADATA or RECORD that is not valid UTF-8.
"""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name


def read_record(info: Path) -> dict[str, str]:
    """Returns the hash of each file in a .dist-info folder's RECORD, scripts included, or "" where it gives none."""
    hashes = {}
    with (info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as record:
        for row in csv.reader(record):
            if row:
                hashes[row[0]] = row[1] if len(row) > 1 else ""
    return hashes


@dataclass(frozen=True)
class Distribution:
    """One installed package. Its METADATA and RECORD are read when first needed, and then kept."""

    name: str
    info: Path  # its .dist-info folder

    @property
    def site(self) -> Path:
        return self.info.parent

    @cached_property
    def version(self) -> str:
        with (self.info / "METADATA").open(encoding="utf-8", errors="replace") as metadata:
            return next(line.partition(":")[2].strip() for line in metadata if line.startswith("Version:"))

    @cached_property
    def hashes(self) -> dict[str, str]:
        return read_record(self.info)

    @cached_property
    def files(self) -> list[str]:
        """The files that lie inside `site`. A RECORD may name any path, and untrusted code can write one."""
        return [file for file in self.hashes if not file.startswith("/") and ".." not in file.split("/")]

    @cached_property
    def python_files(self) -> list[str]:
        return [file for file in self.files if file.endswith(".py")]

    def remember(self) -> list[str]:
        """Reads its list of files now, before a script can uninstall it."""
        return self.files

    @property
    def top_level(self) -> list[str]:
        """The packages and modules that it puts directly in `site`, such as `jax` or `six.py`."""
        return sorted({file.partition("/")[0] for file in self.python_files})


def site_of(python: Path) -> Path:
    """Returns the site-packages of this interpreter's environment, or the environment's folder if that is gone."""
    return next(python.parents[1].glob("lib/*/site-packages"), python.parents[1])


def installed_in(python: Path) -> dict[str, Distribution]:
    """Returns the distributions in this interpreter's environment, by canonical name."""
    installed = {}
    for metadata in sorted(site_of(python).glob("*.dist-info/METADATA")):
        info = metadata.parent
        name = str(canonicalize_name(info.stem.rpartition("-")[0]))
        installed[name] = Distribution(name, info)
    return installed


def infos_in(python: Path) -> set[Path]:
    """Returns the environment's .dist-info folders, even those that a failed install left without a METADATA."""
    return set(site_of(python).glob("*.dist-info"))
