"""Lists a project's own files, for the core to read their imports."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxwatch_core.resolve.needs.collection import PytestCommand
from jaxwatch_core.resolve.needs.imports import SourceTree
from jaxwatch_core.resolve.needs.published import FoundTests, find_tests
from jaxwatch_worker.source.pytest_config import find_configuration

_LARGEST_FILE = 2_000_000
_NEVER_THE_PROJECTS = ("site-packages", "node_modules", "__pycache__")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def project_paths(root: Path, skipped_folders: Collection[str] = ()) -> list[str]:
    """Returns the files under a folder, without hidden folders, installed packages and environments."""

    def is_the_projects(folder: Path) -> bool:
        if folder.name.startswith(".") or folder.name in (*_NEVER_THE_PROJECTS, *skipped_folders):
            return False
        return not any(os.access(folder / marker, os.F_OK) for marker in _ENVIRONMENT_MARKERS)

    paths = []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if is_the_projects(Path(folder, name))]
        paths += [Path(folder, name).relative_to(root).as_posix() for name in names]
    return sorted(paths)


def source_tree(root: Path) -> SourceTree:
    """Returns a project's files, ready to be parsed. It reads no link that leads out of the project."""

    def read(path: str) -> bytes:
        file = (root / path).resolve()
        is_readable = file.is_relative_to(root.resolve()) and file.is_file() and file.stat().st_size <= _LARGEST_FILE
        return file.read_bytes() if is_readable else b""

    return SourceTree(project_paths(root), read)


def pytest_settings(folder: Path, root: Path) -> dict[str, Any]:
    """Returns the settings that pytest has when it starts in a folder, unless they come from above `root`."""
    file, settings = find_configuration(folder) or (root, {})
    return settings if file.is_relative_to(root) else {}


def tests_in(root: Path) -> FoundTests:
    """Returns the tests that a plain pytest would find in a project."""
    return find_tests(source_tree(root), PytestCommand("", pytest_settings(root, root)))
