"""Reads an environment file of any format, which it tells by the content alone."""

import re
import tomllib
from collections import defaultdict

from jaxwatch_core.environment_files.pasted import read_lines
from jaxwatch_core.environment_files.structured import read_json, read_lock
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.environment_file import (
    MOST_CHARACTERS,
    MOST_PACKAGES,
    EnvironmentFile,
    FileFormat,
    ListedPackage,
)
from jaxwatch_core.model.text import strip_control_codes

_MOST_LINES = 200_000
_FORMATS = (
    "Give the output of `pip freeze`, `pip list`, `conda env export`, `conda list` or `jax.print_environment_info()`, "
    "a uv.lock, pylock.toml or poetry.lock, or lines such as `jax==0.4.30`."
)
_JAX_VARIABLE = re.compile(r"^[ \t]*((?:JAX|XLA)_\w{1,90})=", re.MULTILINE)  # as print_environment_info() shows one
_LOCK_FORMATS = (FileFormat.UV_LOCK, FileFormat.PYLOCK, FileFormat.POETRY_LOCK)


def read_environment_file(name: str, text: str) -> EnvironmentFile:
    """Returns what a file lists, or raises UsageError with the reason why it is no environment."""
    if len(text) > MOST_CHARACTERS or text.count("\n") > _MOST_LINES:
        raise too_large(name)
    if "\0" in text:
        raise UsageError(f"{name} is not a text file. {_FORMATS}")
    text = _as_plain_text(text)
    if not text.strip():
        raise UsageError(f"{name} is empty. {_FORMATS}")
    format, listed = _listed_in(name, text)
    python = next((package.version for package in listed if package.name == "python"), None)
    packages = tuple(dict.fromkeys(package for package in listed if package.name != "python"))
    if len(packages) > MOST_PACKAGES:
        raise UsageError(f"{name} lists {len(packages):,} packages, and the limit is {MOST_PACKAGES:,}.")
    if not any(package.version or package.built for package in packages):
        raise UsageError(f"{name} gives no package's exact version, so it does not say what was installed. {_FORMATS}")
    if format not in _LOCK_FORMATS:
        _refuse_two_versions(name, packages)
    return EnvironmentFile(
        name=name[-255:],
        format=format,
        packages=packages,
        python=_without_suffix(python),
        variables=sorted(set(_JAX_VARIABLE.findall(text))),
    )


def too_large(name: str) -> UsageError:
    limit = f"{MOST_CHARACTERS // 1_000_000} MB or {_MOST_LINES:,} lines"
    return UsageError(f"{name} is too large for an environment file: the limit is {limit}.")


def _as_plain_text(text: str) -> str:
    """Removes what terminals, editors and web pages add: colours, marks of encoding, and Markdown's quotes."""
    text = strip_control_codes(re.sub(r"\r\n?", "\n", text)).replace("\ufeff", "").replace("\xa0", " ")
    return re.sub(r"(?m)^(?:> ?)+", "", text)


def _listed_in(name: str, text: str) -> tuple[FileFormat, list[ListedPackage]]:
    try:
        found = read_lock(text) or read_json(text) or read_lines(text)
    except tomllib.TOMLDecodeError:
        raise UsageError(f"{name} looks like a lock file, but is not valid TOML. It may have been cut short.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        # The error's own text may quote a line with a password.
        raise UsageError(f"{name} has a package whose name, version or marker cannot be read.") from None
    if found is None:
        raise UsageError(f"{name} does not list an environment. {_FORMATS}")
    return found


def _without_suffix(python: str | None) -> str | None:
    """Turns a version such as 3.13.0rc1 into 3.13.0."""
    numbers = re.match(r"\d{1,2}\.\d{1,3}(?:\.\d{1,3})?", python or "")
    return numbers[0] if numbers else None


def _refuse_two_versions(name: str, packages: tuple[ListedPackage, ...]) -> None:
    """Refuses a file that holds two environments, as when both ends of a report were pasted into one."""
    versions: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for package in packages:
        if package.version and package.version not in versions[package.name, package.marker]:
            versions[package.name, package.marker].append(package.version)
    for (package_name, _), listed in versions.items():
        if len(listed) > 1:
            raise UsageError(
                f"{name} lists {package_name} as {listed[0]} and as {listed[1]}. Keep one environment in it."
            )
