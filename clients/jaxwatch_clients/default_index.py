"""The index that uv would use if jaxwatch named none."""

import os
import re
import tomllib
from pathlib import Path
from urllib.parse import quote

from jaxwatch_core.model.base import UsageError


def _as_url(location: str, name: str | None, folder: Path) -> str:
    """uv takes a folder for an index too, and finds a named index's password in two variables."""
    if "://" not in location:
        return location if location.startswith("/") else str((folder / location).resolve())
    prefix = f"UV_INDEX_{re.sub('[^A-Za-z0-9]', '_', name).upper()}" if name else None
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if prefix and (user or password) and not re.match(r"\w+://[^/]*@", location):
        return location.replace("://", f"://{user}:{password}@", 1)
    return location


def _configured(file: Path) -> str | None:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    default: dict[str, str] = next((index for index in settings.get("index", []) if index.get("default")), {})
    location = default.get("url") or settings.get("pip", {}).get("index-url") or settings.get("index-url")
    return _as_url(location, default.get("name"), file.parent) if location else None


def _configuration_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    folders = [*filter(None, (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")), "/etc"]
    system = [file for folder in folders if (file := Path(folder, "uv/uv.toml")).is_file()]
    return [user, *system[:1]]


def default_index() -> str:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if named := re.fullmatch(r"(?:([\w.-]+)=)?(.+)", os.environ.get(variable, "")):
            return _as_url(named[2], named[1], Path())
    for file in _configuration_files():
        if file.is_file() and (url := _configured(file)):
            return url
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return PYPI_SIMPLE_ENDPOINT
