"""The folder in which everything is measured, and the tools that run there."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from cases import Suite
from packaging.requirements import Requirement
from uv import find_uv_bin

from jaxwatch_clients.default_index import default_index
from jaxwatch_clients.package_index import PackageIndex
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials

# What depends on a released package alone. These stay warm, like the peers' uv cache.
_PACKAGE_CACHES = ("uv", "quirks", "bytecode", "installed")


@dataclass(frozen=True)
class Timed:
    """How long a command took, and what it printed."""

    seconds: float
    ended: float  # by the wall clock
    printed: str
    progress: list[tuple[float, str]]  # each line of stderr, with its time

    @property
    def json(self) -> dict:
        return json.loads(self.printed)


class Bench:
    """Runs every tool with the same variables, and keeps their checkouts and caches in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.index = PackageIndex(Indexes(url=default_index()), Credentials())
        self._tools = folder / "tools" / "bin"
        unwanted = ("JAXWATCH_", "JAX_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "PIP_FIND_LINKS")
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {
            "PATH": os.pathsep.join([str(self._tools), *os.get_exec_path()]),
            "UV_CACHE_DIR": str(folder / "uv-cache"),
            "UV_PYTHON": sys.executable,
            "JAXWATCH_CACHE": str(folder / "jaxwatch-cache"),
            "JAXWATCH_CACHE_SIZE": "100GB",  # like the peers' cache, it must keep all that was warmed
            "JAXWATCH_REMEDIES": "0",  # no peer looks for one
            "JAXWATCH_DEPTH": "release",
            "JAX_PLATFORMS": "cpu",
        }
        if not (self._tools / "tox").exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.run([find_uv_bin(), "venv", "--clear", "tools"], folder)
            tools = ["tox", "tox-uv", f"uv=={metadata.version('uv')}"]
            self.run([find_uv_bin(), "pip", "install", "--python", "tools", "--compile-bytecode", *tools], folder)
        del self._variables["UV_PYTHON"]

    def run(self, words: Sequence[object], cwd: Path, code: int = 0) -> Timed:
        """Times a command. Raises RuntimeError unless it exits with `code`."""
        os.sync()  # or one tool would pay for the files that the last one wrote
        with tempfile.TemporaryFile("w+") as out:
            started = time.monotonic()
            with subprocess.Popen(
                list(map(str, words)), cwd=cwd, env=self._variables, stdout=out, stderr=subprocess.PIPE, text=True
            ) as process:
                progress = [(time.time(), line) for line in process.stderr]
            seconds, ended = time.monotonic() - started, time.time()
            out.seek(0)
            printed = out.read()
        if process.returncode != code:
            output_tail = printed[-3000:] + "".join(line for _, line in progress[-40:])
            raise RuntimeError(f"{words} exited {process.returncode} in {cwd}\n{output_tail}")
        return Timed(seconds, ended, printed, progress)

    def checkout(self, suite: Suite, tool: str) -> Path:
        """Returns a new copy of the suite's source, in a folder of its own that holds nothing else."""
        requirement = Requirement(suite.sdist)
        files = self.index.files(requirement.name)
        version = next(requirement.specifier.filter(files))
        file = next(file for file in files[version] if file.package_type == "sdist")
        archive = self.folder / "sdists" / file.filename
        if not archive.exists():
            self.index.download(file, archive)
        parent = self.folder / "work" / f"{suite.name}-{tool}"
        shutil.rmtree(parent, ignore_errors=True)
        shutil.unpack_archive(archive, parent)
        return next(parent.iterdir()).rename(parent / "project")

    def forget_projects(self) -> None:
        """Removes all that jaxwatch has cached about any project, and keeps the package caches."""
        for entry in (self.folder / "jaxwatch-cache").glob("*/"):
            if entry.name not in _PACKAGE_CACHES:
                shutil.rmtree(entry)

    def warm_marker(self, case: object) -> Path:
        """Returns a file that exists once the package caches hold what this case needs."""
        (self.folder / "warmed").mkdir(exist_ok=True)
        return self.folder / "warmed" / uuid.uuid5(uuid.NAMESPACE_OID, repr(case)).hex


def edit(project: Path, suite: Suite) -> None:
    """Changes a module that the tests import, without changing what it does."""
    with (project / suite.edited).open("a", encoding="utf-8") as module:
        module.write(f"\n_EDIT = {uuid.uuid4().hex!r}\n")
