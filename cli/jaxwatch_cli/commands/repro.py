"""`jaxwatch repro`: runs a stored job again on this machine, in the same lock, on its source or an edited one."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_cli.client import connect
from jaxwatch_cli.commands.pytest_arguments import with_paths_from_root
from jaxwatch_cli.matrix_file import load_config, located
from jaxwatch_cli.output.console import say
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.default_index import default_index
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Source
from jaxwatch_core.model.results import Status, exit_code
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import as_suite_result
from jaxwatch_core.protocol.tasks import SuitePart, SuiteTask, TestSelection
from jaxwatch_core.redaction.credentials import Credentials, redact
from jaxwatch_core.search.reproduction.steps import repro_script
from jaxwatch_core.views.runs import JobView
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.tasks.run_suite import SuiteRun, installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog

_SIGNS_OF_A_PROJECT = ("pyproject.toml", "setup.py", ".git")


@dataclass(frozen=True)
class Changes:
    """How the user wants a job to differ from the stored one."""

    edited: bool  # test a folder as it is now
    folder: Path | None  # that folder, if it is not the project's own
    pytest: tuple[str, ...]


def _working_tree(source: Source, changes: Changes) -> Path:
    """Returns the folder to test: the one that was named, or else the job's own, or else the current one."""
    if changes.folder:
        return changes.folder.resolve()
    if source.kind == "folder" and Path(source.location).is_dir():
        return Path(source.location)
    if not any(Path(name).exists() for name in _SIGNS_OF_A_PROJECT):
        raise UsageError(
            f"The job tested {redact(source.location)}, and this folder is no project's root. "
            "Name your copy with --source FOLDER."
        )
    return Path.cwd()


def _with_changes(task: SuiteTask, changes: Changes) -> SuiteTask:
    """Returns the task with the user's source and arguments. An edited source's revision is still to be fetched."""
    if not (changes.edited or changes.pytest):
        return task
    recipe = task.recipe
    if changes.edited:
        folder, is_distrusted = _working_tree(recipe.source, changes), not task.revision.trusted
        # A fork chose the lock's packages, so they stay in the sandbox whichever source they run with.
        source = Source(kind="folder", location=str(folder), distrusted=is_distrusted, files=recipe.source.files)
        recipe = recipe.but(source=source)
    part = task.part
    if changes.pytest:
        part = SuitePart(arguments=with_paths_from_root(changes.pytest, recipe.source.location))
    elif task.only.ids:
        part = SuitePart(tests=tuple(task.only.ids))  # unlike a probe's selection, this follows a renamed test
    # Edits and arguments move tests between shards, so all the shards run as one.
    return task.but(recipe=recipe, part=part, only=TestSelection(), shard=None, placement={})


def repro(file: Path | None, job_id: int, test: str | None, shell: bool, show: bool, changes: Changes) -> int:
    """Runs a job again, opens a shell in its environment, or prints its commands. Returns the exit code."""
    if show and changes.edited:
        raise UsageError("--print gives the steps for the job's own source. Leave out --edited and --source.")
    settings = load_settings()
    with connect(settings, file) as client:
        view = client.get(JobView, f"/jobs/{job_id}")
    if not isinstance(view.task, SuiteTask):
        raise UsageError(f"Job {job_id} ran no tests. `jaxwatch log {job_id}` shows what it did.")
    task = _with_changes(view.task.but(environment=view.lock or view.task.environment, may_reuse=False), changes)
    lock = task.environment
    if (shell or show or changes.edited) and not isinstance(lock, Lock):
        raise UsageError(f"Job {job_id} has no environment. `jaxwatch log {job_id}` shows why.")
    if shell and (task.recipe.image or not task.revision.trusted or settings.executor == "docker"):
        raise UsageError(f"Job {job_id} runs in a container, and --shell opens a shell on this machine. Leave it out.")
    if show and isinstance(lock, Lock):
        say(repro_script(task, lock))
        return 0
    # The store holds no passwords, so they come from this machine's own settings.
    if located(file).exists():
        credentials = load_config(file).server.credentials
    else:
        credentials = Credentials.found_in([default_index()])

    def echo(data: bytes) -> None:
        sys.stdout.write(strip_control_codes(data.decode()))
        sys.stdout.flush()

    log = AttemptLog(credentials.secrets, echo)
    with attempt_folder() as folder, closing(AttemptContext(folder, settings.machine(), log, credentials)) as context:
        if changes.edited:
            task = task.but(revision=fetch_revision(context, task.recipe.source, task.recipe.indexes))
            say(f"Testing {task.recipe.source.location} as it is now, in the lock of job {job_id}.")
        if shell and isinstance(lock, Lock):
            return _open_shell(context, task, lock)
        try:
            result = as_suite_result(perform(context, task))
        except DeviceFault as fault:
            raise JaxwatchError(f"A device is at fault: {fault}") from None
    if task.part:
        say("This is partial: only some of the suite's tests ran.")
    if test is None:
        return exit_code([result.status])
    failure = result.failure_of(test)
    if failure:
        say(f"{test} failed: {failure.headline}")
        return exit_code([Status.FAILED])
    if result.passes(test):
        say(f"{test} passed")
        return exit_code([Status.PASSED])
    hint = ""
    if longer := next((ran for ran in result.report.outcomes if test in ran), None):
        hint = f". --test takes a whole id, such as {longer}"
    say(f"{test} did not run{hint}")
    return exit_code([None])


def _open_shell(context: AttemptContext, task: SuiteTask, lock: Lock) -> int:
    suite = SuiteRun(
        context, task, lock, build_environment(installer_for(context, task.recipe, task.revision), task.recipe, lock)
    )
    suite.set_up()
    say(
        f"The suite's command is: {suite.command}\nThis copy of the source and its environment go when the shell exits."
    )
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's
    variables = suite.variables | {"TERM": os.environ.get("TERM", "dumb"), "PS1": "(jaxwatch) $ "}
    # The user's start-up files could put another Python first on the path.
    return subprocess.call(["bash", "--norc"], cwd=suite.workdir, env=variables)
