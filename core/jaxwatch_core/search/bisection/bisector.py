"""Follows one test: reads its runs at each point as good or bad, and asks for more."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile

from jaxwatch_core.model.culprit import Proof
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.search.bisection import outages
from jaxwatch_core.search.bisection.posterior import Tally
from jaxwatch_core.search.state import Candidate, Probe, ResultsNeeded, SearchAborted, SearchState

# History may predate a change that no lock records, so it must never outweigh fresh runs.
_MOST_FROM_HISTORY = 3
_FLAKINESS_RUNS = 10
_PASSES_TO_TRUST = {False: 2, True: 6}  # by whether the test is noisy
_TURNS, _TURNS_FOR_ANOTHER_ERROR = 4, 6  # an error that the bad end does not have may be that of repeated outages
_LONGEST_OUTAGE = 12  # runs, one after another, to spend on waiting for one to end


class Side(Enum):
    GOOD = auto()
    BAD = auto()


Judge = Callable[[SuiteResult], Side | None]  # None: neither good nor bad


def by_outcome(test: str) -> Judge:
    return lambda result: Side.BAD if result.failure_of(test) else Side.GOOD if result.passes(test) else None


@dataclass(frozen=True)
class Bracket:
    good: Candidate
    bad: Candidate
    untestable: tuple[str, ...] = ()  # the candidates in between
    positions: tuple[int, int] = (0, 1)
    unchecked: int = 0  # how many later candidates might pass again, for all that is known
    notes: tuple[str, ...] = ()


@dataclass
class Bisector:
    state: SearchState
    test: str
    only: TestSelection
    judge: Judge
    expected: Failure | None = None  # the failure that is being explained
    # What earlier lines placed, which tells later ones how noisy the test is.
    placed: dict[tuple[str, str], tuple[Side, Candidate]] = field(default_factory=dict)

    def judged_by(self, judge: Judge) -> "Bisector":
        """The same test under another definition of bad. What was placed stays, where that still agrees."""
        bisector = replace(self, judge=judge, placed={})
        for key, (side, point) in self.placed.items():
            tally = bisector.tally(point)
            if (tally.passes > tally.fails) == (side is Side.GOOD):
                bisector.placed[key] = (side, point)
        return bisector

    @cached_property
    def _outage_symptoms(self) -> set[str]:
        return outages.outage_symptoms(self.state, self.test, self.expected.symptom) if self.expected else set()

    def _met_an_outage(self, trial: Probe) -> bool:
        failure = trial.result.failure_of(self.test) if self._outage_symptoms and trial.fresh else None
        return failure is not None and failure.symptom in self._outage_symptoms

    def trials(self, point: Candidate) -> list[Probe]:
        """The runs that count. One narrower than the selection does not: the test may fail only after others."""
        trials = [trial for trial in self.state.trials(point) if not self._met_an_outage(trial)]
        usable = [one for one in trials if one.only.breadth >= self.only.breadth and one.only.covers(self.test)]
        old = [trial for trial in usable if not trial.fresh and self.judge(trial.result)]
        return old[-_MOST_FROM_HISTORY:] + [trial for trial in usable if trial.fresh]

    def fresh_trials(self, point: Candidate, side: Side | None = None) -> list[Probe]:
        fresh = (trial for trial in self.trials(point) if trial.fresh)
        return [trial for trial in fresh if side is None or self.judge(trial.result) is side]

    def tally(self, point: Candidate) -> Tally:
        sides = [(self.judge(trial.result), trial.fresh) for trial in self.trials(point)]
        fresh_passes, fresh_fails = sides.count((Side.GOOD, True)), sides.count((Side.BAD, True))
        passes, fails = sides.count((Side.GOOD, False)), sides.count((Side.BAD, False))
        return Tally(passes + fresh_passes, fails + fresh_fails, fresh_passes, fresh_fails)

    def is_untestable(self, point: Candidate) -> bool:
        fresh = self.fresh_trials(point)
        return bool(fresh) and not any(self.judge(trial.result) for trial in fresh)

    def _telling_failure(self, point: Candidate) -> Probe | None:
        """The run that shows how a point fails. Where its runs differ, an outage may be behind some of them."""
        by_symptom: dict[str, list[Probe]] = defaultdict(list)
        for trial in reversed(self.trials(point)):
            if failure := trial.result.failure_of(self.test):
                by_symptom[failure.symptom].append(trial)
        if self.expected and self.expected.symptom in by_symptom:
            return by_symptom[self.expected.symptom][0]
        passes = [trial for trial in self.state.probes if trial.result.passes(self.test)]
        lasting = [trials for trials in by_symptom.values() if outages.any_between(passes, trials)]
        return next((trials[0] for trials in (*lasting, *by_symptom.values())), None)

    def failure(self, point: Candidate) -> Failure | None:
        trial = self._telling_failure(point)
        return trial.result.failure_of(self.test) if trial else None

    def _last(self, point: Candidate, side: Side) -> Probe | None:
        return next((one for one in reversed(self.trials(point)) if self.judge(one.result) is side), None)

    def proof(self, pair: Bracket) -> Proof:
        good, bad = self._last(pair.good, Side.GOOD), self._telling_failure(pair.bad)
        return Proof(good_job=good and good.job, bad_job=bad and bad.job)

    def side_to_confirm(self, pair: Bracket) -> Side | None:
        """The side of a pair to run next, and by itself, until no outage could account for the difference."""
        failure = self.failure(pair.bad)
        is_another_error = failure and self.expected and failure.symptom != self.expected.symptom
        runs = (self.fresh_trials(pair.good, Side.GOOD), self.fresh_trials(pair.bad, Side.BAD))
        turn = outages.whose_turn(self.test, runs, _TURNS_FOR_ANOTHER_ERROR if is_another_error else _TURNS)
        return None if turn is None else (Side.GOOD, Side.BAD)[turn]

    def passes_among_failures(self, point: Candidate) -> bool:
        good = self._last(point, Side.GOOD)
        return bool(good and not good.result.status.is_green and good.result.passes(self.test))

    def outage(self) -> SearchAborted:
        failures = (trial.result.failure_of(self.test) for trial in reversed(self.state.probes))
        error = next((failure.headline for failure in failures if failure), "")
        return SearchAborted(f"{self.test} failed for a time even where it passes, as in an outage: {error}")

    def run(self, *points: Candidate) -> ResultsNeeded:
        if outages.in_a_row(takewhile(self._met_an_outage, reversed(self.state.probes))) >= _LONGEST_OUTAGE:
            raise self.outage()
        return self.state.run([(point, self.only) for point in points])

    @property
    def passes_to_trust(self) -> int:
        return _PASSES_TO_TRUST[bool(self.elsewhere(Side.GOOD, ()).fails or self.elsewhere(Side.BAD, ()).passes)]

    def passes(self, point: Candidate, times: int, control: Candidate | None = None) -> bool:
        """Runs a point off any line, until it has passed this many times more than it has failed.

        With a `control` that is known to pass, the answer is no only after a failure on each side of a pass there.
        """
        tally = self.tally(point)
        if self.is_untestable(point):
            return False
        if tally.fails > tally.passes:
            if control:
                self.rule_out_an_outage(point, self, control)
            return False
        if tally.passes - tally.fails < times:
            raise self.run(point)
        return True

    def rule_out_an_outage(self, failing: Candidate, usual: "Bisector", control: Candidate) -> None:
        """Asks for runs until `failing` has failed before and after a pass of `control`, which `usual` runs."""
        failures, passes = self.fresh_trials(failing, Side.BAD), usual.fresh_trials(control, Side.GOOD)
        if outages.any_between(passes, failures):
            return
        since = min((trial.span.ended for trial in failures), default=None)
        if since is None or any(trial.span.began >= since for trial in passes):
            raise self.run(failing)
        if sum(trial.span.began >= since for trial in usual.fresh_trials(control)) >= _LONGEST_OUTAGE:
            raise usual.outage()
        raise usual.run(control)

    def elsewhere(self, side: Side, on_the_line: Collection[tuple[str, str]]) -> Tally:
        """The runs of the points that earlier lines placed on one side."""
        points = [point for key, (placed, point) in self.placed.items() if placed is side and key not in on_the_line]
        return sum(map(self.tally, points), self._past_flakiness() if side is Side.GOOD else Tally())

    def _past_flakiness(self) -> Tally:
        runs, retried = self.state.question.flakiness.get(self.test, (0, 0))
        scale = min(1, _FLAKINESS_RUNS / max(runs, 1))
        return Tally(passes=round(runs * scale), fails=min(retried, round(retried * scale + 0.5)))
