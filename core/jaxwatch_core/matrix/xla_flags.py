"""XLA and libtpu flags as the variables that carry them."""

import re
from collections.abc import Mapping

from jaxwatch_core.model.results import CRASH, Failure

FLAG_VARIABLES = {"xla_flags": "XLA_FLAGS", "libtpu_flags": "LIBTPU_INIT_ARGS"}
# Never 1 or 0: flags that also take `auto` reject digits, and the process then dies at start-up.
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), "true") | dict.fromkeys(("false", "no", "off"), "false")


def render_flags(flags: Mapping[str, str | None]) -> str:
    """Writes flags as `--name=value`, and leaves out those with no value."""
    rendered = []
    for name, value in flags.items():
        if value is not None:
            value = _BOOLEANS.get(value.lower(), value)
            rendered.append(f"--{name.lstrip('-')}=" + (f'"{value}"' if " " in value else value))
    return " ".join(rendered)


def join_flags(*parts: str | None) -> str:
    """Joins several values of a flag variable. The last duplicate of a flag wins, so later parts override."""
    return " ".join(part.strip() for part in parts if part and part.strip())


def split_flags(variable: str) -> list[str]:
    """Returns each `--name=value` in the value of a flag variable, with its quotes."""
    return re.findall(r"""--(?:[^\s"']|"[^"]*"|'[^']*')+""", variable)


def is_rejected_by(failure: Failure, flag: str) -> bool:
    """Whether a failure is a crash with a message that names the flag."""
    name = re.escape(flag.lstrip("-").partition("=")[0])
    return failure.kind == CRASH and re.search(rf"\b{name}\b", failure.message) is not None
