"""The environment variables that child processes get. Anything not listed here stays with the worker."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from jaxwatch_core.flags import FLAG_VARIABLES, join_flags
from jaxwatch_core.recipe import Indexes, Recipe

_EVERYONE = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|XDG_(CACHE|CONFIG|DATA)_HOME|PYENV_ROOT"
    r"|LD_LIBRARY_PATH|CC|CXX|CUDA_(HOME|PATH)|(CARGO|RUSTUP|JAVA)_HOME|OPENBLAS_\w+|(OMP|MKL)_NUM_THREADS"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|PIP_CERT|(?i:(https?|all|no)_proxy)"
)
_UV = re.compile(r"UV_(PYTHON_(DOWNLOADS|INSTALL_\w+)|NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|INSECURE_HOST|OFFLINE)|NETRC")
_GIT = re.compile(r"SSH_AUTH_SOCK|GIT_(SSH|SSH_COMMAND|ASKPASS|CONFIG_GLOBAL|CONFIG_SYSTEM|CONFIG_NOSYSTEM)")


def _inherited(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}


def basic() -> dict[str, str]:
    return _inherited(_EVERYONE)


def for_uv() -> dict[str, str]:
    return basic() | _inherited(_UV) | {"GIT_TERMINAL_PROMPT": "0"}


def for_git() -> dict[str, str]:
    return basic() | _inherited(_GIT) | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


def secrets_of(recipe: Recipe) -> dict[str, str]:
    return {name: os.environ[name] for name in recipe.secrets if name in os.environ}


def for_suite(recipe: Recipe) -> dict[str, str]:
    variables: dict[str, str | None] = {**basic(), "JAX_PLATFORMS": "cpu", **secrets_of(recipe), **recipe.env}
    for name in FLAG_VARIABLES.values():
        if recipe.env.get(name, "") is not None:
            variables[name] = join_flags(os.environ.get(name), recipe.env.get(name)) or None
    return {name: value for name, value in variables.items() if value is not None}


def prepend(variables: Mapping[str, str], name: str, path: object) -> dict[str, str]:
    return {**variables, name: os.pathsep.join(filter(None, [str(path), variables.get(name)]))}


def inside(python: Path, indexes: Indexes, variables: Mapping[str, str]) -> dict[str, str]:
    """Activates an environment, and points a script's own pip and uv at the matrix's index."""
    index = {"PIP_INDEX_URL": indexes.url, "UV_DEFAULT_INDEX": indexes.url, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if indexes.find_links:
        links = [Path(link).as_uri() if link.startswith("/") else link for link in indexes.find_links]
        index |= {"PIP_FIND_LINKS": " ".join(links), "UV_FIND_LINKS": ",".join(links)}
    active = {"VIRTUAL_ENV": str(python.parents[1]), "UV_LINK_MODE": "copy", "PYTHONUNBUFFERED": "1"}
    return prepend({**index, **variables, **active}, "PATH", python.parent)
