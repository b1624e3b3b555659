"""Finds which of the packages that differ between two locks breaks a test.

Suppose that numpy, jax and flax have all changed. The candidates are the good lock, then that lock with the new numpy,
then with the new numpy and jax, and then the bad lock. A bisection finds the move at which the test turns bad.
"""

from collections.abc import Collection
from dataclasses import dataclass

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import Failure
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket
from jaxwatch_core.search.bisection.candidate_locks import changed, moved
from jaxwatch_core.search.bisection.narrowing import CandidateList, bisect
from jaxwatch_core.search.bisection.priors import STRONG, package_odds, with_odds
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate


@dataclass
class PackageSearch:
    """Bisects the changed packages for one failing test."""

    bisector: Bisector
    failure: Failure  # at the bad end
    suspect: str | None  # the package that an earlier step points at

    def find(self, bracket: Bracket) -> tuple[str, Bracket]:
        """Returns the package to blame, and a bracket that differs only in it and what it forces. May suspend."""
        while len(names := changed(bracket.good.lock, bracket.bad.lock)) > 1:
            order = _order_of_moves(names, bracket)
            order.sort(key=lambda name: name != self.suspect)
            separable = next((name for name in order if self._partly_moved(bracket, [name])), None)
            if separable is None:
                return self._proved(self._likeliest(order), bracket), bracket
            order = self._ordered_around(separable, order, bracket)
            narrowed = self._bisect_moves(bracket, order)
            if (narrowed.good.key, narrowed.bad.key) == (bracket.good.key, bracket.bad.key):
                raise NoCulprit(f"The cause is among {', '.join(order)}, but no mixture of them could be tested.")
            bracket = Bracket(narrowed.good, narrowed.bad)
        return self._proved(names[0] if names else _added_or_removed(bracket), bracket), bracket

    def _proved(self, name: str, bracket: Bracket) -> str:
        """Proves the bracket of a package that came or went, which has no releases to bisect. May suspend."""
        if name not in moved(bracket.good.lock, bracket.bad.lock):
            bisect(self.bisector, bracket, CandidateList(name, ["the good lock", "the bad lock"]))
        return name

    def _partly_moved(self, bracket: Bracket, names: list[str]) -> Candidate | None:
        """Returns the good side with these packages moved, unless that forces all the other changed packages too."""
        candidate = candidate_locks.mixed(self.bisector.state, bracket.good, bracket.bad, names)
        if candidate is None or candidate.key == bracket.good.key:
            return None
        return candidate if changed(candidate.lock, bracket.bad.lock) else None

    def _ordered_around(self, separable: str, order: list[str], bracket: Bracket) -> list[str]:
        """Puts a package that can move by itself first, or last if the old packages refuse to work with its release."""
        rest = [name for name in order if name != separable]
        alone = self._partly_moved(bracket, [separable])
        if alone and self.bisector.is_untestable(alone):
            return [*rest, separable]
        return [separable, *rest]

    def _odds(self, order: list[str]) -> list[tuple[int, float]]:
        return package_odds(order, self.failure, self.bisector.state.spec.precedents)

    def _bisect_moves(self, bracket: Bracket, order: list[str]) -> Bracket:
        odds = self._odds(order)
        if self.suspect in order:
            odds.append((order.index(self.suspect), STRONG))
        at_bad = bracket.bad.lock.labels
        labels = ["the good lock", *(f"+ {name} {at_bad[name]}" if name in at_bad else f"- {name}" for name in order)]

        def candidate_at(position: int, _: Collection[int]) -> Candidate | None:
            return self._partly_moved(bracket, order[:position])

        candidates = CandidateList("changed packages", labels, with_odds(len(order), odds), candidate_at)
        return bisect(self.bisector, bracket, candidates)

    def _likeliest(self, order: list[str]) -> str:
        """Picks among packages that force one another: the one that the evidence points at, or else the outermost."""
        if self.suspect in order:
            return self.suspect
        odds = dict(self._odds(order))
        return order[max(range(len(order)), key=lambda position: (odds.get(position, 0), position))]


def _order_of_moves(names: list[str], bracket: Bracket) -> list[str]:
    """Orders changed packages so that each comes after those that it needs, and goes before them."""
    removed = [name for name in names if name not in bracket.bad.lock.by_name]
    others = [name for name in names if name not in removed]
    removals = candidate_locks.dependencies_first(removed, bracket.good.lock)[::-1]
    return [*candidate_locks.dependencies_first(others, bracket.bad.lock), *removals]


def _added_or_removed(bracket: Bracket) -> str:
    """Returns the package whose coming or going is to blame, for two locks in which no version differs."""
    good, bad = bracket.good.lock, bracket.bad.lock
    differing = {change.package for change in difference(good.labels, bad.labels)}
    if not differing:
        names = [package.name for package in bad.packages if package.content != good.by_name[package.name].content]
        raise NoCulprit(f"The two locks hold the same releases. The index has other files for {', '.join(names)}.")
    packages = good.by_name | bad.by_name
    roots = sorted(name for name in differing if differing.isdisjoint(packages[name].required_by))
    if len(roots) != 1:
        raise NoCulprit(f"The two locks differ only in whether they hold {', '.join(sorted(differing))}.")
    return roots[0]
