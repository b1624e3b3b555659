"""Calls the hooks of a build backend, through the job's executor."""

import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyproject_hooks

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.verdict.judge import command_failure
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.host import variables
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from build import ProjectBuilder

# The backend's warnings are for the project's authors, and the job's log has its output.
warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)


@contextmanager
def build_backend(
    context: AttemptContext, root: Path, python: Path, env: Mapping[str, str]
) -> Iterator["ProjectBuilder"]:
    """The backend of the source at `root`, in the environment of `python`. A hook that fails raises Uninstallable."""
    import build  # slow to import, and most projects never need it

    build_variables = variables.prepend({**context.variables(), **variables.NO_DEVICES, **env}, "PATH", python.parent)

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        # The hook's script and its exchange folder are the worker's, so the command gets them through the job's.
        interpreter, script, hook, exchange = cmd
        shared = shutil.copytree(exchange, context.new_folder("hook"), dirs_exist_ok=True)
        ending = context.run(
            [interpreter, context.share(Path(script)), hook, shared],
            {**build_variables, **(extra_environ or {})},
            Path(cwd or root),
        )
        if ending.code:
            raise Uninstallable(f"The project does not build: {command_failure('its backend', ending).headline}")
        shutil.copy(shared / "output.json", exchange)

    try:
        yield build.ProjectBuilder(root, str(python), run_hook)
    except build.BuildBackendException as error:
        if isinstance(error.exception, JaxwatchError | Stopped):
            raise error.exception from None
        raise Uninstallable(f"The project does not build: {error}") from None
    except (build.BuildException, build.BuildSystemTableValidationError) as error:
        raise Uninstallable(f"The project does not build: {error}") from None
