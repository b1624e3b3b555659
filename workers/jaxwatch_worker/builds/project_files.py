"""Reads a project's packaging files, without running any of its code."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.config_files import PACKAGING_FILES, parse_ini
from jaxwatch_core.model.recipe import Install, Recipe
from jaxwatch_core.model.requirements import ListedRequirements, Metadata, ProjectRequirements, Uninstallable
from jaxwatch_worker.source.published import WHEEL_METADATA

_PYTEST = "pytest>=6"
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools>=40.8",)


class ProjectFiles:
    """What the files of the project at `root` say. A file that cannot be read or parsed raises Uninstallable.

    `listed` is what the suite's own `requirements` ask for, beside what the project does.
    """

    def __init__(self, root: Path, trusted: bool = True, listed: ListedRequirements | None = None) -> None:
        self.root = root
        self._listed = listed or ListedRequirements()
        self.trusted = trusted

    def read(self, path: str) -> str:
        """Returns the text of a file. For untrusted code, it follows no link out of the project."""
        if not self.trusted and not (self.root / path).resolve().is_relative_to(self.root):
            raise Uninstallable(f"{path} is outside the project.")
        try:
            return (self.root / path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise Uninstallable(f"The project's {path} cannot be read: {reason}.") from None

    def _read_if_present(self, path: str) -> str:
        return self.read(path) if (self.root / path).exists() else ""

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self._read_if_present("pyproject.toml"))
        except tomllib.TOMLDecodeError as error:
            raise Uninstallable(f"pyproject.toml is not valid TOML: {error}") from None

    @cached_property
    def published_wheel(self) -> Metadata | None:
        """The metadata of the wheel on the index, for the files of a published release that has one."""
        text = self._read_if_present(WHEEL_METADATA)
        return parse_metadata(text) if text else None

    def is_built(self, options: Install) -> bool:
        """Whether an install builds the project. A published wheel needs no build, unless `install` asks for one."""
        has_a_build = any((self.root / name).exists() for name in PACKAGING_FILES)
        return self.is_package and (not self.published_wheel or (options != Install() and has_a_build))

    @cached_property
    def is_package(self) -> bool:
        """Whether the project can be installed, and is not just a folder of code with tests."""
        if self.published_wheel:
            return True
        if self.pyproject.get("tool", {}).get("uv", {}).get("package") is False:
            return False
        setup_cfg = parse_ini(self._read_if_present("setup.cfg"))
        is_declared = "project" in self.pyproject or "build-system" in self.pyproject or "metadata" in setup_cfg
        return is_declared or (self.root / "setup.py").exists()

    @property
    def build_requirements(self) -> Sequence[str]:
        return list(self.pyproject.get("build-system", {}).get("requires", _DEFAULT_BUILD_REQUIREMENTS))

    @cached_property
    def packaging_text(self) -> str:
        """The text of all the packaging files together, for searching."""
        files = [self.root / name for name in PACKAGING_FILES]
        readable = [file for file in files if file.is_file() and (self.trusted or not file.is_symlink())]
        return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in readable)

    @property
    def backend_may_add_requirements(self) -> bool:
        """Whether the backend must be run to learn all the build requirements."""
        backend = self.pyproject.get("build-system", {}).get("build-backend", "setuptools.build_meta")
        if backend.startswith("setuptools.build_meta"):
            return "setup_requires" in self.packaging_text
        return bool(backend != "flit_core.buildapi")

    @cached_property
    def static_metadata(self) -> Metadata | None:
        """A published wheel's metadata, or that in pyproject.toml if it names the project and all its requirements."""
        if self.published_wheel:
            return self.published_wheel
        table = self.pyproject.get("project", {})
        if "name" not in table or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
            return None
        extras = table.get("optional-dependencies", {})
        optional = [_with_extra_marker(line, extra) for extra, lines in extras.items() for line in lines]
        requires = (*table.get("dependencies", ()), *optional)
        return Metadata(
            name=table["name"], requires=requires, extras=tuple(extras), requires_python=table.get("requires-python")
        )

    def requirements_for(
        self, recipe: Recipe, metadata: Metadata | None, markers: Mapping[str, str]
    ) -> ProjectRequirements:
        """Returns all that a suite's environment needs, on an interpreter with these markers.

        That is the project's dependencies, the suite's extras, groups and `requirements`, and the test runner.
        """
        python = markers["python_full_version"]
        if metadata and not SpecifierSet(metadata.requires_python or "").contains(python, prereleases=True):
            raise Uninstallable(f"The project needs Python {metadata.requires_python}, not {python}.")
        requirements = ProjectRequirements(markers, metadata)
        requirements.add_project(recipe.extras)
        requirements.add_lines(self._dependency_groups(recipe.groups))
        requirements.add_listed(self._listed)
        if not self.is_package:
            # Without metadata, the suite's requirements are all that the project declares.
            requirements.declared = requirements.declared or list(requirements.named)
        elif not recipe.install.isolated:
            requirements.add_lines(self.build_requirements)
            if "build-system" not in self.pyproject:
                requirements.add_lines(["wheel"])  # setuptools before 70.1 needs it, and an old date may bring that
        requirements.add_lines(runner_requirements(recipe))
        return requirements

    def _dependency_groups(self, names: Sequence[str]) -> Sequence[str]:
        try:
            return resolve_dependency_groups(self.pyproject.get("dependency-groups", {}), *names)
        except (ExceptionGroup, LookupError, ValueError) as error:
            first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise Uninstallable(f"The dependency groups of pyproject.toml cannot be used: {first}") from None


def parse_metadata(text: str | bytes) -> Metadata:
    """Reads a wheel's METADATA file."""
    fields, _ = parse_email(text)
    return Metadata(
        name=fields["name"],
        requires=tuple(fields.get("requires_dist", ())),
        extras=tuple(fields.get("provides_extra", ())),
        requires_python=fields.get("requires_python"),
    )


def runner_requirements(recipe: Recipe) -> list[str]:
    """Returns pytest if the suite runs it, and pytest-xdist if the suite's options need that."""
    lines = []
    has_another_runner = bool(recipe.junit) and "pytest" not in (recipe.run or "")
    if (not recipe.exit_code_only and not has_another_runner) or (recipe.script and recipe.script.needs_pytest):
        lines.append(_PYTEST)
    if any(option.startswith(("-n", "--numprocesses", "--dist")) for option in recipe.pytest.split()):
        lines.append("pytest-xdist")
    return lines


def _with_extra_marker(line: str, extra: str) -> str:
    """Writes a requirement of an extra as a wheel's metadata does: `pytest ; extra == "test"`."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return line  # reported when the requirements are read
    condition = f"({requirement.marker}) and " if requirement.marker else ""
    requirement.marker = None
    return f'{requirement} ; {condition}extra == "{extra}"'
