"""Resolves an environment file into a lock: the file's versions of the packages that a source needs.

The file is exact. Where its versions contradict a package's metadata or the project's bounds, they are installed all
the same, and the lock records those packages as overridden. What the source needs and the file lacks, such as pytest,
is added as of the file's date.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.environment_file import is_for_an_accelerator
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Adjustments, FileRequest, ResolveRequest
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.text import some_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.resolve.listed_versions import ListedVersions
from jaxwatch_core.resolve.needs.choose import Usage, provides
from jaxwatch_core.resolve.resolver import Resolver

_NAME_WITH_A_VERSION = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[[^\]]*\]|\{[^}]*\})?[=<>!~]=?\d")
_HIDDEN_BY_PIP_FREEZE = ("pip", "setuptools", "wheel", "distribute")


@dataclass
class FileResolver:
    """Makes the lock for a request that holds a file. Call `lock` once."""

    resolver: Resolver  # for the request
    asked: FileRequest
    usage: Usage  # what the source imports
    runners: Collection[str]  # those that jaxwatch needs to run the suite, such as pytest

    def __post_init__(self) -> None:
        resolver, self.wanted = self.resolver, self.resolver.wanted
        self._needs, self._is_on_cpu, self._listing = resolver.needs, resolver.extra_for is None, resolver.listing
        chosen = {name: choice for name, choice in self.wanted.choices.items() if choice != DECLARED}
        self._pins = {name: choice for name, choice in chosen.items() if is_exact(choice)}
        # A pin of jax takes jaxlib along, as it does anywhere else.
        ignored = {name for name in self.asked.file.names if name in chosen or release_group(name) in chosen}
        ignored |= {requirement.name for requirement in self._needs.named if requirement.url}
        self._project = canonicalize_name(self._needs.metadata.name) if self._needs.metadata else None
        if self._project:
            ignored.add(self._project)
        self._listed = ListedVersions(
            self.asked.file, self._needs.markers, resolver.python, resolver.listing, resolver.prefetch, ignored
        )
        self._included: set[str] = set()
        self._excluded: set[str] = set()
        self._overridden: set[str] = set()

    def lock(self) -> Lock:
        """Returns the lock, or raises Uninstallable."""
        needed = self._needed()
        required = [requirement.name for requirement in self._needs.named]
        self._listed.look_up([*needed, *required, *self.wanted.choices])
        self._included = {name for name in needed if self._listing(name)}
        self._listed.refuse_other_pythons([*self._included, *required])
        lock = self._lock_with_listed_versions()
        if self.asked.optional:
            lock = self._with_optional_packages(lock)
        if absent := self._absent_packages(lock):
            self._excluded |= absent
            lock = self._lock_with_listed_versions()
        notes = [*self._listed.notes(lock.releases, needed), *self._notes_on_contradictions(lock), *lock.notes]
        if self._project in self.asked.file.names:
            notes.append(f"{self._project} is the project itself, so the source was tested in its place.")
        return lock.but(notes=tuple(notes))

    def _needed(self) -> set[str]:
        """Returns the packages to install even if nothing requires them."""
        file = self.asked.file
        needed = self._listed_among([*self._providers(self.usage.required), *self.asked.needed, *self._plugins()])
        unlisted = {*self.asked.needed, *(self.usage.may_be_guessed if file.is_partial else ())} - file.names
        # The source can do without these, so they are not worth a large download.
        if_present = self._listed_among(self._providers(self.usage.optional))
        return needed | unlisted | {name for name in if_present if self._listed.is_cheap(name)}

    def _providers(self, guesses: Collection[str]) -> set[str]:
        """Returns the file's packages that some imports stand for, such as tensorflow-cpu for tensorflow."""
        names = self.asked.file.names
        unmatched = set(guesses) - names
        return {name for name in names if name in guesses or any(provides(name, guess) for guess in unmatched)}

    def _listed_among(self, names: Collection[str]) -> set[str]:
        """Returns those of the names that the file lists, and that are of any use on this machine."""
        return {
            name for name in names if name in self._listed and not (self._is_on_cpu and is_for_an_accelerator(name))
        }

    def _plugins(self) -> list[str]:
        """Returns the file's packages that pytest would load without being asked."""
        return [name for name in self.asked.file.names if name.startswith("pytest-") and "pytest" in self.runners]

    def _lock_with_listed_versions(self) -> Lock:
        """Resolves until each package of the lock that the file lists is at the file's version.

        Only a lock shows which packages are needed, and moving one of those may bring in others.
        """
        while True:
            request = self._request()
            lock = self._lock_despite_conflicts(request)
            if "jax" in lock.by_name and "jaxlib" in self._listed and self._listing("jaxlib"):
                self._included.add("jaxlib")  # an old jax does not require it
            self._listed.look_up([*lock.releases, *self._included])
            self._listed.refuse_other_pythons(lock.releases)
            if self._request() == request.but(adjustments=lock.adjustments):
                return lock

    def _request(self) -> ResolveRequest:
        """Returns the request for what is known of the file so far."""
        versions = {name: version for name, version in self._listed.versions.items() if name not in self._excluded}
        self._overridden |= {
            name for name, version in versions.items() if not self._needs.bounds(name).contains(version, True)
        }
        jax, jaxlib = ((versions | self._pins).get(name) for name in ("jax", "jaxlib"))
        if jax and jaxlib and parse_version(jax).public != parse_version(jaxlib).public:
            self._overridden.add("jaxlib")  # whether the two work together is not all in their metadata
        return self.wanted.but(
            file=None,
            as_of=self.wanted.as_of or self._listed.date(versions | self._pins, self.wanted.now),
            hold=versions,
            prefer=self.asked.preferred | self._listed.likely_versions,
            adjustments=Adjustments.of(self._included - self._excluded, self._excluded, self._overridden),
        )

    def _resolve(self, request: ResolveRequest, overridden: set[str]) -> Lock:
        adjustments = request.adjustments.but(overridden=tuple(sorted(overridden)))
        constraints = [*self.resolver.constraints, *self._listed.bounds]
        return replace(self.resolver, wanted=request.but(adjustments=adjustments), constraints=constraints).lock()

    def _lock_despite_conflicts(self, request: ResolveRequest) -> Lock:
        """Resolves a request, overriding as few packages as will do.

        The others keep their requirements, so that a search makes no mixture that the packages themselves rule out.
        """
        fixed, suspects = {*request.hold, *self._pins}, set[str]()
        while True:
            try:
                lock = self._resolve(request, self._overridden | suspects)
                break
            except Uninstallable as error:
                untried = fixed - suspects - self._overridden
                if not untried:
                    raise
                suspects |= (_packages_in(error) & untried) or untried
        for name in sorted(suspects):
            with suppress(Uninstallable):
                lock = self._resolve(request, self._overridden | suspects - {name})
                suspects.remove(name)
        self._overridden |= suspects
        return lock

    def _with_optional_packages(self, lock: Lock) -> Lock:
        """Adds the optional packages that are quick to install, and keeps out any of theirs that is not."""
        rest = {name for name in self.asked.file.names if name in self._listed} - lock.by_name.keys()
        self._listed.look_up(self._listed_among(rest))
        cheap = {name for name in self._listed_among(rest) if self._listed.is_cheap(name)}
        self._included |= cheap.intersection(self.asked.optional)
        while True:
            self._excluded = rest - cheap
            try:
                return self._lock_with_listed_versions()
            except Uninstallable as error:
                for_other_platforms = _packages_in(error) & cheap
                if not for_other_platforms:
                    raise
                cheap -= for_other_platforms

    def _absent_packages(self, lock: Lock) -> set[str]:
        """Returns the packages of a lock that the file is known to lack, apart from those that run the suite."""
        kept = set(self.runners)
        while more := {package.name for package in lock.packages if kept & {*package.required_by}} - kept:
            kept |= more
        kept |= {*self._pins, *_HIDDEN_BY_PIP_FREEZE}
        return {name for name in self.asked.absent if name in lock.by_name and not is_for_an_accelerator(name)} - kept

    def _notes_on_contradictions(self, lock: Lock) -> list[str]:
        releases = lock.releases
        notes = []
        if "jaxlib" in self._overridden and {"jax", "jaxlib"} <= releases.keys():
            notes.append(f"It has jax {releases['jax']} with jaxlib {releases['jaxlib']}.")
        contradicted = [
            f"{name} {releases[name]}"
            for name in sorted(self._overridden & releases.keys() - {"jaxlib"})
            if self._needs.bounds(name).contains(releases[name], True)  # the lock has a note on any other
        ]
        if contradicted:
            notes.append(
                f"Installed as listed, though other packages ask for another version: {some_of(contradicted)}."
            )
        return notes


def _packages_in(error: Uninstallable) -> set[str]:
    """Returns the packages that the solver's explanation names. They only decide what is tried first."""
    return {canonicalize_name(name) for name in _NAME_WITH_A_VERSION.findall(str(error))}
