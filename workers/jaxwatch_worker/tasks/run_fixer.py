"""Runs the user's own command, the fixer, in a copy of a project, and reviews what it changed."""

import os
import re
from functools import partial

from jaxwatch_core.fix.fixer.brief import Brief
from jaxwatch_core.fix.fixer.review import Review
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.config_files import words_of
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.pytest_options import USUAL_TEST_FILES
from jaxwatch_core.model.text import describe_duration, shorten
from jaxwatch_core.protocol.results import FixerResult
from jaxwatch_core.protocol.tasks import FixerTask, SuiteTask
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_worker.environment.create import Environment, build_environment
from jaxwatch_worker.environment.installed_copy import InstalledCopy, code_in
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.distributions import site_of
from jaxwatch_worker.source.changes import changed_texts
from jaxwatch_worker.source.checkout import check_out_project
from jaxwatch_worker.source.patching import patch_with, read_texts
from jaxwatch_worker.source.snapshots import file_digests
from jaxwatch_worker.source.tree import project_paths, pytest_settings
from jaxwatch_worker.tasks.culprit_diff import culprit_diff
from jaxwatch_worker.tasks.run_suite import SuiteRun, installer_for
from jaxwatch_worker.workspace.context import AttemptContext

_LEAST_SECONDS = 1800  # an agent needs longer than a short suite's timeout
_NAMED_AS_A_SECRET = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST_SECRET = 12


def run_fixer(context: AttemptContext, task: FixerTask) -> FixerResult:
    """Builds the failing environment, runs the command with its brief, and returns its changes with their review."""
    if not task.revision.trusted or task.recipe.source.distrusted:
        raise Unavailable("A fixer runs with your own variables and files, so it is never run on untrusted code.")
    installer = installer_for(context, task.recipe, task.revision)
    root, paths = installer.root, project_paths(installer.root)
    environment = build_environment(installer, task.recipe, task.lock)
    if environment.project:
        InstalledCopy(root, environment.project).link_to_source(paths)
    suite = SuiteRun(
        context, SuiteTask(recipe=task.recipe, revision=task.revision, environment=task.lock), task.lock, environment
    )
    context.timeout = task.recipe.timeout
    suite.set_up()  # if that fails, it is the failure to fix
    test_command = None if context.executor.image else suite.command
    brief = Brief(task, partial(_code_of, environment, paths), culprit_diff(context, task), test_command)
    built = file_digests(root)
    _run_command(context, task, environment, redact(str(brief), context.log.secrets))

    original = check_out_project(context, task.recipe.source, task.recipe.indexes, task.revision)
    new = changed_texts(context, root, built, original)
    patterns = words_of(pytest_settings(original / task.recipe.workdir, original).get("python_files"))
    review = Review(task, read_texts(original, new), new, paths, patterns or USUAL_TEST_FILES)
    return FixerResult(
        patch=patch_with(original, task.revision.patch, new),
        changed=tuple(new),
        touched_tests=review.touched_tests(),
        objections=[context.clean_text(objection) for objection in review.objections()],
    )


def _code_of(environment: Environment, paths: list[str], frame: Frame) -> str:
    """Returns the code that a frame lies in. A frame of the project's installed copy has a path in site-packages."""
    folder = environment.root if frame.path in paths and not frame.package else site_of(environment.python)
    file = (folder / frame.path).resolve()
    inside = environment.root if file.is_relative_to(environment.root) else folder  # the copy is now a link
    return code_in(inside, os.path.relpath(file, inside), frame.cell)


def _run_command(context: AttemptContext, task: FixerTask, environment: Environment, brief: str) -> None:
    """Runs the command on this machine, with the user's own variables. Raises unless it exits with 0."""
    file = context.new_folder("brief") / "brief.md"
    file.write_text(brief, encoding="utf-8")
    named_as_secrets = (value for name, value in os.environ.items() if _NAMED_AS_A_SECRET.search(name))
    context.log.secrets |= {value for value in named_as_secrets if len(value) >= _SHORTEST_SECRET}
    given = variables.for_suite(task.recipe, os.environ, trusted=True)
    if not context.executor.image:
        given = variables.activate(environment.python, task.recipe.indexes, given)
    # Python takes bytecode for current if an edit keeps the file's size and falls in the same second.
    given |= {"JAXWATCH_BRIEF": str(file), "PWD": str(environment.root), "PYTHONDONTWRITEBYTECODE": "1"}
    context.start_phase("running the fixer")
    context.log.write_line(f"$ {task.command}")
    context.timeout = max(task.recipe.timeout, _LEAST_SECONDS)
    script = f'exec <"$JAXWATCH_BRIEF"; {task.command}'
    exited = context.run(["bash", "-c", script], given, environment.root, on_host=True)
    if exited.timed_out:
        raise JaxwatchError(f"The fixer was stopped after {describe_duration(exited.seconds)}.")
    if exited.code:
        last_line = context.clean_text(exited.output).strip().rpartition("\n")[2]
        raise JaxwatchError(f"The fixer ended with {exited}" + (f": {shorten(last_line, 300)}" if last_line else "."))
