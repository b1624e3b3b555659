"""Installs a lock and the project into an environment that belongs to one attempt."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.upstreams import Upstream, release_group
from jaxwatch_worker.builds import upstream_build
from jaxwatch_worker.builds.dependency_sources import DependencySource
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.cache.installed import InstalledPackageCache
from jaxwatch_worker.environment.installed_copy import InstalledCopy
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.host.distributions import Distribution, installed_in, site_of
from jaxwatch_worker.installer.uv import Installer

# Many wheels install these by mistake, and a project has its own of the same names.
_STRAY_TOP_LEVEL = ("tests", "test", "docs", "examples", "benchmarks", "conftest.py")


@dataclass(frozen=True)
class Environment:
    """An attempt's virtual environment, as it was before any of the suite's own commands ran."""

    python: Path
    root: Path  # of the attempt's copy of the project
    distributions: dict[str, Distribution]
    versions: dict[str, str]
    project: Distribution | None  # None if the project is not a package
    installer: Installer  # which made it

    def watched_versions(self, recipe: Recipe, lock: Lock) -> dict[str, str]:
        """Returns the versions of the *watched* packages: those that the cell names, and the known upstreams.

        A result counts only if the tests ran on these versions. A script may install or change any other package.
        """
        return {
            name: version
            for name, version in self.versions.items()
            if name in lock.by_name and (name in lock.pinned or recipe.upstream(release_group(name)))
        }

    def modules_of(self, packages: Iterable[str]) -> dict[str, str]:
        """Maps each top-level module of these packages to its package, such as `absl` to `absl-py`."""
        return {
            top_level.removesuffix(".py"): name
            for name in packages
            for top_level in self.distributions[name].top_level
            if top_level not in _STRAY_TOP_LEVEL
        }


def build_environment(installer: Installer, recipe: Recipe, lock: Lock, rebuild: bool = False) -> Environment:
    """Makes a new environment, and installs the lock and then the project. `rebuild` skips the cache of wheels."""
    context = installer.context
    installer = replace(installer, indexes=lock.indexes or installer.indexes)
    context.start_phase("installing")
    context.log.write_line(" ".join(f"{name}=={label}" for name, label in lock.labels.items()))
    python = installer.create_venv(context.folder / "env")
    install_lock(installer, recipe, lock, python, rebuild)
    if (recipe.run or recipe.setup) and "pip" not in lock.by_name:
        installer.add_pip(python)
    project, distributions = _install_project(installer, recipe, lock, python, rebuild)
    for distribution in distributions.values():
        distribution.remember()
    versions = {name: distribution.version for name, distribution in distributions.items()}
    return Environment(python, installer.root, distributions, versions, project, installer)


def _install_project(
    installer: Installer, recipe: Recipe, lock: Lock, python: Path, rebuild: bool
) -> tuple[Distribution | None, dict[str, Distribution]]:
    """Installs the project if it is a package. Returns its distribution, and all those of the environment."""
    before = installed_in(python)
    files = ProjectFiles(installer.root, installer.context.trusted)
    if files.is_built(recipe.install):
        ProjectBuild(installer, recipe, lock.build_requirements(None), rebuild).install(python)
    elif files.published_wheel:
        release = f"{files.published_wheel.name}=={installer.revision.version}"
        installer.install(python, "--no-deps", "--only-binary=:all:", release)
    if lock.lacks_metadata:  # the build was expected to fail, and the tests must not run without their requirements
        raise JaxwatchError("The project built, though it had not when this lock was made without its requirements.")
    after = installed_in(python)
    replaced = [name for name in before if name in lock.by_name and after.get(name) != before[name]]
    if replaced:
        raise Uninstallable(f"Installing the project replaced {', '.join(replaced)} in the environment.")
    project = next((after[name] for name in after if name not in before), None)
    if project and not files.is_built(recipe.install):
        InstalledCopy(installer.root, project).follow(installer.revision.patch)
    return project, after


def install_lock(installer: Installer, recipe: Recipe, lock: Lock, python: Path, rebuild: bool = False) -> None:
    """Installs a lock's packages: first the wheels from indexes, then sources to build, and then upstreams' commits."""
    nightlies = [
        package.name
        for package in lock.installed
        if package.is_release and parse_version(package.version).is_devrelease
    ]
    installer = replace(installer, nightlies=nightlies, more_links=()).with_links(lock.find_links)
    if any(package.provided for package in lock.packages):
        _add_image_packages(installer, python)
    downloads = [package for package in lock.installed if _is_downloaded(package, recipe)]
    _install_wheels(installer, [package for package in downloads if not package.from_source], python)
    uncompiled: list[str] = []
    for package in downloads:
        if package.from_source:
            DependencySource(installer, package).install(python, lock, rebuild)
            uncompiled += installed_in(python)[package.name].python_files
    for package in lock.packages:
        if package.commit and (upstream := recipe.upstream(package.name)):
            uncompiled += _install_commit(installer, package, upstream, python)
    _compile_bytecode(installer, python, {}, uncompiled)


def _is_overlay(package: Locked, upstream: Upstream | None) -> bool:
    """Tells whether a commit needs no build, because its Python files can go over an installed release."""
    if not package.commit or upstream is None:
        return False
    return package.overlaid and bool(package.hashes) and not upstream.build


def _is_downloaded(package: Locked, recipe: Recipe) -> bool:
    """Tells whether a package's locked release or URL is installed, be it only as the base of an overlay."""
    if package.commit:
        return _is_overlay(package, recipe.upstream(package.name))
    return not package.provided


