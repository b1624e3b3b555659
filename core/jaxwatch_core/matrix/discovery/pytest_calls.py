"""Reads the calls of pytest in a shell script: which paths each is given, and which options choose its tests.

Coverage, parallelism and reporting are plumbing of the project's own CI, and are dropped.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxwatch_core.matrix.discovery.scripts import Script
from jaxwatch_core.matrix.discovery.shell import ROOT, UNKNOWN, Command, assignments_among, commands_in
from jaxwatch_core.matrix.discovery.variables import variables_for_tests
from jaxwatch_core.model.pytest_options import DOCTESTS, takes_a_value

Option = tuple[str, ...]  # such as ("-m", "not slow") or ("--doctest-modules",)
PATH_OPTIONS = ("--ignore", "--ignore-glob", "--deselect")
_KEPT_WITH_A_VALUE = (*PATH_OPTIONS, "-k", "-m", "--import-mode")
_FLAGS = (DOCTESTS, "--pyargs", "--verbose", "--quiet", "--exitfirst", "--strict-markers", "--disable-warnings")
# With one of these, the call runs something other than the tests.
_OTHER_WORK = re.compile(r"--(co|collect-only|version|help|nbmake|nbval.*|benchmark-(only|enable)|codspeed|lf)")
_INSTALLERS = {"install", "add", "uninstall", "echo", "printf", "which", "show", "grep", "freeze"}


@dataclass(frozen=True)
class PytestCall:
    """One call of pytest. Its paths are relative to the project's root, and none means wherever pytest looks."""

    paths: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    modules: tuple[str, ...] = ()  # given with --pyargs
    may_have_no_paths: bool = False  # each follows some plugin's option, and may be only that option's value
    variables: Mapping[str, str] = field(default_factory=dict)


def pytest_calls(script: Script) -> Iterator[PytestCall]:
    """Yields the calls in a script. One whose paths cannot be told is left out."""
    for command in commands_in(script.text, script.variables):
        position = _position_of_pytest(command.words)
        if position is not None and (call := _read_call(command.words[position + 1 :], command)):
            of_the_wrapper = assignments_among(command.words[:position])  # as in `env NAME=1 pytest`
            variables = variables_for_tests(replace(command, variables={**command.variables, **of_the_wrapper}))
            yield replace(call, variables=variables)


def _position_of_pytest(words: Sequence[str]) -> int | None:
    """Returns where `pytest` stands in a command that runs it, under whatever wrapper, such as `uv run`."""
    for position, word in enumerate(words):
        if word in _INSTALLERS:
            return None
        is_a_value = position > 0 and words[position - 1] in ("--with", "--group", "--extra", "-e", "-s")
        if posixpath.basename(word) in ("pytest", "py.test") and not is_a_value:
            return position
    return None


def _read_call(arguments: Sequence[str], command: Command) -> PytestCall | None:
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
            if takes_a_value(name):
                value = remaining.pop(0)
            elif name.startswith("--") and name not in _FLAGS:
                possible_values += 1
        if name == DOCTESTS:
            options.append((name,))
        elif name in _KEPT_WITH_A_VALUE and value and UNKNOWN not in value:
            options.append((name, command.from_root(value) if name in PATH_OPTIONS else value))
    known = [word for word in positional if UNKNOWN not in word]
    if positional and not known:
        return None
    if "--pyargs" in arguments:
        return PytestCall(options=tuple(options), modules=tuple(known))
    paths = [command.from_root(path) for path in known or ["."]]
    may_have_no_paths = command.folder == ROOT and possible_values == len(positional)
    return PytestCall(() if paths == ["."] else tuple(paths), tuple(options), may_have_no_paths=may_have_no_paths)


def _name_and_value(option: str) -> tuple[str, str | None]:
    """Splits `--ignore=docs` and `-n4`. The value is None if it is not in the same word."""
    if option.startswith("--"):
        name, separator, value = option.partition("=")
        return name, value if separator else None
    return option[:2], option[2:].removeprefix("=") or None
