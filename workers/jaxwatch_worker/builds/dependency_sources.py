"""Dependencies that come as source: sdists, archives, git repositories and folders.

uv would keep their wheels by name, through an edit or a new build requirement. Here they are kept by content.
"""

import hashlib
import os
import re
import shutil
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

_GIT = re.compile(r"git\+(?P<repository>.+)@(?P<commit>[0-9a-f]{40,64})")


def _require_inside(context: AttemptContext, path: Path, package: Locked) -> None:
    """The worker reads a dependency's folder and copies it, so untrusted code may name only the job's own."""
    if not Path(os.path.normpath(path)).is_relative_to(context.folder) or not path.resolve().is_relative_to(
        context.folder
    ):
        raise Uninstallable(f"{package.name} is outside the project.")


def identify_url(installer: Installer, package: Locked) -> Locked:
    """Adds to a dependency that is given by URL what its content is, and whether it has to be built."""
    assert package.url
    context, url = installer.context, package.url.partition("#")[0]
    path = path_of(url, installer.root)
    is_editable = package.url in installer.listed.editable
    if path and not context.trusted:
        _require_inside(context, path, package)
    if path and path.is_dir() and url.startswith(PROJECT_ROOT):
        return package.but(from_source=True, editable=is_editable)  # the project's revision covers it
    if not context.trusted:
        return package  # the worker fetches nothing that a fork names
    if path and path.is_dir():
        content = snapshot_folder(context, str(path)).content
        return package.but(content=content, from_source=True, editable=is_editable)
    if git := _GIT.fullmatch(url):
        return package.but(content=git["commit"], from_source=True)
    if package.hashes:
        return package.but(content=digest(package.hashes), from_source=not url.endswith(".whl"))
    return package


@dataclass
class DependencySource:
    """The source of one locked dependency."""

    installer: Installer
    package: Locked

    @property
    def content(self) -> str:
        return digest(self.package.name, self.package.url, self.package.content or self.installer.revision.content)

    def check_out(self) -> Path:
        """Makes a copy of it that is the job's own, and returns the root of that."""
        context, package = self.installer.context, self.package
        url, _, fragment = (package.url or "").partition("#")
        path, target = path_of(url, self.installer.root), context.new_folder("dependency") / "source"
        if git := _GIT.fullmatch(url):
            repository = Repository(context, git["repository"])
            repository.require_dependency(git["commit"])
            top = repository.check_out(git["commit"], target)
        elif path and url.startswith(PROJECT_ROOT) and path.is_dir():
            top = path
        elif path and not package.hashes:
            top = copy_locked_folder(context, str(path), package.content, target)
        else:
            top = self._unpack(path, url, target)
        root = top / parse_qs(fragment).get("subdirectory", [""])[0]
        if not context.trusted:
            _require_inside(context, root, package)
        return root

    def _unpack(self, path: Path | None, url: str, target: Path) -> Path:
        package, archive = self.package, target.with_name("archive")
        catalogue = new_package_index(self.installer.context, self.installer.local_indexes)
        name = unquote(urlsplit(url).path)
        if path:
            shutil.copyfile(path, archive)
        elif url:
            archive.write_bytes(catalogue.fetch(url))
        else:
            files = catalogue.files(package.name).get(parse_version(package.version), [])
            if not (sdist := next((file for file in files if file.package_type == "sdist"), None)):
                raise JaxwatchError(f"The index no longer has an sdist of {package.name} {package.version}.")
            name = sdist.filename
            catalogue.download(sdist, archive)
        if package.hashes and f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}" not in package.hashes:
            raise JaxwatchError(f"{name} has changed since the lock was made.")
        return unpack(archive, name, target)

    def install(self, python: Path, lock: Lock, rebuild: bool) -> None:
        """Builds it with the lock's build requirements, unless that wheel is cached, and installs it."""
        installer, package = replace(self.installer, subject=self.package.name), self.package
        context, requirements = installer.context, lock.build_requirements(package.name)
        if package.editable or not package.content:
            context.start_phase(f"building {package.name}")
            options = ["--no-deps", "--reinstall", "--build-constraints", str(installer.constraints(requirements))]
            if package.editable:
                options.append("--editable")
            installer.install(python, *options, self.check_out(), extra_variables=installer.build_folders)
            return
        built = context.new_folder("wheels")
        entry = context.cache_entry("builds", digest(self.content, requirements, installer.interpreter))
        with context.lock_entry(entry):
            if stored := None if rebuild else read_entry(entry):
                name, _, content = stored.partition(b"\n")
                (built / name.decode()).write_bytes(content)
            else:
                context.start_phase(f"building {package.name}")
                installer.uv(
                    *build_arguments(installer, requirements, built),
                    self.check_out(),
                    extra_variables=installer.build_folders,
                )
            wheel = next(built.glob("*.whl"))
            if not stored:
                write_entry(entry, wheel.name.encode() + b"\n" + wheel.read_bytes())
        installer.install(python, "--no-deps", "--no-cache", wheel)