def _add_image_packages(installer: Installer, python: Path) -> None:
    """Puts the image's packages on the path, after the environment's own, and with the image's own .pth files."""
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in installer.interpreter.sites]
    (site_of(python) / "jaxwatch_image.pth").write_text("".join(lines), encoding="utf-8")


def _install_commit(installer: Installer, package: Locked, upstream: Upstream, python: Path) -> list[str]:
    """Installs an upstream at the commit that the lock names, and returns its Python files."""
    assert package.commit
    context = installer.context
    if _is_overlay(package, upstream):
        return upstream_build.overlay(context, upstream, package.commit, installed_in(python)[package.name])
    wheels = upstream_build.build_wheels(installer, package.name, upstream, package.commit)
    # A probe takes every wheel that the commit builds, such as jaxlib beside jax. A cell takes only the one it names.
    if not package.overlaid:
        wheels = [upstream_build.wheel_of(package.name, wheels)]
    installer.install(python, "--no-deps", "--no-cache", "--reinstall", *map(context.share, wheels))
    return installed_in(python)[package.name].python_files


def _install_wheels(installer: Installer, packages: list[Locked], python: Path) -> None:
    """Installs packages that come as wheels, with their bytecode. uv installs those that the cache has no copy of."""
    package_cache = InstalledPackageCache(installer.context, python.parents[1])
    # How a script's first line is written depends on the path of the temporary folder.
    setting = (installer.indexes, installer.interpreter, str(installer.context.folder.parents[1]))
    keys = {
        package.name: digest(package.name, package.version, package.hashes, setting)
        for package in packages
        if package.is_release and package.hashes
    }
    taken = package_cache.take(keys)
    missing = [package for package in packages if package.name not in taken]
    if not missing:
        return
    installer.install_locked(python, missing)
    installed = installed_in(python)
    _compile_packages(installer, python, missing, installed)
    package_cache.adopt(keys, installed)


def _compile_packages(
    installer: Installer, python: Path, packages: list[Locked], installed: dict[str, Distribution]
) -> None:
    """Gives newly installed packages their bytecode. That of a release is compiled once per machine, and cached."""
    shared: dict[str, list[str]] = {}
    unshared: list[str] = []
    for package in packages:
        distribution = installed.get(package.name)
        if package.commit or not distribution:  # an overlay is about to replace the files of a package with a commit
            continue
        sources = [file for file in distribution.python_files if "/tests/" not in file]
        if package.is_release and package.version == distribution.version:
            key = digest(package.name, package.version, package.hashes, installer.interpreter.build)
            shared[str(installer.context.executor.tool_cache / "bytecode" / f"{key}.zip")] = sources
        else:
            unshared += sources
    _compile_bytecode(installer, python, shared, unshared)


def _compile_bytecode(installer: Installer, python: Path, shared: dict[str, list[str]], unshared: list[str]) -> None:
    """Compiles files of site-packages. `shared` has those whose bytecode is cached, by the archive that holds it.

    This is not only for speed: under `filterwarnings = error`, compiling an old dependency at import can fail.
    """
    if not shared and not unshared:
        return
    context = installer.context
    request = context.new_folder("bytecode") / "request.json"
    request.write_text(json.dumps({"site": str(site_of(python)), "shared": shared, "unshared": unshared}), "utf-8")
    script = context.share(INJECTED / "compile_bytecode.py")
    exited = context.run([python, "-I", "-S", script, request], context.executor.variables(), None, Purpose.INSTALLING)
    if exited.code:
        raise JaxwatchError(f"Compiling bytecode failed: {exited.output[-500:] or exited}")
