"""Locks the build requirements of the project, and of each dependency that is built from source.

They decide whether a package installs, and what is in it. In the lock, they count for reuse and can be a culprit.
"""

import json
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.lock import Lock, Locked, build_entry, build_requirements_in, index_name, of_build
from jaxwatch_core.model.recipe import Install, ResolveRequest
from jaxwatch_core.model.requirements import Listed, Uninstallable
from jaxwatch_core.resolve.by_date import Query
from jaxwatch_worker.builds.backends import build_backend
from jaxwatch_worker.builds.dependency_sources import DependencySource
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.uv import Installer


@dataclass(frozen=True)
class Buildable:
    """A source that has to be built."""

    owner: str | None  # the dependency, or None for the project
    content: str  # a digest of the source
    root: Callable[[], Path]  # lays it out, which the caches mostly make needless
    options: Install = Install()  # noqa: RUF009 - it is frozen


class BuildRequirements:
    """Those of one cell."""

    def __init__(self, installer: Installer, files: ProjectFiles, options: Install, wanted: ResolveRequest) -> None:
        self._installer, self._files, self._options, self._wanted = installer, files, options, wanted
        # A build has nothing of the tests' environment: no nightly, no package of an image, no `--pre`.
        self._isolated = replace(installer, listed=Listed(), nightlies=(), more_links=())
        versions = {name: wanted.hold.get(name, choice) for name, choice in wanted.choices.items()}
        self._pins = {name: version for name, version in versions.items() if is_exact(version)}

    @cached_property
    def _with_every_pin(self) -> list[Locked] | None:
        return self._lock_project(self._pins)

    def _lock_project(self, pins: Mapping[str, str]) -> list[Locked] | None:
        """The project's entries, or None if only its own `uv_args` can find those packages."""
        if not self._files.is_package or not self._options.isolated:
            return []
        source = Buildable(None, self._installer.revision.content, lambda: self._installer.root, self._options)
        try:
            return _lock(self._isolated, source, self._wanted, pins)
        except Uninstallable:
            if self._options.uv_args:
                return None
            raise

    def of_the_project(self) -> list[Locked]:
        """What to build the project with for its metadata, before the rest of the lock is known."""
        return build_requirements_in({entry.name: entry for entry in self._with_every_pin or ()}, None)

    def added_to(self, lock: Lock, named: Collection[str]) -> Lock:
        """The lock with its build requirements. `named` are the packages that the suite asks for by name."""
        # On a user's machine too, a pin of jax or NumPy does not reach an isolated build.
        for_tests = {*named, *(package.name for package in lock.packages if package.required_by)}
        pins = {name: version for name, version in self._pins.items() if name not in for_tests}
        of_project = self._with_every_pin
        if any(index_name(entry.name) in self._pins.keys() - pins.keys() for entry in of_project or ()):
            of_project = self._lock_project(pins)
        entries = list(of_project or ())
        for package in lock.packages:
            if package.from_source:
                source = DependencySource(self._installer, package)
                entries += _lock(
                    self._isolated, Buildable(package.name, source.content, source.check_out), self._wanted, pins
                )
        return lock.but(packages=(*lock.packages, *entries), has_unlocked_build=of_project is None)


def _lock(installer: Installer, source: Buildable, wanted: ResolveRequest, pins: Mapping[str, str]) -> list[Locked]:
    """The newest build requirements, as an install gets them today, but for those that a search holds or prefers.

    They do not follow the cell's date, since a project's source is often far newer than the release that is pinned.
    `pins` are releases to take if the build can use them.
    """
    held = [f"{name}=={version}" for name, version in of_build(wanted.hold, source.owner).items()]
    preferences = {**of_build(wanted.prefer, source.owner), **pins}

    def solve(requirements: Sequence[str]) -> list[Locked]:
        if not requirements:
            return []
        return list(
            installer.solve(Query(requirements, held, preferences, wanted.builds_as_of), None, refresh=True).values()
        )

    declared, may_ask_for_more = _declared(installer, source)
    packages = solve(declared)
    if may_ask_for_more and (more := _asked_for(installer, source, packages)):
        packages = solve([*declared, *more])
    return [
        package.but(
            name=build_entry(package.name, source.owner),
            content=digest(package.hashes) if package.hashes else "",
            required_by=tuple(build_entry(name, source.owner) for name in package.required_by),
        )
        for package in packages
    ]


def _declared(installer: Installer, source: Buildable) -> tuple[list[str], bool]:
    """What pyproject.toml lists, and whether the backend may add to that."""
    entry = installer.context.cache_entry("metadata", digest("build requirements", source.owner, source.content))
    if not (stored := read_entry(entry)):
        files = ProjectFiles(source.root(), installer.context.trusted)
        stored = json.dumps([files.build_requirements, files.may_ask_for_more_to_build]).encode()
        write_entry(entry, stored)
    declared, may_ask_for_more = json.loads(stored)
    return declared, may_ask_for_more


def _asked_for(installer: Installer, source: Buildable, declared: Sequence[Locked]) -> list[str]:
    """What the backend adds, such as setuptools' `setup_requires`. If it fails here, the build will say why."""
    context, options = installer.context, source.options
    entry = context.cache_entry(
        "metadata", digest(source.owner, source.content, options, declared, installer.interpreter)
    )
    with context.lock_entry(entry), suppress(Uninstallable):
        if not (stored := read_entry(entry)):
            context.start_phase("reading the build requirements")
            folder = context.new_folder("build")
            python = installer.create_venv(folder / "env")
            if declared:
                installer.install_locked(python, declared)
            # The backend may write into the source, and what the build writes there is recorded later.
            root = shutil.copytree(source.root(), folder / "source", symlinks=True)
            with build_backend(context, root, python, options.env) as backend:
                asked = backend.get_requires_for_build("editable" if options.editable else "wheel")
            write_entry(entry, stored := json.dumps(sorted(asked)).encode())
        return list(json.loads(stored))
    return []
