"""Picks the Python on which a package choice means what it says.

On a Python that the newest jax has dropped, `latest` is an older jax. On one that came after the floor, `floor` is a
newer one. So the release comes first, and what this machine has installed only decides among equals.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.releases import (
    Listing,
    Release,
    installable_releases,
    newest_at,
    offered_releases,
    parse_version,
    window_end,
)
from jaxwatch_core.model.requirements import ProjectRequirements
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.resolve.by_date import earliest_date_for

_POSSIBLE_MINORS = range(8, 30)


class KnownPython(Model):
    """A Python that this machine has, or that uv offers for download."""

    full_version: str
    is_installed: bool = False

    @property
    def minor(self) -> int:
        return parse_version(self.full_version).minor

    @property
    def version(self) -> str:
        """The version as a matrix names it, such as 3.12."""
        return f"3.{self.minor}"


def allowed_pythons(known: Sequence[KnownPython], requires_python: str | None) -> list[KnownPython]:
    """Returns the known Pythons that a project allows. If it allows none, returns the oldest that it does allow."""
    usable = [python for python in known if python.minor in _POSSIBLE_MINORS]
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(requires_python or "")
        if matching := [python for python in usable if python.full_version in allowed]:
            return matching
        for minor in _POSSIBLE_MINORS:
            if f"3.{minor}.99" in allowed:
                return [KnownPython(full_version=f"3.{minor}.99")]
    return usable


@dataclass(frozen=True)
class Placement:
    """The Python for a choice, and the release that the listings promise on it."""

    python: KnownPython
    release: Release | None  # None if the listings show none


@dataclass
class PythonPicker:
    """Picks among the Pythons that a project allows."""

    candidates: Sequence[KnownPython]
    own: KnownPython  # the one that runs jaxwatch
    requirements_on: Callable[[KnownPython], ProjectRequirements]  # with those of the tests
    listing: Listing
    now: datetime

    def for_latest(self, name: str) -> Placement:
        """Returns a Python for a package's newest release."""
        return self._for_newest(name, within_bounds=False, beside=None)

    def for_declared(self, name: str, beside: KnownPython) -> Placement:
        """Returns a Python for the newest release that the project allows. Of equals it takes `beside`."""
        return self._for_newest(name, within_bounds=True, beside=beside)

    def _for_newest(self, name: str, within_bounds: bool, beside: KnownPython | None) -> Placement:
        releases = {python: self._releases(name, python, within_bounds) for python in self._workable}
        newest = {python: found[-1] for python, found in releases.items() if found}
        if not newest:
            return Placement(min(self._workable, key=self._inconvenience), None)
        best = max(release.number for release in newest.values())
        equals = [python for python in newest if newest[python].number == best]
        if beside and beside.is_installed and beside in equals:
            return Placement(beside, newest[beside])
        python = min(equals, key=self._inconvenience)
        return Placement(python, newest[python])

    def for_floor(self, name: str, beside: KnownPython) -> Placement:
        """Returns a Python for the oldest release that the project allows. Of equals it takes `beside`."""
        releases = {python: self._releases(name, python, within_bounds=True) for python in self._workable}
        oldest = {python: found[0] for python, found in releases.items() if found}
        if not oldest:
            return Placement(min(self._workable, key=self._inconvenience), None)

        def rank(python: KnownPython) -> tuple[object, ...]:
            date = window_end(self.listing(name), oldest[python].version, self.now)
            earliest = earliest_date_for(python.version, self.listing)
            is_too_new = earliest is not None and earliest > date
            return (
                oldest[python].number,
                self._jax_releases_missed(python, date),
                not python.is_installed,
                is_too_new,
                python != beside,
                self._inconvenience(python),
            )

        python = min(oldest, key=rank)
        return Placement(python, oldest[python])

    def _releases(self, name: str, python: KnownPython, within_bounds: bool) -> list[Release]:
        bounds = self.requirements_on(python).bounds(name) if within_bounds else SpecifierSet()
        releases = installable_releases(name, python.full_version, self.listing)
        return [release for release in releases if bounds.contains(release.number, prereleases=True)]

    def _jax_releases_missed(self, python: KnownPython, date: datetime) -> int:
        """Counts the releases of jax, from that of a date on, that come before the first that a Python can install."""
        releases = offered_releases(self.listing("jax"))
        at_the_date = newest_at(releases, date)
        later = releases[releases.index(at_the_date) :] if at_the_date else releases
        installable = installable_releases("jax", python.full_version, self.listing)
        return next((missed for missed, release in enumerate(later) if release in installable), len(later))

    @cached_property
    def _other_releases(self) -> dict[KnownPython, list[list[Release]]]:
        """For each Python, the releases that it can install of each package that the project needs beside jax."""
        by_python = {}
        for python in self.candidates:
            named = (requirement for requirement in self.requirements_on(python).named if not requirement.url)
            names = {requirement.name for requirement in named if release_group(requirement.name) != "jax"}
            by_python[python] = [self._releases(name, python, True) for name in names if self.listing(name)]
        return by_python

    @cached_property
    def _workable(self) -> list[KnownPython]:
        """The Pythons that can install the project's other requirements, or else those that come nearest to it."""
        lacking = {python: packages.count([]) for python, packages in self._other_releases.items()}
        return [python for python in self.candidates if lacking[python] == min(lacking.values())]

    def _inconvenience(self, python: KnownPython) -> tuple[int, bool, int, int]:
        """Ranks Pythons that give the same release. A package that must be compiled is worse than a download."""
        without_wheels = sum(
            not any(release.has_wheel_for(python.version) for release in releases)
            for releases in self._other_releases[python]
        )
        return without_wheels, not python.is_installed, abs(python.minor - self.own.minor), python.minor
