"""Finds the variables that are named for a package, and that its installed files never mention."""

import mmap
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.upstreams import release_group
from jaxwatch_worker.host.distributions import Distribution


def _files(distributions: Iterable[Distribution]) -> Iterator[Path]:
    """Likeliest first."""
    files = [one.site / file for one in distributions for file in one.files if re.search(r"\.(py|so|dylib)$", file)]
    yield from sorted(files, key=lambda file: ("config" not in file.name, file.suffix != ".py"))


def _mentions(file: Path, variable: str, prefix: str) -> bool:
    with suppress(OSError, ValueError), file.open("rb") as opened:
        if file.suffix != ".py":
            with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as binary:
                return binary.find(variable.encode()) >= 0
        # A config module may add the prefix itself. Only a whole string counts, since comments outlive an option.
        names = [variable, *[variable.removeprefix(prefix)] * ("config" in file.name)]
        text = opened.read().upper()
        return any(f"{quote}{name}{quote}".encode() in text for name in names for quote in "'\"")
    return False


def unread_variables(
    variables: Iterable[str], packages: Iterable[str], installed: Mapping[str, Distribution]
) -> dict[str, str]:
    prefixes = {
        f"{top.upper()}_": name for name in packages if name == release_group(name) for top in installed[name].top_level
    }
    unread = {}
    for variable in variables:
        if prefix := max((one for one in prefixes if variable.startswith(one)), key=len, default=None):
            unit = (one for name, one in installed.items() if release_group(name) == prefixes[prefix])
            if not any(_mentions(file, variable.upper(), prefix) for file in _files(unit)):
                unread[variable] = prefixes[prefix]
    return unread
