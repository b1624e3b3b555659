"""What a project's files say that it needs."""

import configparser
import re
import tomllib
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.requirements import Listed, Metadata, ProjectRequirements, Uninstallable
from jaxwatch_worker.builds.backends import build_backend
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.host.cache_entries import read_entry, write_entry

_PYTEST = "pytest>=6"
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools>=40.8",)
PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


class ProjectFiles:
    def __init__(self, root: Path, trusted: bool = True, listed: Listed | None = None) -> None:
        self.root = root
        self._listed = listed or Listed()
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
    def packaging_text(self) -> str:
        """The text of all its packaging files, for searching."""
        files = [self.root / name for name in PACKAGING_FILES]
        inside = [file for file in files if file.is_file() and (self._trusted or not file.is_symlink())]
        return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in inside)

    @property
    def may_ask_for_more_to_build(self) -> bool:
        """Whether the backend must be run to learn all the build requirements."""
        backend = self.pyproject.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        if backend.startswith("setuptools.build_meta"):
            return "setup_requires" in self.packaging_text
        return bool(backend != "flit_core.buildapi")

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

    def requirements_for(
        self, recipe: Recipe, metadata: Metadata | None, markers: Mapping[str, str]
    ) -> ProjectRequirements:
        python = markers["python_full_version"]
        if metadata and not SpecifierSet(metadata.requires_python or "").contains(python, prereleases=True):
            raise Uninstallable(f"The project needs Python {metadata.requires_python}, not {python}.")
        needs = ProjectRequirements(markers, metadata)
        needs.add_project(recipe.extras)
        needs.add_lines(self.groups(recipe.groups))
        needs.add_listed(self._listed)
        if not self.is_package:
            needs.declared = needs.declared or list(needs.named)
        elif not recipe.install.isolated:
            needs.add_lines(self.build_requirements)
            if "build-system" not in self.pyproject:
                needs.add_lines(["wheel"])  # which setuptools before 70.1 needs, and a date may bring such a one
        if not recipe.exit_code_only and (not recipe.junit or "pytest" in (recipe.run or "")):
            needs.add_lines([_PYTEST])
        if _uses_xdist(recipe):
            needs.add_lines(["pytest-xdist"])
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
    files: ProjectFiles, build: ProjectBuild, key: object, prepare: Callable[[Path], None]
) -> Metadata | None:
    """The project's metadata, from its files or else from its build backend.

    `prepare` fills the build environment for `isolated: false`, where the metadata may depend on it.
    """
    if files.static_metadata or not files.is_package:
        return files.static_metadata
    context = build.installer.context
    of_any_build = context.cache_entry("metadata", digest(key, build.recipe.install, build.installer.interpreter))
    cached = context.cache_entry("metadata", digest(of_any_build.name, build.requirements))
    with context.lock_entry(cached):
        if stored := read_entry(cached):
            return Metadata.model_validate_json(stored)
        try:
            metadata = _built_metadata(files, build, prepare)
        except Uninstallable:
            # With what an earlier build said, the cell gets a lock, and a search can then blame a build requirement.
            if stored := read_entry(of_any_build):
                return Metadata.model_validate_json(stored)
            raise
        for entry in (cached, of_any_build):
            write_entry(entry, metadata.model_dump_json().encode())
        return metadata


def _built_metadata(files: ProjectFiles, build: ProjectBuild, prepare: Callable[[Path], None]) -> Metadata:
    if wheel := build.wheel():
        with zipfile.ZipFile(wheel) as archive:
            name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            return _parsed(archive.read(name))
    installer, options, context = build.installer, build.recipe.install, build.installer.context
    context.start_phase("reading the project's metadata")
    python = installer.create_venv(context.new_folder("build") / "env")
    if not options.isolated:
        prepare(python)
    elif build.requirements:
        installer.install_locked(python, build.requirements)
    elif files.build_requirements:
        installer.install(python, *options.uv_args, *files.build_requirements)
    with build_backend(context, files.root, python, options.env) as backend:
        written = Path(backend.metadata_path(context.new_folder("metadata")), "METADATA").resolve()
    return _parsed(ProjectFiles(context.folder, context.trusted).read(str(written)))


def _parsed(text: str | bytes) -> Metadata:
    fields, _ = parse_email(text)
    return Metadata(
        name=fields["name"],
        requires=tuple(fields.get("requires_dist", ())),
        extras=tuple(fields.get("provides_extra", ())),
        requires_python=fields.get("requires_python"),
    )
