"""Works out pytest's arguments for a first matrix, from how the project itself runs its tests."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain

from jaxwatch_core.matrix.discovery.pytest_calls import PATH_OPTIONS, Option, PytestCall, pytest_calls
from jaxwatch_core.matrix.discovery.scripts import scripts_in
from jaxwatch_core.matrix.discovery.shell import UNKNOWN, commands_in
from jaxwatch_core.matrix.discovery.variables import shared_variables, variables_for_tests
from jaxwatch_core.model.pytest_options import DOCTESTS, USUAL_TEST_FILES, is_test_file

_USUAL_FOLDERS = ("tests", "test")


@dataclass(frozen=True)
class ProjectLayout:
    """A project's Python files, and what its configuration of pytest says about them."""

    python_files: Sequence[str]  # relative to the root
    test_patterns: Sequence[str] = USUAL_TEST_FILES
    testpaths: Sequence[str] = ()
    configuration: str = ""  # the name of the file that has these settings

    @cached_property
    def test_files(self) -> list[str]:
        return [file for file in self.python_files if is_test_file(file, self.test_patterns)]

    def has_python(self, path: str) -> bool:
        """Whether a file, a test's id, a folder or a pattern stands for any Python file of the project."""
        return any(_is_within(file, path) for file in self.python_files)

    def has_tests(self, path: str) -> bool:
        """Whether pytest would look for tests there. It does so in any file that it is given by name."""
        is_a_file = path.partition("::")[0].endswith(".py") and self.has_python(path)
        return is_a_file or any(_is_within(file, path) for file in self.test_files)


@dataclass(frozen=True)
class StarterSuite:
    """The arguments for pytest, as a shell would read them, and the file that they come from."""

    arguments: str = ""
    origin: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    unsettled: Sequence[str] = ()  # variables that are computed, or that only some of the calls set


def _is_within(path: str, outer: str) -> bool:
    """Whether a path is the outer one or lies inside it. `outer` may be a pattern, and either a test's id."""
    if path == outer or outer == "." or path.startswith((f"{outer}/", f"{outer}::")):
        return True
    outer = outer.partition("::")[0] if "::" not in path else outer
    return fnmatchcase(path, outer) or fnmatchcase(path, f"{outer}/*")


def choose_suite(layout: ProjectLayout, script_files: Mapping[str, bytes]) -> StarterSuite:
    """Returns the arguments and the variables with which pytest runs the tests that the project itself runs.

    pytest's own `testpaths` count first, then the first of `script_files` that calls pytest on some tests, and then a
    folder with a usual name.
    """
    origin, call = _first_call(layout, script_files)
    variables = shared_variables(list(_variables_in_ci(layout, script_files, origin)))
    variables |= call.variables if call else {}
    env = {name: value for name, value in variables.items() if value != UNKNOWN}
    return replace(_arguments_of(layout, origin, call), env=env, unsettled=sorted(variables.keys() - env.keys()))


def _variables_in_ci(
    layout: ProjectLayout, script_files: Mapping[str, bytes], origin: str
) -> Iterator[Mapping[str, str]]:
    """Yields the variables of each command with which the CI runs the tests, if their call is from a task runner."""
    if _is_of_ci(origin):
        return
    for path in filter(_is_of_ci, script_files):
        for script in chain.from_iterable(scripts_in(path, script_files[path])):
            yield from (call.variables for call in pytest_calls(script) if _in_project(call, layout))
            for command in commands_in(script.text, script.variables):
                if _starts_the_tests(command.words, origin):
                    yield variables_for_tests(command)


def _is_of_ci(path: str) -> bool:
    return path.startswith((".github/", ".gitlab-ci"))


def _starts_the_tests(words: Sequence[str], origin: str) -> bool:
    """Whether a command runs the tests through the file `origin`, as `make test` and `bash test.sh` do."""
    if origin.endswith(".sh"):
        return words[0] != "chmod" and origin in map(posixpath.normpath, words)
    runners = {"make", "nox", "hatch", "pdm", "poe", "pixi"}  # tox passes no variable on
    return bool(runners.intersection(words)) and bool({"test", "tests"}.intersection(words))


