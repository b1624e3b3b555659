"""Locks, which list the exact distributions of an environment, and the difference between two locks."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from jaxwatch_core.model.base import Model, digest, unless_set
from jaxwatch_core.model.broken_bounds import BrokenBound, bounds_broken
from jaxwatch_core.model.held_back import HeldBack
from jaxwatch_core.model.recipe import Adjustments, Indexes
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.model.suite_needs import SuiteNeeds

T = TypeVar("T")
_BUILD = "build:"


def build_entry(name: str, owner: str | None) -> str:
    """Returns a build requirement's name in a lock: `build:setuptools`, or `build:cython:h5py` for h5py's build.

    A build has an environment of its own, whose versions may differ from those that the tests get.
    """
    return f"{_BUILD}{name}:{owner}" if owner else f"{_BUILD}{name}"


def is_build_entry(entry: str) -> bool:
    return entry.startswith(_BUILD)


def index_name(entry: str) -> str:
    """Returns the name on the index of an entry in a lock: `cython` for `build:cython:h5py`."""
    return entry.removeprefix(_BUILD).partition(":")[0]


def build_owner(entry: str) -> str | None:
    """Returns the dependency whose build needs this entry, or None for the project's own build."""
    return entry.removeprefix(_BUILD).partition(":")[2] or None


def of_build(entries: Mapping[str, T], owner: str | None) -> dict[str, T]:
    """Returns the entries for one build, under their names on the index."""
    return {
        index_name(entry): value
        for entry, value in entries.items()
        if is_build_entry(entry) and build_owner(entry) == owner
    }


class Locked(Model):
    """One distribution in a lock."""

    name: str
    version: str  # empty for a direct URL, whose version is known once it is installed
    hashes: tuple[str, ...] = ()
    url: str | None = None
    commit: str | None = None  # built from this commit of the package's repository
    overlaid: bool = False  # the commit's files stand in for those of the release `version`
    provided: bool = False  # by the image
    required_by: tuple[str, ...] = ()
    content: str = ""  # a digest of the files that the interpreter would install; empty if that is not known
    from_source: bool = False  # it is an sdist, a repository or a folder, and so must be built
    editable: bool = False

    @property
    def label(self) -> str:
        """The version as people are shown it: `0.6.2`, `git:1a2b3c4d5e` or a URL."""
        if self.commit:
            return f"git:{self.commit[:10]}"
        if self.url and self.content and self.content not in self.url:
            return f"{self.url} ({self.content[:8]})"
        return self.version or self.url or ""

    @property
    def requirement(self) -> str:
        """The distribution's line in a requirements file."""
        pin = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        return " ".join([pin, *(f"--hash={file_hash}" for file_hash in self.hashes)])

    @property
    def is_release(self) -> bool:
        return not (self.url or self.commit or self.provided)


def build_requirements_in(entries: Mapping[str, Locked], owner: str | None) -> list[Locked]:
    return [package.but(name=name) for name, package in of_build(entries, owner).items()]


class Change(Model):
    """A package that differs between two locks. `before` is None if it was added, and `after` if it was removed."""

    package: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after:
            return f"{self.package} {self.before} → {self.after}"
        return f"{self.package} {self.after} added" if self.after else f"{self.package} {self.before} removed"


class Lock(Model):
    """The exact version of every package in an environment, and of every build requirement."""

    packages: tuple[Locked, ...]
    date: datetime
    find_links: tuple[str, ...] = ()  # pages, beyond the matrix's own, that an accelerator's packages come from
    pinned: tuple[str, ...] = ()  # the packages that the cell names
    notes: tuple[str, ...] = ()  # bounds that a pin beat, releases held back, and deviations from the date
    indexes: Indexes | None = None  # the matrix's, with those that requirements files add, if they add any
    lacks_metadata: bool = False  # the project did not build far enough to name its own requirements
    has_unlocked_build: bool = False  # `uv_args` brings the project's build requirements from somewhere of its own
    has_undated_releases: bool = unless_set(False)  # some have no upload time, so `date` did not bind them
    worked_out: SuiteNeeds | None = unless_set(None)  # the test requirements, if the suite sets none
    held_back: tuple[HeldBack, ...] = unless_set(())  # each `latest` that is not the newest release
    deviations: tuple[str, ...] = unless_set(())  # those of the notes that are about a deviation from the date
    adjustments: Adjustments = unless_set(Adjustments())
    own_bounds: dict[str, str] = unless_set({})  # the project's own, on each of its packages that has any

    @property
    def broken_bounds(self) -> tuple[BrokenBound, ...]:
        """The project's own bounds that a pin has put a package outside."""
        return bounds_broken(self.own_bounds, {package.name: package.version for package in self.packages})

    @cached_property
    def by_name(self) -> dict[str, Locked]:
        return {package.name: package for package in self.packages}

    @cached_property
    def identity(self) -> str:
        """A digest that is equal for locks that install the same code, however each was resolved."""
        entries = [
            (package.name, package.version, package.url, package.commit, package.content) for package in self.packages
        ]
        return digest(sorted(entries))

    @property
    def installed(self) -> list[Locked]:
        """The packages of the tests' environment, without the build requirements."""
        return [package for package in self.packages if not is_build_entry(package.name)]

    def build_requirements(self, owner: str | None) -> list[Locked]:
        """Returns the build requirements of one dependency. An `owner` of None stands for the project."""
        return build_requirements_in(self.by_name, owner)

    def overlaid(self, name: str, commit: str) -> "Lock":
        """Returns the lock with one package's files replaced by those of a commit."""
        packages = (
            package.but(commit=commit, overlaid=True) if package.name == name else package for package in self.packages
        )
        return self.but(packages=tuple(packages))

    @property
    def releases(self) -> dict[str, str]:
        """The version of each package that is a release from an index."""
        return {package.name: package.version for package in self.packages if package.is_release}

    @property
    def labels(self) -> dict[str, str]:
        """The label of every entry."""
        return {package.name: package.label for package in self.packages}


def listed_indexes(of_matrix: Indexes, locks: Iterable[Lock | None]) -> Indexes:
    """Returns the indexes on which to list a package's releases, for a task that does not fetch the project.

    Those are the matrix's and any that the project's requirements files add, less the folders inside the project.
    """
    added = next((lock.indexes for lock in locks if lock and lock.indexes), None)
    if added is None:
        return of_matrix
    return added.but(find_links=tuple(link for link in added.find_links if not link.startswith(PROJECT_ROOT)))


def difference(before: dict[str, str], after: dict[str, str]) -> tuple[Change, ...]:
    """Returns the changes between two sets of versions, sorted by package."""
    return tuple(
        Change(package=name, before=before.get(name), after=after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )
