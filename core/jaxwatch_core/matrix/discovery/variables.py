"""Decides which of the variables around a project's own call of pytest go into its first matrix."""

import re
from collections.abc import Mapping, Sequence

from jaxwatch_core.matrix.discovery.shell import UNKNOWN, Command
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.redaction.secret_parts import has_a_sensitive_name, is_ordinary

# These set up the CI's own machine, installer and reports, or choose the device, which a cell's `accelerator` does.
_NOT_FOR_THE_TESTS = re.compile(
    r"(UV|PIP|CONDA|MAMBA|POETRY|PDM|HATCH|PIXI|TOX|NOX|GIT|GITHUB|GH|ACTIONS|RUNNER|CODECOV|COVERALLS|COV|COVERAGE"
    r"|PYTEST|SETUPTOOLS|CIBW|CUDA|DOCKER|JAXWATCH)_\w+|\w*(VERSION|CACHE|COLOR|_PROXY)\w*|JAX_PLATFORM(S|_NAME)"
    r"|(LD_LIBRARY_)?PATH|HOME|TMPDIR|VIRTUAL_ENV|TOXENV|OS|PYTHON(UNBUFFERED)?|TERM|COLUMNS|DEBIAN_FRONTEND",
    re.IGNORECASE,
)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PLAIN_VALUE = re.compile(r"(?![/~])[ -#%-~]{1,500}")  # no path of the CI's machine, and no `$`


def variables_for_tests(command: Command) -> dict[str, str]:
    """Returns those of a command's variables that may change what tests do. A value that is not plain is `UNKNOWN`."""
    variables = {}
    for name, value in command.variables.items():
        may_be_a_secret = has_a_sensitive_name(name) and not name.startswith("JAX_")  # as JAX_DEBUG_KEY_REUSE is none
        if may_be_a_secret or not value or not _NAME.fullmatch(name) or _NOT_FOR_THE_TESTS.fullmatch(name):
            continue
        plain = _search_path(value, command) if name == "PYTHONPATH" else value
        is_plain = _PLAIN_VALUE.fullmatch(plain) and is_ordinary(plain) and redact(plain) == plain
        variables[name] = plain if is_plain else UNKNOWN
    return variables


def _search_path(value: str, command: Command) -> str:
    """Returns the folders of a search path that are the project's, as seen from its root."""
    folders = (command.from_root(folder) for folder in value.split(":") if folder and UNKNOWN not in folder)
    return ":".join(folder for folder in folders if not folder.startswith("/"))


def shared_variables(of_calls: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Returns the variables of several calls. One on whose value they differ is `UNKNOWN`."""
    shared = {name: value for variables in of_calls for name, value in variables.items()}
    for name, value in shared.items():
        if any(variables.get(name) != value for variables in of_calls):
            shared[name] = UNKNOWN
    return shared
