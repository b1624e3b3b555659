"""The command that runs a job's tests."""

import posixpath
import shlex
from itertools import pairwise

from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.search.reproduction.shell import as_last_command, command

_PYTEST = "python -m pytest"


def ids_of(task: SuiteTask) -> list[str]:
    """Returns the tests that a job ran, or none if it ran its whole suite or a shard of that."""
    return task.only.ids or list(task.part.tests if task.part else ())


def can_select(recipe: Recipe, ids: list[str]) -> bool:
    """Whether a command can run these tests alone.

    A script takes no ids. Nor can pytest find an installed test by its id, or one with an address in its id.
    """
    if recipe.run or "--pyargs" in recipe.pytest or any("0x" in test for test in ids):
        return False
    return _words(recipe.pytest) is not None


def _words(arguments: str) -> list[str] | None:
    """Splits a suite's arguments, unless only a shell can tell what they stand for."""
    try:
        return None if "$" in arguments or "`" in arguments else shlex.split(arguments)
    except ValueError:
        return None


def run_tests(task: SuiteTask) -> list[str]:
    """Returns the commands, for the suite's `workdir`, that run the job's tests, or else its whole suite."""
    recipe, ids = task.recipe, ids_of(task)
    given = task.part.arguments if task.part else ()
    if ids and can_select(recipe, ids):
        tests = [_from_workdir(test, recipe) for test in ids]
        return [command(_PYTEST, [*_options_among(_words(recipe.pytest) or [], tests), *tests, *given])]
    whole = f"{_PYTEST} --continue-on-collection-errors {recipe.pytest} {shlex.join(given)}"
    last = as_last_command(recipe.run or whole.strip())
    if recipe.script and recipe.script.notebook:
        # jaxwatch has a runner of its own, under which a notebook installs nothing either.
        return ["uv pip install --quiet nbclient ipykernel; export PIP_DRY_RUN=1", last]
    return [last]


def _options_among(arguments: list[str], tests: list[str]) -> list[str]:
    """Returns a suite's arguments without its paths, from which pytest would collect more than these tests.

    Only pytest knows which options take a value. So a word after an option is kept, unless it holds one of the tests.
    """
    holders = {".", *tests, *(holder for test in tests for holder in containers(test))}

    def is_a_path(previous: str, argument: str) -> bool:
        may_be_a_value = previous.startswith("-") and "=" not in previous
        is_a_holder = posixpath.normpath(argument) in holders and previous not in ("-k", "-m")
        return not argument.startswith("-") and (is_a_holder or not may_be_a_value)

    return [argument for previous, argument in pairwise(["", *arguments]) if not is_a_path(previous, argument)]


def _from_workdir(test: str, recipe: Recipe) -> str:
    path, colons, name = test.partition("::")
    relative = posixpath.relpath(f"/{path}", f"/{recipe.workdir}")
    # pytest would take these for an option, and for a file of arguments.
    return f"{'./' if relative.startswith(('-', '@')) else ''}{relative}{colons}{name}"
