"""Reads the simple commands of a shell script, each with its folder and its variables. Nothing is run."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

UNKNOWN = "\x00"  # stands for a value that the file does not plainly give; no path or option has this character
ROOT = "/<root>"  # stands for the project's folder, so that paths can be joined and normalised
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\{(\w+|[@*])(?::?-([^{}]*))?\}|(\w+|[@*]))")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`")


@dataclass(frozen=True)
class Command:
    """One simple command, without the assignments before it."""

    words: Sequence[str]
    folder: str
    variables: Mapping[str, str]  # those that the script exports to it

    def from_root(self, path: str) -> str:
        """Returns a path as seen from the project's root. One outside the project comes back absolute."""
        whole = posixpath.normpath(posixpath.join(self.folder, path))
        return "." if whole == ROOT else whole.removeprefix(f"{ROOT}/")


def assignments_among(words: Sequence[str]) -> dict[str, str]:
    """Returns the values of the words that have the form NAME=VALUE."""
    return {found[1]: found[2] for found in map(_ASSIGNMENT.fullmatch, words) if found}


def commands_in(script: str, inherited: Mapping[str, str]) -> Iterator[Command]:
    """Yields the commands of a script that starts in the project's root, with the `inherited` variables exported."""
    values = dict.fromkeys(("PROJECT_ROOT", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"), ROOT) | {"@": "", "*": ""}
    for name, value in inherited.items():
        values[name] = _expanded(value, values)
    exported, folder = dict.fromkeys(inherited), ROOT
    for line in script.replace("\\\n", " ").split("\n"):
        for words in _simple_commands(_expanded(re.sub(r"\s\d(?=[<>])", " ", line), values)):  # without the 2 of 2>&1
            start = next((place for place, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word)), len(words))
            match words[start:]:
                case [] | ["readonly" | "local", *_]:
                    values |= assignments_among(words)
                case ["export", *arguments]:
                    values |= assignments_among(arguments)
                    exported |= dict.fromkeys(argument.partition("=")[0] for argument in arguments)
                case ["unset", *names]:
                    values = {name: value for name, value in values.items() if name not in names}
                case ["cd" | "pushd", target, *_]:
                    # An unknown folder is mostly the root, as in `cd "$(dirname "$0")"`. If not, no path is found.
                    folder = ROOT if UNKNOWN in target else posixpath.normpath(posixpath.join(folder, target))
                case ["popd", *_]:
                    folder = ROOT
                case command:
                    variables = {name: values[name] for name in exported if name in values}
                    yield Command(command, folder, variables | assignments_among(words[:start]))


def _expanded(text: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        default = UNKNOWN if found[2] is None else found[2]
        known = values.get(found[1] or found[3])
        return default if known is None else known or found[2] or ""

    return _VARIABLE.sub(value, _SUBSTITUTION.sub(UNKNOWN, text))[:10_000]


def _simple_commands(line: str) -> Iterator[list[str]]:
    """Cuts a line at `&&`, `|`, `;` and redirections, and drops the words of the shell's own, such as `then`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    tokens = []
    with suppress(ValueError):  # a quote that goes on in the next line
        tokens = list(lexer)
    words: list[str] = []
    for token in (*tokens, ";"):
        if token and set(token) <= set("();<>|&"):
            if words:
                yield words
            words = []
        elif token and (words or token not in ("if", "then", "else", "do", "{", "!")):
            words.append(token)
