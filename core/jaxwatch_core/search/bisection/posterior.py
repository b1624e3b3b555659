"""Works out where in a list of candidates a test turns bad, from runs that may be wrong, and which run to make next.

It knows nothing of packages, only each position's passes and failures. It weighs these hypotheses by Bayes' rule:

- for each gap between two candidates: the test turns bad there. Before the gap it fails now and then (false
  failures), and after the gap it passes now and then (misses);
- there is no boundary, and the test fails at one rate everywhere.

The next run is the one expected to tell most. With no noise and no hints, that is plain halving. benchmarks/simulate.py
measures the constants below.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CONFIDENCE = 0.997
# For a boundary that only runs speak for. A flaky test that has just failed three times fakes the lower one too often.
UNAIDED_CONFIDENCE = 0.9999
_FLAKY_CONFIDENCE = 0.99
_NO_BOUNDARY_PRIOR = 0.3
# Each pair is some rates, and the prior of each rate.
_FALSE_FAILURES, _FALSE_FAILURE_PRIOR = np.array([[0.0005, 0.05, 0.12, 0.25], [0.88, 0.05, 0.05, 0.02]])
_MISSES, _MISS_PRIOR = np.array([[0.0005, 0.1, 0.2, 0.4], [0.87, 0.04, 0.08, 0.01]])
_FLAKE_RATES, _FLAKE_RATE_PRIOR = np.array([[0.05, 0.15, 0.3, 0.5, 0.7, 0.9], [0.26, 0.3, 0.22, 0.18, 0.03, 0.01]])
_NEW_ENVIRONMENT_COST = 1.1
_MOST_UNTESTABLE_IN_A_GAP = 8
_SPECULATE_ABOVE_BITS = 5
_MOST_SPECULATIVE_RUNS = 3
_NEARLY_CERTAIN = 0.7
_ABOUT_AS_INFORMATIVE = 0.8


@dataclass(frozen=True)
class Tally:
    """The counts of good and bad runs: in all, and of those that this search made itself."""

    passes: int = 0
    fails: int = 0
    fresh_passes: int = 0
    fresh_fails: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passes + other.passes,
            self.fails + other.fails,
            self.fresh_passes + other.fresh_passes,
            self.fresh_fails + other.fresh_fails,
        )

    @property
    def runs(self) -> int:
        return self.passes + self.fails


@dataclass(frozen=True)
class CandidateTallies:
    """All that is known of one list of candidates."""

    tallies: Sequence[Tally]  # the first is the good end, and the last the bad end
    weights: Sequence[float]  # the prior that each candidate after the first is the first bad one
    untestable: Collection[int] = ()
    good_elsewhere: Tally = Tally()  # runs outside this list, on candidates known to be on either side
    bad_elsewhere: Tally = Tally()
    start: int = 0  # a candidate that stands in for the good end, since it fixed an earlier breakage

    def after(self, position: int, failed: bool) -> "CandidateTallies":
        """Returns what would be known after one more run."""
        tallies = list(self.tallies)
        tallies[position] += Tally(fails=1, fresh_fails=1) if failed else Tally(passes=1, fresh_passes=1)
        return replace(self, tallies=tallies)


@dataclass(frozen=True)
class Boundary:
    """The positions of the last good candidate and the first bad one."""

    good: int
    bad: int  # any candidates in between cannot be tested


@dataclass(frozen=True)
class NoBoundary:
    """The test fails as often everywhere."""


Decision = Boundary | NoBoundary | list[int]  # a list holds the positions to run next


def _log_likelihood(fails: Array, passes: Array, failure_rates: Array, prior: Array) -> Array:
    return np.asarray(
        np.outer(fails, np.log(failure_rates)) + np.outer(passes, np.log1p(-failure_rates)) + np.log(prior)
    )


def _marginal(log_terms: Array, failure_rates: Array) -> tuple[Array, Array]:
    """Returns, for each row, the log evidence and the failure rate to expect."""
    evidence = np.logaddexp.reduce(log_terms, axis=1)
    return evidence, np.exp(log_terms - evidence[:, None]) @ failure_rates


def _x_log_x(values: Array) -> Array:
    return values * np.log2(np.maximum(values, 1e-300))


class _Belief:
    """The posterior over gaps, where gap g lies between the g-th and the next testable candidate."""

    def __init__(self, known: CandidateTallies, testable: NDArray[np.intp]) -> None:
        fails, passes = np.array([(known.tallies[at].fails, known.tallies[at].passes) for at in testable], float).T
        fails[0] += known.good_elsewhere.fails
        passes[0] += known.good_elsewhere.passes
        fails[-1] += known.bad_elsewhere.fails
        passes[-1] += known.bad_elsewhere.passes
        fails_before, passes_before = np.cumsum(fails)[:-1], np.cumsum(passes)[:-1]
        all_fails, all_passes = np.array([fails.sum()]), np.array([passes.sum()])

        good = _log_likelihood(fails_before, passes_before, _FALSE_FAILURES, _FALSE_FAILURE_PRIOR)
        bad = _log_likelihood(all_fails - fails_before, all_passes - passes_before, 1 - _MISSES, _MISS_PRIOR)
        flat = _log_likelihood(all_fails, all_passes, _FLAKE_RATES, _FLAKE_RATE_PRIOR)
        good_evidence, self.good_fails = _marginal(good, _FALSE_FAILURES)
        bad_evidence, self.bad_fails = _marginal(bad, 1 - _MISSES)
        flat_evidence, self.flat_fails = _marginal(flat, _FLAKE_RATES)

        prior = np.add.reduceat(np.array(known.weights, float), testable[:-1])
        prior *= (1 - _NO_BOUNDARY_PRIOR) / prior.sum()
        logs = np.append(np.log(prior) + good_evidence + bad_evidence, np.log(_NO_BOUNDARY_PRIOR) + flat_evidence)
        posterior = np.exp(logs - np.logaddexp.reduce(logs))
        self.gaps: Array = posterior[:-1]
        self.no_boundary = float(posterior[-1])
        self.entropy = float(-_x_log_x(posterior).sum())

    def forecast(self) -> tuple[Array, Array]:
        """Returns, for a run of each testable candidate, the chance that it fails and the information to expect."""

        def over_gaps(if_bad: Array, if_good: Array) -> Array:
            """Sums, for each candidate, the gaps that would make it bad and the gaps that would make it good."""
            return np.asarray(np.append(0, np.cumsum(if_bad)) + np.append(np.cumsum(if_good[::-1])[::-1], 0))

        def outcome(if_bad: Array, if_good: Array, if_flat: Array) -> tuple[Array, Array]:
            """Returns an outcome's chance for each candidate, and that chance times the entropy it would leave."""
            bad, good, flat = self.gaps * if_bad, self.gaps * if_good, self.no_boundary * if_flat
            chance = over_gaps(bad, good) + flat
            return chance, _x_log_x(chance) - over_gaps(_x_log_x(bad), _x_log_x(good)) - _x_log_x(flat)

        fails, left_if_fails = outcome(self.bad_fails, self.good_fails, self.flat_fails)
        _, left_if_passes = outcome(1 - self.bad_fails, 1 - self.good_fails, 1 - self.flat_fails)
        return fails, self.entropy - left_if_fails - left_if_passes


