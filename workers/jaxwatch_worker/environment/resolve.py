"""Resolves a cell into a lock on this machine, and caches the locks that time cannot change.

The core's `Resolver` decides what to ask for. This module gives it the project's requirements, uv and the index.
"""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from jaxwatch_core.model.base import Outage, digest
from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.choices import DECLARED, NIGHTLY, is_exact
from jaxwatch_core.model.devices import Device, groups_for, jax_extra
from jaxwatch_core.model.lock import Lock, Locked, is_build_entry
from jaxwatch_core.model.recipe import FileRequest, Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import (
    ListedRequirements,
    Metadata,
    ProjectRequirements,
    Uninstallable,
    parse_requirement,
)
from jaxwatch_core.resolve.by_date import Solution, SolverQuery
from jaxwatch_core.resolve.from_file import FileResolver
from jaxwatch_core.resolve.resolver import ChosenVersions, Resolver
from jaxwatch_worker.builds import upstream_build
from jaxwatch_worker.builds.build_requirements import BuildRequirements
from jaxwatch_worker.builds.dependency_sources import identify_url
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.builds.project_files import ProjectFiles, runner_requirements
from jaxwatch_worker.builds.project_metadata import metadata_of
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.create import install_lock
from jaxwatch_worker.environment.suite_requirements import indexes_for
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.image_packages import packages_from_image, write_placeholder_wheels
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.imports import usage_of_suite

_CACHE_SECONDS = 7 * 24 * 3600  # releases get yanked and deleted, even old ones
_NOT_ON_THE_INDEX = re.compile(r"was not found in|no versions? of|has no release of")


