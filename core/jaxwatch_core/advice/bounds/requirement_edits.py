"""Finds where a project writes a requirement, and makes the diff that changes it."""

import ast
import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxwatch_core.model.python_code import parse

Span = tuple[int, int]  # where some text starts and ends in its file

_BYTE_ORDER_MARK = "\ufeff"
# The parts of a requirement such as `"jax[cpu] (>=0.4.30,<0.6)"`, in order. The package's name follows _BEFORE_NAME.
_BEFORE_NAME = r"""(?:^\ufeff?[ \t]*|["']|install_requires *= *)"""
_EXTRAS = r"(?:[ \t]*\[[^\]\n]*\])?"
_BEFORE_BOUNDS = r"(?:[ \t]*\(?(?=[<>=!~]))?"
_CLAUSE = r"(?:[<>]=?|[=!~]=|===)[ \t]*[\w.*+!-]+"
_BOUNDS = rf"(?P<bounds>(?:{_CLAUSE}(?:[ \t]*,[ \t]*{_CLAUSE})*)?)"
_AFTER_BOUNDS = r"""\)?[ \t]*(?=["';#\r\\]|$)"""


@dataclass(frozen=True)
class Place:
    """Where a project writes its bounds on a package."""

    path: str
    line: int
    span: Span | None  # of the bounds. None if a diff cannot change them, as in setup.py or Poetry's table

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


def find_requirement(files: Mapping[str, str], package: str, declared: str) -> list[Place]:
    """Returns the places where the project requires a package, from the first file that has any."""
    for path, text in files.items():
        if places := _places_in(path, text, package, SpecifierSet(declared)):
            return places
    return []


def make_diff(files: Mapping[str, str], new_bounds: Mapping[Place, str]) -> str:
    """Returns a diff that writes the new bounds at each place, for `git apply` or `patch -p1`."""
    diff: list[str] = []
    for path, text in files.items():
        edits = [(place.span, bounds) for place, bounds in new_bounds.items() if place.path == path and place.span]
        edited = text
        for span, bounds in sorted(edits, reverse=True):  # from the end, so that the other spans stay right
            edited = _replace_span(edited, span, bounds)
        diff += difflib.unified_diff(_diff_lines(text), _diff_lines(edited), f"a/{path}", f"b/{path}")
    return "".join(diff)


def _replace_span(text: str, span: Span, replacement: str) -> str:
    start, end = span
    return text[:start] + replacement + text[end:]


def _diff_lines(text: str) -> list[str]:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    return [line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines]


def _places_in(path: str, text: str, package: str, declared: SpecifierSet) -> list[Place]:
    if path == "setup.py":
        return [Place(path, line, None) for line in _lines_in_setup_py(text, package)]
    spans = list(_spans_of_bounds(text, package, declared))
    if path == "pyproject.toml":
        spans = [span for span in spans if _is_in_dependencies(text, span)]
    elif path == "setup.cfg":
        spans = [span for span in spans if _is_in_install_requires(text, span)]
    if spans:
        return [Place(path, _line_at(text, span[0]), span) for span in spans]
    return [Place(path, line, None) for line in _lines_in_poetry_table(text, package)]


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _name_pattern(package: str) -> str:
    """Returns a pattern for each spelling of a name: orbax-checkpoint also matches Orbax_Checkpoint."""
    return "(?i:" + "[-_.]+".join(map(re.escape, package.split("-"))) + ")"


def _spans_of_bounds(text: str, package: str, declared: SpecifierSet) -> Iterator[Span]:
    """Yields the bounds of each requirement of the package that starts a line, a string or a value."""
    pattern = f"(?m){_BEFORE_NAME}{_name_pattern(package)}{_EXTRAS}{_BEFORE_BOUNDS}{_BOUNDS}{_AFTER_BOUNDS}"
    for match in re.finditer(pattern, text):
        line_start = text.rfind("\n", 0, match.start()) + 1
        is_in_a_comment = text[line_start : match.start()].lstrip().startswith("#")
        if not is_in_a_comment and _is_part_of(match["bounds"], declared):
            yield match.span("bounds")


def _is_part_of(written: str, declared: SpecifierSet) -> bool:
    """Whether the written clauses are among the declared ones. A bare name counts only if none is declared."""
    try:
        clauses = set(SpecifierSet(written))
    except InvalidSpecifier:
        return False
    if not clauses:
        return len(declared) == 0
    return clauses <= set(declared)


def _is_in_dependencies(text: str, span: Span) -> bool:
    """Whether a span of pyproject.toml is in `project.dependencies`, and not a keyword or the name of an extra.

    Only a parser can tell, so this writes a placeholder at the span, and looks at where the parser puts it.
    """
    placeholder = "===placeholder"
    try:
        document = tomllib.loads(_replace_span(text, span, placeholder).removeprefix(_BYTE_ORDER_MARK))
    except tomllib.TOMLDecodeError:
        return False
    return any(placeholder in line for line in document.get("project", {}).get("dependencies", ()))


def _is_in_install_requires(text: str, span: Span) -> bool:
    block = re.search(r"(?m)^install_requires *=.*(?:\n[ \t#].*|\n\r?$)*", text)
    return block is not None and block.start() <= span[0] <= block.end()


def _lines_in_poetry_table(text: str, package: str) -> list[int]:
    pattern = rf"(?m)^\[tool\.poetry\.dependencies\]\r?(?:\n(?!\[).*)*?\n({_name_pattern(package)}) *="
    return [_line_at(text, match.start(1)) for match in re.finditer(pattern, text)]


def _lines_in_setup_py(text: str, package: str) -> list[int]:
    """Returns the line of each string that requires the package, except in arguments such as `keywords=`."""
    try:
        tree = parse(text.removeprefix(_BYTE_ORDER_MARK))
    except SyntaxError:
        return []
    other_arguments = [
        node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg != "install_requires"
    ]
    ignored = {node for argument in other_arguments for node in ast.walk(argument)}
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in ignored]
    return sorted(node.lineno for node in constants if _starts_a_requirement(node.value, package))


def _starts_a_requirement(value: object, package: str) -> bool:
    if not isinstance(value, str) or not re.match(rf"{_name_pattern(package)}(?![\w./-])", value):
        return False
    try:
        Requirement(value)
    except InvalidRequirement:
        return bool(re.search("[<>=~!]", value))  # code puts in the version, as in f"jax>={VERSION}"
    return True
