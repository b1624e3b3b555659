"""Reads what a project's `[tool.uv]` table says about where its dependencies come from.

Without that table, a sibling in a workspace would be taken from the index, where its name may be a stranger's.
Folders here are strings that start from the project's root, such as `./../lib`.
"""

import posixpath
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from jaxwatch_core.model.requirements import PROJECT_ROOT, ListedRequirements, Uninstallable, parse_requirement
from jaxwatch_worker.installer.requirement_files import RequirementsReader

_MOST_FOLDERS_UP = 6


@dataclass(frozen=True)
class _PackageSource:
    name: str
    location: str  # a path or a URL
    marker: str = ""
    editable: bool = False


def add_uv_settings(reader: RequirementsReader, listed: ListedRequirements) -> None:
    """Adds `sources`, the workspace's members and `constraint-dependencies` to `listed`, all as constraints."""
    members = _find_workspace(reader)
    top = members[0] if members else "."
    listed.constraints += map(parse_requirement, _uv_table(reader, top).get("constraint-dependencies", ()))
    # A later source replaces an earlier one, so the project's own come last.
    sources = [*_member_sources(reader, members), *_declared_sources(reader, top), *_declared_sources(reader, ".")]
    for source in {(source.name, source.marker): source for source in sources}.values():
        try:
            url = reader.url_for(source.location)
        except Uninstallable:
            continue  # a folder of its author's own machine, which pip would not look for either
        if url == PROJECT_ROOT:
            continue
        condition = f" ; {source.marker}" if source.marker else ""
        listed.constraints.append(parse_requirement(f"{source.name} @ {url}{condition}"))
        if source.editable:
            listed.editable.add(url)


def _pyproject(reader: RequirementsReader, folder: str) -> dict[str, Any]:
    """Returns a folder's pyproject.toml, or nothing if it is unreadable. ProjectFiles reports the project's own."""
    with suppress(OSError, ValueError, Uninstallable):
        return tomllib.loads(reader.locate(f"{folder}/pyproject.toml").read_text(encoding="utf-8-sig"))
    return {}


def _uv_table(reader: RequirementsReader, folder: str) -> dict[str, Any]:
    return dict(_pyproject(reader, folder).get("tool", {}).get("uv", {}))


def _find_workspace(reader: RequirementsReader) -> list[str]:
    """Returns the members of the workspace that holds the project, its top folder first. Empty if none holds it."""
    project_folders: tuple[Path | None, ...] = (reader.root, reader.origin)
    for depth in range(_MOST_FOLDERS_UP):
        members = _members(reader, "." + "/.." * depth)
        if any(reader.locate(member) in project_folders for member in members):
            return members
    return []


def _members(reader: RequirementsReader, folder: str) -> list[str]:
    """Returns the folders of the workspace that is declared in `folder`, starting with that folder."""
    workspace = _uv_table(reader, folder).get("workspace")
    if workspace is None:
        return []
    top = reader.locate(folder)
    matched = [path.relative_to(top).as_posix() for glob in workspace.get("members", ()) for path in top.glob(glob)]
    excluded = [posixpath.normpath(glob) for glob in workspace.get("exclude", ())]
    kept = [path for path in sorted(matched) if not any(fnmatch(path, glob) for glob in excluded)]
    return [folder, *(f"{folder}/{path}" for path in kept)]


def _member_sources(reader: RequirementsReader, members: list[str]) -> Iterator[_PackageSource]:
    for member in members:
        if name := _pyproject(reader, member).get("project", {}).get("name"):
            yield _PackageSource(canonicalize_name(name), member, editable=True)


def _declared_sources(reader: RequirementsReader, folder: str) -> Iterator[_PackageSource]:
    """Yields the entries of a folder's `sources` that name a path or a URL, and are not for one extra or group."""
    for name, alternatives in _uv_table(reader, folder).get("sources", {}).items():
        entries = alternatives if isinstance(alternatives, list) else [alternatives]
        for entry in entries:
            location = _location_of(entry, folder)
            if location and "extra" not in entry and "group" not in entry:
                editable = bool(entry.get("editable"))
                yield _PackageSource(canonicalize_name(name), location, entry.get("marker", ""), editable)


def _location_of(entry: dict[str, Any], folder: str) -> str | None:
    """Returns the path or URL of an entry of `sources`, or None if it names an index or a workspace member."""
    if "path" in entry:
        return str(posixpath.join(folder, entry["path"]))
    fragment = f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    if "git" in entry:
        ref = entry.get("rev") or entry.get("tag") or entry.get("branch") or "HEAD"
        return f"git+{entry['git'].removeprefix('git+')}@{ref}{fragment}"
    if "url" in entry:
        return f"{entry['url']}{fragment}"
    return None
