"""The index that uv would use if jaxwatch named none."""

import os
import tomllib
from pathlib import Path

from jaxwatch_core.base import UsageError


def _configured(file: Path) -> str | None:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    defaults = [index["url"] for index in settings.get("index", []) if index.get("default")]
    return next(iter(defaults), None) or settings.get("pip", {}).get("index-url") or settings.get("index-url")


def default_index() -> str:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if url := os.environ.get(variable):
            return url
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    named = os.environ.get("UV_CONFIG_FILE")
    for file in [Path(named)] if named else [user, Path("/etc/uv/uv.toml")]:
        if file.is_file() and (url := _configured(file)):
            return url
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return PYPI_SIMPLE_ENDPOINT
