"""YAML as plain values in which every scalar is text, with the line that each came from."""

from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from jaxwatch_core.base import UsageError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30
NO_BREAK_SPACE = "The file holds a no-break space, as pasted text often does. Replace it with a plain one."

Location = tuple[str | int, ...]


class LineError(UsageError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def line_of(self, location: Location) -> int:
        """The line of the deepest part of `location` that the file has."""
        found: Location = ()
        for step in location:
            if (*found, step) in self.lines:
                found = (*found, step)
        return self.lines.get(found, 1)

    def _convert(self, node: Node, location: Location, line: int) -> Any:
        self.lines[location] = line
        if len(self.lines) > MAX_VALUES or len(location) > MAX_DEPTH:
            raise LineError(line, f"Aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*location, index), _line(item)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return {
                key: self._convert(value, (*location, key), line) for key, (line, value) in _entries(node, {}).items()
            }
        return None if str(node.tag).endswith(":null") else node.value


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


_Entries = dict[str, tuple[int, Node]]


def _entries(mapping: Node, seen: dict[int, _Entries]) -> _Entries:
    if id(mapping) in seen:
        return seen[id(mapping)]
    if not isinstance(mapping, MappingNode):
        raise LineError(_line(mapping), "`<<` takes a mapping, or a list of mappings.")
    merged = seen[id(mapping)] = {}
    own: _Entries = {}
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            raise LineError(_line(key), "A key must be plain text. Put quotes around a value that starts with { or [.")
        if str(key.tag).endswith(":merge"):
            for other in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
                merged.update(_entries(other, seen))
        elif key.value in own:
            raise LineError(_line(key), f"'{key.value}' is already set on line {own[key.value][0]}. Keep one of them.")
        else:
            own[key.value] = (_line(key), value)
    merged.update(own)
    return merged


def _hint(error: MarkedYAMLError, content: bytes) -> str:
    problem = f"{error.context or ''} {error.problem}"
    if "\xa0".encode() in content:
        return NO_BREAK_SPACE
    if "'`'" in problem and b"```" in content:
        return "Remove the ``` lines around it."
    if "\\t" in problem:
        return "Indent with spaces: YAML does not allow tabs."
    if any(sign in problem for sign in ("block scalar", "'>'", "alias", "tag", "cannot start any token")):
        return 'Put quotes around a value that starts with one of > * ! @, such as ">=0.5".'
    return "Check the indentation and brackets, and put quotes around a value that holds ': '."


def read_document(content: bytes) -> Document:
    if len(content) > MAX_BYTES:
        raise LineError(1, f"The file is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        root = YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise LineError(mark.line + 1, f"This is not valid YAML: {error.problem}. {_hint(error, content)}") from None
    except ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise LineError(line, f"This is not text that YAML allows ({error.reason}). Save the file as UTF-8.") from None
    except RecursionError:
        raise LineError(1, f"The file nests deeper than {MAX_DEPTH} levels.") from None
    document = Document()
    if root is not None:
        document.value = document._convert(root, (), _line(root))
    return document
