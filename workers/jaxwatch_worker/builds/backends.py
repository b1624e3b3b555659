"""Calls the hooks of a build backend, through the attempt's executor."""

import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyproject_hooks

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.suite_status.judge import command_failure
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.host import variables
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from build import ProjectBuilder

# The backend's warnings are for the project's authors, and the attempt's log has its output.
warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)


@contextmanager
def build_backend(
    context: AttemptContext, root: Path, python: Path, env: Mapping[str, str]
) -> Iterator["ProjectBuilder"]:
    """Yields the backend of the source at `root`, run by `python`. A hook that fails raises Uninstallable."""
    import build  # slow to import, and most projects never need it

    build_variables = variables.prepend({**context.variables(), **variables.NO_DEVICES, **env}, "PATH", python.parent)

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        # pyproject_hooks passes a hook's input and output through a temporary folder. A container sees neither that
        # folder nor the hook's script, so the command gets copies inside the attempt's folder.
        interpreter, script, hook, exchange_folder = cmd
        shared_folder = shutil.copytree(exchange_folder, context.new_folder("hook"), dirs_exist_ok=True)
        exited = context.run(
            [interpreter, context.share(Path(script)), hook, shared_folder],
            {**build_variables, **(extra_environ or {})},
            Path(cwd or root),
        )
        if exited.code:
            raise Uninstallable(f"The project does not build: {command_failure('its backend', exited).headline}")
        shutil.copy(shared_folder / "output.json", exchange_folder)

    try:
        yield build.ProjectBuilder(root, str(python), run_hook)
    except build.BuildBackendException as error:
        if isinstance(error.exception, JaxwatchError | Stopped):  # raised by `run_hook`, and wrapped by `build`
            raise error.exception from None
        raise Uninstallable(f"The project does not build: {error}") from None
    except (build.BuildException, build.BuildSystemTableValidationError) as error:
        raise Uninstallable(f"The project does not build: {error}") from None
