"""Gets a project's packaging metadata, which names its requirements. That may take a run of its build backend."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.requirements import Metadata, Uninstallable
from jaxwatch_worker.builds.backends import build_backend
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.builds.project_files import ProjectFiles, parse_metadata
from jaxwatch_worker.host.cache_entries import read_entry, write_entry


def metadata_of(
    files: ProjectFiles, build: ProjectBuild, key: object, fill_environment: Callable[[Path], None]
) -> Metadata | None:
    """Returns the project's metadata from pyproject.toml, or else from its backend. None if it is not a package.

    The backend's answer is cached under `key`. With `isolated: false` the metadata may depend on what is installed,
    so `fill_environment` is then called with the Python that will run the backend.

    If the backend fails, but has worked on this machine for the same source with other build requirements, that
    earlier metadata is returned. The cell then gets a whole lock, which differs from the last good one only in what
    really changed, such as `build:setuptools`. With no such earlier build this raises Uninstallable, and
    `CellResolver` falls back to a lock that lacks the project's requirements.
    """
    if files.static_metadata or not files.is_package:
        return files.static_metadata
    context = build.installer.context
    of_any_build = context.cache_entry("metadata", digest(key, build.recipe.install, build.installer.interpreter))
    of_this_build = context.cache_entry("metadata", digest(of_any_build.name, build.requirements))
    with context.lock_entry(of_this_build):
        if stored := read_entry(of_this_build):
            return Metadata.model_validate_json(stored)
        try:
            wheel = build.wheel()
            metadata = _read_from_wheel(wheel) if wheel else _ask_backend(files, build, fill_environment)
        except Uninstallable:
            if stored := read_entry(of_any_build):
                return Metadata.model_validate_json(stored)
            raise
        for entry in (of_this_build, of_any_build):
            write_entry(entry, metadata.model_dump_json().encode())
        return metadata


def _read_from_wheel(wheel: Path) -> Metadata:
    with zipfile.ZipFile(wheel) as archive:
        member = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return parse_metadata(archive.read(member))


def _ask_backend(files: ProjectFiles, build: ProjectBuild, fill_environment: Callable[[Path], None]) -> Metadata:
    """Runs the project's build backend in an environment of its own, and returns the metadata that it writes."""
    installer, options = build.installer, build.recipe.install
    context = installer.context
    context.start_phase("reading the project's metadata")
    python = installer.create_venv(context.new_folder("build") / "env")
    if not options.isolated:
        fill_environment(python)
    elif build.requirements:
        installer.install_locked(python, build.requirements)
    elif files.build_requirements:
        installer.install(python, *options.uv_args, *files.build_requirements)
    with build_backend(context, files.root, python, options.env) as backend:
        written = Path(backend.metadata_path(context.new_folder("metadata")), "METADATA").resolve()
    # The backend chose that path, so for untrusted code it must be checked to lie inside the attempt's folder.
    return parse_metadata(ProjectFiles(context.folder, context.trusted).read(str(written)))
