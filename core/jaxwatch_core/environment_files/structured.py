"""Reads uv.lock, pylock.toml and poetry.lock, and the JSON of `pip list` and `conda list`."""

import json
import re
import tomllib
from typing import Any

from jaxwatch_core.environment_files.conda import conda_package
from jaxwatch_core.environment_files.pip import released
from jaxwatch_core.model.environment_file import FileFormat, ListedPackage, Origin

_PACKAGE_TABLE = re.compile(r"^[ \t]*\[\[packages?\]\]", re.MULTILINE)
_NOT_TOML = re.compile(r"""^[ \t]*(?![\s#\[\]{}"']|[\w.-]+ ?=).""", re.MULTILINE)  # such as a fence or a prompt
_JSON_LIST = re.compile(r'\[\s*\{\s*"')
_LOCAL_SOURCES = {"editable", "virtual", "directory", "path", "file"}
_REMOTE_SOURCES = {"git", "url", "vcs", "archive"}

Table = dict[str, Any]


def read_lock(text: str) -> tuple[FileFormat, list[ListedPackage]] | None:
    """Returns the packages of a lock file, or None if the text holds none. Raises ValueError if it is damaged."""
    first_table = _PACKAGE_TABLE.search(text)
    if first_table is None:
        return None
    end = _NOT_TOML.search(text, first_table.start())
    lock = tomllib.loads(text[first_table.start() : end.start() if end else None])
    if "packages" in lock:
        return FileFormat.PYLOCK, [_locked(table, set(table), [table.get("marker")]) for table in lock["packages"]]
    tables = lock["package"]
    if any("python-versions" in table for table in tables):
        return FileFormat.POETRY_LOCK, list(map(_poetry_package, tables))
    if all(isinstance(table.get("source"), dict) for table in tables):
        return FileFormat.UV_LOCK, list(map(_uv_package, tables))
    return None


def _uv_package(table: Table) -> ListedPackage:
    return _locked(table, set(table["source"]), table.get("resolution-markers", []))


def _poetry_package(table: Table) -> ListedPackage:
    markers = table.get("markers")
    if isinstance(markers, dict):  # by dependency group; a group that it leaves out needs the package everywhere
        by_group = [markers.get(group) for group in table.get("groups", markers)]
    else:
        by_group = [markers]
    # What only an extra of the project needs is still the version to use if the suite asks for that extra.
    by_group = [None if marker and "extra" in marker else marker for marker in by_group]
    return _locked(table, {table.get("source", {}).get("type")}, by_group)


def _locked(table: Table, sources: set[str], markers: list[str | None]) -> ListedPackage:
    """Returns a lock's package, which applies wherever any of the markers holds. A marker of None always holds."""
    marker = " or ".join(f"({marker})" for marker in markers) if markers and all(markers) else None
    origin = Origin.INDEX
    if sources & _LOCAL_SOURCES:
        origin = Origin.PATH
    elif sources & _REMOTE_SOURCES:
        origin = Origin.URL
    if "version" not in table:
        return ListedPackage(name=table["name"], origin=origin, marker=marker)
    return released(table["name"], table["version"], origin, marker)


def read_json(text: str) -> tuple[FileFormat, list[ListedPackage]] | None:
    """Returns the packages of the first JSON list in the text, or None if that is no list of packages."""
    start = _JSON_LIST.search(text)
    if start is None:
        return None
    try:
        rows, _ = json.JSONDecoder().raw_decode(text, start.start())
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(row, dict) and {"name", "version"} <= row.keys() for row in rows):
        return None
    if "build_string" in rows[0]:
        return FileFormat.CONDA, [
            conda_package(row["name"].lstrip("_"), row["version"], row["build_string"]) for row in rows
        ]
    return FileFormat.PIP_LIST, [
        released(row["name"], row["version"], Origin.PATH if "editable_project_location" in row else Origin.INDEX)
        for row in rows
    ]
