"""Finds secrets in text, whole or in pieces, and hides them.

Tracebacks seldom show a secret as it was set: they escape it, wrap it and cut it short. So a piece is hidden too, if it
is long enough not to be there by chance, or stands where something was cut.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from jaxwatch_core.redaction.secret_parts import SecretParts, base64_spellings, is_ordinary, spellings

HIDDEN = "***"
Span = tuple[int, int]

_PIECE = 8  # the shortest piece that is hidden wherever it is
_ORDINARY_PIECE = 20  # the same, for one that reads as words
_PIECE_AT_A_CUT, _WORD_AT_A_CUT = 4, 3
# Every piece holds a seed at a multiple of the stride, so a search need look only there.
_SEED, _STRIDE = 5, 4
_KEY = re.compile(r"[^\W_]{20,}")  # no piece of so long a run is a word, whatever it looks like
_COLOR = r"\x1b\[[0-9;]*m"
_CUT = re.compile(
    r"\.\.\.+"  # pytest, reprlib and pandas
    r"|\[\d+ chars\]"  # unittest
    r"|\n?\[… [\d,]+ \w+ left out …\]\n?|…\n?| \(and [\d,]+ more\)|── "  # jaxwatch
    rf"""|['"](?:{_COLOR})*\n(?:[E +-]|{_COLOR})*b['"]"""  # pprint, which wraps long bytes anywhere
)
# A text at least so long may have lost its end, or its start, to one of jaxwatch's limits.
_MAY_LACK_END, _MAY_LACK_START = 200, 2000
_ESCAPE_AT_END = re.compile(r"(\\[nrt]|%[0-9A-F]{2})\Z")
_BASIC_AUTH = re.compile(r"Basic ([A-Za-z0-9+/]{6,}=*)")
_USERINFO = re.compile(r"://(?!git@)[^\s/'\"\\]+@")
_LONGEST_HELD_WORD = 4096


def _is_word_character(character: str) -> bool:
    return character.isalnum() or character == "_"


def _starts_word(text: str, position: int) -> bool:
    before = text[max(position - 3, 0) : position]
    return not _is_word_character(before[-1:]) or bool(_ESCAPE_AT_END.search(before))


def _ends_word(text: str, position: int) -> bool:
    return not _is_word_character(text[position : position + 1])


def _windows(texts: Iterable[str], size: int) -> set[str]:
    return {text[start : start + size] for text in texts for start in range(len(text) - size + 1)}


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


