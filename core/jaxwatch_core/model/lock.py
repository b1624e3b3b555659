"""The exact distributions that a cell resolved to, and the difference between two such sets."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from jaxwatch_core.model.base import Model, digest
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.requirements import PROJECT_ROOT

T = TypeVar("T")
_BUILD = "build:"


def build_entry(name: str, owner: str | None) -> str:
    """The name that a build requirement has in a lock: `build:setuptools`, or `build:cython:h5py` for h5py's build.

    A build has an environment of its own, whose versions may differ from those that the tests get.
    """
    return f"{_BUILD}{name}:{owner}" if owner else f"{_BUILD}{name}"


def is_build_entry(entry: str) -> bool:
    return entry.startswith(_BUILD)


def index_name(entry: str) -> str:
    """The name that an entry of a lock has on the index."""
    return entry.removeprefix(_BUILD).partition(":")[0]


def build_owner(entry: str) -> str | None:
    """The dependency whose build needs this entry, or None for the project's own."""
    return entry.removeprefix(_BUILD).partition(":")[2] or None


def of_build(entries: Mapping[str, T], owner: str | None) -> dict[str, T]:
    """The entries for one build, under their names on the index."""
    return {
        index_name(entry): value
        for entry, value in entries.items()
        if is_build_entry(entry) and build_owner(entry) == owner
    }


class Locked(Model):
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
        if self.commit:
            return f"git:{self.commit[:10]}"
        if self.url and self.content and self.content not in self.url:
            return f"{self.url} ({self.content[:8]})"
        return self.version or self.url or ""

    @property
    def requirement(self) -> str:
        """Its line in a requirements file."""
        pin = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        return " ".join([pin, *(f"--hash={known}" for known in self.hashes)])

    @property
    def is_release(self) -> bool:
        return not (self.url or self.commit or self.provided)


def build_requirements_in(entries: Mapping[str, Locked], owner: str | None) -> list[Locked]:
    return [package.but(name=name) for name, package in of_build(entries, owner).items()]


class Change(Model):
    package: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after:
            return f"{self.package} {self.before} → {self.after}"
        return f"{self.package} {self.after} added" if self.after else f"{self.package} {self.before} removed"


class Lock(Model):
    packages: tuple[Locked, ...]
    date: datetime
    find_links: tuple[str, ...] = ()  # pages, beyond the matrix's own, that an accelerator's packages come from
    pinned: tuple[str, ...] = ()  # the packages that the cell names
    notes: tuple[str, ...] = ()  # bounds that a pin beat, releases held back, and deviations from the date
    indexes: Indexes | None = None  # the matrix's, with those that requirements files add, if they add any
    lacks_metadata: bool = False  # the project did not build far enough to name its own requirements
    has_unlocked_build: bool = False  # `uv_args` brings the project's build requirements from somewhere of its own

    @cached_property
    def by_name(self) -> dict[str, Locked]:
        return {package.name: package for package in self.packages}

    @cached_property
    def identity(self) -> str:
        """Equal for locks that install the same code, however each was reached."""
        entries = [(own.name, own.version, own.url, own.commit, own.content) for own in self.packages]
        return digest(sorted(entries))

    @property
    def installed(self) -> list[Locked]:
        """The packages of the tests' environment, without the build requirements."""
        return [package for package in self.packages if not is_build_entry(package.name)]

    def build_requirements(self, owner: str | None) -> list[Locked]:
        """What the build of one dependency is held to. An `owner` of None stands for the project."""
        return build_requirements_in(self.by_name, owner)

    def overlaid(self, name: str, commit: str) -> "Lock":
        packages = (other.but(commit=commit, overlaid=True) if other.name == name else other for other in self.packages)
        return self.but(packages=tuple(packages))

    @property
    def releases(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.is_release}

    @property
    def labels(self) -> dict[str, str]:
        return {package.name: package.label for package in self.packages}


def listed_indexes(of_matrix: Indexes, locks: Iterable[Lock | None]) -> Indexes:
    """Where to list a package's releases without the project's source: also on what its requirements files add."""
    added = next((lock.indexes for lock in locks if lock and lock.indexes), None)
    if added is None:
        return of_matrix
    return added.but(find_links=tuple(link for link in added.find_links if not link.startswith(PROJECT_ROOT)))


def difference(before: dict[str, str], after: dict[str, str]) -> tuple[Change, ...]:
    return tuple(
        Change(package=name, before=before.get(name), after=after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )
