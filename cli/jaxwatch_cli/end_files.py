"""Reads the environment file that `--good`, `--bad` or `--fixed` names."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.environment_files.read import read_environment_file, too_large
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import normal_date
from jaxwatch_core.model.environment_file import MOST_CHARACTERS, EnvironmentFile
from jaxwatch_core.model.text import nearest
from jaxwatch_core.redaction.credentials import redact

_LONGEST_NAME = 40


def is_meant_as_a_file(value: str) -> bool:
    """Whether a value names a file, be it one that does not exist, and not a date or a pin."""
    with suppress(ValueError):
        normal_date(value)
        return False
    is_like_a_date = re.fullmatch(r"[\d\s./-]*", value)
    is_like_a_pin = re.search(r"[=<>]", value) or re.fullmatch(r"[\w-]+[ @:]v?[\d.]+", value)
    return not (is_like_a_date or is_like_a_pin) or os.path.isfile(value)  # noqa: PTH113 - never raises


def read_end_file(option: str, value: str) -> EnvironmentFile:
    """Returns what a file lists, or raises UsageError. A pipe will do, as in `--bad <(pip freeze)`."""
    if "://" in value:
        raise UsageError(f"{option} takes a file, and not the URL {redact(value)}. Download it first.")
    path = Path(value)
    name = value if len(value) <= _LONGEST_NAME else path.name
    try:
        with path.open("rb") as file:
            content = file.read(MOST_CHARACTERS + 1)
    except FileNotFoundError:
        raise UsageError(f"{option}: there is no file '{value}'. {_hint(path)}") from None
    except OSError as error:
        raise UsageError(f"{option}: '{value}' cannot be read: {error.strerror}.") from None
    if len(content) > MOST_CHARACTERS:
        raise too_large(name)
    return read_environment_file(name, content.decode(json.detect_encoding(content), errors="replace"))


def _hint(missing: Path) -> str:
    beside = [path.name for path in missing.parent.glob("*") if path.is_file()]
    if meant := nearest(missing.name, beside, closeness=0.7):
        return f"Did you mean '{missing.with_name(meant)}'?"
    return "An end is an environment file, name==version, or a date as YYYY-MM-DD."
