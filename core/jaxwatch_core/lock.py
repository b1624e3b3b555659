"""The exact distributions that a cell resolved to, and the difference between two such sets."""

from datetime import datetime
from functools import cached_property

from jaxwatch_core.base import Model, digest


class Locked(Model):
    name: str
    version: str  # empty for a direct URL, whose version is known once it is installed
    hashes: tuple[str, ...] = ()
    url: str | None = None
    commit: str | None = None  # built from this commit of the package's repository
    overlaid: bool = False  # the commit's files stand in for those of the release `version`
    provided: bool = False  # by the image
    required_by: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        if self.commit:
            return f"git:{self.commit[:10]}"
        return self.version or self.url or ""

    @property
    def is_release(self) -> bool:
        return not (self.url or self.commit or self.provided)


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

    @cached_property
    def by_name(self) -> dict[str, Locked]:
        return {package.name: package for package in self.packages}

    @cached_property
    def identity(self) -> str:
        """Equal for locks that install the same code, however each was reached."""
        return digest(sorted((package.name, package.version, package.url, package.commit) for package in self.packages))

    def overlaid(self, name: str, commit: str) -> "Lock":
        packages = (other.but(commit=commit, overlaid=True) if other.name == name else other for other in self.packages)
        return self.but(packages=tuple(packages))

    @property
    def releases(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.is_release}

    @property
    def labels(self) -> dict[str, str]:
        return {package.name: package.label for package in self.packages}


def difference(before: dict[str, str], after: dict[str, str]) -> tuple[Change, ...]:
    return tuple(
        Change(package=name, before=before.get(name), after=after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )
