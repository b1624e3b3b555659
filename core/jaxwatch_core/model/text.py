"""Cleans, counts and shortens the text of messages."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


_VOLATILE = re.compile(
    r"(?<![\w.])(?:/[\w.@+-]+){2,}"  # paths
    r"|\b0x[0-9a-f]+|\b(?=[0-9a-f-]*\d)[0-9a-f][0-9a-f-]{6,}\b"  # addresses and ids
    r"|(?<![\w.])[-+]?\d+(?:\.\d*)*(?:e[-+]?\d+)?\w*",  # numbers, but not the 32 of float32
    re.IGNORECASE,
)


def strip_control_codes(text: str) -> str:
    """Removes from the text of a test or a repository everything that a terminal would obey."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def normalize_message(text: str) -> str:
    """Replaces with `#` the parts of a message that change between runs: paths, addresses and numbers."""
    return re.sub(r"#(?:[\s,]+#)+", "#", " ".join(_VOLATILE.sub("#", text).split()))


def nearest(word: str, known: Iterable[str], closeness: float = 0.6) -> str | None:
    """Returns the known word that the user most likely meant, if any is close enough."""
    options = {option.lower(): option for option in known}
    close = difflib.get_close_matches(word.lower(), options, n=1, cutoff=closeness)
    return options[close[0]] if close else None


def suggest(word: str, known: Collection[str]) -> str:
    """Returns a sentence that names the nearest known word, or else lists them all."""
    if meant := nearest(word, known):
        return f"Did you mean '{meant}'?"
    return f"Expected one of: {', '.join(known)}." if known else ""


def as_sentence(text: str) -> str:
    """Ends a text, such as an error's message, with a full stop unless it has its own, so that another can follow."""
    return text if text.endswith((".", "?", "!", "…")) else f"{text}."


def count(number: int, noun: str) -> str:
    """Writes a number with its noun, as in `1 test` and `1,200 tests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def and_more(shown: int, total: int | None) -> str:
    """Returns the words that follow a list that was cut short. `total` is None if the rest were not counted."""
    return "and more" if total is None else f"and {total - shown:,} more"


def some_of(names: Sequence[str], most: int = 6) -> str:
    """Lists the first few names, as in `a, b and 3 more`."""
    listed = ", ".join(names[:most])
    return f"{listed} {and_more(most, len(names))}" if len(names) > most else listed


def clip(text: str, limit: int) -> str:
    """Shortens a text to about `limit` characters, keeping the head and the tail, where a command and its error are."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def shorten(line: str, limit: int) -> str:
    """Cuts a line to at most `limit` characters, between words if it has any, so that no version is cut in two."""
    if len(line) <= limit:
        return line
    return (line[:limit].rpartition(" ")[0] or line[: limit - 1]) + "…"


def describe_duration(seconds: float) -> str:
    """Writes a length of time for people, such as "2.5 s" or "3 min 20 s"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 100:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
