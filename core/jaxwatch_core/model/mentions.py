"""Finds the names and versions that an error or a warning mentions."""

import re
from typing import NamedTuple

from packaging.utils import canonicalize_name

_MISSING_FROM_A_MODULE = (
    re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"(?P<module>\w+(?:\.\w+)*)\.(?P<name>\w+) (?:was|has been) removed"),
)
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_BARE_NAMES = (
    re.compile(r"object has no attribute '(\w+)'"),
    re.compile(r"(?:unexpected keyword|required [\w-]+) arguments?:? '(\w+)'"),
    re.compile(r"Unrecognized config option: (\w+)"),
)
_WORD = re.compile(r"[A-Za-z]\w+")
_WORD_WITH_HYPHENS = re.compile(r"[A-Za-z]\w*(?:-\w+)+")
_DOTTED_NAME = re.compile(r"(?<![\w./])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+")
_REMEDY = re.compile(r"(?is)(?<=deprecated)\b.*?\b(?:use|using|see|prefer|instead|favou?r|replaced?|renamed|moved)\b")
_END_OF_CLAIM = re.compile(r"(?<=deprecated)\b|[.;:]\s|\n")
_FIVE_WORDS = re.compile(r"(?:[A-Za-z_.]+ ){5}")
_VERSION = re.compile(r"\d+(?:\.\d+)+")
_ANNOUNCED_VERSION = re.compile(r"(?:removed|deprecated|changed|since|as of)[^.,:;]{0,30}?\bv?(\d+(?:\.\d+)+)")


class ModuleAttribute(NamedTuple):
    """A name that an error says a module lacks."""

    module: str
    name: str


def missing_attributes(message: str) -> list[ModuleAttribute]:
    """Returns the names that an error says a module lacks, as in "module 'jax' has no attribute 'tree_map'"."""
    matches = (pattern.search(message) for pattern in _MISSING_FROM_A_MODULE)
    return [ModuleAttribute(match["module"], match["name"]) for match in matches if match]


def missing_module(message: str) -> str | None:
    """Returns the module that an error could not import, as in "No module named 'jax.experimental.maps'"."""
    match = _MISSING_MODULE.search(message)
    return match[1] if match else None


def bare_names(message: str) -> list[str]:
    """Returns the attributes, arguments and options that an error names without their module."""
    return [name for pattern in _BARE_NAMES for name in pattern.findall(message)]


def possible_packages(message: str) -> set[str]:
    """Returns each word of a message, spelt as a package of that name would be in a lock."""
    return {canonicalize_name(word) for pattern in (_WORD, _WORD_WITH_HYPHENS) for word in pattern.findall(message)}


def deprecated_name(message: str, module: str) -> str | None:
    """Returns the first name from `module` that a warning mentions, unless that name is the replacement.

    "jax.tree_map is deprecated: use jax.tree.map" gives jax.tree_map. "Old is deprecated: use jax.New" gives None.
    """
    complaint = _REMEDY.split(message, maxsplit=1)[0]
    return next((name for name in _DOTTED_NAME.findall(complaint) if name.startswith(f"{module}.")), None)


def claim_of(warning: str) -> str:
    """Returns a warning's first clause, up to "deprecated" at most, without markup."""
    return re.sub(r"[`*]", "", _END_OF_CLAIM.split(warning.strip(), maxsplit=1)[0])


def opening_words(headline: str) -> str | None:
    """Returns the first five plain words in a row after an error's type, which the code that raised it likely holds."""
    match = _FIVE_WORDS.search(headline.partition(": ")[2])
    return match[0].strip() if match else None


def mentioned_versions(message: str) -> list[str]:
    """Returns every dotted number in a message, in whatever role."""
    return _VERSION.findall(message)


def announced_versions(message: str) -> list[str]:
    """Returns the versions that a message gives as the time of a change, as in "removed in JAX v0.6.0"."""
    return _ANNOUNCED_VERSION.findall(message)