class CellResolver:
    """Turns a recipe and a request into a lock, for the attempt's copy of a project.

    `lock` reads the project's metadata, resolves the tests' packages, finds which files each would install, and adds
    the build requirements. Without `use_cache`, it resolves afresh and rebuilds the project.
    """

    def __init__(
        self, installer: Installer, recipe: Recipe, revision: Revision, request: ResolveRequest, use_cache: bool = True
    ) -> None:
        self._context = installer.context
        self._recipe = recipe
        self._revision = revision
        self._request = _without_build_entries(request)
        self._use_cache = use_cache
        self.files = ProjectFiles(installer.root, self._context.trusted, installer.listed)
        indexes, self._unreachable = indexes_for(self._context, recipe.indexes, installer.listed, request.now)
        chosen = [name for name, choice in self._request.choices.items() if choice != DECLARED]
        chosen += request.file.file.names if request.file else request.adjustments.included
        self._image_packages = packages_from_image(installer.interpreter, chosen)
        self._installer = replace(
            installer, indexes=indexes, nightlies=self._find_nightlies(), more_links=self._links_to_image_packages()
        )
        self._builds = BuildRequirements(self._installer, self.files, recipe.install, request)
        self._devices = self._find_devices()

    def _find_nightlies(self) -> list[str]:
        """Returns the packages that may come from the nightly index. A nightly jax may need a nightly jaxlib."""
        versions = self._request.hold | self._request.prefer | self._request.choices
        if self._request.file:
            versions = {line.name: line.version for line in self._request.file.file.packages if line.version} | versions
        nightlies = {name for name, version in versions.items() if _is_nightly(version)}
        if "jax" in nightlies and self._recipe.indexes.nightly:
            jaxlibs = package_index_for_run(self._context, self._recipe.indexes, self._request.now).releases("jaxlib")
            if any(release.number.is_devrelease for release in jaxlibs):
                nightlies.add("jaxlib")
        return sorted(nightlies)

    def _links_to_image_packages(self) -> list[str]:
        if not self._image_packages:
            return []
        folder = self._context.new_folder("image-packages")
        write_placeholder_wheels(self._image_packages, folder)
        return [str(folder)]

    def _find_devices(self) -> list[Device]:
        """Returns this machine's devices that the cell could run on. Their drivers decide which CUDA jax gets."""
        accelerator = self._recipe.accelerator
        devices = [] if accelerator.kind == "cpu" else self._context.machine.hardware.survey().devices
        return [device for group in groups_for(accelerator, devices, self._recipe.cuda) for device in group]

    def lock(self) -> Lock:
        """Returns all that the cell installs, and all that is used to build any of it. Raises Uninstallable."""
        try:
            lock = self._lock_with_or_without_metadata()
        except Uninstallable as error:
            # A search tries many mixtures that cannot resolve, so only a cell's own failure is put down to an outage.
            is_for_a_search = bool(self._request.hold or self._request.prefer)
            if self._unreachable and not is_for_a_search and _NOT_ON_THE_INDEX.search(str(error)):
                url = self._unreachable[0]
                raise Outage(f"Cannot reach {url}, which the project's requirements name. {error}") from None
            raise
        indexes = self._installer.indexes
        return lock.but(
            indexes=None if indexes == self._recipe.indexes else indexes,
            notes=(*lock.notes, *(f"{url} does not answer, and was passed over" for url in self._unreachable)),
        )

    def chosen_versions(self, with_declared: bool) -> ChosenVersions:
        """Returns the versions that `lock` would give the choices, with less work. Raises Uninstallable.

        The version of `declared` takes much longer than the others, since it needs every package resolved.
        """
        requirements = self._requirements_without_a_lock()
        if with_declared:
            return ChosenVersions.in_lock(self._lock_for(requirements))
        return self._resolver(requirements).pins()

    def broken_bounds(self) -> tuple[BrokenBound, ...]:
        """Returns the project's own bounds that the choices break, for a cell that has no lock. Empty if unknown."""
        try:
            return self._resolver(self._requirements_without_a_lock()).broken_bounds()
        except Uninstallable:
            return ()

    def _requirements_without_a_lock(self) -> ProjectRequirements:
        metadata = self.files.static_metadata or self.metadata()  # which would first resolve the build requirements
        return self.files.requirements_for(self._recipe, metadata, self._installer.interpreter.markers)

    def metadata(self) -> Metadata | None:
        """Returns the project's packaging metadata, building the project if it must. None if it is not a package."""
        installer, recipe = self._installer, self._recipe

        def fill_environment(python: Path) -> None:
            install_lock(installer, recipe, self._lock_for(self._requirements_without_metadata()), python)

        build = ProjectBuild(installer, recipe, self._builds.for_metadata(), rebuild=not self._use_cache)
        key = (self._revision.content, None if recipe.install.isolated else self._request)
        return metadata_of(self.files, build, key, fill_environment)

    def _lock_with_or_without_metadata(self) -> Lock:
        """Returns the cell's lock, or one marked `lacks_metadata` if the project does not build far enough for that.

        Such a lock has the suite's own requirements and the build requirements, but not the project's dependencies.
        Installing it fails as the build did, and gives a search a bad end in which to blame a build requirement.
        It is for a source whose metadata this machine has never had, since `metadata_of` otherwise reuses that.
        """
        try:
            metadata = self.metadata()
        except Uninstallable as build_error:
            if not self._builds.for_metadata():
                raise  # the build has no locked requirement to blame
            try:
                return self._lock_with_builds(self._requirements_without_metadata()).but(lacks_metadata=True)
            except Uninstallable:
                raise build_error from None
        markers = self._installer.interpreter.markers
        return self._lock_with_builds(self.files.requirements_for(self._recipe, metadata, markers))

    def _requirements_without_metadata(self) -> ProjectRequirements:
        return self.files.requirements_for(self._recipe.but(extras=()), None, self._installer.interpreter.markers)

    def _lock_with_builds(self, requirements: ProjectRequirements) -> Lock:
        lock = self._lock_for(requirements)
        _check_hashes(self._installer.listed, lock)
        return self._builds.add_to(lock, named={requirement.name for requirement in requirements.named})

    def _lock_for(self, requirements: ProjectRequirements) -> Lock:
        """Returns the lock of the tests' environment, from the cache if the same request gave it before."""
        self._context.start_phase("resolving")
        if self._request.file:
            return self._resolve_file(requirements, self._request.file)
        # `latest`, a URL and a find-links page can all come to mean something else.
        has_fixed_choices = all(is_exact(choice) or choice == DECLARED for choice in self._request.choices.values())
        if not has_fixed_choices or requirements.has_urls or self._installer.indexes.find_links:
            return self._resolve(requirements)
        entry = self._context.cache_entry("locks", self._cache_key(requirements))
        with self._context.lock_entry(entry):
            stored = read_entry(entry, _CACHE_SECONDS) if self._use_cache else None
            if stored:
                lock = Lock.model_validate_json(stored)
                if self._is_current(lock):
                    return lock
            lock = self._resolve(requirements)
            if _is_fixed_by_its_date(lock, self._request.now):
                write_entry(entry, lock.model_dump_json().encode())
            return lock

    def _cache_key(self, requirements: ProjectRequirements) -> str:
        recipe, request, installer = self._recipe, self._request, self._installer
        listed = installer.listed
        return digest(
            list(Lock.model_fields),  # so that no lock from before a field existed is taken to have it empty
            requirements.lines_without_bounds_on(()),
            [str(requirements.own_bounds(requirement.name)) for requirement in requirements.named],
            _project_name(requirements),
            (listed.prereleases, sorted(listed.no_binary), sorted(listed.only_binary)),
            (recipe.cuda, [device.supports_cuda(13) for device in self._devices]),
            (request.choices, request.as_of, request.hold, request.prefer, request.adjustments),
            (recipe.constraints, recipe.accelerator.kind, installer.indexes, installer.interpreter),
        )

    def _is_current(self, lock: Lock) -> bool:
        """Tells whether the index still has the same files for a stored lock. An old release can gain or lose one."""
        # Without their hashes, releases of an index that lists none come back with no content, and so differ.
        bare = lock.but(packages=tuple(package.but(hashes=(), content="") for package in lock.packages))
        try:
            current = self._identify_contents(bare, refresh=True)
        except Uninstallable:
            return False
        is_identified = all(package.content or package.provided for package in current.packages)
        return is_identified and current.identity == lock.identity

    def _identify_contents(self, lock: Lock, refresh: bool) -> Lock:
        """Returns the lock with a digest of what each package would install, and with whether that must be built."""
        releases = [package for package in lock.packages if package.is_release]
        identified = self._installer.with_links(lock.find_links).identify_releases(releases, refresh)
        identified |= {package.name: identify_url(self._installer, package) for package in lock.packages if package.url}
        return lock.but(packages=tuple(identified.get(package.name, package) for package in lock.packages))

    def _resolve(self, requirements: ProjectRequirements) -> Lock:
        """Has the core's resolver make a lock, and identifies its contents."""
        return self._identify_contents(self._resolver(requirements).lock(), refresh=False)

    def _resolve_file(self, requirements: ProjectRequirements, asked: FileRequest) -> Lock:
        """Makes the lock of an environment file, and identifies its contents."""
        resolver = FileResolver(
            resolver=self._resolver(requirements),
            asked=asked,
            usage=usage_of_suite(self._installer.root, self._recipe, requirements.metadata),
            runners=[parse_requirement(line).name for line in runner_requirements(self._recipe)],
        )
        return self._identify_contents(resolver.lock(), refresh=False)

    def _resolver(self, requirements: ProjectRequirements) -> Resolver:
        index = package_index_for_run(self._context, self._installer.local_indexes, self._request.now)
        is_first_query = True

        def solve(query: SolverQuery) -> Solution:
            # uv may hold a listing from before the release that the run is about, or a folder's earlier metadata.
            nonlocal is_first_query
            refresh = is_first_query
            is_first_query = False
            return self._installer.solve(query, _project_name(requirements), refresh)

        kind, cuda = self._recipe.accelerator.kind, self._recipe.cuda
        seen_in_this_run = [name for name in index.fetched_packages if name not in self._request.choices]
        return Resolver(
            solve=solve,
            listing=index.releases,
            prefetch=index.prefetch,
            build_commit=self._build_commit,
            python=self._installer.interpreter.version,
            extra_for=None if kind == "cpu" else lambda jax: jax_extra(kind, jax, self._devices, cuda),
            provided=self._image_packages,
            likely=[] if requirements.has_urls else seen_in_this_run,
            needs=requirements,
            constraints=self._recipe.constraints,
            wanted=self._request,
        )

    def _build_commit(self, name: str, ref: str) -> tuple[Locked, str]:
        """Builds an upstream at a git ref. Returns its entry for the lock, and its wheel's URL for uv to resolve."""
        upstream = self._recipe.upstream(name)
        if upstream is None:
            raise Uninstallable(f"Add {name}'s `repo` under `upstreams`.")
        repository = Repository(self._context, upstream.repo)
        commit = repository.find_trusted_commit(ref)
        if not commit and not self._context.trusted:
            commit = repository.fetch_untrusted_ref(ref)
        if not commit:
            raise repository.missing_ref_error(ref)
        wheel = upstream_build.wheel_of(name, upstream_build.build_wheels(self._installer, name, upstream, commit))
        version = str(parse_wheel_filename(wheel.name)[1])
        return Locked(name=name, version=version, commit=commit), self._context.share(wheel).as_uri()


