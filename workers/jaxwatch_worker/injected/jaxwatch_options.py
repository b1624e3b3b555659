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
    """The options of those modules that are loaded, as the variables that would set them, and that are not set."""
    found = {}
    for module in modules:
        with contextlib.suppress(Exception):
            config = vars(sys.modules[module])["config"]
            for name, value in dict(getattr(config, "values", None) or config._values).items():
                value = value.value if isinstance(value, enum.Enum) else value
                if isinstance(value, (int, float, str)) and "/" not in str(value) and name.upper() not in os.environ:
                    found[name.upper()] = str(int(value) if isinstance(value, bool) else value)
    return found


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with contextlib.suppress(Exception):
            importlib.import_module(argument)
    print("\n" + json.dumps(options_of(sys.argv[1:])))
