"""Puts together the commands that repeat a job, and says what they cannot do as the job did."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Cell, Revision
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.results import INSTALL, SUITE
from jaxwatch_core.model.text import some_of, strip_control_codes
from jaxwatch_core.protocol.tasks import SelectionScope, SuiteTask, TestSelection
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.search.reproduction import source
from jaxwatch_core.search.reproduction.environment import make_environment
from jaxwatch_core.search.reproduction.shell import in_bash, quote
from jaxwatch_core.search.reproduction.tests import can_select, ids_of, run_tests


def reproduce_failure(cell: Cell, revision: Revision, lock: Lock, test: str) -> Reproduction | None:
    """Returns the commands that run one failing test of a cell, as `reproduce_job` does for a job."""
    only = TestSelection() if test in (SUITE, INSTALL) else TestSelection(tests=(test,), breadth=SelectionScope.TESTS)
    return reproduce_job(SuiteTask(recipe=cell.recipe, revision=revision, environment=lock, only=only), lock)


def reproduce_job(task: SuiteTask, lock: Lock) -> Reproduction | None:
    """Returns commands for anyone who has a clone, or None if the source is in no repository and on no index.

    They run in a subshell and a temporary folder, so they change neither the reader's shell nor the clone's files.
    """
    recipe, revision = task.recipe, task.revision
    caveats = list(_caveats(task))
    if recipe.source.kind == "pypi":
        place, fetch = "in any folder", ['cd "$(mktemp -d)"', *source.published_release(recipe, revision)]
    elif revision.commit:
        place = "in the project's folder of a clone" if source.is_local(recipe) else "in a clone of the repository"
        fetch = source.from_a_clone(recipe, revision)
        if revision.dirty:
            caveats.insert(0, "The job also had uncommitted edits, which these commands lack.")
    else:
        return None
    commands = "\n".join(["( set -e", *_commands(fetch, task, lock), ")"])
    return Reproduction(commands=redact(commands), place=place, caveats=tuple(caveats))


def repro_script(task: SuiteTask, lock: Lock) -> str:
    """Returns a script that fetches the job's source from where the job did. It opens with its caveats, as comments."""
    recipe, revision = task.recipe, task.revision
    caveats = list(_caveats(task))
    if recipe.source.kind == "folder" and not revision.from_git:
        caveats.insert(0, f"The job tested this folder as it was at {revision.unpatched}.")
    comments = [f"# {' '.join(strip_control_codes(caveat).split())}" for caveat in caveats]
    return redact("\n".join([*comments, *_commands(source.from_its_location(recipe, revision), task, lock)]))


def _commands(fetch: Sequence[str], task: SuiteTask, lock: Lock) -> list[str]:
    recipe = task.recipe
    return [
        *fetch,
        *source.apply_patch(task.revision),
        *make_environment(recipe, task.revision, lock),
        *([f"cd {quote('./' + recipe.workdir)}"] if recipe.workdir != "." else []),
        *map(in_bash, recipe.setup),
        *run_tests(task),
    ]


def _caveats(task: SuiteTask) -> Iterator[str]:
    recipe, ids = task.recipe, ids_of(task)
    if not task.revision.trusted:
        yield "This runs code from a fork, with no sandbox: read it first."
    if recipe.accelerator.kind != "cpu":
        yield f"The job ran on {recipe.accelerator}."
    if recipe.image:
        yield f"The job ran in the image {recipe.image}."
    if recipe.secrets:
        yield f"Set the suite's secrets first: {', '.join(recipe.secrets)}."
    if recipe.parse_absl_flags:
        yield "The job parsed absl's flags, which plain pytest does not."
    if task.expected_output:
        yield "The job also compared what this prints with an earlier release's output."
    if ids and not recipe.script and not can_select(recipe, ids):
        yield f"This runs the whole suite. Look for {some_of(ids)}."
    elif task.shard is not None and not ids:
        yield "The job ran one shard of these tests."
