"""Bisects a list of candidates, down to the two neighbours between which a test last turns bad, and proves them.

Suppose that a test passes on jax 0.4.30 and fails on 0.4.38. `posterior.decide` picks 0.4.34 to run. It passes, so the
next replay picks 0.4.36, which fails, and the one after picks 0.4.35, which passes. That boundary is accepted once:

- its two sides have run by turns, so that no outage explains it (`outages.py`);
- no later candidate passes again (`relapses.py`);
- a test that is merely flaky would hardly have given the same runs.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn

from jaxwatch_core.model.text import as_sentence
from jaxwatch_core.replay.suspend import PENDING, map_in_parallel, peek
from jaxwatch_core.search.bisection import outages, relapses
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.posterior import (
    UNAIDED_CONFIDENCE,
    Boundary,
    CandidateTallies,
    Decision,
    NoBoundary,
    Tally,
    decide,
)
from jaxwatch_core.search.give_up import LOOK_OUTSIDE, NoCulprit
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.report import BisectionTrace, SearchVerdict, TriedCandidate

_MOST_REPEATED_RUNS = 70
_MOST_SKIPPED_TO_RETRY = 8
_SHARE_OF_BUDGET_FOR_LATER_CANDIDATES = 0.5

# Returns the candidate at a position, or None if it cannot exist, and may suspend. Its second argument is the
# positions that are about to run and may pass.
CandidateAt = Callable[[int, Collection[int]], Candidate | None]


@dataclass(frozen=True)
class CandidateList:
    """The candidates of one bisection, from its good end to its bad one. Each is resolved only when it is needed."""

    title: str
    labels: Sequence[str]  # with both ends
    weights: Sequence[float] = (1,)  # the prior that each candidate after the first is the first bad one
    candidate_at: CandidateAt = lambda *_: None
    # Positions at which the releases themselves show the error's cause, and from which on it stays.
    evident: Collection[int] = ()
    may_relapse: bool = False  # whether to run the candidates after a boundary, in case one passes again


def bisect(bisector: Bisector, ends: Bracket, candidates: CandidateList) -> Bracket:
    """Returns the last good and the first bad candidate, or raises `NoCulprit` if there are none. May suspend."""
    bisector.state.progress.start_stage(f"searching {candidates.title}", bisecting=candidates.title)
    return _Bisection(bisector, ends, candidates).narrow()


class _Bisection:
    """One bisection, as far as the runs so far take it. Its `_to_...` methods return the positions to run next."""

    def __init__(self, bisector: Bisector, ends: Bracket, candidates: CandidateList) -> None:
        self.bisector, self.ends, self.candidates = bisector, ends, candidates
        self.state = bisector.state
        self.last = len(candidates.labels) - 1
        self.resolved, self.untestable = self._known_candidates()
        self.tallies = [Tally()] * (self.last + 1)
        for position, candidate in self.resolved.items():
            self.state.progress.label(candidate, candidates.labels[position])
            self.tallies[position] = bisector.tally(candidate)
        self.recovery = relapses.last_recovery(self.tallies)
        self.evidence = self._evidence_from(self.recovery.fixed if self.recovery else 0)

    def _known_candidates(self) -> tuple[dict[int, Candidate], dict[int, Candidate | None]]:
        """Returns, by position, the testable candidates that are resolved so far, and the untestable ones.

        A candidate with the same lock as another counts as untestable, since its runs tell nothing of its own.
        """
        resolved = {0: self.ends.good, self.last: self.ends.bad}
        keys = {self.ends.good.key, self.ends.bad.key}
        untestable: dict[int, Candidate | None] = {}
        for position in range(1, self.last):
            candidate = peek(self.candidates.candidate_at, position, ())
            if candidate is PENDING:
                continue
            if candidate is None or candidate.key in keys:
                untestable[position] = None
            elif self.bisector.is_untestable(candidate):
                untestable[position] = candidate
            else:
                resolved[position] = candidate
                keys.add(candidate.key)
        return resolved, untestable

    def _evidence_from(self, start: int) -> CandidateTallies:
        keys = {candidate.key for candidate in self.resolved.values()}
        # Before a fix, the candidates that ever passed still show how noisy the test is.
        before_the_fix = sum((tally for tally in self.tallies[:start] if tally.passes), Tally())
        good = self.bisector.tally_elsewhere(Side.GOOD, leaving_out=keys) + before_the_fix
        bad = self.bisector.tally_elsewhere(Side.BAD, leaving_out=keys)
        return CandidateTallies(self.tallies, self.candidates.weights, self.untestable.keys(), good, bad, start)

    def narrow(self) -> Bracket:
        """Returns the proved neighbours, gives up, or suspends for the next runs."""
        decision = self._decide()
        self._record_trace(decision)
        if not isinstance(decision, Boundary):
            self._require_runs_or_give_up(decision)
        return self._accept(decision)

    def _require_runs_or_give_up(self, decision: NoBoundary | list[int]) -> NoReturn:
        for end in self.ends.candidates:
            if self.bisector.is_untestable(end):
                raise NoCulprit(f"{self.bisector.test} no longer runs on {self.state.progress.labels[end.key]}.")
        repeated_runs = sum(tally.runs for tally in self.tallies if tally.runs > 1)
        if isinstance(decision, NoBoundary) or repeated_runs > _MOST_REPEATED_RUNS:
            self._give_up(is_surely_flaky=isinstance(decision, NoBoundary))
        to_run = map_in_parallel(lambda position: self._resolve_to_run(position, decision), decision)
        self.bisector.require_runs(*(candidate for candidate in to_run if candidate))

    def _resolve_to_run(self, position: int, batch: list[int]) -> Candidate | None:
        if position in (0, self.last):
            return self.resolved[position]
        first_failing = next((at for at in range(self.evidence.start, self.last) if self.tallies[at].fails), self.last)
        return self.candidates.candidate_at(position, [at for at in batch if at < first_failing])

    def _decide(self) -> Decision:
        """Returns the posterior's decision, unless one of the checks on a boundary needs more runs first."""
        available_slots = self.state.available_slots
        decision = decide(self.evidence, available_slots)
        if self.state.against:
            return decision  # each probe is timed by turns with the good end, and the boundary is then measured again
        if positions := self._to_check_recovery(decision):
            return positions
        if not isinstance(decision, Boundary):
            # Taking turns now makes these runs count towards the posterior's confidence too.
            if neighbours := self._clean_boundary():
                return self._to_take_turns(neighbours) or decision
            return list(dict.fromkeys(decision)) if isinstance(decision, list) else decision
        if positions := self._to_take_turns(decision) or self._to_retry(decision) or self._to_look_past(decision):
            return positions
        if decision.bad in self.candidates.evident:
            return decision
        return decide(self.evidence, available_slots, UNAIDED_CONFIDENCE)

    @property
    def _is_noisy(self) -> bool:
        is_mixed = any(tally.passes and tally.fails for tally in self.tallies)
        return is_mixed or bool(self.evidence.good_elsewhere.fails or self.evidence.bad_elsewhere.passes)

    def _clean_boundary(self) -> Boundary | None:
        """Returns two neighbours of which the first has only passed and the second only failed, if there are any."""
        good = max((position for position, tally in enumerate(self.tallies) if tally.passes), default=self.last)
        is_clean = good < self.last and self.tallies[good + 1].fails and not self._is_noisy
        return Boundary(good, good + 1) if is_clean else None

    def _to_check_recovery(self, decision: Decision) -> list[int]:
        """Tells whether a pass after a failure is a fix or chance. A noisy test is asked that only past a boundary."""
        recovery = next(relapses.recoveries(self.tallies, self.evidence.start), None)
        if recovery is None or recovery.to_run is None:
            return []
        is_past_the_boundary = isinstance(decision, Boundary) and recovery.fixed > decision.bad
        return [recovery.to_run] if is_past_the_boundary or not self._is_noisy else []

    def _to_take_turns(self, boundary: Boundary) -> list[int]:
        side = self.bisector.side_to_confirm(Bracket(self.resolved[boundary.good], self.resolved[boundary.bad]))
        if side is None:
            return []
        return [boundary.good if side is Side.GOOD else boundary.bad]

    def _to_retry(self, boundary: Boundary) -> list[int]:
        """Retries the candidates inside the boundary that were skipped for one failure, perhaps that of an outage."""
        skipped = {position: self.untestable.get(position) for position in range(boundary.good + 1, boundary.bad)}
        failed = {at: candidate for at, candidate in skipped.items() if candidate and self.bisector.failure(candidate)}
        if len(failed) > _MOST_SKIPPED_TO_RETRY:
            return []
        return [at for at, candidate in failed.items() if len(self.bisector.fresh_probes_of(candidate)) == 1]

    def _unchecked(self, boundary: Boundary) -> list[int]:
        """Returns the positions after a boundary of which nothing is known, latest first."""
        if boundary.bad in self.candidates.evident:
            return []
        later = range(self.last - 1, boundary.bad, -1)
        return [position for position in later if not self.tallies[position].runs and position not in self.untestable]

    def _to_look_past(self, boundary: Boundary) -> list[int]:
        """Runs the later candidates while the budget allows, since the test may have been fixed and broken again."""
        allowance = self.state.spec.budget * _SHARE_OF_BUDGET_FOR_LATER_CANDIDATES
        if not self.candidates.may_relapse or len(self.state.all_probes) >= allowance:
            return []
        return self._unchecked(boundary)[: self.state.available_slots]

    def _record_trace(self, decision: Decision) -> None:
        labels = self.candidates.labels
        tried = tuple(
            TriedCandidate(position=position, label=labels[position], passes=tally.passes, fails=tally.fails)
            for position, tally in enumerate(self.tallies)
            if tally.runs or position in self.untestable
        )
        boundary = (decision.good, decision.bad) if isinstance(decision, Boundary) else None
        trace = BisectionTrace(title=self.candidates.title, length=self.last + 1, marks=tried, boundary=boundary)
        if trace not in self.state.progress.traces:
            self.state.progress.traces.append(trace)

    def _accept(self, boundary: Boundary) -> Bracket:
        """Returns the bracket at a proved boundary, and records on which side of it each candidate lies."""
        labels = self.candidates.labels
        for position, candidate in self.resolved.items():
            if position >= self.evidence.start or self.tallies[position].passes:
                self.bisector.placed[candidate.key] = (Side.GOOD if position <= boundary.good else Side.BAD, candidate)
        notes = []
        if self.recovery:
            notes.append(f"An earlier breakage, which {labels[self.recovery.broken]} has, was fixed before this one.")
        return Bracket(
            self.resolved[boundary.good],
            self.resolved[boundary.bad],
            untestable=tuple(labels[boundary.good + 1 : boundary.bad]),
            positions=(boundary.good, boundary.bad),
            unchecked=len(self._unchecked(boundary)),
            notes=tuple(notes),
        )

    def _give_up(self, is_surely_flaky: bool) -> NoReturn:
        """Raises the reason why the runs show no boundary."""
        test, total = self.bisector.test, sum(self.tallies, Tally())
        failure = self.bisector.failure(self.ends.good)
        if failure and total.fresh_fails and not total.fresh_passes:
            raise NoCulprit(f"{test} now fails on the good end too: {as_sentence(failure.headline)} {LOOK_OUTSIDE}")
        if outages.looks_like_an_outage(self.state, test):
            self.bisector.abort_for_an_outage()
        seen = f"{test} failed {total.fails} of {total.runs} runs"
        if not total.fresh_fails:
            raise NoCulprit(f"{seen}, and none of the {total.fresh_passes} new ones.", SearchVerdict.FLAKY)
        if is_surely_flaky:
            raise NoCulprit(f"{seen}, on old and new versions alike: it is flaky.", SearchVerdict.FLAKY)
        raise NoCulprit(f"{seen}, too erratically to place a boundary.")
