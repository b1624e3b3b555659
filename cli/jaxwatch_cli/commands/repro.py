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
from jaxwatch_core.model.lock import Lock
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
        say(redact(_as_text(task, lock)))
        return 0
    # The store holds no passwords, so they come from this machine's own settings.
    credentials = load_config(file).credentials if located(file).exists() else Credentials.found_in([default_index()])

    def echo(data: bytes) -> None:
        sys.stdout.write(strip_control_codes(data.decode()))
        sys.stdout.flush()

    log = AttemptLog(credentials.secrets, echo)
    with attempt_folder() as folder, closing(AttemptContext(folder, settings.machine(), log, credentials)) as job:
        if shell and isinstance(lock, Lock):
            return _open_shell(job, task, lock)
        try:
            result = as_suite_result(perform(job, task))
        except DeviceFault as fault:
            raise JaxwatchError(f"A device is at fault: {fault}") from None
    if test is None:
        return exit_code([result.status])
    failure = result.failure_of(test)
    status = Status.FAILED if failure else Status.PASSED if result.passes(test) else None
    say(f"{test} {status or 'did not run'}" + (f": {failure.headline}" if failure else ""))
    return exit_code([status])


def _open_shell(job: AttemptContext, task: SuiteTask, lock: Lock) -> int:
    suite = SuiteRun(
        job, task, lock, build_environment(installer_for(job, task.recipe, task.revision), task.recipe, lock)
    )
    suite.set_up()
    say(
        f"The suite's command is: {suite.command}\nThis copy of the source and its environment go when the shell exits."
    )
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's
    variables = suite.variables | {"TERM": os.environ.get("TERM", "dumb"), "PS1": "(jaxwatch) $ "}
    # The user's start-up files could put another Python first on the path.
    return subprocess.call(["bash", "--norc"], cwd=suite.workdir, env=variables)


def _as_text(task: SuiteTask, lock: Lock) -> str:
    recipe = task.recipe
    packages = []
    for one in lock.installed:
        upstream = recipe.upstream(one.name) if one.commit else None
        url = (
            f"git+{Path(upstream.repo).as_uri() if upstream.repo[0] == '/' else upstream.repo}@{one.commit}"
            if upstream
            else one.url
        )
        pin = f"{one.name} @ {url}" if url else f"{one.name}=={one.version}"
        packages.append(f"-e {url}" if one.editable else pin)
    indexes = lock.indexes or recipe.indexes
    where = [f"--default-index={indexes.url}", *(f"--index={url}" for url in indexes.preferred)]
    where += [f"--find-links={link.replace(PROJECT_ROOT, '.')}" for link in (*indexes.find_links, *lock.find_links)]
    for_the_build = shlex.join(f"{own.name}=={own.version}" for own in lock.build_requirements(None) if own.version)
    install = f"uv pip install --no-deps {shlex.join(where)}"
    constrained = f"{install} --build-constraints <(printf '%s\\n' {for_the_build})" if for_the_build else install
    return "\n".join(
        [
            f"# In {recipe.source.location} at {task.revision}:",
            f"uv venv --python {recipe.python} .repro && . .repro/bin/activate",
            f"{install} -r - <<'END'",
            *packages,
            "END",
            f"if [ -e pyproject.toml ] || [ -e setup.py ]; then {constrained} .; fi",
            *(f"export {name}={shlex.quote(value)}" for name, value in recipe.env.items() if value is not None),
            f"cd {shlex.quote(recipe.workdir)}",
            *recipe.setup,
            *(f"# only {test}" for test in task.only.ids or ()),
            recipe.run or f"python -m pytest {recipe.pytest}".strip(),
        ]
    )
