"""Resolves a cell on this machine, and remembers the answers that time cannot change."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from jaxwatch_core.model.base import Outage, digest
from jaxwatch_core.model.choices import DECLARED, NIGHTLY, is_exact
from jaxwatch_core.model.devices import groups_for, jax_extra
from jaxwatch_core.model.lock import Lock, Locked, is_build_entry
from jaxwatch_core.model.recipe import Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import Listed, Metadata, ProjectRequirements, Uninstallable
from jaxwatch_core.resolve.by_date import Query, Solution
from jaxwatch_core.resolve.resolver import Resolver
from jaxwatch_worker.builds import upstream_build
from jaxwatch_worker.builds.build_requirements import BuildRequirements
from jaxwatch_worker.builds.dependency_sources import identify_url
from jaxwatch_worker.builds.project_build import ProjectBuild
from jaxwatch_worker.builds.project_files import ProjectFiles, metadata_of
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.environment.create import install_lock
from jaxwatch_worker.environment.suite_requirements import indexes_for
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.image_packages import provided_by, write_stand_ins
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.git import Repository

_CACHE_SECONDS = 7 * 24 * 3600  # releases get yanked and deleted, even old ones
_NOT_ON_THE_INDEX = re.compile(r"was not found in|no versions? of|has no release of")


@dataclass
class CellResolver:
    installer: Installer
    recipe: Recipe
    revision: Revision
    wanted: ResolveRequest
    use_cache: bool = True

    def __post_init__(self) -> None:
        self.context = self.installer.context
        self.files = ProjectFiles(self.installer.root, self.context.trusted, self.installer.listed)
        indexes, self._down = indexes_for(self.context, self.recipe.indexes, self.installer.listed, self.wanted.now)
        with_builds, self.wanted = self.wanted, _without_builds(self.wanted)
        versions = self.wanted.hold | self.wanted.prefer | self.wanted.choices
        nightlies = {
            name
            for name, one in versions.items()
            if one == NIGHTLY or (is_exact(one) and parse_version(one).is_devrelease)
        }
        if "jax" in nightlies and self.recipe.indexes.nightly:
            jaxlibs = package_index_for_run(self.context, self.recipe.indexes, self.wanted.now).releases("jaxlib")
            nightlies |= {"jaxlib"} if any(release.number.is_devrelease for release in jaxlibs) else set()
        pinned = [name for name, choice in self.wanted.choices.items() if choice != DECLARED]
        self._provided = provided_by(self.installer.interpreter, pinned)
        stand_ins = (
            [str(write_stand_ins(self._provided, self.context.new_folder("provided")))] if self._provided else []
        )
        self.installer = replace(self.installer, indexes=indexes, nightlies=sorted(nightlies), more_links=stand_ins)
        self._builds = BuildRequirements(self.installer, self.files, self.recipe.install, with_builds)
        accelerator = self.recipe.accelerator
        devices = self.context.machine.hardware.survey().devices if accelerator.kind != "cpu" else []
        self._devices = [device for group in groups_for(accelerator, devices, self.recipe.cuda) for device in group]

    def lock(self) -> Lock:
        """All that the cell installs, and all that is used to build any of it."""
        try:
            lock = self._whole_lock()
        except Uninstallable as error:
            # A search tries many mixtures that cannot resolve, so only a cell's own failure is put down to that.
            if self._down and _NOT_ON_THE_INDEX.search(str(error)) and not (self.wanted.hold or self.wanted.prefer):
                raise Outage(f"Cannot reach {self._down[0]}, which the project's requirements name. {error}") from None
            raise
        return lock.but(
            indexes=None if self.installer.indexes == self.recipe.indexes else self.installer.indexes,
            notes=(*lock.notes, *(f"{url} does not answer, and was passed over" for url in self._down)),
        )

    def _whole_lock(self) -> Lock:
        try:
            metadata = self.metadata()
        except Uninstallable as error:
            if not self._builds.of_the_project():
                raise
            # The install will fail in the same way. With a lock, a search can blame a build requirement for that.
            try:
                return self._with_builds(self.recipe.but(extras=()), None).but(lacks_metadata=True)
            except Uninstallable:
                raise error from None
        return self._with_builds(self.recipe, metadata)

    def _with_builds(self, recipe: Recipe, metadata: Metadata | None) -> Lock:
        needs = self.files.requirements_for(recipe, metadata, self.installer.interpreter.markers)
        lock = self._lock_for(needs)
        _check_hashes(self.installer.listed, lock)
        return self._builds.added_to(lock, named={requirement.name for requirement in needs.named})

    def metadata(self) -> Metadata | None:
        def prepare(python: Path) -> None:
            needs = self.files.requirements_for(self.recipe.but(extras=()), None, self.installer.interpreter.markers)
            install_lock(self.installer, self.recipe, self._lock_for(needs), python)

        build = ProjectBuild(self.installer, self.recipe, self._builds.of_the_project(), not self.use_cache)
        key = (self.revision.content, None if self.recipe.install.isolated else self.wanted)
        return metadata_of(self.files, build, key, prepare)

    def _lock_for(self, needs: ProjectRequirements) -> Lock:
        recipe, metadata = self.recipe, needs.metadata
        self.context.start_phase("resolving")
        wanted, listed = self.wanted, self.installer.listed
        fixed = all(is_exact(choice) or choice == DECLARED for choice in wanted.choices.values())
        if not fixed or needs.has_urls or self.installer.indexes.find_links:
            return self._identified(self._resolve(needs), refresh=False)
        key = digest(
            needs.lines_without_bounds_on(()),
            metadata and metadata.name,
            (listed.prereleases, sorted(listed.no_binary), sorted(listed.only_binary)),
            (recipe.cuda, [device.supports_cuda(13) for device in self._devices]),
            (wanted.choices, wanted.as_of, wanted.hold, wanted.prefer),
            (recipe.constraints, recipe.accelerator.kind, self.installer.indexes, self.installer.interpreter),
        )
        cached = self.context.cache_entry("locks", key)
        with self.context.lock_entry(cached):
            stored = read_entry(cached, _CACHE_SECONDS) if self.use_cache else None
            if stored and self._is_current(lock := Lock.model_validate_json(stored)):
                return lock
            lock = self._identified(self._resolve(needs), refresh=False)
            if lock.date < wanted.now and not any("no upload time" in note for note in lock.notes):
                write_entry(cached, lock.model_dump_json().encode())
            return lock

    def _is_current(self, lock: Lock) -> bool:
        """Whether the index still has the same files for a stored lock. Even an old release can gain or lose one."""
        # Without their hashes, releases of an index that lists none come back with no content, and so differ.
        bare = lock.but(packages=tuple(package.but(hashes=(), content="") for package in lock.packages))
        try:
            current = self._identified(bare, refresh=True)
        except Uninstallable:
            return False
        return current.identity == lock.identity and all(own.content or own.provided for own in current.packages)

    def _identified(self, lock: Lock, refresh: bool) -> Lock:
        releases = [package for package in lock.packages if package.is_release]
        found = self.installer.with_links(lock.find_links).identified(releases, refresh)
        found |= {package.name: identify_url(self.installer, package) for package in lock.packages if package.url}
        return lock.but(packages=tuple(found.get(package.name, package) for package in lock.packages))

    def _resolve(self, needs: ProjectRequirements) -> Lock:
        catalogue = package_index_for_run(self.context, self.installer.local_indexes, self.wanted.now)
        is_first = True

        def solve(query: Query) -> Solution:
            # uv may hold a listing from before the release that the run is about, or a folder's earlier metadata.
            nonlocal is_first
            refresh, is_first = is_first, False
            return self.installer.solve(query, needs.metadata.name if needs.metadata else None, refresh)

        kind = self.recipe.accelerator.kind
        return Resolver(
            solve=solve,
            listing=catalogue.releases,
            prefetch=catalogue.prefetch,
            build_commit=self._build_commit,
            python=self.installer.interpreter.version,
            extra_for=None if kind == "cpu" else lambda jax: jax_extra(kind, jax, self._devices, self.recipe.cuda),
            provided=self._provided,
            likely=[] if needs.has_urls else [name for name in catalogue.listed if name not in self.wanted.choices],
            needs=needs,
            constraints=self.recipe.constraints,
            wanted=self.wanted,
        ).lock()

    def _build_commit(self, name: str, ref: str) -> tuple[Locked, str]:
        upstream = self.recipe.upstream(name)
        if upstream is None:
            raise Uninstallable(f"Add {name}'s `repo` under `upstreams`.")
        repository = Repository(self.context, upstream.repo)
        commit = repository.find_trusted_commit(ref) or (
            None if self.context.trusted else repository.fetch_untrusted_ref(ref)
        )
        if commit is None:
            raise repository.missing_ref_error(ref)
        wheel = upstream_build.wheel_of(name, upstream_build.wheels(self.installer, name, upstream, commit))
        return Locked(name=name, version=str(parse_wheel_filename(wheel.name)[1]), commit=commit), self.context.share(
            wheel
        ).as_uri()


def _without_builds(wanted: ResolveRequest) -> ResolveRequest:
    """What is wanted of the tests' own environment."""

    def own(versions: dict[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if not is_build_entry(name)}

    return wanted.but(choices=own(wanted.choices), hold=own(wanted.hold), prefer=own(wanted.prefer))


def _check_hashes(listed: Listed, lock: Lock) -> None:
    """As pip does, refuses a release none of whose files has a hash that the requirements give for it."""
    for requirement, allowed in listed.hashes.items():
        package = lock.by_name.get(canonicalize_name(requirement.name))
        if not package or not package.hashes or not allowed.isdisjoint(package.hashes):
            continue
        # A pin of the matrix beats the requirement, and so its hashes.
        if not package.version or requirement.specifier.contains(package.version, prereleases=True):
            raise Uninstallable(f"The files of {package.name} {package.label} do not match its `--hash`.")
