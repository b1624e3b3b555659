"""Picks a release's dependencies as they were on a date.

jax 0.4.20 is tested with the NumPy and SciPy that its users had, since today's would break it for reasons of their own.
A bare cutoff date is not enough for that: resolvers backtrack silently to ancient releases, and re-uploaded files look
new. So the date first acts as a preference, and a cutoff binds only the packages that something forces past it.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.releases import (
    Listing,
    Release,
    find_release,
    installable_releases,
    newest_at,
    parse_version,
    window_end,
)
from jaxwatch_core.model.requirements import Uninstallable

_GRACE_DAYS = (0, 30, 90, 365)
_CATCHING_UP = timedelta(days=90)


@dataclass(frozen=True)
class SolverQuery:
    """The input for one run of the dependency solver, which is uv on a worker."""

    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    cutoff: datetime | None = None
    exempt: Sequence[str] = ()  # from the cutoff
    binary_only: Sequence[str] = ()
    find_links: Sequence[str] = ()
    overrides: Sequence[str] = ()  # each replaces every requirement on its package
    excluded: Sequence[str] = ()  # packages to leave out, whatever requires them

    def constrained(self, *constraints: str) -> "SolverQuery":
        return replace(self, constraints=[*self.constraints, *constraints])


Solution = dict[str, Locked]
Solver = Callable[[SolverQuery], Solution]  # raises Uninstallable


def date_for(pins: Mapping[str, str], listing: Listing, now: datetime) -> datetime:
    """Returns the date for some pins: the last moment at which the pinned jax, or else every pin, was the newest."""
    deciding = {"jax": pins["jax"]} if "jax" in pins else pins
    return min((window_end(listing(name), version, now) for name, version in deciding.items()), default=now)


def earliest_date_for(python: str, listing: Listing) -> datetime | None:
    """Returns the first date whose packages can be expected to work on a Python, or None if the index does not tell.

    Older ones often install and then fail: pytest 6.2 cannot import a test on 3.10. NumPy publishes its first wheels
    for each Python while that is a release candidate, and other packages follow within a few months.
    """
    tag = f"cp3{parse_version(python).minor}-"
    uploads = [
        release.uploaded
        for release in listing("numpy")
        if release.uploaded and any(wheel_tag.startswith(tag) for wheel_tag in release.wheel_tags)
    ]
    return min(uploads) + _CATCHING_UP if uploads else None


@dataclass
class DatedResolver:
    """Solves queries so that each package is, as nearly as the requirements allow, its newest release at `date`."""

    solve: Solver
    listing: Listing
    prefetch: Callable[[Sequence[str]], None]
    python: str
    date: datetime
    likely: Sequence[str] = ()  # packages to date in advance, which can save a round of the resolver
    bounds: Callable[[str], SpecifierSet] = lambda name: SpecifierSet()  # the project's own, on a package

    def resolve(self, query: SolverQuery, pins: Mapping[str, str], prefer: Mapping[str, str]) -> Solution:
        """Solves a query at the date. `pins` and `prefer` give versions that count in place of the date's."""
        query = self._prefer_the_date(replace(query, preferences={**prefer, **pins}, binary_only=()), self.likely)
        dated = {*prefer, *pins, *self.likely}
        # Only a solution shows which packages there are, and dating those may bring in others.
        while True:
            solution = self.solve(query)
            undated = [name for name, package in solution.items() if package.is_release and name not in dated]
            dated.update(undated)
            solved = query
            query = self._prefer_the_date(query, undated)
            preferences = query.preferences
            if all(_same(solution[name].version, preferences[name]) for name in undated if name in preferences):
                break
        releases = {name: package.version for name, package in solution.items() if package.is_release}
        settled = {
            name: version
            for name, version in releases.items()
            if name not in preferences or parse_version(version) <= parse_version(preferences[name])
        }
        if settled == releases:
            return solution
        return self._nearest_cutoff(replace(solved, preferences=preferences), settled, solution)

    def _prefer_the_date(self, query: SolverQuery, names: Sequence[str]) -> SolverQuery:
        """Adds to a query a preference for each package's release at the date, unless it has one already."""
        names = [name for name in names if name not in query.preferences]
        self.prefetch(names)
        preferences, binary_only = dict(query.preferences), list(query.binary_only)
        for name in names:
            release = self._release_at_the_date(name)
            if release is None:
                continue
            preferences[name] = release.version
            is_compiled = not any("py3-" in tag for tag in release.wheel_tags)
            # Where the project rules this release out, the one that it asks for may have only an sdist.
            is_allowed = self.bounds(name).contains(release.number, prereleases=True)
            if is_compiled and is_allowed and release.has_wheel_for(self.python):
                binary_only.append(name)
        return replace(query, preferences=preferences, binary_only=binary_only)

    def _release_at_the_date(self, name: str) -> Release | None:
        """Returns the newest release at the date, or the first later one that this Python can install."""
        releases = [release for release in installable_releases(name, self.python, self.listing) if release.uploaded]
        # An old release of compiled code would be built from source, which says nothing about the project.
        usable = [release for release in releases if not release.lacks_its_wheel_for(self.python)]
        newest = newest_at(releases, self.date)
        later = (release for release in usable if newest is None or release.number >= newest.number)
        return next(later, newest)

    def _nearest_cutoff(self, query: SolverQuery, settled: Mapping[str, str], uncut: Solution) -> Solution:
        """Solves again with the earliest cutoff that works for the packages that were forced past the date.

        The `settled` packages keep their versions. `uncut` is the solution with no cutoff, and the last resort.
        """
        held = query.constrained(*(f"{name}=={version}" for name, version in settled.items()))

        @cache
        def within(days: int) -> Solution | None:
            with suppress(Uninstallable):
                solution = self.solve(replace(held, cutoff=self.date + timedelta(days=days), exempt=list(settled)))
                # jax from before its `cpu` extra resolves happily, with nothing to run on.
                if "jaxlib" in solution or "jaxlib" not in uncut:
                    return solution
            return None

        for days in _GRACE_DAYS:
            if solution := within(days):
                return solution
        # Today's release is the least likely to work with an old one, so find the first day that is late enough.
        forced = (release for name in uncut.keys() - settled.keys() for release in self.listing(name))
        ages = {(release.uploaded - self.date).days + 2 for release in forced if release.uploaded}  # with all its files
        later = sorted(days for days in ages if days > _GRACE_DAYS[-1])
        first = bisect_left(later, True, key=lambda days: within(days) is not None)
        return (within(later[first]) if first < len(later) else None) or uncut

    def _releases_in(self, solution: Solution) -> Iterator[tuple[str, str, Release]]:
        """Yields the name, the version and the index's entry of each release in a solution."""
        versions = {name: package.version for name, package in solution.items() if package.is_release}
        self.prefetch(list(versions))
        for name, version in versions.items():
            if release := find_release(self.listing(name), version):
                yield name, version, release

    def has_undated_releases(self, solution: Solution) -> bool:
        """Whether the index gives no upload time for some release of a solution."""
        return any(release.uploaded is None for _, _, release in self._releases_in(solution))

    def deviations(self, solution: Solution) -> list[str]:
        """Returns a note for each package of a solution that is newer than the date, or has no upload time."""
        notes = []
        for name, version, release in self._releases_in(solution):
            if release.uploaded is None:
                notes.append(f"{name} {version} has no upload time, so the date {self.date:%Y-%m-%d} did not bind it")
            elif release.uploaded > self.date:
                notes.append(f"{name} {version} ({release.uploaded:%Y-%m-%d}) is newer than {self.date:%Y-%m-%d}")
        return notes


def _same(first: str, second: str) -> bool:
    return parse_version(first) == parse_version(second)
