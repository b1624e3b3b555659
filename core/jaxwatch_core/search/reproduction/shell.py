"""Quotes text for commands that people paste into bash or zsh."""

import re
import shlex
from collections.abc import Iterable

_WIDTH = 100
_PLAIN_WORDS = re.compile(r"[\w./:,= -]+", re.ASCII)
_NEEDS_AN_ESCAPE = re.compile(rb"[^\w./:= \[\]-]")


def quote(word: str) -> str:
    """Quotes one word. Control characters are spelt out, since a terminal or a web page would act on them."""
    if word.replace("\n", "").isprintable():
        # zsh takes a word that starts with = for the path of a command.
        return ("''" if word.startswith("=") else "") + shlex.quote(word)
    spelt = _NEEDS_AN_ESCAPE.sub(lambda match: b"\\x%02x" % ord(match[0]), word.encode(errors="backslashreplace"))
    return f"$'{spelt.decode()}'"


def command(start: str, words: Iterable[str] = ()) -> str:
    """Returns `start`, which is jaxwatch's own text, and then the quoted words, on as many lines as they need."""
    lines = [start]
    for word in map(quote, words):
        if len(lines[-1]) + len(word) >= _WIDTH:
            lines.append(" ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def in_bash(script: str) -> str:
    """Returns a command that runs a script from the matrix as a worker does: in a bash of its own."""
    return f"bash -eo pipefail -c {quote(script)}"


def as_last_command(script: str) -> str:
    """Does what `in_bash` does, but leaves a few plain words as they are, since no later command could be affected."""
    return script if _PLAIN_WORDS.fullmatch(script) else in_bash(script)
