"""Markdown in which whatever came from a test or a person stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.reports.card_text import Line, Piece, PieceKind, Row

# GitHub counts some limits in bytes. This leaves room under all of its 65,535s.
BODY_BYTES = 60_000
_CUT = "\n\n*The rest is cut to fit GitHub's limit.*"


def one_line(text: str, limit: int) -> str:
    line = " ".join(strip_control_codes(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def code(text: object, limit: int = 300) -> str:
    """A code span, in which nothing is markup, a link or a mention."""
    # The zero-width space is for mail clients and bots, which read the source.
    line = one_line(str(text), limit).replace("@", "@\u200b") or " "
    fence = "`" * (max(map(len, re.findall(r"`+", line)), default=0) + 1)
    padding = " " * ("`" in line)
    return f"{fence}{padding}{line}{padding}{fence}"


def link(markdown: str, url: str | None) -> str:
    return f"[{markdown}](<{url}>)" if url and not re.search(r"[\s<>]", url) else markdown


def some(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def document(lines: Iterable[str], limit: int = BODY_BYTES) -> str:
    """Cuts between lines, so that no code span is left open."""
    kept: list[str] = []
    size = len(_CUT)
    for line in lines:
        size += len(line.encode()) + 1
        if size > limit:
            return "\n".join(kept) + _CUT
        kept.append(line)
    return "\n".join(kept)


def card_lines(rows: Iterable[Row]) -> Iterator[str]:
    """Formats a card's rows as a list, with one item for each row."""
    for row in rows:
        yield f"- {row.label}: {'; '.join(map(_format_line, row.lines))}"


def _format_line(line: Line) -> str:
    text = "".join(map(_format_piece, line.pieces))
    remark = "".join(map(_format_piece, line.remark))
    return f"{text} {remark}" if remark else text


def _format_piece(piece: Piece) -> str:
    match piece.kind:
        case PieceKind.WORDS | PieceKind.JOB:
            return piece.text
        case PieceKind.NAME | PieceKind.PROSE | PieceKind.ERROR | PieceKind.TEST | PieceKind.REMEDY:
            return code(piece.text)
        case PieceKind.COMMIT:
            return link(code(piece.text), piece.url)
        case PieceKind.COMMAND:
            return code(f"jaxwatch {piece.text}", 1000)
    assert_never(piece.kind)
