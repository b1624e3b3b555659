"""Changes to ranges of a text, which all refer to the text as it was."""

from collections.abc import Iterable
from typing import NamedTuple


class Splice(NamedTuple):
    """New text for the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


def in_order(splices: Iterable[Splice]) -> list[Splice]:
    """Sorts splices, and leaves out each that lies in a range which another replaces."""
    ordered: list[Splice] = []
    for splice in sorted(splices, key=lambda splice: (splice.start, splice.end > splice.start, -splice.end)):
        if not ordered or splice.start >= ordered[-1].end:
            ordered.append(splice)
    return ordered


def spliced(text: str, splices: Iterable[Splice], start: int = 0, end: int | None = None) -> str:
    """Returns a range of a text, with the splices that lie inside it."""
    end = len(text) if end is None else end
    parts = []
    for splice in in_order(splice for splice in splices if start <= splice.start and splice.end <= end):
        parts += [text[start : splice.start], splice.text]
        start = splice.end
    return "".join([*parts, text[start:end]])
