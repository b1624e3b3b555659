"""Reads the lines of `pip freeze`, of a compiled requirements file and of `pip list`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename

from jaxwatch_core.model.environment_file import ListedPackage, Origin
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.requirements import exact_version

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_COMMENT_OR_OPTION = re.compile(r"\s(?:#|--hash|\\$).*")
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]+(?P<location>.+)")
_EGG = re.compile(rf"[#&]egg=({NAME})")
_PIN = re.compile(rf"(?P<name>{NAME})(?:\[[^\]]*\])?\s*===?\s*(?P<version>\d\S*)")
_NAMED_LOCATION = re.compile(rf"(?P<name>{NAME})\s+@\s+(?P<location>file:.+)")  # the path may hold spaces
_ROW = re.compile(rf"(?P<name>{NAME})\s+(?P<version>\d\S*)(?:\s+\d\w*)?(?:\s+(?P<location>(?:/|[A-Za-z]:[\\/]).*))?")
_INSTALLED_IN = re.compile(r"(?:site|dist)-packages\b")
# Conda builds in a folder that is named for the package and the time, in seconds or milliseconds.
_CONDA_BUILD = re.compile(r"_(?P<seconds>1\d{9})(?:\d{3})?[/\\]work\b")


def released(name: str, version: str, origin: Origin = Origin.INDEX, marker: str | None = None) -> ListedPackage:
    """Returns the line for one version of a package. Debian's and conda's versions need not be valid ones."""
    if version_of(version) is None:
        return ListedPackage(name=name, origin=Origin.UNREADABLE, marker=marker)
    return ListedPackage(name=name, version=version, origin=origin, marker=marker)


def requirement_line(line: str) -> ListedPackage | None:
    """Reads a line such as `jax==0.4.30`, `lib @ URL` or `-e ./lib`. Returns None if it names no package."""
    line = _COMMENT_OR_OPTION.sub("", line).strip()
    if editable := _EDITABLE.fullmatch(line):
        return _editable(editable["location"])
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        if located := _NAMED_LOCATION.fullmatch(line):
            return _at_location(located["name"], located["location"])
        pin = _PIN.fullmatch(line)
        return released(pin["name"], pin["version"]) if pin else None
    marker = str(requirement.marker) if requirement.marker else None
    if requirement.url:
        return _at_location(requirement.name, requirement.url).but(marker=marker)
    if version := exact_version(requirement.specifier):
        return released(requirement.name, version, marker=marker)
    return ListedPackage(name=requirement.name, bounds=str(requirement.specifier), marker=marker)


def _is_local(location: str) -> bool:
    return location.startswith("file:") or not re.match(r"[a-z][a-z+]+:", location)


def _last_part(location: str) -> str:
    return unquote(re.split(r"[/\\]", re.split(r"[#?]", location)[0].rstrip("/\\"))[-1])


def _editable(location: str) -> ListedPackage | None:
    """Reads what follows `-e`. A folder stands for the package of its own name."""
    origin = Origin.PATH if _is_local(location) else Origin.URL
    if egg := _EGG.search(location):
        return ListedPackage(name=egg[1], origin=origin)
    folder = _last_part(location)
    return ListedPackage(name=folder, origin=origin) if origin is Origin.PATH and re.fullmatch(NAME, folder) else None


def _at_location(name: str, location: str) -> ListedPackage:
    """Reads `name @ location`. The name of a wheel or an sdist gives the version."""
    version = _version_in(_last_part(location))
    if _is_local(location) and (build := _CONDA_BUILD.search(location)):
        built = None if version else datetime.fromtimestamp(int(build["seconds"]), UTC)
        return ListedPackage(name=name, version=version, built=built, origin=Origin.CONDA_BUILD)
    return ListedPackage(name=name, version=version, origin=Origin.PATH if _is_local(location) else Origin.URL)


def _version_in(file_name: str) -> str | None:
    with suppress(InvalidWheelFilename):
        return str(parse_wheel_filename(file_name)[1])
    with suppress(InvalidSdistFilename):
        return str(parse_sdist_filename(file_name)[1])
    return None


def list_row(line: str) -> ListedPackage | None:
    """Reads a row of `pip list`: a name, a version, and perhaps a build number and an editable's folder."""
    row = _ROW.fullmatch(line)
    if row is None:
        return None
    is_editable = row["location"] and not _INSTALLED_IN.search(row["location"])
    return released(row["name"], row["version"], Origin.PATH if is_editable else Origin.INDEX)