def _is_nightly(choice: str) -> bool:
    return choice == NIGHTLY or (is_exact(choice) and parse_version(choice).is_devrelease)


def _is_fixed_by_its_date(lock: Lock, now: datetime) -> bool:
    """Tells whether no new release could change a lock: its date is past, and the index says when files came."""
    return lock.date < now and not lock.has_undated_releases


def _project_name(requirements: ProjectRequirements) -> str | None:
    return requirements.metadata.name if requirements.metadata else None


def _without_build_entries(request: ResolveRequest) -> ResolveRequest:
    """Returns what a request asks of the tests' own environment, without entries such as `build:setuptools`."""

    def for_tests(versions: dict[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if not is_build_entry(name)}

    return request.but(
        choices=for_tests(request.choices), hold=for_tests(request.hold), prefer=for_tests(request.prefer)
    )


def _check_hashes(listed: ListedRequirements, lock: Lock) -> None:
    """Refuses, as pip does, a release none of whose files has a hash that the requirements give for it."""
    for requirement, allowed in listed.hashes.items():
        package = lock.by_name.get(canonicalize_name(requirement.name))
        if not package or not package.hashes or not allowed.isdisjoint(package.hashes):
            continue
        # A pin of the matrix overrides the requirement, and so its hashes too.
        if not package.version or requirement.specifier.contains(package.version, prereleases=True):
            raise Uninstallable(f"The files of {package.name} {package.label} do not match its `--hash`.")
