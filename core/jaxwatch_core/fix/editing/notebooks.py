"""Finds a notebook's code cells in its JSON, so that a splice in a cell changes no other byte of the file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jaxwatch_core.fix.editing.splices import Splice

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")
_CHARACTER = re.compile(r"(?is)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")  # as a JSON string spells it


@dataclass(frozen=True)
class CodeCell:
    """A code cell's text, and where each of its characters stands in the file."""

    number: int  # from 1, among all the notebook's cells
    text: str
    offsets: list[int]  # with one more for the end of the text
    line_break: str  # what ends one string of its list and starts the next; empty if its source is one string

    def in_the_file(self, splice: Splice, is_ascii: bool) -> Splice:
        """Turns a splice of the cell's text into one of the file."""
        lines = (json.dumps(line, ensure_ascii=is_ascii)[1:-1] for line in splice.text.split("\n"))
        return Splice(self.offsets[splice.start], self.offsets[splice.end], f"\\n{self.line_break}".join(lines))


def _values_in(text: str, start: int) -> Iterator[tuple[object, int, int]]:
    """Yields each value in the array or object at an offset, with its range. An object's keys count as values."""
    end = start + 1
    while True:
        gap = _PUNCTUATION.match(text, end)
        assert gap
        if text[gap.end()] in "]}":
            return
        value, end = _DECODER.raw_decode(text, gap.end())
        yield value, gap.end(), end


def _member(text: str, start: int, key: str) -> tuple[object, int, int]:
    values = list(_values_in(text, start))
    return {name: value for (name, _, _), value in zip(values[::2], values[1::2], strict=True)}[key]


def code_cells(text: str) -> Iterator[CodeCell]:
    """Yields the code cells of a valid notebook, but for the empty ones."""
    _, cells_start, _ = _member(text, text.index("{"), "cells")
    for number, (cell, cell_start, _) in enumerate(_values_in(text, cells_start), start=1):
        if not isinstance(cell, dict) or cell["cell_type"] != "code" or not cell["source"]:
            continue
        source, start, end = _member(text, cell_start, "source")
        strings = [(source, start, end)] if isinstance(source, str) else list(_values_in(text, start))
        offsets = [found.start() for _, at, to in strings for found in _CHARACTER.finditer(text, at + 1, to - 1)]
        line_break = "" if isinstance(source, str) else f'",{text[start + 1 : strings[0][1]] or " "}"'
        yield CodeCell(number, "".join(cell["source"]), [*offsets, strings[-1][2] - 1], line_break)
