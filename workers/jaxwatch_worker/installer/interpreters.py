"""Finds a Python: the worker's own, one on PATH or in pyenv, or one that uv downloads."""

import os
import platform
import re
import sys
import threading
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN
from uv import find_uv_bin

from jaxwatch_core.model.base import Model
from jaxwatch_worker.executors.base import INJECTED, Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.workspace.context import AttemptContext


class Interpreter(Model):
    executable: str
    build: str
    markers: dict[str, str]
    pip_wheel: str | None
    image: str | None = None
    # Of an image only: nothing installed on the worker itself ever reaches a job.
    distributions: dict[str, str] = {}
    sites: tuple[str, ...] = ()

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]


_found: dict[tuple[str, str | None], Interpreter] = {}
_searching = threading.Lock()


def _search_variables() -> dict[str, str]:
    # pyenv's shims fail for all but its active version, so its installations go on the path themselves.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = [folder for folder in os.get_exec_path() if Path(folder).name != "shims"]
    path += sorted(map(str, pyenv.glob("versions/*/bin")), reverse=True)
    return variables.for_uv(variables.for_host()) | {"PATH": os.pathsep.join(path), "UV_NO_CONFIG": "1"}


def installed_python(context: AttemptContext, version: str) -> str | None:
    if f"{platform.python_version()}.".startswith(f"{version}."):
        return sys.executable
    command = [
        find_uv_bin(),
        "python",
        "find",
        "--no-cache",
        "--system",
        "--no-project",
        version,
    ]
    ending, printed = context.capture(command, _search_variables())
    return None if ending.code else printed.strip()


def find_interpreter(context: AttemptContext, version: str, any_will_do: bool = False) -> Interpreter:
    key = (version, context.executor.image)
    with _searching:
        if key in _found and (context.executor.image or Path(_found[key].executable).exists()):
            return _found[key]
        if not context.executor.image:
            _found[key] = _describe(context, installed_python(context, version) or _download(context, version))
            return _found[key]
    interpreter = _in_image(context, version, any_will_do)
    if f"{interpreter.version}.".startswith(f"{version}."):
        _found[key] = interpreter
    return interpreter


def _describe(context: AttemptContext, executable: str, *options: str) -> Interpreter:
    ending, printed = context.capture(
        [executable, "-I", context.share(INJECTED / "describe_python.py"), *options], context.executor.variables()
    )
    if ending.code:
        raise Unavailable(f"{executable} does not start: {ending.output.strip()}")
    return Interpreter.model_validate_json(printed).but(image=context.executor.image)


def _in_image(context: AttemptContext, version: str, any_will_do: bool) -> Interpreter:
    problem = ""
    for name in ("python3", f"python{'.'.join(version.split('.')[:2])}"):
        try:
            found = _describe(context, name, "--distributions")
        except Unavailable as error:
            problem = problem or str(error)
            continue
        if any_will_do or f"{found.version}.".startswith(f"{version}."):
            versions = {name: version for name, version in found.distributions.items() if _is_version(version)}
            return found.but(distributions={canonicalize_name(name): version for name, version in versions.items()})
        problem = f"its python3 is {found.version}"
    raise Unavailable(f"The image has no Python {version}: {problem}. Change `python` or `image`.")


def _is_version(text: str) -> bool:
    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))


def _download(context: AttemptContext, version: str) -> str:
    why = "UV_PYTHON_DOWNLOADS forbids a download"
    if os.environ.get("UV_PYTHON_DOWNLOADS", "").lower() not in ("never", "manual", "false", "0"):
        context.start_phase(f"downloading Python {version}")
        ending = context.run([find_uv_bin(), "python", "install", "--no-bin", version], _search_variables())
        if executable := installed_python(context, version):
            return executable
        why = f"uv could not download it ({ending.output.strip().splitlines()[-1].strip()})"
    raise Unavailable(f"Python {version} is not on PATH or in pyenv, and {why}. {how_to_install(version)}")


def how_to_install(version: str) -> str:
    return f"Install it with `uv python install {version}`, `pyenv install {version}` or the system's packages."
