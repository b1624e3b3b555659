"""What is installed in an environment, read from its files."""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Distribution:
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
        """By file, scripts included. Empty where the RECORD gives none."""
        with (self.info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as record:
            return {row[0]: "".join(row[1:2]) for row in csv.reader(record) if row}

    @cached_property
    def files(self) -> list[str]:
        """Those inside `site`. A RECORD may name any path, and untrusted code can write one."""
        return [file for file in self.hashes if not file.startswith("/") and ".." not in file.split("/")]

    @cached_property
    def python_files(self) -> list[str]:
        return [file for file in self.files if file.endswith(".py")]

    def remember(self) -> list[str]:
        """Reads its list of files now, before a script can uninstall it."""
        return self.files

    @property
    def top_level(self) -> list[str]:
        return sorted({file.partition("/")[0] for file in self.python_files})


def site_of(python: Path) -> Path:
    return next(python.parents[1].glob("lib/*/site-packages"), python.parents[1])


def installed_in(python: Path) -> dict[str, Distribution]:
    infos = sorted(metadata.parent for metadata in site_of(python).glob("*.dist-info/METADATA"))
    names = (str(canonicalize_name(info.stem.rpartition("-")[0])) for info in infos)
    return {name: Distribution(name, info) for name, info in zip(names, infos, strict=True)}


def infos_in(python: Path) -> set[Path]:
    return set(site_of(python).glob("*.dist-info"))