class Redactor:
    """Hides a fixed set of secrets in any text. It is slow to make, and fast to use."""

    def __init__(self, secrets: Iterable[str]) -> None:
        secrets, parts = {secret.strip() for secret in secrets}, SecretParts()
        for secret in secrets:
            parts.add_secret(secret)
        confidential = {spelling for part in parts.confidential for spelling in spellings(part)}
        confidential |= {spelling for part in parts.confidential for spelling in base64_spellings(part)}
        self._pieces = _windows(confidential, _PIECE)
        self._seeds = _windows(confidential, _SEED)
        self._pieces_of_keys = _windows((key for text in confidential for key in _KEY.findall(text)), _PIECE)
        self._is_piece = lru_cache(10_000)("\0".join(confidential).__contains__)
        self._heads = {text[:size] for text in confidential for size in range(_PIECE_AT_A_CUT, _ORDINARY_PIECE)}
        self._tails = {text[-size:] for text in confidential for size in range(_PIECE_AT_A_CUT, _ORDINARY_PIECE)}
        # A longer confidential part is found as a piece of itself.
        literal = parts.whole | {part for part in parts.confidential if len(part) < _ORDINARY_PIECE}
        # So that a password such as `pass` spares `passed`, and `test` spares `test_model.py`.
        words = {part for part in literal if part.isalpha() and len(part) < _PIECE}
        words |= {part for part in literal - secrets if is_ordinary(part)}
        self._words = {spelling for part in words for spelling in spellings(part)}
        self._literals = self._words | {spelling for part in literal for spelling in spellings(part)}
        self._spellings = confidential | self._literals

    def redact(self, text: str) -> str:
        """Returns the text with `***` in place of each secret, each piece of one, and the login of each URL."""
        if self._spellings:
            kept, position = [], 0
            for start, end in self._spans(text):
                kept.append(text[position:start])
                position = end
            text = HIDDEN.join([*kept, text[position:]])
        return _USERINFO.sub(f"://{HIDDEN}@", text)

    def settled_length(self, text: str) -> int:
        """Returns how much of a text that is still being written can be shown, whatever comes next."""
        length = _start_of_last_word(text)
        if not self._spellings:
            return length if ":" in text[length:] else len(text)  # it may become a URL with a password
        before = text[:length]
        length = min(_unfinished(before, spelling) for spelling in self._spellings)
        recent = max(length - 2 * _LONGEST_HELD_WORD, 0)
        for start, end in reversed(self._spans(text[recent:])):
            if recent + start < length <= recent + end:
                length = _start_of_last_word(text[: recent + start])  # with the mark of a cut before it
        return length

    def _spans(self, text: str) -> list[Span]:
        """Returns the parts of a text that must be hidden, in order and without overlaps."""
        found = [*self._whole_parts(text), *self._basic_logins(text), *self._pieces_at_ends(text)]
        found += [(start, end) for start, end in self._long_pieces(text) if self._gives_away(text[start:end])]
        for cut in _CUT.finditer(text):
            found += self._pieces_beside(text, *cut.span())
        return _merged(found)

    def _whole_parts(self, text: str) -> Iterator[Span]:
        for literal in [literal for literal in self._literals if literal in text]:
            start = -1
            while (start := text.find(literal, start + 1)) >= 0:
                end = start + len(literal)
                if literal not in self._words or (_starts_word(text, start) and _ends_word(text, end)):
                    yield start, end

    def _basic_logins(self, text: str) -> Iterator[Span]:
        """Yields each HTTP Basic login that holds a secret once it is decoded."""
        for header in _BASIC_AUTH.finditer(text):
            with suppress(ValueError):
                login = base64.b64decode(header[1]).decode()
                if any(self._whole_parts(login)) or self._long_pieces(login):
                    yield header.span(1)

    def _long_pieces(self, text: str) -> list[Span]:
        """Returns the runs of text in which every 8 characters also occur in a secret."""
        seeds, pieces = self._seeds, self._pieces
        hits = [start for start in range(0, len(text), _STRIDE) if text[start : start + _SEED] in seeds]
        if not hits:
            return []
        starts = (start for hit in hits for start in range(max(hit - _STRIDE + 1, 0), hit + 1))
        return _merged((start, start + _PIECE) for start in starts if text[start : start + _PIECE] in pieces)

    def _gives_away(self, piece: str) -> bool:
        """Whether a piece is too long or too unusual to be in the text by chance."""
        if len(piece) >= _ORDINARY_PIECE or not is_ordinary(piece):
            return True
        return any(len(set(window)) > 2 for window in _windows([piece], _PIECE) & self._pieces_of_keys)

    def _pieces_beside(self, text: str, cut_start: int, cut_end: int) -> Iterator[Span]:
        """Yields the short pieces of a secret on either side of a mark such as `...`."""
        for start in range(cut_start - _WORD_AT_A_CUT, max(cut_start - _ORDINARY_PIECE, -1), -1):
            if not self._is_piece(text[start:cut_start]):
                break
            if cut_start - start >= _PIECE_AT_A_CUT or _starts_word(text, start):
                yield start, cut_start
        for end in range(cut_end + _WORD_AT_A_CUT, min(cut_end + _ORDINARY_PIECE, len(text) + 1)):
            if not self._is_piece(text[cut_end:end]):
                break
            if end - cut_end >= _PIECE_AT_A_CUT or _ends_word(text, end):
                yield cut_end, end

    def _pieces_at_ends(self, text: str) -> Iterator[Span]:
        """Yields the pieces of a secret that one of jaxwatch's limits left at the start or the end of a text."""
        sizes = range(_PIECE_AT_A_CUT, _ORDINARY_PIECE)
        if len(text) >= _MAY_LACK_END:
            yield from ((len(text) - size, len(text)) for size in sizes if text[-size:] in self._heads)
        if len(text) >= _MAY_LACK_START:
            yield from ((0, size) for size in sizes if text[:size] in self._tails)


def _start_of_last_word(text: str) -> int:
    end = text[-_LONGEST_HELD_WORD:]
    return len(text) if not end or end[-1].isspace() else len(text) - len(end.rsplit(None, 1)[-1])


def _unfinished(text: str, spelling: str) -> int:
    """Returns the position from which the text could go on to become this spelling, or else its length."""
    start = max(len(text) - len(spelling), -1)
    while (start := text.find(spelling[0], start + 1)) >= 0:
        if spelling.startswith(text[start:]):
            return start
    return len(text)
