"""Finds the package index that uv would use on this machine. It serves a matrix that names none."""

import os
import re
import tomllib
from pathlib import Path
from urllib.parse import quote

from jaxwatch_core.model.base import UsageError


def default_index() -> str:
    """Returns the index from uv's variables, or else from its configuration files, or else PyPI.

    The result is a URL, which may hold a password, or an absolute folder.
    """
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if index := re.fullmatch(r"(?:(?P<name>[\w.-]+)=)?(?P<location>.+)", os.environ.get(variable, "")):
            return _complete(index["location"], index["name"], Path())
    for file in _configuration_files():
        if file.is_file() and (url := _index_in(file)):
            return url
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return PYPI_SIMPLE_ENDPOINT


def _configuration_files() -> list[Path]:
    """Returns the files that uv reads outside a project, the one that counts most first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    user_file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    system_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    for folder in filter(None, [*system_folders, "/etc"]):
        system_file = Path(folder, "uv/uv.toml")
        if system_file.is_file():
            return [user_file, system_file]
    return [user_file]


def _index_in(file: Path) -> str | None:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    default: dict[str, str] = next((index for index in settings.get("index", []) if index.get("default")), {})
    location = default.get("url") or settings.get("pip", {}).get("index-url") or settings.get("index-url")
    return _complete(location, default.get("name"), file.parent) if location else None


def _complete(location: str, name: str | None, folder: Path) -> str:
    """Makes an index that is a folder absolute, and gives a named index the login that uv's variables hold for it."""
    if "://" not in location:
        return location if location.startswith("/") else str((folder / location).resolve())
    has_login = re.match(r"\w+://[^/]*@", location)
    if not name or has_login:
        return location
    prefix = f"UV_INDEX_{re.sub('[^A-Za-z0-9]', '_', name).upper()}"
    user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
    if not (user or password):
        return location
    return location.replace("://", f"://{user}:{password}@", 1)
