"""Reads the calls of pytest in a shell script: which paths each is given, and which options choose its tests.

Coverage, parallelism and reporting are plumbing of the project's own CI, and are dropped.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from jaxwatch_core.matrix.discovery.scripts import UNKNOWN

Option = tuple[str, ...]  # such as ("-m", "not slow") or ("--doctest-modules",)
PATH_OPTIONS = ("--ignore", "--ignore-glob", "--deselect")
DOCTESTS = "--doctest-modules"
_KEPT_WITH_A_VALUE = (*PATH_OPTIONS, "-k", "-m", "--import-mode")
# Dropped with their values, which could otherwise be taken for paths.
_DROPPED_WITH_A_VALUE = re.compile(
    r"-[cnoprW]|--(cov(-report|-config|-fail-under|-context)?|rootdir|confcutdir|basetemp|numprocesses|maxprocesses|dist"
    r"|durations(-min)?|maxfail|tb|timeout|junit-?xml|html|reruns(-delay)?|splits|group|color|capture|log-[\w-]+)"
)
_FLAGS = (DOCTESTS, "--pyargs", "--verbose", "--quiet", "--exitfirst", "--strict-markers", "--disable-warnings")
# With one of these, the call runs something other than the tests.
_OTHER_WORK = re.compile(r"--(co|collect-only|version|help|nbmake|nbval.*|benchmark-(only|enable)|codspeed|lf)")
_INSTALLERS = {"install", "add", "uninstall", "echo", "printf", "which", "show", "grep", "freeze"}
_VARIABLE = re.compile(r"\$(?:\{(\w+|[@*])(?::?-([^{}]*))?\}|(\w+|[@*]))")
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`")
_ROOT = "/<root>"  # stands for the project's folder, so that paths can be joined and normalised


@dataclass(frozen=True)
class PytestCall:
    """One call of pytest. Its paths are relative to the project's root, and none means wherever pytest looks."""

    paths: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    modules: tuple[str, ...] = ()  # given with --pyargs
    may_have_no_paths: bool = False  # each follows some plugin's option, and may be only that option's value


def pytest_calls(script: str) -> Iterator[PytestCall]:
    """Yields the calls in a script that starts in the project's root. One whose paths cannot be told is left out."""
    folder = _ROOT
    for words in _commands(script):
        if words[0] in ("cd", "pushd") and len(words) > 1:
            # An unknown folder is mostly the root, as in `cd "$(dirname "$0")"`. If not, its paths will not be found.
            folder = _ROOT if UNKNOWN in words[1] else posixpath.normpath(posixpath.join(folder, words[1]))
        elif words[0] == "popd":
            folder = _ROOT
        elif (arguments := _pytest_arguments(words)) is not None and (call := _read_call(arguments, folder)):
            yield call


def _commands(script: str) -> Iterator[list[str]]:
    """Yields the words of each simple command, with the variables filled in that the script itself sets."""
    variables = dict.fromkeys(("PROJECT_ROOT", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"), _ROOT) | {"@": "", "*": ""}
    for line in script.replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(_expanded(line, variables), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # a quote that goes on in the next line
            for words in _split_at_operators(list(lexer)):
                assignments = words[1:] if words[0] in ("export", "readonly", "local") else words
                if all(re.match(r"\w+=", word) for word in assignments):
                    variables |= dict(word.split("=", 1) for word in assignments)
                else:
                    yield words


def _expanded(line: str, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        default = UNKNOWN if found[2] is None else found[2]
        known = variables.get(found[1] or found[3])
        return default if known is None else known or found[2] or ""

    without_redirected_stderr = re.sub(r"\s\d(?=[<>])", " ", line)
    return _VARIABLE.sub(value, _SUBSTITUTION.sub(UNKNOWN, without_redirected_stderr))[:10_000]


def _split_at_operators(tokens: Sequence[str]) -> Iterator[list[str]]:
    """Cuts a line at `&&`, `|`, `;` and redirections, and drops the words of the shell's own, such as `then`."""
    words: list[str] = []
    for token in (*tokens, ";"):
        if token and set(token) <= set("();<>|&"):
            if words:
                yield words
            words = []
        elif token and (words or token not in ("if", "then", "else", "do", "{", "!")):
            words.append(token)


def _pytest_arguments(words: Sequence[str]) -> Sequence[str] | None:
    """Returns what follows `pytest` in a command that runs it, under whatever wrapper, such as `uv run`."""
    for position, word in enumerate(words):
        if word in _INSTALLERS:
            return None
        is_a_value = position > 0 and words[position - 1] in ("--with", "--group", "--extra", "-e", "-s")
        if posixpath.basename(word) in ("pytest", "py.test") and not is_a_value:
            return words[position + 1 :]
    return None


def _from_root(path: str, folder: str) -> str:
    """Returns a path as seen from the project's root. One outside the project comes back absolute."""
    whole = posixpath.normpath(posixpath.join(folder, path))
    return "." if whole == _ROOT else whole.removeprefix(f"{_ROOT}/")


def _read_call(arguments: Sequence[str], folder: str) -> PytestCall | None:
    positional: list[str] = []
    options: list[Option] = []
    remaining = list(arguments)
    possible_values = 0
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("-"):
            positional.append(word)
            continue
        name, value = _name_and_value(word)
        if _OTHER_WORK.fullmatch(name):
            return None
        if value is None and remaining and not remaining[0].startswith("-"):
            if name in _KEPT_WITH_A_VALUE or _DROPPED_WITH_A_VALUE.fullmatch(name):
                value = remaining.pop(0)
            elif name.startswith("--") and name not in _FLAGS:
                possible_values += 1
        if name == DOCTESTS:
            options.append((name,))
        elif name in _KEPT_WITH_A_VALUE and value and UNKNOWN not in value:
            options.append((name, _from_root(value, folder) if name in PATH_OPTIONS else value))
    known = [word for word in positional if UNKNOWN not in word]
    if positional and not known:
        return None
    if "--pyargs" in arguments:
        return PytestCall(options=tuple(options), modules=tuple(known))
    paths = [_from_root(path, folder) for path in known or ["."]]
    may_have_no_paths = folder == _ROOT and possible_values == len(positional)
    return PytestCall(() if paths == ["."] else tuple(paths), tuple(options), may_have_no_paths=may_have_no_paths)


def _name_and_value(option: str) -> tuple[str, str | None]:
    """Splits `--ignore=docs` and `-n4`. The value is None if it is not in the same word."""
    if option.startswith("--"):
        name, separator, value = option.partition("=")
        return name, value if separator else None
    return option[:2], option[2:].removeprefix("=") or None
