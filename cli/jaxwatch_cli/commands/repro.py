"""`jaxwatch repro`: runs a stored job again on this machine, with the same source and lock."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from jaxwatch_cli.client import connect
from jaxwatch_cli.matrix_file import load_config, located
from jaxwatch_cli.output.console import say
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.default_index import default_index
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.model.results import Status, exit_code
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import as_suite_result
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.redaction.credentials import Credentials, redact
from jaxwatch_core.views.runs import JobView
from jaxwatch_worker.environment.create import build_environment
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.tasks.run_suite import SuiteRun, installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.device_locks import DeviceFault
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog


def repro(file: Path | None, job_id: int, test: str | None, shell: bool, show: bool) -> int:
    """Runs a job again, opens a shell in its environment, or prints its commands. Returns the exit code."""
    settings = load_settings()
    with connect(settings, file) as client:
        view = client.get(JobView, f"/jobs/{job_id}")
    if not isinstance(view.task, SuiteTask):
        raise UsageError(f"Job {job_id} ran no tests. `jaxwatch log {job_id}` shows what it did.")
    task = view.task.but(environment=view.lock or view.task.environment, may_reuse=False)
    lock = task.environment
    if (shell or show) and not isinstance(lock, Lock):
        raise UsageError(f"Job {job_id} has no environment. `jaxwatch log {job_id}` shows why.")
    if shell and (task.recipe.image or not task.revision.trusted or settings.executor == "docker"):
        raise UsageError(f"Job {job_id} runs in a container, and --shell opens a shell on this machine. Leave it out.")
    if show and isinstance(lock, Lock):
        say(redact(_as_script(task, lock)))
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
        if shell and isinstance(lock, Lock):
            return _open_shell(context, task, lock)
        try:
            result = as_suite_result(perform(context, task))
        except DeviceFault as fault:
            raise JaxwatchError(f"A device is at fault: {fault}") from None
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


def _requirement_line(package: Locked, recipe: Recipe) -> str:
    url = package.url
    if package.commit and (upstream := recipe.upstream(package.name)):
        repository = Path(upstream.repo).as_uri() if upstream.repo.startswith("/") else upstream.repo
        url = f"git+{repository}@{package.commit}"
    if package.editable:
        return f"-e {url}"
    return f"{package.name} @ {url}" if url else f"{package.name}=={package.version}"


def _where_to_run(task: SuiteTask) -> str:
    """Returns the script's first line, which says what source it needs, since it fetches none itself."""
    source = task.recipe.source
    if source.kind == "pypi":
        return f"# First download and unpack the sdist of {source.location} (version {task.revision}), and go into it."
    if source.kind == "git":
        return f"# First clone {source.location}, check out {task.revision.commit}, and go into it."
    return f"# First go to {source.location}, as it was at {task.revision}."


def _note_on_selection(task: SuiteTask) -> list[str]:
    if task.only.ids is None:
        return []
    return [
        "# The job ran only the tests below. The next command runs the whole suite, with them in it.",
        *(f"#   {test}" for test in task.only.ids),
    ]


def _as_script(task: SuiteTask, lock: Lock) -> str:
    """Returns the shell commands that make the job's environment and run its suite, with uv alone."""
    recipe = task.recipe
    packages = [_requirement_line(package, recipe) for package in lock.installed]
    indexes = lock.indexes or recipe.indexes
    where = [f"--default-index={indexes.url}", *(f"--index={url}" for url in indexes.preferred)]
    where += [f"--find-links={link.replace(PROJECT_ROOT, '.')}" for link in (*indexes.find_links, *lock.find_links)]
    for_the_build = shlex.join(
        f"{package.name}=={package.version}" for package in lock.build_requirements(None) if package.version
    )
    install = f"uv pip install --no-deps {shlex.join(where)}"
    constrained = f"{install} --build-constraints <(printf '%s\\n' {for_the_build})" if for_the_build else install
    return "\n".join(
        [
            _where_to_run(task),
            f"uv venv --python {recipe.python} .repro && . .repro/bin/activate",
            f"{install} -r - <<'END'",
            *packages,
            "END",
            f"if [ -e pyproject.toml ] || [ -e setup.py ]; then {constrained} .; fi",
            *(f"export {name}={shlex.quote(value)}" for name, value in recipe.env.items() if value is not None),
            f"cd {shlex.quote(recipe.workdir)}",
            *recipe.setup,
            *_note_on_selection(task),
            recipe.run or f"python -m pytest {recipe.pytest}".strip(),
        ]
    )
