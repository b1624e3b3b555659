"""What a project's files say that it needs."""

import configparser
import re
import shutil
import tomllib
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyproject_hooks
from packaging.dependency_groups import resolve_dependency_groups
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from jaxwatch_core.base import JaxwatchError, digest
from jaxwatch_core.recipe import Recipe
from jaxwatch_core.requirements import Metadata, Needs, Uninstallable
from jaxwatch_core.verdict import command_failure
from jaxwatch_worker import variables
from jaxwatch_worker.builds import ProjectBuild
from jaxwatch_worker.cache import read_sealed, write_sealed
from jaxwatch_worker.executors.base import Stopped
from jaxwatch_worker.installer import Installer

# The backend's warnings are for the project's authors, and the job's log has its output.
warnings.filterwarnings("ignore", category=pyproject_hooks.BuildBackendWarning)

_PYTEST = "pytest>=6"
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools>=40.8", "wheel")


class ProjectFiles:
    def __init__(self, root: Path, trusted: bool = True) -> None:
        self.root = root
        self._trusted = trusted

    def read(self, path: str) -> str:
        if not self._trusted and not (self.root / path).resolve().is_relative_to(self.root):
            raise Uninstallable(f"{path} is outside the project.")
        try:
            return (self.root / path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise Uninstallable(f"The project's {path} cannot be read: {reason}.") from None

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.read("pyproject.toml")) if (self.root / "pyproject.toml").exists() else {}
        except tomllib.TOMLDecodeError as error:
            raise Uninstallable(f"pyproject.toml is not valid TOML: {error}") from None

    @cached_property
    def is_package(self) -> bool:
        if self.pyproject.get("tool", {}).get("uv", {}).get("package") is False:
            return False
        setup_cfg = configparser.ConfigParser(strict=False, interpolation=None)
        with suppress(configparser.Error):  # the build backend will say what is wrong with it
            setup_cfg.read_string(self.read("setup.cfg") if (self.root / "setup.cfg").exists() else "")
        declared = "project" in self.pyproject or "build-system" in self.pyproject or "metadata" in setup_cfg
        return declared or (self.root / "setup.py").exists()

    @property
    def build_requirements(self) -> Sequence[str]:
        return list(self.pyproject.get("build-system", {}).get("requires", _DEFAULT_BUILD_REQUIREMENTS))

    @cached_property
    def static_metadata(self) -> Metadata | None:
        table = self.pyproject.get("project", {})
        if "name" not in table or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
            return None
        extras = table.get("optional-dependencies", {})
        optional = [_only_with(extra, line) for extra, lines in extras.items() for line in lines]
        requires = (*table.get("dependencies", ()), *optional)
        return Metadata(
            name=table["name"], requires=requires, extras=tuple(extras), requires_python=table.get("requires-python")
        )

    def groups(self, names: Sequence[str]) -> Sequence[str]:
        try:
            return resolve_dependency_groups(self.pyproject.get("dependency-groups", {}), *names)
        except (ExceptionGroup, LookupError, ValueError) as error:
            first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise Uninstallable(f"The dependency groups of pyproject.toml cannot be used: {first}") from None

    def needs(self, recipe: Recipe, metadata: Metadata | None, markers: Mapping[str, str]) -> Needs:
        python = markers["python_full_version"]
        if metadata and not SpecifierSet(metadata.requires_python or "").contains(python, prereleases=True):
            raise Uninstallable(f"The project needs Python {metadata.requires_python}, not {python}.")
        needs = Needs(markers, metadata)
        needs.add_project(recipe.extras)
        needs.add_lines([*self.groups(recipe.groups), *recipe.requirements], self.read)
        if not self.is_package:
            needs.declared = needs.declared or list(needs.named)
        elif not recipe.install.isolated:
            needs.add_lines(self.build_requirements, self.read)
        if not recipe.exit_code_only and (not recipe.junit or "pytest" in (recipe.run or "")):
            needs.add_lines([_PYTEST], self.read)
        if _uses_xdist(recipe):
            needs.add_lines(["pytest-xdist"], self.read)
        return needs


def _uses_xdist(recipe: Recipe) -> bool:
    return any(word.startswith(("-n", "--numprocesses", "--dist")) for word in recipe.pytest.split())


def _only_with(extra: str, line: str) -> str:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return line  # reported when the requirements are read
    condition = f"({requirement.marker}) and " if requirement.marker else ""
    requirement.marker = None
    return f'{requirement} ; {condition}extra == "{extra}"'


def metadata_of(
    files: ProjectFiles, installer: Installer, recipe: Recipe, key: object, prepare: Callable[[Path], None]
) -> Metadata | None:
    """`prepare` fills the build environment for `isolated: false`, where the metadata may depend on it."""
    if files.static_metadata or not files.is_package:
        return files.static_metadata
    job = installer.job
    cached = job.cached("metadata", digest(key, recipe.install, installer.interpreter))
    with job.holding(cached):
        if stored := read_sealed(cached):
            return Metadata.model_validate_json(stored)
        if wheel := ProjectBuild(installer, recipe).wheel():
            with zipfile.ZipFile(wheel) as archive:
                name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
                metadata = _parsed(archive.read(name))
        else:
            job.enter("reading the project's metadata")
            python = installer.create_venv(job.scratch("build") / "env")
            if not recipe.install.isolated:
                prepare(python)
            metadata = _parsed(_ask_backend(files, installer, recipe, python))
        write_sealed(cached, metadata.model_dump_json().encode())
        return metadata


def _ask_backend(files: ProjectFiles, installer: Installer, recipe: Recipe, python: Path) -> str:
    import build  # slow to import, and only projects with computed metadata need it

    job = installer.job
    build_variables = variables.prepend(
        job.executor.variables() | variables.NO_DEVICES | recipe.install.env, "PATH", python.parent
    )

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        # The hook's script and its exchange folder are the worker's, so the command gets them through the job's.
        interpreter, script, hook, exchange = cmd
        shared = shutil.copytree(exchange, job.scratch("hook"), dirs_exist_ok=True)
        ending = job.run(
            [interpreter, job.share(Path(script)), hook, shared],
            {**build_variables, **(extra_environ or {})},
            Path(cwd or files.root),
        )
        if ending.code:
            raise Uninstallable(f"The project does not build: {command_failure('its backend', ending).headline}")
        shutil.copy(shared / "output.json", exchange)

    try:
        builder = build.ProjectBuilder(files.root, str(python), run_hook)
        if recipe.install.isolated:
            if builder.build_system_requires:
                installer.install(python, *builder.build_system_requires)
            if more := builder.get_requires_for_build("wheel"):
                installer.install(python, *more)
        written = Path(builder.metadata_path(job.scratch("metadata")), "METADATA").resolve()
        return ProjectFiles(job.folder, job.trusted).read(str(written))
    except build.BuildBackendException as error:
        if isinstance(error.exception, JaxwatchError | Stopped):
            raise error.exception from None
        raise Uninstallable(f"The project does not build: {error}") from None
    except (build.BuildException, build.BuildSystemTableValidationError) as error:
        raise Uninstallable(f"The project does not build: {error}") from None


def _parsed(text: str | bytes) -> Metadata:
    fields, _ = parse_email(text)
    return Metadata(
        name=fields["name"],
        requires=tuple(fields.get("requires_dist", ())),
        extras=tuple(fields.get("provides_extra", ())),
        requires_python=fields.get("requires_python"),
    )
