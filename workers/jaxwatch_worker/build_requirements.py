"""Locks the build requirements of the project, and of each dependency that is built from source.

They decide whether a package installs, and what is in it. In the lock, they count for reuse and can be a culprit.
"""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.base import digest
from jaxwatch_core.dating import Query
from jaxwatch_core.lock import Locked, build_entry, of_build
from jaxwatch_core.recipe import Install, Wanted
from jaxwatch_core.requirements import Uninstallable
from jaxwatch_worker.backends import build_backend
from jaxwatch_worker.cache import read_sealed, write_sealed
from jaxwatch_worker.installer import Installer
from jaxwatch_worker.projects import ProjectFiles


@dataclass(frozen=True)
class Buildable:
    """A source that has to be built."""

    owner: str | None  # the dependency, or None for the project
    content: str  # a digest of the source
    root: Callable[[], Path]  # lays it out, which the caches mostly make needless
    options: Install = Install()  # noqa: RUF009 - it is frozen


def lock_build_requirements(
    installer: Installer, source: Buildable, wanted: Wanted, pins: Mapping[str, str]
) -> list[Locked]:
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
    entry = installer.job.cached("metadata", digest("build requirements", source.owner, source.content))
    if not (stored := read_sealed(entry)):
        files = ProjectFiles(source.root(), installer.job.trusted)
        stored = json.dumps([files.build_requirements, files.may_ask_for_more_to_build]).encode()
        write_sealed(entry, stored)
    declared, may_ask_for_more = json.loads(stored)
    return declared, may_ask_for_more


def _asked_for(installer: Installer, source: Buildable, declared: Sequence[Locked]) -> list[str]:
    """What the backend adds, such as setuptools' `setup_requires`. If it fails here, the build will say why."""
    job, options = installer.job, source.options
    entry = job.cached("metadata", digest(source.owner, source.content, options, declared, installer.interpreter))
    with job.holding(entry), suppress(Uninstallable):
        if not (stored := read_sealed(entry)):
            job.enter("reading the build requirements")
            folder = job.scratch("build")
            python = installer.create_venv(folder / "env")
            if declared:
                installer.install_locked(python, declared)
            # The backend may write into the source, and what the build writes there is recorded later.
            root = shutil.copytree(source.root(), folder / "source", symlinks=True)
            with build_backend(job, root, python, options.env) as backend:
                asked = backend.get_requires_for_build("editable" if options.editable else "wheel")
            write_sealed(entry, stored := json.dumps(sorted(asked)).encode())
        return list(json.loads(stored))
    return []
