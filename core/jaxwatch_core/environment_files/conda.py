"""Reads the lines of `conda env export`, `conda list`, `conda list --export` and `conda list --explicit`."""

import re

from jaxwatch_core.environment_files.pip import NAME, released, requirement_line
from jaxwatch_core.model.environment_file import ListedPackage, Origin

_NAME = rf"_*(?P<name>{NAME})"
_SPEC = re.compile(rf"(?:\S+::)?{_NAME}==?(?P<version>\d[^=\s]*)(?:=(?P<build>[\w.+*]+))?")
_ROW = re.compile(rf"{_NAME}\s+(?P<version>v?\d\S*)\s+(?P<build>[\w.+]+|<pip>)(?:\s+\S+)?")
_FILE = re.compile(rf"\S+/{_NAME}-(?P<version>[^-/]+)-(?P<build>[^-/]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
# Such as py311h64a7726_0, pyhd8ed1ab_0, cuda120py311h3f1_200 and pypi_0, and not h5f976f7_2_cpython.
_PYTHON_BUILD = re.compile(r"(?<!c)py(?:\d|h[0-9a-f]|_|pi)|<pip>")
# Packages that have another name on the index.
_INDEX_NAMES = {
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "python-flatbuffers": "flatbuffers",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "pytables": "tables",
    "pytorch": "torch",
    "seaborn-base": "seaborn",
}


def conda_package(name: str, version: str, build: str | None) -> ListedPackage:
    """Returns the line for a conda package. Its build tells a Python package from a library of the same name."""
    if name == "python":
        return released(name, version)
    if build and not _PYTHON_BUILD.search(build):
        return ListedPackage(name=name, origin=Origin.CONDA_ONLY)
    return released(_INDEX_NAMES.get(name, name), version)


def is_from_pip(line: str) -> bool:
    """Whether conda shows a package that pip installed, which has then replaced any of conda's."""
    return "pypi_0" in line or "<pip>" in line


def exported_line(line: str) -> ListedPackage | None:
    """Reads `name=version=build`, or the URL of a conda package."""
    found = _SPEC.fullmatch(line) or _FILE.fullmatch(line)
    return conda_package(found["name"], found["version"], found["build"]) if found and found["build"] else None


def list_row(line: str) -> ListedPackage | None:
    """Reads a row of `conda list`: a name, a version, a build, and perhaps a channel."""
    row = _ROW.fullmatch(line)
    return conda_package(row["name"], row["version"], row["build"]) if row else None


def dependency(item: str) -> ListedPackage | None:
    """Reads an item under `dependencies` in an environment.yml, where `numpy=1.26` means any 1.26."""
    spec = _SPEC.fullmatch(item)
    if spec is None:
        return requirement_line(item.rpartition("::")[2])
    package = conda_package(spec["name"], spec["version"].removesuffix("*").removesuffix("."), spec["build"])
    is_series = package.version and package.version.count(".") < 2 and not spec["build"] and "==" not in item
    if is_series and re.fullmatch(r"[\d.]+", package.version or "") and package.name != "python":
        return package.but(version=None, bounds=f"=={package.version}.*")
    return package
