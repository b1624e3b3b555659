"""Finds the files above a project that pytest would use when it is run in the project's folder."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxwatch_core.model.config_files import PYTEST_FILES, pytest_settings_in, words_of


def paths_used_above(root: Path) -> list[Path]:
    """Returns pytest's configuration file if it lies above `root`, and the folders that it lets pytest import from.

    A package in a monorepo, for example, often takes its markers and fixtures from the repository's top folder.
    """
    configuration = find_configuration(root)
    if configuration is None:
        return []
    file, settings = configuration
    rootdir = file.parent
    if rootdir == root:
        return []
    between = [folder for folder in root.parents if folder.is_relative_to(rootdir)]
    # A conftest.py may import whatever lies beside it.
    with_conftest = [folder for folder in between if (folder / "conftest.py").is_file()]
    if not settings and not with_conftest:
        return []
    importable = [(rootdir / entry).resolve() for entry in words_of(settings.get("pythonpath"))]
    return [file, *with_conftest, *(folder for folder in importable if folder.is_relative_to(rootdir))]


def find_configuration(root: Path) -> tuple[Path, dict[str, Any]] | None:
    """Returns the file that sets pytest's rootdir, with its settings. It searches in the order that pytest does."""
    folders = (root, *root.parents)
    for folder in folders:
        for name in PYTEST_FILES:
            settings = _settings_in(folder / name)
            if settings is not None:
                return folder / name, settings
    for name in ("pyproject.toml", "setup.py"):
        for folder in folders:
            if (folder / name).is_file():
                return folder / name, {}
    return None


def _settings_in(file: Path) -> dict[str, Any] | None:
    """Returns pytest's settings in a file, or None if pytest would pass over that file."""
    with suppress(OSError):
        return pytest_settings_in(file.name, file.read_text(encoding="utf-8", errors="replace"))
    return None
