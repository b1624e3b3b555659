"""Narrows a good and a bad environment to two that differ in one release: by date, then by package, then by release.

Suppose that 40 packages have changed in a year. Bisecting by date (`releases.py`) leaves the days of jax 0.5.1 and
0.5.2, between which jax and numpy moved. Bisecting those two (`packages.py`) leaves numpy, which went from 2.1.0 to
2.2.1. Bisecting numpy's releases leaves 2.1.3 and 2.2.0.
"""

from dataclasses import dataclass, replace

from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket
from jaxwatch_core.search.bisection.candidate_locks import moved
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.steps.packages import PackageSearch
from jaxwatch_core.search.steps.releases import ReleaseSearch

_FEW_CHANGES = 3


@dataclass(frozen=True)
class IsolatedRelease:
    """A package, and a proved bracket whose sides differ in its release."""

    package: str
    bracket: Bracket
    given: dict[str, str]  # the releases of other packages without which it does no harm


class EnvironmentSearch(ReleaseSearch):
    """Puts the bisections of releases and of packages together, for one failing test."""

    def blame(self, ends: Bracket) -> IsolatedRelease:
        """Returns the release that breaks the test between two environments. May suspend."""
        bracket, dated_by = self.bisect_by_date(ends)
        # A pinned release often fails on much older dependencies for reasons of its own, so the search for a
        # second cause then starts from the nearer lock.
        is_far = self.differing_pins == [dated_by] and len(moved(ends.good.lock, bracket.good.lock)) > _FEW_CHANGES
        blame = self.isolate(bracket, dated_by, origin=bracket.good if is_far else ends.good)
        if dated_by is None or dated_by == blame.package:
            return blame
        return self._unless_fixed_since(blame, ends.bad)

    def isolate(self, bracket: Bracket, suspect: str | None, origin: Candidate) -> IsolatedRelease:
        """Like `blame`, but with no bisection by date. It looks for `given` among the changes since `origin`."""
        package, bracket = self._narrow(bracket, suspect)
        return IsolatedRelease(package, bracket, self._given(package, bracket, origin))

    def _unless_fixed_since(self, blame: IsolatedRelease, bad: Candidate) -> IsolatedRelease:
        """Searches on if the bad end's release of the blamed package passes: another package keeps the test failing."""
        name, version = blame.package, bad.lock.releases.get(blame.package)
        if self.state.against or not version or name not in moved(blame.bracket.bad.lock, bad.lock):
            return blame
        latest = candidate_locks.with_release(self.state, blame.bracket.bad, name, version)
        if latest is None or not self._is_good(latest, f"{name} {version}", control=blame.bracket.good):
            return blame
        return self.isolate(Bracket(latest, bad), None, origin=latest)

    def _narrow(self, bracket: Bracket, suspect: str | None) -> tuple[str, Bracket]:
        """Bisects packages and releases by turns, until the package found is the one whose releases were bisected."""
        while True:
            name, isolated = PackageSearch(self.bisector, self.failure, suspect).find(bracket)
            isolated = replace(isolated, notes=bracket.notes)
            if name not in moved(isolated.good.lock, isolated.bad.lock):
                return name, isolated  # it was added or removed
            if name == suspect and _versions_of(name, bracket) == _versions_of(name, isolated):
                forced = self._forced_package_to_blame(name, isolated)
                if forced is None:
                    return name, replace(isolated, untestable=bracket.untestable)
                name, isolated = forced
            bracket, suspect = self.bisect_releases(isolated, name), name

    def _forced_package_to_blame(self, forcer: str, bracket: Bracket) -> tuple[str, Bracket] | None:
        """Returns a package that moved with `forcer` and is at fault in its place, with a bracket for that package.

        Suppose that the new flax needs a newer orbax. If the test passes with the new flax and the oldest orbax that
        flax accepts, then a later orbax is the culprit.
        """
        good, bad = bracket.good.lock.labels, bracket.bad.lock.releases
        if forcer not in bad:
            return None
        if forcer == "jax" and (mismatch := self._jaxlib_mismatch(bracket)):
            return "jaxlib", mismatch
        for name in bad:
            if release_group(name) == release_group(forcer) or good.get(name) == bad[name]:
                continue
            milder = candidate_locks.with_smallest_move(self.state, bracket.good, bracket.bad, forcer, name)
            if milder and self._is_good(milder, f"{forcer} with {name} {milder.lock.labels.get(name)}", bracket.good):
                return name, Bracket(milder, bracket.bad, notes=bracket.notes)
        return None

    def _jaxlib_mismatch(self, bracket: Bracket) -> Bracket | None:
        """Returns a bracket for jaxlib, if a file gave the bad side's jax another jaxlib and it passes with its own."""
        bad = bracket.bad
        has_moved = bracket.good.lock.labels.get("jaxlib") != bad.lock.labels.get("jaxlib")
        if not (has_moved and "jaxlib" in bad.lock.adjustments.overridden):
            return None
        jax = f"jax {bad.lock.releases['jax']}"
        matched = candidate_locks.with_release(self.state, bad, "jax", bad.lock.releases["jax"])
        if matched is None or matched.key == bad.key:
            return None
        if not self._is_good(matched, f"{jax} with its own jaxlib", bracket.good):
            return None
        return Bracket(matched, bad, notes=(*bracket.notes, f"The bad end's jaxlib does not suit its {jax}."))

    def _given(self, package: str, bracket: Bracket, origin: Candidate) -> dict[str, str]:
        """Returns the other changes since `origin` without which the culprit does no harm."""
        given: dict[str, str] = {}
        taken, bad = [package], bracket.bad
        while True:
            changed = moved(origin.lock, bad.lock)
            if package not in changed or set(changed) <= set(taken):
                return given
            alone = candidate_locks.mixed(self.state, origin, bad, taken)
            if alone is None or not moved(alone.lock, bad.lock):
                return given
            if not self._is_good(alone, f"only {' and '.join(taken)} changed", control=bracket.good):
                return given
            partner, needed = self._narrow(Bracket(alone, bad), None)
            if partner in taken or partner not in needed.bad.lock.by_name:
                return given
            given[partner] = needed.bad.lock.labels[partner]
            taken, bad = [*taken, partner], needed.bad

    def _is_good(self, candidate: Candidate, label: str, control: Candidate) -> bool:
        """Runs one candidate outside any bisection. May suspend."""
        self.state.progress.start_stage(f"trying {label}")
        self.state.progress.label(candidate, label)
        # A timed probe has its control built in, since it runs by turns with the good end.
        needed_control = None if self.state.against else control
        return self.bisector.run_and_see_if_good(candidate, self.bisector.passes_to_trust, needed_control)


def _versions_of(name: str, bracket: Bracket) -> tuple[str, str]:
    return bracket.good.lock.labels[name], bracket.bad.lock.labels[name]
