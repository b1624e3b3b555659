"""Reads values out of a project's TOML, YAML and INI files, any of which may hold something unexpected."""

import shlex
import tomllib
from configparser import ConfigParser, Error
from contextlib import suppress
from typing import Any

PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
# pytest takes one of these as its configuration even if it is empty, and one of the others only if it has a section.
_DEDICATED_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_INI_SECTIONS = {"pytest.ini": "pytest", ".pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}
PYTEST_FILES = (*_DEDICATED_FILES, *_SHARED_FILES)  # in the order in which pytest looks for them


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


def pytest_settings_in(name: str, text: str) -> dict[str, Any] | None:
    """Returns pytest's settings in a file with this name, or None if pytest would pass over that file."""
    text = text.removeprefix("\ufeff")
    with suppress(ValueError, Error, LookupError, TypeError):
        if name == "pyproject.toml":
            section = tomllib.loads(text)["tool"]["pytest"]
            return dict(section.get("ini_options", section))
        if name in _INI_SECTIONS:
            parser = ConfigParser(strict=False, interpolation=None)
            parser.read_string(text)
            return dict(parser[_INI_SECTIONS[name]])
        if name in _DEDICATED_FILES:
            return dict(tomllib.loads(text)["pytest"])
    return {} if name in _DEDICATED_FILES else None
