"""Locks the build requirements of the project, and of each dependency that is built from source.

They decide whether a package installs, and what is in it. So they are entries of the lock, such as `build:setuptools`,
where they count for reuse and can be a culprit.
"""

import json
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.lock import Lock, Locked, build_entry, build_requirements_in, index_name, of_build
from jaxwatch_core.model.recipe import Install, ResolveRequest
from jaxwatch_core.model.requirements import ListedRequirements, Uninstallable
from jaxwatch_core.resolve.by_date import SolverQuery
from jaxwatch_worker.builds.backends import build_backend
from jaxwatch_worker.builds.dependency_sources import DependencySource
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.uv import Installer


@dataclass(frozen=True)
class _Buildable:
    """A source that has to be built."""

    owner: str | None  # the dependency's name, or None for the project
    content: str  # a digest of the source
    check_out: Callable[[], Path]  # returns the source's root; it is called only if the cache has no answer
    options: Install = Install()  # noqa: RUF009 - it is frozen


class BuildRequirements:
    """Resolves the build requirements of one cell.

    They are the newest, as an install gets them today, but for those that a search holds or prefers. They do not
    follow the cell's date, since a project's source is often far newer than the release that the cell pins.
    """

    def __init__(self, installer: Installer, files: ProjectFiles, options: Install, request: ResolveRequest) -> None:
        self._installer = installer
        self._files = files
        self._options = options
        self._request = request
        # A build has nothing of the tests' environment: no nightly, no package of an image, no `--pre`.
        self._isolated_installer = replace(installer, listed=ListedRequirements(), nightlies=(), more_links=())
        versions = {name: request.hold.get(name, choice) for name, choice in request.choices.items()}
        self._pins = {name: version for name, version in versions.items() if is_exact(version)}

    def for_metadata(self) -> list[Locked]:
        """Returns what to build the project with to learn its metadata, before the rest of the lock is known."""
        entries = self._project_entries_with_every_pin or ()
        return build_requirements_in({entry.name: entry for entry in entries}, None)

    def add_to(self, lock: Lock, named: Collection[str]) -> Lock:
        """Returns the lock with its build requirements. `named` are the packages that the suite asks for by name.

        A pin reaches a build only if the tests do not need that package, as with a pin of setuptools. On a user's
        machine too, a pin of jax or NumPy does not reach an isolated build.
        """
        needed_by_tests = {*named, *(package.name for package in lock.packages if package.required_by)}
        build_pins = {name: version for name, version in self._pins.items() if name not in needed_by_tests}
        test_pins = self._pins.keys() - build_pins.keys()
        project_entries = self._project_entries_with_every_pin
        if any(index_name(entry.name) in test_pins for entry in project_entries or ()):
            project_entries = self._resolve_for_project(build_pins)
        entries = list(project_entries or ())
        for package in lock.packages:
            if package.from_source:
                source = DependencySource(self._installer, package)
                entries += self._resolve(_Buildable(package.name, source.content, source.check_out), build_pins)
        return lock.but(packages=(*lock.packages, *entries), has_unlocked_build=project_entries is None)

    @cached_property
    def _project_entries_with_every_pin(self) -> list[Locked] | None:
        return self._resolve_for_project(self._pins)

    def _resolve_for_project(self, pins: Mapping[str, str]) -> list[Locked] | None:
        """Returns the lock's entries for the project's build, or None if only its `uv_args` can find those packages."""
        if not self._files.is_built(self._options) or not self._options.isolated:
            return []
        source = _Buildable(None, self._installer.revision.content, lambda: self._installer.root, self._options)
        try:
            return self._resolve(source, pins)
        except Uninstallable:
            if self._options.uv_args:
                return None
            raise

    def _resolve(self, source: _Buildable, pins: Mapping[str, str]) -> list[Locked]:
        """Returns the lock's entries for one source's build. `pins` are releases to take if the build can use them."""
        installer, request = self._isolated_installer, self._request
        held = [f"{name}=={version}" for name, version in of_build(request.hold, source.owner).items()]
        preferences = {**of_build(request.prefer, source.owner), **pins}

        def solve(requirements: Sequence[str]) -> list[Locked]:
            if not requirements:
                return []
            query = SolverQuery(requirements, held, preferences, request.builds_as_of)
            return list(installer.solve(query, None, refresh=True).values())

        declared, backend_may_add_more = _declared_requirements(installer, source)
        packages = solve(declared)
        if backend_may_add_more and (added := _requirements_from_backend(installer, source, packages)):
            packages = solve([*declared, *added])
        return [_as_build_entry(package, source.owner) for package in packages]


def _as_build_entry(package: Locked, owner: str | None) -> Locked:
    return package.but(
        name=build_entry(package.name, owner),
        content=digest(package.hashes) if package.hashes else "",
        required_by=tuple(build_entry(name, owner) for name in package.required_by),
    )


def _declared_requirements(installer: Installer, source: _Buildable) -> tuple[list[str], bool]:
    """Returns the build requirements that pyproject.toml lists, and whether the backend may add to them."""
    entry = installer.context.cache_entry("metadata", digest("build requirements", source.owner, source.content))
    stored = read_entry(entry)
    if not stored:
        files = ProjectFiles(source.check_out(), installer.context.trusted)
        stored = json.dumps([files.build_requirements, files.backend_may_add_requirements]).encode()
        write_entry(entry, stored)
    declared, backend_may_add_more = json.loads(stored)
    return declared, backend_may_add_more


def _requirements_from_backend(installer: Installer, source: _Buildable, declared: Sequence[Locked]) -> list[str]:
    """Returns the build requirements that the backend adds, such as setuptools' `setup_requires`."""
    context = installer.context
    key = digest(source.owner, source.content, source.options, declared, installer.interpreter)
    entry = context.cache_entry("metadata", key)
    with context.lock_entry(entry):
        if stored := read_entry(entry):
            return list(json.loads(stored))
        try:
            added = _ask_backend(installer, source, declared)
        except Uninstallable:
            return []  # the build itself will fail too, and will say why
        write_entry(entry, json.dumps(added).encode())
        return added


def _ask_backend(installer: Installer, source: _Buildable, declared: Sequence[Locked]) -> list[str]:
    context = installer.context
    context.start_phase("reading the build requirements")
    folder = context.new_folder("build")
    python = installer.create_venv(folder / "env")
    if declared:
        installer.install_locked(python, declared)
    # On a copy, since the backend may write into the source, and ProjectBuild records what the build writes there.
    root = shutil.copytree(source.check_out(), folder / "source", symlinks=True)
    with build_backend(context, root, python, source.options.env) as backend:
        return sorted(backend.get_requires_for_build("editable" if source.options.editable else "wheel"))
