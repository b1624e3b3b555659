"""Reads the config options of jax, flax and the like. As a script, it prints the defaults of some modules."""

from __future__ import annotations

import contextlib
import enum
import importlib
import json
import os
import sys
from typing import Iterable


def options_of(modules: Iterable[str]) -> dict[str, str]:
    """Returns the options of those modules that are loaded, as the variables that would set them.

    It leaves out an option whose variable is set already, and one whose value is a path, or no number or string.
    """
    options = {}
    for module in modules:
        with contextlib.suppress(Exception):
            config = vars(sys.modules[module])["config"]
            values = getattr(config, "values", None) or config._values
            for name, value in dict(values).items():
                text = as_variable_value(value)
                if text is not None and "/" not in text and name.upper() not in os.environ:
                    options[name.upper()] = text
    return options


def as_variable_value(value: object) -> str | None:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, (int, float, str)) else None


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with contextlib.suppress(Exception):
            importlib.import_module(argument)
    print("\n" + json.dumps(options_of(sys.argv[1:])))
