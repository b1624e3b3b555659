"""Fits tables and cards into a width. Lines break only between words, and never inside what people copy."""

import re
from collections.abc import Sequence

from rich.style import Style
from rich.text import Text

UNBROKEN = Style(meta={"unbroken": True})  # for a command or a requirement, which must be copied whole
GAP = "  "
Row = Sequence[Text]
# A glyph or an arrow stays with the word after it, and a version with its package.
_WORD = re.compile(r"(?:[^\w\s] )?\S+(?: \d+\.\d\S*)?")
_QUOTED_COMMAND = re.compile(r"`[^`]{1,200}`")


def _words(line: Text) -> list[tuple[int, int]]:
    """Returns the start and the end of each piece of a line that must stay together."""
    unbroken = [(span.start, span.end) for span in line.spans if span.style == UNBROKEN]
    unbroken += [match.span() for match in _QUOTED_COMMAND.finditer(line.plain)]
    words: list[tuple[int, int]] = []
    for match in _WORD.finditer(line.plain):
        start, end = match.span()
        if words and any(first < words[-1][1] and start < last for first, last in unbroken):
            start, _ = words.pop()
        words.append((start, end))
    return words


def narrowest(text: Text) -> int:
    """Returns the least width to which a text can be wrapped."""
    return max((line[start:end].cell_len for line in text.split() for start, end in _words(line)), default=0)


def widest(text: Text) -> int:
    return max((line.cell_len for line in text.split()), default=0)


def wrap(text: Text, width: int) -> list[Text]:
    """Breaks a text into lines. A piece that is wider than `width` gets a line of its own, and sticks out."""
    wrapped = []
    for line in text.split(allow_blank=True):
        line_start = line_end = 0
        for start, end in _words(line):
            if line_end and line[line_start:end].cell_len > width:
                wrapped.append(line[line_start:line_end])
                line_start = start
            line_end = end
        wrapped.append(line[line_start:])
    return wrapped


def column_widths(rows: Sequence[Row], width: int | None) -> list[int] | None:
    """Returns the widths at which the columns fit, taken from the widest first. Returns None if they cannot fit."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(widest, column)) for column in columns]
    excess = 0 if width is None else sum(widths) + len(GAP) * (len(columns) - 1) - width
    if excess <= 0:
        return widths
    least = [max(map(narrowest, column)) for column in columns]
    for _ in range(excess):
        shrinkable = [position for position in range(len(columns)) if widths[position] > least[position]]
        if not shrinkable:
            return None
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return widths


def row_lines(row: Row, widths: Sequence[int]) -> list[Text]:
    """Returns the lines of one row of a table, with each value wrapped in its column."""
    wrapped = [wrap(value, width) for value, width in zip(row, widths, strict=True)]
    lines = []
    for number in range(max(map(len, wrapped))):
        line = Text()
        for column, width in zip(wrapped, widths, strict=True):
            value = column[number] if number < len(column) else Text()
            line.append_text(value).append(" " * (width - value.cell_len) + GAP)
        line.rstrip()
        lines.append(line)
    return lines


def labelled_lines(rows: Sequence[tuple[Text, Text]], width: int | None) -> list[Text]:
    """Returns values beside their labels. One that cannot fit there goes under its label, from the margin."""
    label_width = max((label.cell_len for label, _ in rows), default=0)
    margin = len(GAP) + label_width + len(GAP)
    lines = []
    for label, value in rows:
        room = widest(value) if width is None else width - margin
        if narrowest(value) <= room:
            lines += [Text(GAP) + line for line in row_lines([label, value], [label_width, room])]
            continue
        assert width is not None
        if label:
            lines.append(Text(GAP) + label)
        indent = GAP * 2 if narrowest(value) <= width - len(GAP * 2) else ""
        lines += [Text(indent) + line for line in wrap(value, width - len(indent))]
    return lines
