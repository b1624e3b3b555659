"""Chooses the environment variables that child processes get. Anything not listed here stays with the worker."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from jaxwatch_core.matrix.xla_flags import FLAG_VARIABLES, join_flags
from jaxwatch_core.model.recipe import Indexes, Recipe

CERTIFICATE_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
_PORTABLE = re.compile(
    "|".join([*CERTIFICATE_FILES, r"TZ|OPENBLAS_\w+|(OMP|MKL)_NUM_THREADS|(?i:(https?|all|no)_proxy)"])
)
_OF_THIS_HOST = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TMPDIR|XDG_(CACHE|CONFIG|DATA)_HOME|PYENV_ROOT|SSL_CERT_DIR"
    r"|LD_LIBRARY_PATH|CC|CXX|CUDA_(HOME|PATH)|(CARGO|RUSTUP|JAVA)_HOME"
)
# Compilers and logins that are looked for in the home folder, which an attempt does not share with the worker.
_TOOLS_AT_HOME = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "NETRC": ".netrc"}
_UV = re.compile(r"UV_(PYTHON_(DOWNLOADS|INSTALL_\w+)|NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|INSECURE_HOST|OFFLINE)|NETRC")
_SSH = re.compile(r"SSH_AUTH_SOCK|GIT_SSH(_COMMAND)?")
_GIT = re.compile(r"GIT_(ASKPASS|CONFIG_GLOBAL|CONFIG_SYSTEM|CONFIG_NOSYSTEM)")
# What the worker's owner lets git reach. uv runs git too, for a requirement's URL.
_GIT_LIMITS = re.compile("GIT_ALLOW_PROTOCOL")
# How GKE and Cloud TPU tell libtpu where it is.
_TPU = re.compile(
    r"TPU_(ACCELERATOR_TYPE|TOPOLOGY\w*|WORKER_\w+|SKIP_MDS_QUERY|(CHIPS_PER_)?HOST_BOUNDS|RUNTIME_METRICS_PORTS)"
)
_BY_ACCELERATOR = {
    "cpu": {"JAX_PLATFORMS": "cpu"},
    # Callbacks need the CPU beside the device. Preallocation would let only one of a suite's processes start.
    "gpu": {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    "tpu": {"JAX_PLATFORMS": "tpu,cpu"},
}
# For every command that runs while its attempt holds no devices.
NO_DEVICES = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def _inherited(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if pattern.fullmatch(name)}


def portable() -> dict[str, str]:
    """Returns the worker's variables that a container needs too, such as its proxies and certificates."""
    return _inherited(_PORTABLE)


def for_host() -> dict[str, str]:
    """Returns the variables that every command outside a container starts from."""
    at_home = {name: Path.home() / path for name, path in _TOOLS_AT_HOME.items()}
    tools = {name: str(path) for name, path in at_home.items() if os.access(path, os.R_OK)}
    return tools | portable() | _inherited(_OF_THIS_HOST)


def with_folders(base: Mapping[str, str], home: Path, temporary: Path) -> dict[str, str]:
    """Moves the folders in which packages leave files, so that no attempt finds what another one left."""
    kept = {name: value for name, value in base.items() if not name.startswith("XDG_")}
    return kept | {"HOME": str(home), "TMPDIR": str(temporary)}


def for_uv(base: Mapping[str, str]) -> dict[str, str]:
    """Adds the worker's settings for uv's network access and its Python downloads."""
    return {**base, **_inherited(_UV), **_inherited(_GIT_LIMITS), **NO_DEVICES, "GIT_TERMINAL_PROMPT": "0"}


def for_ssh() -> dict[str, str]:
    """Returns the variables with which the worker's git logs in over SSH. They are of no use in a container."""
    return _inherited(_SSH)


def for_git() -> dict[str, str]:
    """Returns git's variables: the worker's logins, no prompts, and the English messages that the worker knows."""
    inherited = for_host() | for_ssh() | _inherited(_GIT) | _inherited(_GIT_LIMITS)
    return inherited | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


def git_settings() -> list[tuple[str, str]]:
    """Returns the settings that the worker has from GIT_CONFIG_COUNT and its numbered variables."""
    count = os.environ.get("GIT_CONFIG_COUNT", "")
    numbers = range(int(count)) if count.isdecimal() else ()
    return [(os.environ.get(f"GIT_CONFIG_KEY_{n}", ""), os.environ.get(f"GIT_CONFIG_VALUE_{n}", "")) for n in numbers]


def secrets_of(recipe: Recipe) -> dict[str, str]:
    """Returns the values of the secrets that a suite names, for those that are set on this worker."""
    return {name: os.environ[name] for name in recipe.secrets if name in os.environ}


def for_suite(recipe: Recipe, base: Mapping[str, str], trusted: bool) -> dict[str, str]:
    """Returns a suite's variables: `base`, then those of its accelerator, its secrets if it is trusted, and its `env`.

    A later value replaces an earlier one, except that compiler flags such as XLA_FLAGS are joined.
    """
    kind = recipe.accelerator.kind
    variables: dict[str, str | None] = {**base, **_BY_ACCELERATOR[kind]}
    if kind == "tpu":
        variables.update(_inherited(_TPU))
    if trusted:
        variables.update(secrets_of(recipe))
    variables.update(recipe.env)
    for name in FLAG_VARIABLES.values():
        is_unset_by_the_suite = name in recipe.env and recipe.env[name] is None
        if not is_unset_by_the_suite:
            variables[name] = join_flags(base.get(name), os.environ.get(name), recipe.env.get(name)) or None
    return {name: value for name, value in variables.items() if value is not None}


def prepend(variables: Mapping[str, str], name: str, path: object) -> dict[str, str]:
    """Puts a folder first in a search path, such as PATH."""
    return {**variables, name: os.pathsep.join(filter(None, [str(path), variables.get(name)]))}


def activate(python: Path, indexes: Indexes, variables: Mapping[str, str]) -> dict[str, str]:
    """Activates the environment of `python`, and points a script's own pip and uv at the matrix's index."""
    index = {"PIP_INDEX_URL": indexes.url, "UV_DEFAULT_INDEX": indexes.url, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if indexes.find_links:
        links = [Path(link).as_uri() if link.startswith("/") else link for link in indexes.find_links]
        index |= {"PIP_FIND_LINKS": " ".join(links), "UV_FIND_LINKS": ",".join(links)}
    active = {"VIRTUAL_ENV": str(python.parents[1]), "UV_LINK_MODE": "copy", "PYTHONUNBUFFERED": "1"}
    return prepend({**index, **variables, **active}, "PATH", python.parent)
