"""What a project's `[tool.uv]` table says about where its dependencies come from.

Without it, a sibling in a workspace would be taken from the index, where its name may be a stranger's.
"""

import posixpath
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from jaxwatch_core.model.requirements import PROJECT_ROOT, Listed, Uninstallable, parse_requirement
from jaxwatch_worker.installer.requirement_files import RequirementsReader

_MOST_FOLDERS_UP = 6


def _pyproject(reader: RequirementsReader, folder: str) -> dict[str, Any]:
    """Empty if there is none to read. The project's own is checked where its metadata is read."""
    with suppress(OSError, ValueError, Uninstallable):
        return tomllib.loads(reader.locate(f"{folder}/pyproject.toml").read_text(encoding="utf-8-sig"))
    return {}


def _settings(reader: RequirementsReader, folder: str) -> dict[str, Any]:
    return dict(_pyproject(reader, folder).get("tool", {}).get("uv", {}))


def _members(reader: RequirementsReader, folder: str) -> list[str]:
    """The folders of the workspace that is declared in `folder`, that one included."""
    if (workspace := _settings(reader, folder).get("workspace")) is None:
        return []
    top = reader.locate(folder)
    found = [path.relative_to(top).as_posix() for glob in workspace.get("members", ()) for path in top.glob(glob)]
    excluded = [posixpath.normpath(glob) for glob in workspace.get("exclude", ())]
    kept = [path for path in sorted(found) if not any(fnmatch(path, glob) for glob in excluded)]
    return [folder, *(f"{folder}/{path}" for path in kept)]


def _workspace(reader: RequirementsReader) -> list[str]:
    """The members of the workspace that holds the project, its top folder first. Empty if none does."""
    own: tuple[Path | None, ...] = (reader.root, reader.origin)
    for depth in range(_MOST_FOLDERS_UP):
        members = _members(reader, "/".join([".", *[".."] * depth]))
        if any(reader.locate(member) in own for member in members):
            return members
    return []


def _locations(folder: str, sources: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The package, the path or URL, and the other keys of each source that is not an index or a member."""
    for name, alternatives in sources.items():
        for source in alternatives if isinstance(alternatives, list) else [alternatives]:
            inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
            if "path" in source:
                yield name, posixpath.join(folder, source["path"]), source
            elif "git" in source:
                ref = source.get("rev") or source.get("tag") or source.get("branch") or "HEAD"
                yield name, f"git+{source['git'].removeprefix('git+')}@{ref}{inside}", source
            elif "url" in source:
                yield name, source["url"] + inside, source


def add_uv_settings(reader: RequirementsReader, listed: Listed) -> None:
    """Adds `sources`, the workspace's members and `constraint-dependencies`, as constraints."""
    members = _workspace(reader)
    top = members[0] if members else "."
    listed.constraints += map(parse_requirement, _settings(reader, top).get("constraint-dependencies", ()))
    found: dict[tuple[str, str], tuple[str, dict[str, Any]]] = {}
    for member in members:
        if name := _pyproject(reader, member).get("project", {}).get("name"):
            found[canonicalize_name(name), ""] = (member, {"editable": True})
    for folder in (top, "."):  # the project's own sources replace the workspace's
        for name, location, source in _locations(folder, _settings(reader, folder).get("sources", {})):
            if "extra" not in source and "group" not in source:
                found[canonicalize_name(name), source.get("marker", "")] = (location, source)
    for (name, marker), (location, source) in found.items():
        try:
            url = reader.url_for(location)
        except Uninstallable:
            continue  # a folder of its author's own machine, which pip would not look for either
        if url != PROJECT_ROOT:
            listed.constraints.append(parse_requirement(f"{name} @ {url}" + (f" ; {marker}" if marker else "")))
            if source.get("editable"):
                listed.editable.add(url)
