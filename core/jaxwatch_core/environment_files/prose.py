"""Reads versions that a bug report gives in its sentences, in an issue template or as the output of `pip show`."""

import re

from jaxwatch_core.environment_files import pip
from jaxwatch_core.model.environment_file import ListedPackage

# Three parts, since `x == 0.5` and "takes 2.5" are no versions.
_VERSION = r"\d+\.\d+\.\d(?:[\w.+]*\w)?"
_AND = r"(?:,? and |, ?| ?[/&] ?)"
_NOT_IN_A_WORD = r"""(?<![\w."'/=-])"""
_SHOWN = re.compile(rf"^[ \t]*Name: ({pip.NAME})[ \t]*\n[ \t]*Version: (\d\S*)", re.MULTILINE)
_PIN = re.compile(rf"{_NOT_IN_A_WORD}({pip.NAME})(?:\[[\w,-]*\])? ?== ?(\d+\.\d+\.\*|{_VERSION})")
_PAIR = rf"{_NOT_IN_A_WORD}({pip.NAME}):? v?({_VERSION})"
_PAIRS = re.compile(rf"{_PAIR}(?:{_AND}{_PAIR})+")
_TEMPLATE = re.compile(
    rf"[-*\s]*(?P<names>{pip.NAME}(?:{_AND}{pip.NAME})+) versions?\b[^:]*:[*\s]*"
    rf"(?P<versions>v?{_VERSION}(?:{_AND}v?{_VERSION})*)[.\s]*",
    re.IGNORECASE,
)


def read_pip_show(text: str) -> list[ListedPackage]:
    return [pip.released(name, version) for name, version in _SHOWN.findall(text)]


def read_sentence(line: str) -> list[ListedPackage]:
    """Returns the packages whose versions a line of prose gives.

    A single name with a number, as in "removed in JAX v0.7.0", does not count: it seldom says what was installed.
    """
    if filled_in := _TEMPLATE.fullmatch(line):
        names, versions = re.split(_AND, filled_in["names"]), re.findall(_VERSION, filled_in["versions"])
        if len(versions) == 1 and {name.lower() for name in names} == {"jax", "jaxlib"}:
            versions *= len(names)
        return list(map(pip.released, names, versions)) if len(names) == len(versions) else []
    pins = (pip.requirement_line(f"{name}=={version}") for name, version in _PIN.findall(line))
    # Words and numbers alternate in "on 0.4.30, not 0.4.31" too, so a list must name jax.
    lists = (listed[0] for listed in _PAIRS.finditer(line) if "jax" in listed[0].lower())
    pairs = (pair for listed in lists for pair in re.findall(_PAIR, listed))
    return [*filter(None, pins), *(pip.released(name, version) for name, version in pairs)]
