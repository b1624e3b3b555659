"""Where on a line of candidates a test turns bad, given runs that may lie.

The hypotheses are: a boundary, with a rate of false failures before it and of missed failures after it; or no
boundary, with one failure rate everywhere. benchmarks/simulate.py measures the constants below.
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
_FALSE_FAILURES, _FALSE_FAILURE_PRIOR = np.array([[0.0005, 0.05, 0.12, 0.25], [0.88, 0.05, 0.05, 0.02]])
_MISSES, _MISS_PRIOR = np.array([[0.0005, 0.1, 0.2, 0.4], [0.87, 0.04, 0.08, 0.01]])
_FLAKE_RATES, _FLAKE_RATE_PRIOR = np.array([[0.05, 0.15, 0.3, 0.5, 0.7, 0.9], [0.26, 0.3, 0.22, 0.18, 0.03, 0.01]])
_NEW_ENVIRONMENT_COST = 1.1
_MOST_UNTESTABLE_IN_A_GAP = 8
_SPECULATE_ABOVE_BITS = 5
_NEARLY_CERTAIN = 0.7


@dataclass(frozen=True)
class Tally:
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
    tallies: Sequence[Tally]  # the first is the good end, and the last the bad end
    weights: Sequence[float]  # the prior that each candidate after the first is the first bad one
    untestable: Collection[int] = ()
    good_elsewhere: Tally = Tally()  # runs off this line, on candidates known to be on either side
    bad_elsewhere: Tally = Tally()
    start: int = 0  # a candidate that stands in for the good end, since it fixed an earlier breakage

    def after(self, position: int, failed: bool) -> "CandidateTallies":
        tallies = list(self.tallies)
        tallies[position] += Tally(fails=1, fresh_fails=1) if failed else Tally(passes=1, fresh_passes=1)
        return replace(self, tallies=tallies)


@dataclass(frozen=True)
class Boundary:
    good: int
    bad: int  # any candidates in between cannot be tested


@dataclass(frozen=True)
class NoBoundary:
    """The test fails as often everywhere."""


def _log_likelihood(fails: Array, passes: Array, failure_rates: Array, prior: Array) -> Array:
    return np.asarray(
        np.outer(fails, np.log(failure_rates)) + np.outer(passes, np.log1p(-failure_rates)) + np.log(prior)
    )


def _marginal(log_terms: Array, failure_rates: Array) -> tuple[Array, Array]:
    """For each row: the log evidence, and the failure rate to expect."""
    evidence = np.logaddexp.reduce(log_terms, axis=1)
    return evidence, np.exp(log_terms - evidence[:, None]) @ failure_rates


def _x_log_x(values: Array) -> Array:
    return values * np.log2(np.maximum(values, 1e-300))


class _Belief:
    """The posterior over gaps, where gap g lies between the g-th and the next testable candidate."""

    def __init__(self, line: CandidateTallies, testable: NDArray[np.intp]) -> None:
        fails, passes = np.array([(line.tallies[at].fails, line.tallies[at].passes) for at in testable], float).T
        fails[0] += line.good_elsewhere.fails
        passes[0] += line.good_elsewhere.passes
        fails[-1] += line.bad_elsewhere.fails
        passes[-1] += line.bad_elsewhere.passes
        fails_before, passes_before = np.cumsum(fails)[:-1], np.cumsum(passes)[:-1]
        all_fails, all_passes = np.array([fails.sum()]), np.array([passes.sum()])

        good = _log_likelihood(fails_before, passes_before, _FALSE_FAILURES, _FALSE_FAILURE_PRIOR)
        bad = _log_likelihood(all_fails - fails_before, all_passes - passes_before, 1 - _MISSES, _MISS_PRIOR)
        flat = _log_likelihood(all_fails, all_passes, _FLAKE_RATES, _FLAKE_RATE_PRIOR)
        good_evidence, self.good_fails = _marginal(good, _FALSE_FAILURES)
        bad_evidence, self.bad_fails = _marginal(bad, 1 - _MISSES)
        flat_evidence, self.flat_fails = _marginal(flat, _FLAKE_RATES)

        prior = np.add.reduceat(np.array(line.weights, float), testable[:-1])
        prior *= (1 - _NO_BOUNDARY_PRIOR) / prior.sum()
        logs = np.append(np.log(prior) + good_evidence + bad_evidence, np.log(_NO_BOUNDARY_PRIOR) + flat_evidence)
        posterior = np.exp(logs - np.logaddexp.reduce(logs))
        self.gaps: Array = posterior[:-1]
        self.no_boundary = float(posterior[-1])
        self.entropy = float(-_x_log_x(posterior).sum())

    def forecast(self) -> tuple[Array, Array]:
        """For a run of each testable candidate: the chance that it fails, and the information to expect from it."""

        def over_gaps(if_bad: Array, if_good: Array) -> Array:
            return np.asarray(np.append(0, np.cumsum(if_bad)) + np.append(np.cumsum(if_good[::-1])[::-1], 0))

        def outcome(if_bad: Array, if_good: Array, if_flat: Array) -> tuple[Array, Array]:
            bad, good, flat = self.gaps * if_bad, self.gaps * if_good, self.no_boundary * if_flat
            chance = over_gaps(bad, good) + flat
            return chance, _x_log_x(chance) - over_gaps(_x_log_x(bad), _x_log_x(good)) - _x_log_x(flat)

        fails, left_if_fails = outcome(self.bad_fails, self.good_fails, self.flat_fails)
        _, left_if_passes = outcome(1 - self.bad_fails, 1 - self.good_fails, 1 - self.flat_fails)
        return fails, self.entropy - left_if_fails - left_if_passes


def _chance_testable(line: CandidateTallies) -> Array:
    """Untestable candidates come in stretches: find a stretch's edges by halving, and give up on its inside."""
    chance = np.ones(len(line.tallies))
    chance[list(line.untestable)] = 0
    tried = sorted({0, len(chance) - 1} | {at for at, tally in enumerate(line.tallies) if tally.runs})
    for low, high in pairwise(tried):
        if inside := sorted(at for at in line.untestable if low < at < high):
            chance[low : inside[0] + 1] = np.linspace(1, 0, inside[0] - low + 1)
            chance[inside[-1] : high + 1] = np.linspace(0, 1, high - inside[-1] + 1)
            chance[inside[0] : inside[-1]] *= 0.1 if len(inside) < _MOST_UNTESTABLE_IN_A_GAP else 0
    chance[: line.start] = 0
    return chance


