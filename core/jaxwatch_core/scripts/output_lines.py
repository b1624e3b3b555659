"""Splits what a script printed into lines and tokens, without what only formatting decides.

`DeviceArray([1., 2.],` and an indented `dtype=float32)` below it are one line, with the same tokens as
`Array([1., 2.], dtype=float32)`.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

_NUMBER = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_TOKEN = re.compile(
    "|".join(
        [
            # The name of an array's or a scalar's type, and what only some releases add to its repr.
            r"(?P<formatting>\b[A-Za-z_][\w.]*(?=\((?:[-\[\d]|nan|inf|True|False))|\bnp\.(?=True_|False_)"
            r"|weak_type=True|(?<=\], )shape=\([\d, ]*\)|[(),])",
            # A date, a time of day, an address, a temporary path or a version.
            rf"(?P<volatile>\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?)?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
            r"""|(?<=\bat )0x[0-9a-fA-F]+|(?<![\w.])/tmp/[^\s'",)\]]*|\bv?\d+\.\d+\.\d+[\w.+]*)""",
            r"(?P<id>\b(?=[\da-f-]*[a-df])[\da-f][\da-f-]{7,}\b)",
            rf"(?P<duration>{_NUMBER} ?(?:[nuµμm]?s|secs?|seconds?|mins?|it/s|s/it)\b)",
            rf"(?P<number>(?:(?<![\w.])[-+])?(?:{_NUMBER}|\b(?i:nan|inf(?:inity)?)\b))",
            r"(?P<word>\w+|\S)",
        ]
    )
)
_IS_ABOUT_TIME = re.compile(
    r"\b(?:took|elapsed|wall|per loop|runtime|(?:done|finished|completed|compiled|passed|ran.*) in)\b|it/s|s/it"
    r"|(?:^|[|,;(]\s*|\b(?:cpu|compil\w+|run|execution|total|step|epoch|train\w*|jit)[ _])times?\b",
    re.IGNORECASE,
)
# What `jax.print_environment_info()` and `%timeit` print. Which of those lines there are depends on the release.
_IS_ABOUT_THE_MACHINE = re.compile(
    r"(?:jax|jaxlib|numpy|python): +\d+\.\d+\.\d|jax\.devices \(|device info: |process_count: |platform: uname_result"
    r"|(?:JAX_PLATFORMS|XLA_FLAGS)=|.* per loop \(mean ± "
)


class Kind(Enum):
    """How a token is compared."""

    WORD = auto()  # as text
    NUMBER = auto()  # within the tolerance
    VOLATILE = auto()  # not at all


class Token(NamedTuple):
    text: str
    kind: Kind
    start: int  # in its line


@dataclass(frozen=True)
class Line:
    """One line of output, or several that were wrapped from one."""

    text: str
    tokens: tuple[Token, ...]

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """The line without its values, by which the same line is found in another run."""
        return tuple(token.text for token in self.tokens if token.kind is Kind.WORD)

    @property
    def has_a_number(self) -> bool:
        return any(token.kind is Kind.NUMBER for token in self.tokens)


@lru_cache(8)
def lines_of(output: str) -> tuple[Line, ...]:
    """Returns the lines of an output that say something about the script's results."""
    texts = (text for text in _unwrapped(output) if not _IS_ABOUT_THE_MACHINE.match(text))
    return tuple(Line(text, _tokens_of(text)) for text in texts)


def _unwrapped(output: str) -> list[str]:
    """Joins each indented line to the one before it, if that one left a bracket open. Drops blank lines."""
    lines: list[list[str]] = []
    open_brackets = 0
    for text in output.splitlines():
        if not text.strip():
            continue
        if open_brackets <= 0 or not text[0].isspace():
            lines.append([])
            open_brackets = 0
        lines[-1] += text.split()
        open_brackets += sum(map(text.count, "([")) - sum(map(text.count, ")]"))
    return [" ".join(words) for words in lines]


def _tokens_of(text: str) -> tuple[Token, ...]:
    tokens = []
    is_about_time: bool | None = None
    for match in _TOKEN.finditer(text):
        if match["formatting"]:
            continue
        if match["duration"] and is_about_time is None:
            is_about_time = bool(_IS_ABOUT_TIME.search(text))
        if match["volatile"] or (match["duration"] and is_about_time):
            tokens.append(Token(match[0], Kind.VOLATILE, match.start()))
        elif match["duration"]:  # a result, such as a simulated time
            number = re.match(_NUMBER, match[0])
            assert number
            tokens.append(Token(number[0], Kind.NUMBER, match.start()))
            tokens.append(Token(match[0][number.end() :].strip(), Kind.WORD, match.start()))
        elif match["number"]:
            tokens.append(Token(match[0], Kind.NUMBER, match.start()))
        else:
            word = match[0].removesuffix("_") if match[0] in ("True_", "False_") else match[0]
            tokens.append(Token(word, Kind.WORD, match.start()))
    return tuple(tokens)
