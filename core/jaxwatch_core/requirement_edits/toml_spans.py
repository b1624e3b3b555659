"""Finds the position of each value in a TOML document, which `tomllib` does not keep."""

import re
import tomllib
from dataclasses import dataclass, field

from jaxwatch_core.requirement_edits.written import Span

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\''''
_TOKEN = re.compile(rf"""#[^\n]*|{_STRING}|[\[\]{{}}=,]|[^\s\ufeff\[\]{{}}=,#"']+""", re.DOTALL)


@dataclass
class TomlValue:
    """A string, an array, a table or another value."""

    span: Span = (0, 0)  # for a table with a header, that of the header
    string: str | None = None
    items: list["TomlValue"] | None = None  # of an array
    keys: dict[str, "TomlValue"] = field(default_factory=dict)
    key_start: int = 0  # where the key that has this value is written
    last_pair: "TomlValue | None" = None  # the last value below a table's header
    has_header: bool = False

    def at(self, *keys: str) -> "TomlValue":
        """Returns the value at some keys, or an empty table."""
        return self.keys.get(keys[0], TomlValue()).at(*keys[1:]) if keys else self

    @property
    def strings(self) -> list[str]:
        """The strings of an array, or the value itself if it is a string."""
        return [item.string for item in self.items or [self] if item.string is not None]

    @property
    def inside_quotes(self) -> Span:
        return self.span[0] + 1, self.span[1] - 1


def read_toml(text: str) -> TomlValue:
    """Returns a document's top table, which is empty if the document is not valid."""
    try:
        tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return TomlValue()
    return _Reader(text).document()


class _Reader:
    """Reads a document that is known to be valid."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")][::-1]

    def _next_is(self, text: str) -> bool:
        return bool(self._tokens) and self._tokens[-1][0] == text

    def _skip(self, text: str) -> bool:
        return self._next_is(text) and bool(self._tokens.pop())

    def document(self) -> TomlValue:
        top = table = TomlValue(has_header=True)
        while self._tokens:
            if not self._next_is("["):
                table.last_pair = self._pair(table)
                continue
            start = self._tokens.pop().start()
            is_in_an_array = self._skip("[")
            keys = self._keys_until("]")
            end = self._tokens.pop().end()
            self._skip("]")
            table = TomlValue() if is_in_an_array else _table_at(top, keys)  # no array of tables holds requirements
            table.span, table.has_header = (start, end), True
        return top

    def _keys_until(self, end: str) -> list[str]:
        start = self._tokens[-1].start()
        while not self._next_is(end):
            self._tokens.pop()
        nested = tomllib.loads(f"{self._text[start : self._tokens[-1].start()]} = 0")
        keys = []
        while nested:
            key, nested = nested.popitem()
            keys.append(key)
        return keys

    def _pair(self, table: TomlValue) -> TomlValue:
        key_start = self._tokens[-1].start()
        *parents, key = self._keys_until("=")
        self._tokens.pop()
        value = _table_at(table, parents).keys[key] = self._value()
        value.key_start = key_start
        return value

    def _value(self) -> TomlValue:
        first = self._tokens.pop()
        value = TomlValue(first.span())
        if first[0][0] in "\"'":
            value.string = tomllib.loads(f"value = {first[0]}")["value"]
        elif first[0] in ("[", "{"):
            value.items = [] if first[0] == "[" else None
            while not self._next_is("]") and not self._next_is("}"):
                if value.items is None:
                    self._pair(value)
                else:
                    value.items.append(self._value())
                self._skip(",")
            value.span = (first.start(), self._tokens.pop().end())
        elif re.match(r" \d\d:", self._text[first.end() : first.end() + 4]):  # a date, a space and a time
            value.span = (first.start(), self._tokens.pop().end())
        return value


def _table_at(table: TomlValue, keys: list[str]) -> TomlValue:
    for key in keys:
        table = table.keys.setdefault(key, TomlValue())
    return table