def _unconfirmed(line: CandidateTallies, good: int, bad: int) -> list[int]:
    """Hints and history are never proof: both neighbours must have run fresh, and each side more than once."""
    before, after = sum(line.tallies[:bad], line.good_elsewhere), sum(line.tallies[bad:], line.bad_elsewhere)
    good_is_shown = line.tallies[good].fresh_passes and before.fresh_passes > 1
    bad_is_shown = line.tallies[bad].fresh_fails and after.fresh_fails > 1
    return [good] * (not good_is_shown) + [bad] * (not bad_is_shown)


def decide(line: CandidateTallies, width: int = 1, confidence: float = CONFIDENCE) -> Boundary | NoBoundary | list[int]:
    """A verdict, or up to `width` candidates to run next."""
    chance = _chance_testable(line)
    testable = np.flatnonzero(chance)
    belief = _Belief(line, testable)
    if belief.no_boundary >= _FLAKY_CONFIDENCE:
        return NoBoundary()
    likeliest = int(belief.gaps.argmax())
    if belief.gaps[likeliest] >= confidence:
        good, bad = int(testable[likeliest]), int(testable[likeliest + 1])
        return _unconfirmed(line, good, bad) or Boundary(good, bad)

    if width > 1 and belief.entropy > _SPECULATE_ABOVE_BITS and not line.untestable:
        shares = np.arange(1, min(width, 3) + 1) / (min(width, 3) + 1)
        return sorted(
            {int(testable[gap]) for gap in np.searchsorted(np.cumsum(belief.gaps), shares * belief.gaps.sum())}
        )
    fails, information = belief.forecast()
    cost = np.array([1 if line.tallies[at].runs else _NEW_ENVIRONMENT_COST for at in testable.tolist()])
    best = int((information * chance[testable] / cost).argmax())
    if best == likeliest + 1 and not any(line.tallies[at].runs for at in testable[likeliest : best + 1].tolist()):
        # Either side tells about as much. With the good side first, the bad one can be tried in the same company.
        best -= int(information[likeliest] > 0.8 * information[best])
    position = int(testable[best])
    if width > 1 and max(fails[best], 1 - fails[best]) >= _NEARLY_CERTAIN:
        # Its outcome is predictable, so the run after it is known too, and can go alongside.
        following = decide(line.after(position, failed=fails[best] > 0.5), width - 1, confidence)
        if isinstance(following, list):
            sure = [at for at in following if line.tallies[at].runs or belief.gaps[likeliest] > _NEARLY_CERTAIN]
            return [position, *sure]
    return [position]
