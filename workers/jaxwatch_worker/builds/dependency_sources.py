"""Fetches, builds and installs the dependencies that come as source: sdists, archives, git repositories and folders.

uv would cache their wheels by name, and keep them through an edit or a new build requirement. Here a wheel is cached
by the content of its source and by its build requirements.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import PROJECT_ROOT, Uninstallable
from jaxwatch_worker.builds.project_build import build_arguments
from jaxwatch_worker.cache.listings import new_package_index
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.requirement_files import path_of
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.checkout import copy_locked_folder, snapshot_folder
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.workspace.context import AttemptContext

_GIT_URL = re.compile(r"git\+(?P<repository>.+)@(?P<commit>[0-9a-f]{40,64})")


def identify_url(installer: Installer, package: Locked) -> Locked:
    """Fills in `content`, `from_source` and `editable` for a dependency that is given by URL, where they are known."""
    assert package.url
    context = installer.context
    url = package.url.partition("#")[0]
    path = path_of(url, installer.root)
    is_editable = package.url in installer.listed.editable
    if path and not context.trusted:
        _require_inside_attempt(context, path, package)
    if path and path.is_dir() and url.startswith(PROJECT_ROOT):
        return package.but(from_source=True, editable=is_editable)  # the project's revision covers its content
    if not context.trusted:
        return package  # the worker fetches nothing that a fork names
    if path and path.is_dir():
        content = snapshot_folder(context, str(path)).content
        return package.but(content=content, from_source=True, editable=is_editable)
    if git := _GIT_URL.fullmatch(url):
        return package.but(content=git["commit"], from_source=True)
    if package.hashes:
        return package.but(content=digest(package.hashes), from_source=not url.endswith(".whl"))
    return package


def _require_inside_attempt(context: AttemptContext, path: Path, package: Locked) -> None:
    """Raises if untrusted code names a folder outside the attempt's own, since the worker would read and copy it."""
    as_written, as_resolved = Path(os.path.normpath(path)), path.resolve()
    if not (as_written.is_relative_to(context.folder) and as_resolved.is_relative_to(context.folder)):
        raise Uninstallable(f"{package.name} is outside the project.")


@dataclass
class DependencySource:
    """The source of one locked dependency."""

    installer: Installer
    package: Locked

    @property
    def content(self) -> str:
        """A digest of the source. For a folder inside the project, the project's revision stands in."""
        return digest(self.package.name, self.package.url, self.package.content or self.installer.revision.content)

    def check_out(self) -> Path:
        """Puts a copy of the source, as it was locked, into the attempt's folder, and returns the root of that copy."""
        context, package = self.installer.context, self.package
        url, _, fragment = (package.url or "").partition("#")
        path = path_of(url, self.installer.root)
        target = context.new_folder("dependency") / "source"
        if git := _GIT_URL.fullmatch(url):
            repository = Repository(context, git["repository"])
            repository.require_dependency(git["commit"])
            top = repository.check_out(git["commit"], target)
        elif path and url.startswith(PROJECT_ROOT) and path.is_dir():
            top = path  # which was copied with the project
        elif path and not package.hashes:
            top = copy_locked_folder(context, str(path), package.content, target)
        else:
            top = self._fetch_and_unpack(path, url, target)
        root = top / parse_qs(fragment).get("subdirectory", [""])[0]
        if not context.trusted:
            _require_inside_attempt(context, root, package)
        return root

    def _fetch_and_unpack(self, path: Path | None, url: str, target: Path) -> Path:
        """Unpacks the archive at a local path, or else at a URL, or else the release's sdist from the index."""
        package = self.package
        archive = target.with_name("archive")
        index = new_package_index(self.installer.context, self.installer.local_indexes)
        filename = unquote(urlsplit(url).path)
        if path:
            shutil.copyfile(path, archive)
        elif url:
            archive.write_bytes(index.fetch(url))
        else:
            files = index.files(package.name).get(parse_version(package.version), [])
            sdist = next((file for file in files if file.package_type == "sdist"), None)
            if not sdist:
                raise JaxwatchError(f"The index no longer has an sdist of {package.name} {package.version}.")
            filename = sdist.filename
            index.download(sdist, archive)
        if package.hashes and f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}" not in package.hashes:
            raise JaxwatchError(f"{filename} has changed since the lock was made.")
        return unpack(archive, filename, target)

    def install(self, python: Path, lock: Lock, rebuild: bool) -> None:
        """Builds the dependency with the lock's build requirements, and installs it. `rebuild` skips the cache."""
        package = self.package
        installer = replace(self.installer, subject=package.name)
        requirements = lock.build_requirements(package.name)
        if package.content and not package.editable:
            wheel = self._cached_or_new_wheel(installer, requirements, rebuild)
            installer.install(python, "--no-deps", "--no-cache", wheel)
            return
        installer.context.start_phase(f"building {package.name}")
        options = ["--no-deps", "--reinstall", "--build-constraints", str(installer.write_constraints(requirements))]
        if package.editable:
            options.append("--editable")
        installer.install(python, *options, self.check_out(), extra_variables=installer.build_variables)

    def _cached_or_new_wheel(self, installer: Installer, requirements: Sequence[Locked], rebuild: bool) -> Path:
        """Returns the dependency's wheel, building it only if the cache has none for these build requirements."""
        context = installer.context
        folder = context.new_folder("wheels")
        # The entry holds a line with the wheel's name, and then the wheel.
        entry = context.cache_entry("builds", digest(self.content, requirements, installer.interpreter))
        with context.lock_entry(entry):
            stored = None if rebuild else read_entry(entry)
            if stored:
                name, _, content = stored.partition(b"\n")
                wheel = folder / name.decode()
                wheel.write_bytes(content)
                return wheel
            context.start_phase(f"building {self.package.name}")
            arguments = build_arguments(installer, requirements, folder)
            installer.run(*arguments, self.check_out(), extra_variables=installer.build_variables)
            wheel = next(folder.glob("*.whl"))
            write_entry(entry, wheel.name.encode() + b"\n" + wheel.read_bytes())
            return wheel