def _chance_testable(known: CandidateTallies) -> Array:
    """Returns the chance that each candidate can be tested.

    Untestable candidates come in stretches. These chances make the bisection find a stretch's edges by halving, and
    give up on its inside.
    """
    chance = np.ones(len(known.tallies))
    chance[list(known.untestable)] = 0
    tried = sorted({0, len(chance) - 1} | {at for at, tally in enumerate(known.tallies) if tally.runs})
    for low, high in pairwise(tried):
        if inside := sorted(at for at in known.untestable if low < at < high):
            chance[low : inside[0] + 1] = np.linspace(1, 0, inside[0] - low + 1)
            chance[inside[-1] : high + 1] = np.linspace(0, 1, high - inside[-1] + 1)
            chance[inside[0] : inside[-1]] *= 0.1 if len(inside) < _MOST_UNTESTABLE_IN_A_GAP else 0
    chance[: known.start] = 0
    return chance


def _unconfirmed(known: CandidateTallies, good: int, bad: int) -> list[int]:
    """Returns those of two neighbours that must run before they count as a boundary.

    Hints and history are never proof: both neighbours must have run in this search, and each side more than once.
    """
    before, after = sum(known.tallies[:bad], known.good_elsewhere), sum(known.tallies[bad:], known.bad_elsewhere)
    good_is_shown = known.tallies[good].fresh_passes and before.fresh_passes > 1
    bad_is_shown = known.tallies[bad].fresh_fails and after.fresh_fails > 1
    unconfirmed = []
    if not good_is_shown:
        unconfirmed.append(good)
    if not bad_is_shown:
        unconfirmed.append(bad)
    return unconfirmed


def _spread_evenly(belief: _Belief, testable: NDArray[np.intp], runs: int) -> list[int]:
    """Returns the positions that cut the belief into equal parts, to run side by side while little is known."""
    shares = np.arange(1, runs + 1) / (runs + 1)
    gaps = np.searchsorted(np.cumsum(belief.gaps), shares * belief.gaps.sum())
    return sorted({int(testable[gap]) for gap in gaps})


def decide(known: CandidateTallies, available_slots: int = 1, confidence: float = CONFIDENCE) -> Decision:
    """Returns a verdict if the runs are enough for one, and otherwise up to `available_slots` positions to run next."""
    chance = _chance_testable(known)
    testable = np.flatnonzero(chance)
    belief = _Belief(known, testable)
    if belief.no_boundary >= _FLAKY_CONFIDENCE:
        return NoBoundary()
    likeliest = int(belief.gaps.argmax())
    if belief.gaps[likeliest] >= confidence:
        good, bad = int(testable[likeliest]), int(testable[likeliest + 1])
        return _unconfirmed(known, good, bad) or Boundary(good, bad)
    if available_slots > 1 and belief.entropy > _SPECULATE_ABOVE_BITS and not known.untestable:
        return _spread_evenly(belief, testable, min(available_slots, _MOST_SPECULATIVE_RUNS))

    fails, information = belief.forecast()
    has_run = [known.tallies[position].runs > 0 for position in testable.tolist()]
    cost = np.where(has_run, 1, _NEW_ENVIRONMENT_COST)
    best = int((information * chance[testable] / cost).argmax())
    is_bad_side_of_a_new_gap = best == likeliest + 1 and not has_run[likeliest] and not has_run[best]
    if is_bad_side_of_a_new_gap and information[likeliest] > _ABOUT_AS_INFORMATIVE * information[best]:
        # With the good side first, the bad side can then be tried with the same versions of the other packages.
        best = likeliest
    position = int(testable[best])
    if available_slots > 1 and max(fails[best], 1 - fails[best]) >= _NEARLY_CERTAIN:
        # The outcome is predictable, so the run after it is known too, and can go alongside.
        following = decide(known.after(position, failed=fails[best] > 0.5), available_slots - 1, confidence)
        if isinstance(following, list):
            sure = [at for at in following if known.tallies[at].runs or belief.gaps[likeliest] > _NEARLY_CERTAIN]
            return [position, *sure]
    return [position]
