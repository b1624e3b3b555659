"""Finds the files above a project that pytest would use when it is run in the project's folder."""

import configparser
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

_ALWAYS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SECTIONS = {"pytest.ini": "pytest", ".pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}


def _settings_in(file: Path) -> dict[str, Any] | None:
    """pytest's settings in a file, or None if pytest would pass over that file."""
    found: Any = None
    with suppress(OSError, ValueError, configparser.Error, LookupError, TypeError):
        text = file.read_text(encoding="utf-8-sig")
        if file.name == "pyproject.toml":
            found = tomllib.loads(text)["tool"]["pytest"]
            found = found.get("ini_options", found)
        elif file.suffix == ".toml":
            found = tomllib.loads(text)["pytest"]
        else:
            parser = configparser.ConfigParser(strict=False, interpolation=None)
            parser.read_string(text)
            found = parser[_SECTIONS[file.name]]
    if found is None:
        return {} if file.name in _ALWAYS and file.is_file() else None
    return dict(found)


def _configuration_for(root: Path) -> tuple[Path, dict[str, Any]] | None:
    """The file that sets pytest's rootdir, with its settings."""
    folders = (root, *root.parents)
    for folder in folders:
        for name in (*_ALWAYS, "pyproject.toml", "tox.ini", "setup.cfg"):
            if (settings := _settings_in(folder / name)) is not None:
                return folder / name, settings
    markers = (folder / name for name in ("pyproject.toml", "setup.py") for folder in folders)
    return next(((file, {}) for file in markers if file.is_file()), None)


def used_from_above(root: Path) -> list[Path]:
    """The configuration file above `root`, and the folders from which that lets pytest import code."""
    file, settings = _configuration_for(root) or (root / "pytest.ini", {})
    if file.parent == root:
        return []
    between = [folder for folder in root.parents if folder.is_relative_to(file.parent)]
    # A conftest.py may import whatever lies beside it.
    with_conftest = [folder for folder in between if (folder / "conftest.py").is_file()]
    if not settings and not with_conftest:
        return []
    pythonpath = settings.get("pythonpath", ())
    entries = pythonpath.split() if isinstance(pythonpath, str) else pythonpath
    importable = [(file.parent / entry).resolve() for entry in entries]
    return [file, *with_conftest, *(folder for folder in importable if folder.is_relative_to(file.parent))]
