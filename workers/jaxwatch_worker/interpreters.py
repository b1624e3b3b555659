"""Finds a Python: the worker's own, one on PATH or in pyenv, or one that uv downloads."""

import os
import platform
import sys
import threading
from pathlib import Path

from uv import find_uv_bin

from jaxwatch_core.base import Model
from jaxwatch_worker import variables
from jaxwatch_worker.job import INJECTED, Job, Unavailable


class Interpreter(Model):
    executable: str
    build: str
    markers: dict[str, str]
    pip_wheel: str | None

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]


_found: dict[str, Interpreter] = {}
_searching = threading.Lock()


def _search_variables() -> dict[str, str]:
    # pyenv's shims fail for all but its active version, so its installations go on the path themselves.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = [folder for folder in os.get_exec_path() if Path(folder).name != "shims"]
    path += sorted(map(str, pyenv.glob("versions/*/bin")), reverse=True)
    return variables.for_uv() | {"PATH": os.pathsep.join(path), "UV_NO_CONFIG": "1"}


def installed_python(job: Job, version: str) -> str | None:
    if f"{platform.python_version()}.".startswith(f"{version}."):
        return sys.executable
    command = [
        find_uv_bin(),
        "python",
        "find",
        "--cache-dir",
        str(job.cached("uv")),
        "--system",
        "--no-project",
        version,
    ]
    ending, printed = job.read(command, _search_variables())
    return None if ending.code else printed.strip()


def find_interpreter(job: Job, version: str) -> Interpreter:
    with _searching:
        if version not in _found or not Path(_found[version].executable).exists():
            executable = installed_python(job, version) or _download(job, version)
            ending, printed = job.read([executable, "-I", INJECTED / "describe_python.py"], variables.basic())
            if ending.code:
                raise Unavailable(f"{executable} does not start: {ending.output.strip()}")
            _found[version] = Interpreter.model_validate_json(printed)
        return _found[version]


def _download(job: Job, version: str) -> str:
    why = "UV_PYTHON_DOWNLOADS forbids a download"
    if os.environ.get("UV_PYTHON_DOWNLOADS", "").lower() not in ("never", "manual", "false", "0"):
        job.enter(f"downloading Python {version}")
        ending = job.run([find_uv_bin(), "python", "install", "--no-bin", version], _search_variables())
        if executable := installed_python(job, version):
            return executable
        why = f"uv could not download it ({ending.output.strip().splitlines()[-1].strip()})"
    raise Unavailable(f"Python {version} is not on PATH or in pyenv, and {why}. {how_to_install(version)}")


def how_to_install(version: str) -> str:
    return f"Install it with `uv python install {version}`, `pyenv install {version}` or the system's packages."
