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
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_worker.builds import upstream_build
from jaxwatch_worker.builds.dependency_sources import DependencySource
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.cache.installed import InstalledPackageCache
from jaxwatch_worker.executors.base import INJECTED, Purpose
from jaxwatch_worker.host.distributions import Distribution, installed_in, site_of
from jaxwatch_worker.installer.uv import Installer


@dataclass(frozen=True)
class Environment:
    python: Path
    root: Path
    distributions: dict[str, Distribution]
    versions: dict[str, str]
    project: Distribution | None

    def watched_versions(self, recipe: Recipe, lock: Lock) -> dict[str, str]:
        """The versions of the packages that the cell is about. A script may install or change any others."""
        return {
            name: version
            for name, version in self.versions.items()
            if name in lock.by_name and (name in lock.pinned or recipe.upstream(release_group(name)))
        }

    def modules_of(self, packages: Iterable[str]) -> dict[str, str]:
        """The package of each top-level module that these packages hold."""
        return {
            top.removesuffix(".py"): name
            for name in packages
            for top in self.distributions[name].top_level
            if top not in ("tests", "test", "docs", "examples", "benchmarks", "conftest.py")
        }


def install_lock(installer: Installer, recipe: Recipe, lock: Lock, python: Path, rebuild: bool = False) -> None:
    nightlies = [own.name for own in lock.installed if own.is_release and parse_version(own.version).is_devrelease]
    installer = replace(installer, nightlies=nightlies, more_links=()).with_links(lock.find_links)
    if any(package.provided for package in lock.packages):
        # After the environment's own packages on the path, and with the image's own .pth files.
        lines = [f"import site; site.addsitedir({folder!r})\n" for folder in installer.interpreter.sites]
        (site_of(python) / "jaxwatch_image.pth").write_text("".join(lines), encoding="utf-8")
    upstreams = {one.name: upstream for one in lock.packages if one.commit and (upstream := recipe.upstream(one.name))}
    # Commits of pure Python need no build: their files go over the release.
    overlays = {name for name, upstream in upstreams.items() if lock.by_name[name].overlaid and not upstream.build}
    from_index = [
        own for own in lock.installed if not (own.commit or own.provided) or (own.name in overlays and own.hashes)
    ]
    _install_releases(installer, [package for package in from_index if not package.from_source], python)
    unshared: list[str] = []
    for package in from_index:
        if package.from_source:
            DependencySource(installer, package).install(python, lock, rebuild)
            unshared += installed_in(python)[package.name].python_files
    for name, upstream in upstreams.items():
        package = lock.by_name[name]
        assert package.commit
        if package in from_index:
            unshared += upstream_build.overlay(installer.context, upstream, package.commit, installed_in(python)[name])
        else:
            built = upstream_build.wheels(installer, name, upstream, package.commit)
            # A build for the search may also make companions, such as jaxlib beside jax.
            wheels = built if package.overlaid else [upstream_build.wheel_of(name, built)]
            installer.install(python, "--no-deps", "--no-cache", "--reinstall", *map(installer.context.share, wheels))
            unshared += installed_in(python)[name].python_files
    _provide_bytecode(installer, python, {}, unshared)


def _install_releases(installer: Installer, packages: list[Locked], python: Path) -> None:
    package_cache = InstalledPackageCache(installer.context, python.parents[1])
    # How a script's first line is written depends on the path of the temporary folder.
    setting = (installer.indexes, installer.interpreter, str(installer.context.folder.parents[1]))
    keys = {
        one.name: digest(one.name, one.version, one.hashes, setting)
        for one in packages
        if one.is_release and one.hashes
    }
    taken = package_cache.take(keys)
    if not (lacking := [package for package in packages if package.name not in taken]):
        return
    installer.install_locked(python, lacking)
    installed, shared, unshared = installed_in(python), {}, []
    for package in lacking:
        if not package.commit and (distribution := installed.get(package.name)):
            sources = [file for file in distribution.python_files if "/tests/" not in file]
            if package.is_release and package.version == distribution.version:
                key = digest(package.name, package.version, package.hashes, installer.interpreter.build)
                shared[str(installer.context.executor.tool_cache / "bytecode" / f"{key}.zip")] = sources
            else:
                unshared += sources
    _provide_bytecode(installer, python, shared, unshared)
    package_cache.adopt(keys, installed)


def _provide_bytecode(installer: Installer, python: Path, shared: dict[str, list[str]], unshared: list[str]) -> None:
    """Not only for speed: under `filterwarnings = error`, compiling an old dependency at import can fail."""
    if not shared and not unshared:
        return
    context = installer.context
    request = context.new_folder("bytecode") / "request.json"
    request.write_text(json.dumps({"site": str(site_of(python)), "shared": shared, "unshared": unshared}), "utf-8")
    ending = context.run(
        [python, "-I", "-S", context.share(INJECTED / "compile_bytecode.py"), request],
        context.executor.variables(),
        None,
        Purpose.INSTALLING,
    )
    if ending.code:
        raise JaxwatchError(f"Compiling bytecode failed: {ending.output[-500:] or ending}")


def build_environment(installer: Installer, recipe: Recipe, lock: Lock, rebuild: bool = False) -> Environment:
    context, installer = installer.context, replace(installer, indexes=lock.indexes or installer.indexes)
    context.start_phase("installing")
    context.log.write_line(" ".join(f"{name}=={label}" for name, label in lock.labels.items()))
    python = installer.create_venv(context.folder / "env")
    install_lock(installer, recipe, lock, python, rebuild)
    if (recipe.run or recipe.setup) and "pip" not in lock.by_name:
        installer.add_pip(python)
    before = installed_in(python)
    if ProjectFiles(installer.root, context.trusted).is_package:
        ProjectBuild(installer, recipe, lock.build_requirements(None), rebuild).install(python)
    if lock.lacks_metadata:
        raise JaxwatchError("The project built, though it had not when this lock was made without its requirements.")
    after = installed_in(python)
    if replaced := [name for name, one in before.items() if name in lock.by_name and after.get(name) != one]:
        raise Uninstallable(f"Installing the project replaced {', '.join(replaced)} in the environment.")
    for distribution in after.values():
        distribution.remember()
    project = next((one for name, one in after.items() if name not in before), None)
    return Environment(python, installer.root, after, {name: one.version for name, one in after.items()}, project)
