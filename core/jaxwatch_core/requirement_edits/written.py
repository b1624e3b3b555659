"""Requirements and their lists as a project's files write them, with the position of each."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from jaxwatch_core.model.requirements import as_requirement

Span = tuple[int, int]  # where some text starts and ends in its file
INDENT = "    "

CLAUSE = r"(?:===|[<>]=?|[=!~]=)[ \t]*[\w.*+!-]+"
# The parts of a requirement such as `jax[cpu] (>=0.4.30,<0.6) ; os_name != "nt"`, up to its marker.
_NAME_AND_EXTRAS = r"\s*[\w.-]+(?:[ \t]*\[[^\]\n]*\])?"
_BEFORE_BOUNDS = r"(?:[ \t]*\(?[ \t]*(?=[<>=!~]))?"
_BOUNDS = rf"(?P<bounds>(?:{CLAUSE}(?:[ \t]*,[ \t]*{CLAUSE})*)?)"
_REQUIREMENT = re.compile(rf"{_NAME_AND_EXTRAS}{_BEFORE_BOUNDS}{_BOUNDS}[ \t,]*\)?\s*(?:;|$)")


class TextEdit(NamedTuple):
    """New text for a span of a file."""

    path: str
    span: Span
    text: str


@dataclass(frozen=True)
class File:
    """One of a project's files."""

    path: str
    text: str = field(repr=False)

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def before(self, offset: int) -> str:
        """Returns the text between the start of a line and an offset in it."""
        return self.text[self.text.rfind("\n", 0, offset) + 1 : offset].removeprefix("\ufeff")

    def insert(self, offset: int, text: str) -> TextEdit:
        return TextEdit(self.path, (offset, offset), text)

    def line_after(self, offset: int, line: str) -> TextEdit:
        """Returns the edit that adds a line after the one that holds an offset."""
        rest_of_line = re.compile(r"[^\r\n]*").match(self.text, offset)
        assert rest_of_line
        return self.insert(rest_of_line.end(), self.newline + line)


@dataclass(frozen=True)
class Entry:
    """One requirement in a list."""

    path: str
    line: int
    package: str
    bounds: str  # as they are written
    span: Span | None  # of the bounds. None if no edit can change them: it has a URL, or code computes it
    marker: str = ""
    is_poetry: bool = False  # the bounds may be like `^0.4.30`

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Role(Enum):
    """What a list of requirements is for."""

    RUNTIME = auto()  # every user of the project gets it
    EXTRA = auto()
    GROUP = auto()  # a dependency group, or a tool's own list for development
    FILE = auto()  # a requirements file that the packaging files do not name
    CONSTRAINTS = auto()


@dataclass(frozen=True)
class WrittenList:
    """A list of requirements in one file."""

    role: Role
    name: str  # of the extra, the group or the file
    entries: Sequence[Entry] = ()
    add: Callable[[str], list[TextEdit]] | None = None  # gives the edits that add a requirement, if one can be added
    files: Sequence[str] = ()  # the requirements files that it takes in
    constraints: Sequence[str] = ()  # the constraints files that it names
    is_hashed: bool = False  # so only the tool that compiled it can change it


def entries_at(file: File, span: Span, value: str | None = None) -> list[Entry]:
    """Returns the requirement at a span, if there is one. `value` is what the text there means, if it has escapes."""
    requirement = as_requirement((file.text[span[0] : span[1]] if value is None else value).strip())
    if not requirement:
        return []
    line, marker = file.line_at(span[0]), str(requirement.marker or "")
    match = _REQUIREMENT.match(file.text, *span)
    if not match:
        return [Entry(file.path, line, requirement.name, str(requirement.specifier), None, marker)]
    return [Entry(file.path, line, requirement.name, match["bounds"], match.span("bounds"), marker)]


def quoted(text: str, like: str) -> str:
    """Returns a string in TOML or Python, with the quotes of some other code if it has any."""
    quotes = re.search("[\"']", like)
    quote = quotes[0] if quotes else '"'
    return quote + text.replace(quote, "'" if quote == '"' else '"') + quote


def append_item(file: File, brackets: Span, items: Sequence[Span], item: str) -> list[TextEdit]:
    """Returns the edits that add an item between brackets, laid out as the last item is.

    It serves TOML's arrays, also inside a comment block, and Python's lists and arguments.
    """
    opening, closing = brackets[0], brackets[1] - 1
    if not items:
        if "\n" not in file.text[opening:closing]:
            return [file.insert(opening + 1, item)]
        margin = file.before(closing)
        return [file.insert(closing - len(margin), f"{margin}{INDENT}{item},{file.newline}")]
    start, end = items[-1]
    if parentheses := re.match(r"[\s)]*\)", file.text[end:closing]):  # Python leaves them out of an item's span
        start, end = file.text.rindex("(", 0, start), end + parentheses.end()
    margin = file.before(start)
    if margin.strip("# \t"):  # it shares its line with other items, or with the bracket
        return [file.insert(end, f", {item}")]
    if "\n" not in file.text[end:closing]:
        return [file.insert(end, f",{file.newline}{margin}{item}")]
    if file.text[end:closing].lstrip(" \t").startswith(","):
        return [file.line_after(end, f"{margin}{item},")]
    return [file.insert(end, ","), file.line_after(end, margin + item)]


def edited_texts(texts: Mapping[str, str], edits: Iterable[TextEdit]) -> dict[str, str]:
    """Returns the new text of each file that has an edit. Insertions at one offset keep their order."""
    edited: dict[str, str] = {}
    in_order = sorted(dict.fromkeys(edits), key=lambda edit: edit.span)
    for path, (start, end), replacement in reversed(in_order):  # from the end, so that the other spans stay right
        text = edited.get(path, texts[path])
        edited[path] = text[:start] + replacement + text[end:]
    return edited
