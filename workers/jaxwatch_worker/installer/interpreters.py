"""Finds a Python: the worker's own, one on PATH or from a version manager, one that uv downloads, or an image's."""

import json
import os
import platform
import re
import sys
import threading
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN
from uv import find_uv_bin

from jaxwatch_core.matrix.discovery.pythons import KnownPython
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.releases import parse_version
from jaxwatch_worker.executors.base import INJECTED, Unavailable
from jaxwatch_worker.host import variables
from jaxwatch_worker.workspace.context import AttemptContext

# For pyenv, asdf, mise and GitHub's runners: the variable that names its folder, the default, and its Pythons there.
_VERSION_MANAGERS = (
    ("PYENV_ROOT", "~/.pyenv", "versions/*/bin"),
    ("ASDF_DATA_DIR", "~/.asdf", "installs/python/*/bin"),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/python/*/bin"),
    ("RUNNER_TOOL_CACHE", "/opt/hostedtoolcache", "Python/*/*/bin"),
)


class Interpreter(Model):
    """A Python, as `injected/describe_python.py` describes it. It is part of many cache keys."""

    executable: str
    build: str  # tells two builds of one version apart
    markers: dict[str, str]  # the values of requirements' environment markers
    pip_wheel: str | None  # the wheel that came with it, for ensurepip
    image: str | None = None
    # Of an image only: nothing installed on the worker itself ever reaches an attempt.
    distributions: dict[str, str] = {}
    sites: tuple[str, ...] = ()

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]


_known: dict[tuple[str, str | None], Interpreter] = {}  # by the version that was asked for, and the image
_host_search_lock = threading.Lock()  # so that attempts do not download one Python side by side


def find_interpreter(context: AttemptContext, version: str, any_will_do: bool = False) -> Interpreter:
    """Returns a Python of this version, such as "3.12", where the attempt's commands run. Raises Unavailable.

    With `any_will_do`, an image's default Python is taken whatever its version.
    """
    image = context.executor.image
    key = (version, image)
    with _host_search_lock:
        if key in _known and (image or Path(_known[key].executable).exists()):
            return _known[key]
        if not image:
            executable = installed_python(context, version) or _download(context, version)
            _known[key] = _describe(context, executable)
            return _known[key]
    interpreter = _find_in_image(context, version, any_will_do)
    if _matches(interpreter.version, version):
        _known[key] = interpreter
    return interpreter


def installed_python(context: AttemptContext, version: str) -> str | None:
    """Returns the path of a Python of this version that the host already has, or None."""
    if _matches(platform.python_version(), version):
        return sys.executable
    argv = [find_uv_bin(), "python", "find", "--no-cache", "--system", "--no-project", f"cpython@{version}"]
    exited, stdout = context.capture(argv, search_variables())
    return None if exited.code else stdout.strip()


def known_pythons(context: AttemptContext) -> list[KnownPython]:
    """Returns one Python of each minor version that the host has, or else that uv offers for download."""
    argv = [find_uv_bin(), "python", "list", "--no-cache", "--offline", "--output-format", "json"]
    # uv lists what it offers only while it may download. Listing downloads nothing.
    exited, stdout = context.capture(argv, search_variables() | {"UV_PYTHON_DOWNLOADS": "automatic"})
    known = [KnownPython(full_version=platform.python_version(), is_installed=True)]
    for entry in [] if exited.code else json.loads(stdout):
        is_usual = entry["implementation"] == "cpython" and entry["variant"] == "default"
        if is_usual and entry["version"].startswith("3.") and not parse_version(entry["version"]).is_prerelease:
            known.append(KnownPython(full_version=entry["version"], is_installed=bool(entry["path"])))
    by_version: dict[str, KnownPython] = {}
    for python in sorted(known, key=lambda python: not python.is_installed):
        by_version.setdefault(python.version, python)
    return list(by_version.values())


def may_download() -> bool:
    return os.environ.get("UV_PYTHON_DOWNLOADS", "").lower() not in ("never", "manual", "false", "0")


def how_to_install(version: str) -> str:
    return f"Install it with `uv python install {version}`, `pyenv install {version}` or the system's packages."


def _matches(full_version: str, asked: str) -> bool:
    """Tells whether a version such as 3.12.4 is one of those that `asked` means: 3.12 is, and 3.1 is not."""
    return f"{full_version}.".startswith(f"{asked}.")


def search_variables() -> dict[str, str]:
    """Returns the variables with which uv finds every Python on the host."""
    # A version manager's shims fail for all but its active version, so its installations go on the path themselves.
    path = [folder for folder in os.get_exec_path() if Path(folder).name != "shims"]
    for variable, default, pattern in _VERSION_MANAGERS:
        root = Path(os.environ.get(variable) or default).expanduser()
        path += sorted(map(str, root.glob(pattern)), reverse=True)
    return variables.for_uv(variables.for_host()) | {"PATH": os.pathsep.join(path), "UV_NO_CONFIG": "1"}


def _download(context: AttemptContext, version: str) -> str:
    """Has uv install a Python on the host, and returns its path."""
    if not may_download():
        reason = "UV_PYTHON_DOWNLOADS forbids a download"
    else:
        context.start_phase(f"downloading Python {version}")
        exited = context.run([find_uv_bin(), "python", "install", "--no-bin", version], search_variables())
        if executable := installed_python(context, version):
            return executable
        last_line = exited.output.strip().splitlines()[-1].strip()
        reason = f"uv could not download it ({last_line})"
    raise Unavailable(f"Python {version} is not on PATH or in pyenv, and {reason}. {how_to_install(version)}")


def _describe(context: AttemptContext, executable: str, *options: str) -> Interpreter:
    script = context.share(INJECTED / "describe_python.py")
    exited, stdout = context.capture([executable, "-I", script, *options], context.executor.variables())
    if exited.code:
        raise Unavailable(f"{executable} does not start: {exited.output.strip()}")
    return Interpreter.model_validate_json(stdout).but(image=context.executor.image)


def _find_in_image(context: AttemptContext, version: str, any_will_do: bool) -> Interpreter:
    """Tries the image's `python3`, and then a name such as `python3.12`. The result lists its installed packages."""
    major_minor = ".".join(version.split(".")[:2])
    problem = ""
    for executable in ("python3", f"python{major_minor}"):
        try:
            interpreter = _describe(context, executable, "--distributions")
        except Unavailable as error:
            problem = problem or str(error)
            continue
        if any_will_do or _matches(interpreter.version, version):
            return interpreter.but(distributions=_usable_in_a_lock(interpreter.distributions))
        problem = f"its python3 is {interpreter.version}"
    raise Unavailable(f"The image has no Python {version}: {problem}. Change `python` or `image`.")


def _usable_in_a_lock(distributions: dict[str, str]) -> dict[str, str]:
    """Gives the packages their canonical names, and drops those whose versions no resolver would take."""
    return {
        canonicalize_name(name): version
        for name, version in distributions.items()
        if re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.IGNORECASE)
    }
