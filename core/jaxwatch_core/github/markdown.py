"""Writes Markdown in which whatever came from a test or a person stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from jaxwatch_core.model.text import and_more, strip_control_codes
from jaxwatch_core.reports.card_text import Line, Piece, PieceKind, Row

MARKER = "<!-- jaxwatch"  # starts the hidden first line of whatever jaxwatch writes
# GitHub counts some limits in bytes. This leaves room under all of its 65,535s.
BODY_BYTES = 60_000
_CUT = "\n\n*The rest is cut to fit GitHub's limit.*"


def one_line(text: str, limit: int) -> str:
    """Puts text on one line of at most `limit` characters, without control codes."""
    line = " ".join(strip_control_codes(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def code(text: object, limit: int = 300) -> str:
    """Puts text in a code span, where nothing is markup, a link or a mention."""
    # The zero-width space is for mail clients and bots, which read the source.
    line = one_line(str(text), limit).replace("@", "@\u200b") or " "
    longest_backticks = _longest_backticks(line)
    fence = "`" * (longest_backticks + 1)
    padding = " " if longest_backticks else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def code_block(text: str, language: str) -> str:
    """Puts whole lines in a fence that none of them can close. `document` keeps such a block whole, or drops it."""
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}{language}\n{text}{fence}"


def mention(login: str) -> str:
    """Notifies a person. Anything that is no login stays text."""
    return f"@{login}" if re.fullmatch(r"[A-Za-z0-9][\w-]*", login) else code(login)


def link(markdown: str, url: str | None) -> str:
    """Links Markdown to `url`, unless there is none, or it has a character that could end the link early."""
    if url and not re.search(r"[\s<>]", url):
        return f"[{markdown}](<{url}>)"
    return markdown


def comma_list(items: Sequence[str], most: int) -> str:
    """Joins the first `most` items, and counts the rest."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} {and_more(most, len(items))}"


def code_list(names: Iterable[object], most: int = 20) -> str:
    """Joins the first `most` different names, each in a code span, and counts the rest."""
    return comma_list([code(name, 150) for name in dict.fromkeys(names)], most)


def paragraphs(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from ("", text)


def section(heading: str, lines: Iterable[str]) -> list[str]:
    """Puts a heading over some lines. With no lines, the heading is left out too."""
    body = list(lines)
    return ["", f"#### {heading}", *body] if body else []


def document(lines: Iterable[str], limit: int = BODY_BYTES) -> str:
    """Joins lines into at most `limit` bytes. It cuts between lines, so that no code span is left open."""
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
        case PieceKind.LINK:
            return link(code(piece.text), piece.text)
        case PieceKind.COMMAND:
            return code(f"jaxwatch {piece.text}", 1000)
    assert_never(piece.kind)