def _arguments_of(layout: ProjectLayout, origin: str, call: PytestCall | None) -> StarterSuite:
    """Returns a suite with the arguments of the call that `origin` has, unless `testpaths` say otherwise."""
    testpaths = [path for path in map(posixpath.normpath, layout.testpaths) if layout.has_python(path)]
    if testpaths:
        runs_the_same = call is not None and set(call.paths) in (set(), set(testpaths))
        if call and runs_the_same and call.options:
            origins = dict.fromkeys([layout.configuration, origin])
            return StarterSuite(_as_arguments(replace(call, paths=())), " and ".join(origins))
        return StarterSuite("", layout.configuration)
    if call:
        return StarterSuite(_as_arguments(call), origin)
    return StarterSuite(next((folder for folder in _USUAL_FOLDERS if layout.has_tests(folder)), ""))


def _first_call(layout: ProjectLayout, script_files: Mapping[str, bytes]) -> tuple[str, PytestCall | None]:
    """Returns the first file that runs tests, and one call that runs them all. All workflows count as one file."""
    in_workflows: dict[str, list[PytestCall]] = {}
    for path, content in script_files.items():
        for scripts in scripts_in(path, content):
            found = (_in_project(call, layout) for script in scripts for call in pytest_calls(script))
            calls = [call for call in found if call]
            if calls and path.startswith(".github/"):
                in_workflows[path] = calls
            elif calls:
                return path, _merged(calls)
    if not in_workflows:
        return "", None
    origin = next(iter(in_workflows)) if len(in_workflows) == 1 else ".github/workflows"
    return origin, _merged([call for calls in in_workflows.values() for call in calls])


def _in_project(call: PytestCall, layout: ProjectLayout) -> PytestCall | None:
    """Returns the call with only the paths that this project has, or None if it runs none of the project's tests."""
    folders = [f"{top}{module.replace('.', '/')}" for module in call.modules for top in ("", "src/")]
    given = [*call.paths, *folders]
    if call.may_have_no_paths and not any(map(layout.has_tests, given)):
        given = []
    if not any(map(layout.has_tests, given or ["."])):
        return None
    is_wanted = layout.has_python if (DOCTESTS,) in call.options else layout.has_tests
    options = [option for option in call.options if option[0] not in PATH_OPTIONS or layout.has_python(option[1])]
    return PytestCall(tuple(filter(is_wanted, given)), tuple(options), variables=call.variables)


def _merged(calls: Sequence[PytestCall]) -> PytestCall:
    """Returns one call that runs what these do together, and as little else as their options can tell."""
    paths = list(dict.fromkeys(path for call in calls for path in call.paths or ["."]))
    outermost = [path for path in paths if not any(_contains(outer, path) for outer in paths)]
    options = dict.fromkeys(option for call in calls for option in call.options)
    kept = [option for option in options if _holds_in_all(option, calls)]
    merged = PytestCall(() if "." in outermost else tuple(outermost), tuple(kept))
    for call in calls:
        # All the tests are known to pass with the variables of a call that runs them all.
        if set(call.paths) == set(merged.paths) and set(call.options) <= set(merged.options):
            return replace(merged, variables=call.variables)
    return replace(merged, variables=shared_variables([call.variables for call in calls]))


def _contains(outer: str, path: str) -> bool:
    return outer != path and "::" not in outer and _is_within(path, outer)


def _holds_in_all(option: Option, calls: Iterable[PytestCall]) -> bool:
    """Whether every call has an option or, for one that leaves a path out, does not go near that path."""

    def is_out_of_reach(call: PytestCall) -> bool:
        if option[0] not in PATH_OPTIONS:
            return False
        return not any(_is_within(option[1], path) or _is_within(path, option[1]) for path in call.paths or ["."])

    return all(option in call.options or is_out_of_reach(call) for call in calls)


def _as_arguments(call: PytestCall) -> str:
    # A plain pattern stays unquoted, since the shell has to expand it.
    words = [path if re.fullmatch(r"\w[\w./*?-]*", path) else shlex.quote(path) for path in call.paths]
    for option in call.options:
        is_long = option[0].startswith("--")
        words.append(shlex.quote("=".join(option)) if is_long else shlex.join(option))
    return " ".join(words)
