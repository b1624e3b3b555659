"""`jaxwatch doctor`: checks what this machine can run, and says how to fix what it cannot."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from jaxwatch_cli.client import connect
from jaxwatch_cli.matrix_file import check_folders, load_config, located
from jaxwatch_cli.output.console import styled, write
from jaxwatch_cli.settings import Settings, load_settings
from jaxwatch_clients.default_index import default_index
from jaxwatch_clients.package_index import PackageIndex
from jaxwatch_core.matrix.axes import ACCELERATOR, PYTHON
from jaxwatch_core.matrix.project_config import ProjectConfig
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.devices import Device, groups_for
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.text import count
from jaxwatch_core.redaction.credentials import Credentials, redact, without_credentials
from jaxwatch_core.views.fleet import WorkerView
from jaxwatch_worker.agent import usable_cores
from jaxwatch_worker.installer.interpreters import how_to_install, installed_python
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog

_GIGABYTES_NEEDED = 2
_PYTHONS = [f"3.{minor}" for minor in range(8, 16)]
Check = tuple[str, Callable[[], str]]


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise JaxwatchError(f"Not on PATH. Install {name} with the system's packages.")


def _folder(path: Path, variable: str) -> str:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    free = shutil.disk_usage(existing).free / 1e9
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise JaxwatchError(f"{path} cannot be written. Set {variable} to another folder.")
    if free < _GIGABYTES_NEEDED:
        raise JaxwatchError(f"{path} has only {free:.1f} GB free. Make room, or set {variable} to another folder.")
    return f"{path} ({free:,.0f} GB free)"


def _index(server: ServerConfig | None) -> str:
    url = default_index()
    indexes = server.indexes if server else Indexes(url=without_credentials(url))
    if not PackageIndex(indexes, server.credentials if server else Credentials.found_in([url])).releases("pytest"):
        raise JaxwatchError(f"{indexes.url} has no pytest. The URL of an index usually ends in /simple.")
    return indexes.url


def _server(settings: Settings) -> str:
    with connect(settings, None) as client:
        return f"{settings.server}, with {count(len(client.get(list[WorkerView], '/workers')), 'recent worker')}"


def _describe(device: Device) -> str:
    if device.kind == "tpu":
        return f"TPU {device.model}"
    cuda = " and ".join(str(major) for major in (12, 13) if device.supports_cuda(major)) or "too old for jax"
    return f"{device.model} (driver {device.driver}, CUDA {cuda})"


def _fail(message: str) -> Callable[[], str]:
    """Returns a check that fails with this message."""

    def check() -> str:
        raise JaxwatchError(message)

    return check


def _unmet_needs(
    projects: Iterable[ProjectConfig], context: AttemptContext, devices: Sequence[Device]
) -> Iterator[Check]:
    """Yields a failing check for each Python, device, container or secret that a suite needs and this machine lacks."""
    for project in projects:
        for suite_name, suite in project.suites.items():
            label = f"{project.name}/{suite_name}"
            for python in suite.matrix.values_of(PYTHON):
                if not (suite.image or context.machine.containers.always or installed_python(context, python)):
                    yield label, _fail(f"Python {python} is not installed. {how_to_install(python)}")
            for device in suite.matrix.values_of(ACCELERATOR):
                if device != "cpu" and not groups_for(parse_accelerator(device), devices, suite.cuda):
                    yield label, _fail(f"This machine has no {device}. Those cells need a worker or launcher that has.")
            if suite.image and (reason := context.machine.why_no_containers):
                yield label, _fail(f"It names an `image`. {reason}")
            for secret in suite.secrets:
                if secret not in os.environ:
                    yield label, _fail(f"The secret {secret} is not set. Export it before starting jaxwatch.")


def _checks(file: Path | None, settings: Settings, context: AttemptContext) -> Iterator[Check]:
    """Yields every check with its label. A check returns what it found, or raises to say what is wrong."""
    yield "cores", lambda: str(usable_cores())
    yield "git", lambda: _program("git")
    yield "bash", lambda: _program("bash")
    yield "pythons", lambda: ", ".join(version for version in _PYTHONS if installed_python(context, version))
    yield "home", lambda: _folder(settings.home_for(file), "JAXWATCH_HOME")
    yield "cache", lambda: _folder(context.machine.cache, "JAXWATCH_CACHE")
    yield "job folders", lambda: _folder(Path(tempfile.gettempdir()), "TMPDIR")
    survey, no_containers = context.machine.hardware.survey(), context.machine.why_no_containers
    kinds = Counter(map(_describe, survey.devices))
    yield "devices", lambda: "; ".join(f"{number} × {kind}" for kind, number in kinds.items()) or "CPU only"
    yield from (("devices", _fail(problem)) for problem in (*survey.faults, *survey.warnings))
    if no_containers and context.machine.containers.always:
        yield "containers", _fail(no_containers)
    elif no_containers:
        yield "containers", lambda: f"none, so no `image` and no code from forks. {no_containers}"
    else:
        yield "containers", lambda: "Docker"
    server = None
    if file or located(file).exists():
        try:
            config = load_config(file)
            server = config.server
            check_folders(server, server.projects)
            yield "matrix", lambda: f"{located(file)} is valid"
            yield from _unmet_needs(config.projects.values(), context, survey.devices)
        except JaxwatchError as error:
            yield "matrix", _fail(str(error))
    yield "index", lambda: _index(server)
    if settings.server:
        yield "server", lambda: _server(settings)


def doctor(file: Path | None) -> int:
    """Prints the result of each check. Returns 1 if any failed."""
    settings, problems = load_settings(), 0
    with attempt_folder() as folder:
        for label, check in _checks(file, settings, AttemptContext(folder, settings.machine(), AttemptLog())):
            try:
                write(styled("✓ ", "green"), f"{label}: {redact(check())}")
            except JaxwatchError as error:
                write(styled("✗ ", "red"), f"{label}: {error}")
                problems += 1
    return 1 if problems else 0
