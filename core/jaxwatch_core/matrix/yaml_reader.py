"""YAML as plain values in which every scalar is text, with the line that each came from."""

import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from jaxwatch_core.model.base import UsageError

MAX_BYTES = 1_000_000
MAX_WRITTEN_VALUES = 30_000
MAX_VALUES = 200_000
MAX_CHARACTERS = 10_000_000
MAX_VALUE_LENGTH = 100_000  # Linux passes no argument or variable that is much longer
MAX_DEPTH = 30
NO_BREAK_SPACE = "The file holds a no-break space, as pasted text often does. Replace it with a plain one."
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")

Location = tuple[str | int, ...]  # the keys and list positions that lead to a value


class LineError(UsageError):
    """The file cannot be read as YAML, or is past a limit, at this line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    """The value of a YAML file, and the line of each of its parts."""

    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def line_of(self, location: Location) -> int:
        """Returns the line of the deepest part of `location` that the file has."""
        found: Location = ()
        for step in map(_folded, location):
            if (*found, step) in self.lines:
                found = (*found, step)
        return self.lines.get(found, 1)


def _folded(step: str | int) -> str | int:
    return step.lower() if isinstance(step, str) else step


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


class _Checker(Composer):
    """Stops at the first value that cannot be taken, without reading the rest of the file."""

    values_read = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Reads one YAML node, refusing it if it passes a limit or would be misread."""
        self.warn_double_anchors = False
        event = self.parser.peek_event()
        self.values_read += 1
        text = getattr(event, "value", "")
        tag = str(getattr(event, "tag", None) or "")
        if self.values_read > MAX_WRITTEN_VALUES or self.depth > MAX_DEPTH:
            raise LineError(
                _line(event), f"The file has more than {MAX_WRITTEN_VALUES:,} values or {MAX_DEPTH} levels."
            )
        if len(text) > MAX_VALUE_LENGTH:
            raise LineError(_line(event), f"This value is longer than the limit of {MAX_VALUE_LENGTH:,} characters.")
        if _NOT_TEXT.search(text):
            raise LineError(_line(event), "This value escapes a NUL or half a character. Write the character itself.")
        if tag.startswith("!"):
            # Otherwise `run: ! grep TODO` would run `grep TODO`, and pass when it should fail.
            raise LineError(_line(event), "YAML drops the ! that starts this value. Put quotes around the value.")
        return super().compose_node(parent, index)


_Entries = dict[str, tuple[int, Node]]  # for each key of a mapping: its line and its value


class _Expander:
    """Writes aliases and merges out, for as long as they stay within the limits."""

    def __init__(self) -> None:
        self.lines: dict[Location, int] = {}
        self._merged: dict[int, _Entries] = {}
        self._values = self._characters = 0

    def _count(self, line: int, values: int, characters: int = 0, depth: int = 0) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels"
            raise LineError(line, f"Aliases expand past {limits}.")

    def expand(self, node: Node, location: Location, line: int) -> Any:
        self.lines[location] = line
        self._count(line, 1, len(node.value) if isinstance(node, ScalarNode) else 0, len(location))
        if isinstance(node, SequenceNode):
            return [self.expand(item, (*location, index), _line(item)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            entries = self._entries(node, depth=0)
            self._count(line, 0, sum(map(len, entries)))
            return {key: self.expand(value, (*location, _folded(key)), line) for key, (line, value) in entries.items()}
        return None if str(node.tag).endswith(":null") else node.value

    def _entries(self, mapping: Node, depth: int) -> _Entries:
        """Returns a mapping's own entries, laid over those that it merges in with `<<`."""
        if id(mapping) in self._merged:
            return self._merged[id(mapping)]
        if not isinstance(mapping, MappingNode):
            raise LineError(_line(mapping), "`<<` takes a mapping, or a list of mappings.")
        self._count(_line(mapping), 0, depth=depth)
        merged = self._merged[id(mapping)] = {}
        own: _Entries = {}
        for key, value in mapping.value:
            if not isinstance(key, ScalarNode):
                raise LineError(
                    _line(key), "A key must be plain text. Put quotes around a value that starts with { or [."
                )
            if str(key.tag).endswith(":merge"):
                bases = value.value if isinstance(value, SequenceNode) else [value]
                for base in reversed(bases):  # YAML lets the first of them win
                    entries = self._entries(base, depth + 1)
                    merged.update(entries)
                    self._count(_line(key), len(entries))
            elif key.value in own:
                raise LineError(
                    _line(key), f"'{key.value}' is already set on line {own[key.value][0]}. Keep one of them."
                )
            else:
                own[key.value] = (_line(key), value)
        merged.update(own)
        return merged


def _hint(error: MarkedYAMLError, content: bytes) -> str:
    """Returns advice for the likeliest cause of a syntax error. The parser gives its errors only in words."""
    problem = f"{error.context or ''} {error.problem}"
    if "\xa0".encode() in content:
        return NO_BREAK_SPACE
    if "'`'" in problem and b"```" in content:
        return "Remove the ``` lines around it."
    if "another document" in problem:
        return "Remove this --- line, and join the two parts."
    if "\\t" in problem:
        return "Indent with spaces: YAML does not allow tabs."
    if any(sign in problem for sign in ("block scalar", "'>'", "alias", "tag", "cannot start any token")):
        return 'Put quotes around a value that starts with one of > * ! @, such as ">=0.5".'
    return "Check the indentation and brackets, and put quotes around a value that holds ': '."


def read_document(content: bytes) -> Document:
    """Parses YAML within limits on its size and depth. Raises LineError for whatever it cannot take."""
    if len(content) > MAX_BYTES:
        raise LineError(1, f"The file is larger than the limit of {MAX_BYTES:,} bytes.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Checker
    try:
        root = yaml.compose(content)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise LineError(mark.line + 1, f"This is not valid YAML: {error.problem}. {_hint(error, content)}") from None
    except ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise LineError(line, f"This is not text that YAML allows ({error.reason}). Save the file as UTF-8.") from None
    except (AssertionError, OverflowError, ValueError) as error:
        raise LineError(1, f"This is not valid YAML: a %YAML line or a \\U escape is out of range ({error}).") from None
    if root is None:
        return Document()
    expander = _Expander()
    return Document(expander.expand(root, (), _line(root)), expander.lines)
