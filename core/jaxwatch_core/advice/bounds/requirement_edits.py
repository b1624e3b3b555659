"""Finds where a project writes a requirement, and makes the diff that changes it."""

import ast
import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

_CLAUSE = r"(?:[<>]=?|[=!~]=|===)[ \t]*[\w.*+!-]+"


@dataclass(frozen=True)
class Place:
    path: str
    line: int
    span: tuple[int, int] | None  # of the bounds within the file. None: they are computed, or not in this form


def _name_pattern(package: str) -> str:
    return "(?i:" + "[-_.]+".join(map(re.escape, package.split("-"))) + ")"


def _written(text: str, package: str, declared: SpecifierSet) -> Iterator[tuple[int, int]]:
    """Each requirement that starts a line, a string or a value, and says no more than the project is known to."""
    bounds = rf"(?P<bounds>(?:{_CLAUSE}(?:[ \t]*,[ \t]*{_CLAUSE})*)?)"
    start = r"""(?:^\ufeff?[ \t]*|["']|install_requires *= *)"""
    extras, opening = r"(?:[ \t]*\[[^\]\n]*\])?", r"(?:[ \t]*\(?(?=[<>=!~]))?"
    pattern = rf"""(?m){start}{_name_pattern(package)}{extras}{opening}{bounds}\)?[ \t]*(?=["';#\r\\]|$)"""
    for found in re.finditer(pattern, text):
        is_a_comment = text[text.rfind("\n", 0, found.start()) + 1 : found.start()].lstrip().startswith("#")
        with suppress(InvalidSpecifier):
            own = set(SpecifierSet(found["bounds"]))
            if not is_a_comment and own <= set(declared) and (own or not len(declared)):
                yield found.span("bounds")


def _in_dependencies(text: str, span: tuple[int, int]) -> bool:
    """The same word may be a keyword or the name of an extra. Only a parser can tell."""
    mark = "===marked"
    with suppress(tomllib.TOMLDecodeError):
        project = tomllib.loads((text[: span[0]] + mark + text[span[1] :]).removeprefix("\ufeff")).get("project", {})
        return any(mark in line for line in project.get("dependencies", ()))
    return False


def _lines_in_setup_py(text: str, package: str) -> list[int]:
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(text.removeprefix("\ufeff"))
        keywords = [node for node in ast.walk(tree) if isinstance(node, ast.keyword)]
        aside = {id(node) for one in keywords if one.arg != "install_requires" for node in ast.walk(one)}
        return sorted(
            node.lineno
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and id(node) not in aside and _starts_a_requirement(node.value, package)
        )
    return []


def _starts_a_requirement(value: object, package: str) -> bool:
    if not isinstance(value, str) or not re.match(rf"{_name_pattern(package)}(?![\w./-])", value):
        return False
    with suppress(InvalidRequirement):
        return bool(Requirement(value))
    return bool(re.search("[<>=~!]", value))  # its version is put in by code


def _places_in(path: str, text: str, package: str, declared: SpecifierSet) -> list[Place]:
    def line_of(offset: int) -> int:
        return text.count("\n", 0, offset) + 1

    if path == "setup.py":
        return [Place(path, line, None) for line in _lines_in_setup_py(text, package)]
    spans = [
        span for span in _written(text, package, declared) if path != "pyproject.toml" or _in_dependencies(text, span)
    ]
    if path == "setup.cfg":
        block = re.search(r"(?m)^install_requires *=.*(?:\n[ \t#].*|\n\r?$)*", text)
        spans = [span for span in spans if block and block.start() <= span[0] <= block.end()]
    poetry = rf"(?m)^\[tool\.poetry\.dependencies\]\r?(?:\n(?!\[).*)*?\n({_name_pattern(package)}) *="
    places = [Place(path, line_of(span[0]), span) for span in spans]
    return places or [Place(path, line_of(found.start(1)), None) for found in re.finditer(poetry, text)]


def places_of(files: Mapping[str, str], package: str, declared: str) -> list[Place]:
    """In the first file that has any."""
    found = (_places_in(path, text, package, SpecifierSet(declared)) for path, text in files.items())
    return next(filter(None, found), [])


def _lines(text: str) -> list[str]:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    return [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines]


def diff_of(files: Mapping[str, str], changes: Mapping[Place, str]) -> str:
    """For `git apply` or `patch -p1`."""
    patches: list[str] = []
    for path, text in files.items():
        edited = text
        spans = [(place.span, bounds) for place, bounds in changes.items() if place.path == path and place.span]
        for (start, end), bounds in sorted(spans, reverse=True):
            edited = edited[:start] + bounds + edited[end:]
        patches += difflib.unified_diff(_lines(text), _lines(edited), f"a/{path}", f"b/{path}")
    return "".join(patches)
