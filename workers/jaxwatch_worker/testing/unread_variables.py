"""Finds the variables that are named for a package, and that its installed files never mention.

A suite may set `JAX_SOME_OPTION`, for example, on a jax that has dropped that option. The variable then does nothing.
"""

import mmap
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.upstreams import release_group
from jaxwatch_worker.host.distributions import Distribution

_CODE_FILE = re.compile(r"\.(py|so|dylib)$")


def unread_variables(
    variables: Iterable[str], packages: Iterable[str], installed: Mapping[str, Distribution]
) -> dict[str, str]:
    """Returns each variable that has the prefix of one of these packages and that it does not read, with the package.

    The package's whole release group is searched, so a variable that only jaxlib reads counts as read by jax.
    """
    package_by_prefix = {
        f"{top_level.upper()}_": name
        for name in packages
        if name == release_group(name)
        for top_level in installed[name].top_level
    }
    unread = {}
    for variable in variables:
        prefixes = [prefix for prefix in package_by_prefix if variable.startswith(prefix)]
        if not prefixes:
            continue
        prefix = max(prefixes, key=len)
        package = package_by_prefix[prefix]
        group = [distribution for name, distribution in installed.items() if release_group(name) == package]
        if not any(_mentions(file, variable.upper(), prefix) for file in _code_files(group)):
            unread[variable] = package
    return unread


def _code_files(distributions: Iterable[Distribution]) -> list[Path]:
    """Returns the files that could read a variable, the likeliest first: config modules, and Python before binaries."""
    files = [
        distribution.site / file
        for distribution in distributions
        for file in distribution.files
        if _CODE_FILE.search(file)
    ]
    return sorted(files, key=lambda file: ("config" not in file.name, file.suffix != ".py"))


def _mentions(file: Path, variable: str, prefix: str) -> bool:
    with suppress(OSError, ValueError), file.open("rb") as opened:
        if file.suffix != ".py":
            with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as binary:
                return binary.find(variable.encode()) >= 0
        names = [variable]
        if "config" in file.name:  # a config module may add the prefix itself
            names.append(variable.removeprefix(prefix))
        text = opened.read().upper()
        # Only a whole string counts, since comments outlive an option.
        return any(f"{quote}{name}{quote}".encode() in text for name in names for quote in "'\"")
    return False
