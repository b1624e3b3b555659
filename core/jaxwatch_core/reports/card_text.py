"""The text of a card, as rows of typed pieces that carry no markup.

The terminal, Markdown and HTML each have one formatter for these types. A piece's kind tells the formatter what the
text is, so that the formatter can escape, colour and link it in its own way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from jaxwatch_core.model.text import and_more


class PieceKind(StrEnum):
    """What a piece of text is. Only `WORDS` and `JOB` are jaxwatch's own: any other may hold a user's text."""

    WORDS = "words"
    JOB = "job"  # a mention of the job `Piece.job`
    NAME = "name"  # of a package, a version, a file or the like
    PROSE = "prose"  # a sentence that may quote a test or a repository
    ERROR = "error"
    TEST = "test"  # a test's id
    COMMIT = "commit"  # a commit's id, which links to `Piece.url` if there is one
    LINK = "link"  # a web address, which the text spells out
    REMEDY = "remedy"  # something to copy into the project, such as a pin
    COMMAND = "command"  # the arguments of a jaxwatch command, quoted for the shell, that repeats `Piece.job`


@dataclass(frozen=True)
class Piece:
    """A stretch of text of one kind."""

    kind: PieceKind
    text: str
    job: int | None = None
    url: str | None = None


@dataclass(frozen=True)
class Line:
    """One line of a row. The `remark` says what the line does, as "fails" does after a command."""

    pieces: tuple[Piece, ...]
    remark: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class Row:
    """One labelled fact on a card."""

    label: str
    lines: tuple[Line, ...]


def pieces(*parts: Piece | str) -> tuple[Piece, ...]:
    """Makes pieces of the parts. A bare string must be jaxwatch's own words, since no output escapes those."""
    return tuple(Piece(PieceKind.WORDS, part) if isinstance(part, str) else part for part in parts)


def line(*parts: Piece | str, remark: tuple[Piece, ...] = ()) -> Line:
    return Line(pieces(*parts), remark)


def row(label: str, *lines: Line) -> Row:
    return Row(label, lines)


def name(text: object) -> Piece:
    return Piece(PieceKind.NAME, str(text))


def job(number: int) -> Piece:
    return Piece(PieceKind.JOB, f"job {number}", job=number)


def cut_short(lines: Sequence[Line], most: int) -> Sequence[Line]:
    """Returns at most `most` lines. If some are left out, the last line says how many."""
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], line(and_more(most - 1, len(lines)))]
