"""Resolves a cell on this machine, and remembers the answers that time cannot change."""

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from jaxwatch_core.base import digest
from jaxwatch_core.choices import DECLARED, NIGHTLY, is_exact
from jaxwatch_core.dating import Query, Solution
from jaxwatch_core.devices import groups_for, jax_extra
from jaxwatch_core.lock import Lock, Locked
from jaxwatch_core.recipe import Recipe, Revision, Wanted
from jaxwatch_core.releases import parse_version
from jaxwatch_core.requirements import Metadata, Needs, Uninstallable
from jaxwatch_core.resolution import Resolver
from jaxwatch_worker import commit_builds
from jaxwatch_worker.cache import read_sealed, write_sealed
from jaxwatch_worker.catalogues import catalogue_for
from jaxwatch_worker.environments import install_lock
from jaxwatch_worker.git import Repository
from jaxwatch_worker.installer import Installer
from jaxwatch_worker.projects import ProjectFiles, metadata_of
from jaxwatch_worker.provided import provided_by, write_stand_ins

_CACHE_SECONDS = 7 * 24 * 3600  # releases get yanked and deleted, even old ones


@dataclass
class CellResolver:
    installer: Installer
    recipe: Recipe
    revision: Revision
    wanted: Wanted
    use_cache: bool = True

    def __post_init__(self) -> None:
        self.job = self.installer.job
        self.files = ProjectFiles(self.installer.root, self.job.trusted)
        versions = self.wanted.hold | self.wanted.prefer | self.wanted.choices
        nightlies = {
            name
            for name, one in versions.items()
            if one == NIGHTLY or (is_exact(one) and parse_version(one).is_devrelease)
        }
        if "jax" in nightlies and self.recipe.indexes.nightly:
            jaxlibs = catalogue_for(self.job, self.recipe.indexes, self.wanted.now).releases("jaxlib")
            nightlies |= {"jaxlib"} if any(release.number.is_devrelease for release in jaxlibs) else set()
        pinned = [name for name, choice in self.wanted.choices.items() if choice != DECLARED]
        self._provided = provided_by(self.installer.interpreter, pinned)
        stand_ins = [str(write_stand_ins(self._provided, self.job.scratch("provided")))] if self._provided else []
        self.installer = replace(self.installer, nightlies=sorted(nightlies), more_links=stand_ins)
        accelerator = self.recipe.accelerator
        devices = self.job.machine.hardware.survey().devices if accelerator.kind != "cpu" else []
        self._devices = [device for group in groups_for(accelerator, devices, self.recipe.cuda) for device in group]

    def lock(self) -> Lock:
        return self._lock_for(self.recipe, self.metadata())

    def metadata(self) -> Metadata | None:
        def prepare(python: Path) -> None:
            bare = self._lock_for(self.recipe.but(extras=()), None)
            install_lock(self.installer, self.recipe, bare, python)

        key = (self.revision.content, None if self.recipe.install.isolated else self.wanted)
        return metadata_of(self.files, self.installer, self.recipe, key, prepare)

    def _lock_for(self, recipe: Recipe, metadata: Metadata | None) -> Lock:
        needs = self.files.needs(recipe, metadata, self.installer.interpreter.markers)
        self.job.enter("resolving")
        wanted = self.wanted
        fixed = all(is_exact(choice) or choice == DECLARED for choice in wanted.choices.values())
        if not fixed or needs.has_urls or recipe.indexes.find_links:
            return self._resolve(needs)
        key = digest(
            needs.lines_without_bounds_on(()),
            metadata and metadata.name,
            (recipe.cuda, [device.supports_cuda(13) for device in self._devices]),
            (wanted.choices, wanted.as_of, wanted.hold, wanted.prefer),
            (recipe.constraints, recipe.accelerator.kind, recipe.indexes, self.installer.interpreter),
        )
        cached = self.job.cached("locks", key)
        with self.job.holding(cached):
            if self.use_cache and (stored := read_sealed(cached, _CACHE_SECONDS)):
                return Lock.model_validate_json(stored)
            lock = self._resolve(needs)
            if lock.date < wanted.now and not any("no upload time" in note for note in lock.notes):
                write_sealed(cached, lock.model_dump_json().encode())
            return lock

    def _resolve(self, needs: Needs) -> Lock:
        catalogue = catalogue_for(self.job, self.recipe.indexes, self.wanted.now)
        # uv may hold a listing from before the release that the run is about.
        stale = {*self.wanted.choices, *(one.name for one in needs.named)}

        def solve(query: Query) -> Solution:
            refresh = sorted(stale)
            stale.clear()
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
        repository = Repository(self.job, upstream.repo)
        commit = repository.find_own(ref) or (None if self.job.trusted else repository.fetch_outside(ref))
        if commit is None:
            raise repository.no_such(ref)
        wheel = commit_builds.wheel_of(name, commit_builds.wheels(self.installer, name, upstream, commit))
        return Locked(name=name, version=str(parse_wheel_filename(wheel.name)[1]), commit=commit), self.job.share(
            wheel
        ).as_uri()
