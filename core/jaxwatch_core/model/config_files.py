"""Reads values out of a project's TOML, YAML and INI files, any of which may hold something unexpected."""

import shlex
from configparser import ConfigParser, Error
from contextlib import suppress
from typing import Any

PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def table_in(value: Any, *keys: str) -> dict[str, Any]:
    """Returns the mapping at these keys, or an empty one if the file has something else there."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def parse_ini(text: str, inline_comments: bool = False) -> ConfigParser:
    """Returns the sections of a file such as setup.cfg, as far as they can be read."""
    parser = ConfigParser(strict=False, interpolation=None, inline_comment_prefixes="#" if inline_comments else None)
    with suppress(Error):  # the tool that owns the file will say what is wrong with it
        parser.read_string(text)
    return parser


def words_of(value: Any) -> list[str]:
    """Splits a command or a setting such as pytest's `testpaths` as a shell would, unless it is a list already."""
    if isinstance(value, list):
        return [str(word) for word in value]
    try:
        return shlex.split(str(value or ""))
    except ValueError:
        return str(value).split()
