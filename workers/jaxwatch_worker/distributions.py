"""What is installed in an environment, read from its files."""

import base64
import csv
import hashlib
from collections.abc import Collection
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
        return [file for file in self.hashes if not file.startswith("..")]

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


def _hash_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            hashed = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return "missing"
    return "sha256=" + base64.urlsafe_b64encode(hashed).decode().rstrip("=")


def damage_in(infos: Collection[Path]) -> dict[str, str]:
    """The files of these distributions that are not what their RECORD says, each with what it is instead."""
    damage: dict[str, str] = {}
    sound = set()  # two distributions may write the same file
    for info in infos:
        recorded = Distribution("", info).hashes if (info / "RECORD").exists() else {}
        if f"{info.name}/METADATA" not in recorded:
            damage[info.name] = "incomplete"
        for file, expected in recorded.items():
            found = _hash_of(info.parent / file)
            if found == expected.rstrip("=") or (found != "missing" and not expected.startswith("sha256=")):
                sound.add(file)
            else:
                damage[file] = found
    return {file: found for file, found in damage.items() if file not in sound}
