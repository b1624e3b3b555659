"""Follows one test: reads its runs on each candidate as good or bad, and asks for more runs."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile
from typing import NoReturn

from jaxwatch_core.model.culprit import Proof
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.search.bisection import outages
from jaxwatch_core.search.bisection.posterior import Tally
from jaxwatch_core.search.give_up import SearchAborted
from jaxwatch_core.search.probe import Candidate, CandidateKey, Probe
from jaxwatch_core.search.state import SearchState

# History may predate a change that no lock records, so it must never outweigh fresh runs.
_MOST_FROM_HISTORY = 3
_FLAKINESS_RUNS = 10
_PASSES_TO_TRUST, PASSES_TO_TRUST_A_NOISY_TEST = 2, 6
_TURNS, _TURNS_FOR_ANOTHER_ERROR = 4, 6  # an error that the bad end does not have may be that of repeated outages
_LONGEST_OUTAGE = 12  # runs, one after another, to spend on waiting for an outage to end


class Side(Enum):
    """The side of a breakage on which a run or a candidate lies."""

    GOOD = auto()
    BAD = auto()


Judge = Callable[[SuiteResult], Side | None]  # None: the run is neither good nor bad


def by_outcome(test: str) -> Judge:
    """Returns the simplest judge: a run is bad if the test failed, and good if it passed."""

    def judge(result: SuiteResult) -> Side | None:
        if result.failure_of(test):
            return Side.BAD
        return Side.GOOD if result.passes(test) else None

    return judge


@dataclass(frozen=True)
class Bracket:
    """A good and a bad candidate, with the cause between them. Each step of a search returns a narrower one."""

    good: Candidate
    bad: Candidate
    untestable: tuple[str, ...] = ()  # the candidates in between
    positions: tuple[int, int] = (0, 1)  # of the two, in the list that was bisected
    unchecked: int = 0  # how many later candidates have not run, and so might pass again
    notes: tuple[str, ...] = ()

    @property
    def candidates(self) -> tuple[Candidate, Candidate]:
        return self.good, self.bad


@dataclass
class Bisector:
    """The runs of one test, as one search reads them. The same bisector serves one bisection after another."""

    state: SearchState
    test: str
    only: TestSelection  # what its probes run
    judge: Judge
    expected: Failure | None = None  # the failure that is being explained
    # The sides on which earlier bisections put candidates. Their runs tell later bisections how noisy the test is.
    placed: dict[CandidateKey, tuple[Side, Candidate]] = field(default_factory=dict)

    def judged_by(self, judge: Judge) -> "Bisector":
        """Returns a bisector with another definition of bad. It keeps the placed candidates on which both agree."""
        bisector = replace(self, judge=judge, placed={})
        for key, (side, candidate) in self.placed.items():
            tally = bisector.tally(candidate)
            new_side = Side.GOOD if tally.passes > tally.fails else Side.BAD
            if new_side is side:
                bisector.placed[key] = (side, candidate)
        return bisector

    @cached_property
    def _outage_symptoms(self) -> set[str]:
        return outages.outage_symptoms(self.state, self.test, self.expected.symptom) if self.expected else set()

    def _met_an_outage(self, probe: Probe) -> bool:
        if not self._outage_symptoms or not probe.fresh:
            return False
        failure = probe.result.failure_of(self.test)
        return failure is not None and failure.symptom in self._outage_symptoms

    def probes_of(self, candidate: Candidate) -> list[Probe]:
        """Returns the runs of a candidate that count for this test.

        A run narrower than the bisector's selection does not count, since the test may fail only after other tests.
        """
        usable = [
            probe
            for probe in self.state.probes_of(candidate)
            if not self._met_an_outage(probe)
            and probe.only.breadth >= self.only.breadth
            and probe.only.covers(self.test)
        ]
        from_history = [probe for probe in usable if not probe.fresh and self.judge(probe.result)]
        return from_history[-_MOST_FROM_HISTORY:] + [probe for probe in usable if probe.fresh]

    def fresh_probes_of(self, candidate: Candidate, side: Side | None = None) -> list[Probe]:
        """Returns the runs that this search made of a candidate: all of them, or those judged to be on one side."""
        fresh = (probe for probe in self.probes_of(candidate) if probe.fresh)
        return [probe for probe in fresh if side is None or self.judge(probe.result) is side]

    def tally(self, candidate: Candidate) -> Tally:
        """Counts a candidate's good and bad runs."""
        probes = self.probes_of(candidate)
        fresh = [self.judge(probe.result) for probe in probes if probe.fresh]
        every = fresh + [self.judge(probe.result) for probe in probes if not probe.fresh]
        return Tally(every.count(Side.GOOD), every.count(Side.BAD), fresh.count(Side.GOOD), fresh.count(Side.BAD))

    def is_untestable(self, candidate: Candidate) -> bool:
        """Whether the candidate has run, and no run was either good or bad."""
        fresh = self.fresh_probes_of(candidate)
        return bool(fresh) and not any(self.judge(probe.result) for probe in fresh)

    def _typical_failing_probe(self, candidate: Candidate) -> Probe | None:
        """Returns the run that best shows how a candidate fails.

        Where its runs fail in several ways, an outage may be behind some of them. So the expected symptom is
        preferred, and then one that showed both before and after a pass of the test.
        """
        by_symptom: dict[str, list[Probe]] = defaultdict(list)
        for probe in reversed(self.probes_of(candidate)):
            if failure := probe.result.failure_of(self.test):
                by_symptom[failure.symptom].append(probe)
        if self.expected and self.expected.symptom in by_symptom:
            return by_symptom[self.expected.symptom][0]
        passes = [probe for probe in self.state.probes if probe.result.passes(self.test)]
        lasting = [probes for probes in by_symptom.values() if outages.any_between(passes, probes)]
        return next((probes[0] for probes in (*lasting, *by_symptom.values())), None)

    def failure(self, candidate: Candidate) -> Failure | None:
        """Returns how the test fails on a candidate, if it has failed there."""
        probe = self._typical_failing_probe(candidate)
        return probe.result.failure_of(self.test) if probe else None

    def _last_good_probe(self, candidate: Candidate) -> Probe | None:
        latest_first = reversed(self.probes_of(candidate))
        return next((probe for probe in latest_first if self.judge(probe.result) is Side.GOOD), None)

    def proof(self, bracket: Bracket) -> Proof:
        """Returns a job that passed on the good side of a bracket, and one that failed on its bad side."""
        good, bad = self._last_good_probe(bracket.good), self._typical_failing_probe(bracket.bad)
        return Proof(good_job=good.job if good else None, bad_job=bad.job if bad else None)

    def side_to_confirm(self, bracket: Bracket) -> Side | None:
        """Returns the side to run next, by itself, or None once no outage could account for the difference."""
        failure = self.failure(bracket.bad)
        is_another_error = failure and self.expected and failure.symptom != self.expected.symptom
        runs = (self.fresh_probes_of(bracket.good, Side.GOOD), self.fresh_probes_of(bracket.bad, Side.BAD))
        turn = outages.whose_turn(self.test, runs, _TURNS_FOR_ANOTHER_ERROR if is_another_error else _TURNS)
        if turn is None:
            return None
        return Side.GOOD if turn == 0 else Side.BAD

    def passes_among_failures(self, candidate: Candidate) -> bool:
        """Whether the test passed in the candidate's last good run, while other tests failed in that run."""
        good = self._last_good_probe(candidate)
        return bool(good and not good.result.status.is_green and good.result.passes(self.test))

    def abort_for_an_outage(self) -> NoReturn:
        failures = (probe.result.failure_of(self.test) for probe in reversed(self.state.probes))
        error = next((failure.headline for failure in failures if failure), "")
        raise SearchAborted(f"{self.test} failed for a time even where it passes, as in an outage: {error}")

    def require_runs(self, *candidates: Candidate) -> NoReturn:
        """Suspends until each candidate has run once more, or aborts the search if an outage has lasted too long."""
        in_the_outage = takewhile(self._met_an_outage, reversed(self.state.probes))
        if outages.most_in_a_row(in_the_outage) >= _LONGEST_OUTAGE:
            self.abort_for_an_outage()
        self.state.require_runs([(candidate, self.only) for candidate in candidates])

    @property
    def is_noisy(self) -> bool:
        """Whether the test has failed on the good side, or passed on the bad one."""
        return bool(self.tally_elsewhere(Side.GOOD).fails or self.tally_elsewhere(Side.BAD).passes)

    @property
    def passes_to_trust(self) -> int:
        """How many passes show that a candidate is good. It takes more if the test has been seen to be flaky."""
        return PASSES_TO_TRUST_A_NOISY_TEST if self.is_noisy else _PASSES_TO_TRUST

    def run_and_see_if_good(self, candidate: Candidate, times: int, control: Candidate | None = None) -> bool:
        """Runs one candidate until it has passed `times` more than it has failed, or has mostly failed. May suspend.

        With a `control` that is known to pass, the answer is no only once an outage has been ruled out.
        """
        tally = self.tally(candidate)
        if self.is_untestable(candidate):
            return False
        if tally.fails > tally.passes:
            if control:
                self.rule_out_an_outage(candidate, self, control)
            return False
        if tally.passes - tally.fails < times:
            self.require_runs(candidate)
        return True

    def rule_out_an_outage(self, failing: Candidate, control_bisector: "Bisector", control: Candidate) -> None:
        """Returns once `failing` has failed both before and after a pass of `control`. May suspend."""
        failures = self.fresh_probes_of(failing, Side.BAD)
        passes = control_bisector.fresh_probes_of(control, Side.GOOD)
        if outages.any_between(passes, failures):
            return
        first_failed = min((probe.span.ended for probe in failures), default=None)
        if first_failed is None or any(probe.span.began >= first_failed for probe in passes):
            self.require_runs(failing)
        tries = [probe for probe in control_bisector.fresh_probes_of(control) if probe.span.began >= first_failed]
        if len(tries) >= _LONGEST_OUTAGE:
            control_bisector.abort_for_an_outage()
        control_bisector.require_runs(control)

    def tally_elsewhere(self, side: Side, leaving_out: Collection[CandidateKey] = ()) -> Tally:
        """Counts the runs of the candidates that earlier bisections placed on one side."""
        total = self._past_flakiness() if side is Side.GOOD else Tally()
        for key, (placed_side, candidate) in self.placed.items():
            if placed_side is side and key not in leaving_out:
                total += self.tally(candidate)
        return total

    def _past_flakiness(self) -> Tally:
        """Returns the test's retries in earlier green runs, scaled down so that they cannot outweigh the probes."""
        runs, retried = self.state.spec.flakiness.get(self.test, (0, 0))
        scale = min(1, _FLAKINESS_RUNS / max(runs, 1))
        return Tally(passes=round(runs * scale), fails=min(retried, round(retried * scale + 0.5)))
