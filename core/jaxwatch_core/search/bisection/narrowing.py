"""Narrows a line of candidates to the two neighbours between which a test last turns bad, and proves that pair.

The posterior finds a boundary. It stands once its two sides have run by turns, no later candidate passes, and a test
that is only flaky would hardly have given the same runs.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from jaxwatch_core.search.bisection import outages, relapses
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side
from jaxwatch_core.search.bisection.posterior import (
    UNAIDED_CONFIDENCE,
    Boundary,
    CandidateTallies,
    NoBoundary,
    Tally,
    decide,
)
from jaxwatch_core.search.report import BisectionTrace, SearchVerdict, TriedCandidate
from jaxwatch_core.search.state import Candidate, NoCulprit, ResultsNeeded, map_in_parallel

_MOST_REPEATS_ON_A_LINE = 70
_MOST_SKIPPED_TO_RETRY = 8
_SHARE_OF_BUDGET_FOR_LATER_CANDIDATES = 0.5

# The point at a position, or None if it cannot exist. It is told which positions are about to run and may pass.
Locate = Callable[[int, Collection[int]], Candidate | None]
Decision = Boundary | NoBoundary | list[int]


@dataclass(frozen=True)
class Candidates:
    """A line, from its good end to its bad one."""

    title: str
    labels: Sequence[str]  # with both ends
    weights: Sequence[float] = (1,)  # the prior that each candidate after the first is the first bad one
    locate: Locate = lambda *_: None
    # Positions at which the releases themselves show the error's cause, and from which on it stays.
    evident: Collection[int] = ()
    may_relapse: bool = False  # whether to run the candidates after a boundary, in case one passes again


def walk(bisector: Bisector, ends: Bracket, candidates: Candidates) -> Bracket:
    bisector.state.progress.stage = f"searching {candidates.title}"
    return _Walker(bisector, ends, candidates).pair()


class _Walker:
    def __init__(self, bisector: Bisector, ends: Bracket, candidates: Candidates) -> None:
        self.bisector, self.ends, self.candidates = bisector, ends, candidates
        self.state = bisector.state
        self.last = len(candidates.labels) - 1
        self.points, self.untestable = self._survey()
        for position, point in self.points.items():
            self.state.progress.labels.setdefault(point.key, candidates.labels[position])
        self.tallies = [
            bisector.tally(self.points[at]) if at in self.points else Tally() for at in range(self.last + 1)
        ]
        self.recovery = relapses.last_recovery(self.tallies)
        self.line = self._line_from(self.recovery.fixed if self.recovery else 0)

    def _survey(self) -> tuple[dict[int, Candidate], dict[int, Candidate | None]]:
        """The candidates resolved so far, and the untestable ones. One with another's lock tells nothing of its own."""
        points = {0: self.ends.good, self.last: self.ends.bad}
        keys = {self.ends.good.key, self.ends.bad.key}
        untestable: dict[int, Candidate | None] = {}
        for position in range(1, self.last):
            with suppress(ResultsNeeded):
                point = self.candidates.locate(position, ())
                if point is None or point.key in keys:
                    untestable[position] = None
                elif self.bisector.is_untestable(point):
                    untestable[position] = point
                else:
                    points[position] = point
                    keys.add(point.key)
        return points, untestable

    def _line_from(self, start: int) -> CandidateTallies:
        keys = {point.key for point in self.points.values()}
        # Before a fix, the candidates that ever passed still show how noisy the test is.
        before = sum((tally for tally in self.tallies[:start] if tally.passes), Tally())
        good, bad = self.bisector.elsewhere(Side.GOOD, keys) + before, self.bisector.elsewhere(Side.BAD, keys)
        return CandidateTallies(self.tallies, self.candidates.weights, self.untestable.keys(), good, bad, start)

    def pair(self) -> Bracket:
        decision = self._decide()
        self._record(decision)
        if isinstance(decision, Boundary):
            return self._accept(decision)
        for end in (self.ends.good, self.ends.bad):
            if self.bisector.is_untestable(end):
                raise NoCulprit(f"{self.bisector.test} no longer runs on {self.state.progress.labels[end.key]}.")
        repeats = sum(tally.runs for tally in self.tallies if tally.runs > 1)
        if isinstance(decision, NoBoundary) or repeats > _MOST_REPEATS_ON_A_LINE:
            raise self._no_boundary(sure=isinstance(decision, NoBoundary))
        located = map_in_parallel(lambda position: self._locate(position, decision), decision)
        raise self.bisector.run(*(point for point in located if point))

    def _locate(self, position: int, batch: list[int]) -> Candidate | None:
        if position in (0, self.last):
            return self.points[position]
        first_failing = next((at for at in range(self.line.start, self.last) if self.tallies[at].fails), self.last)
        return self.candidates.locate(position, [at for at in batch if at < first_failing])

    def _decide(self) -> Decision:
        width = self.state.width
        decision = decide(self.line, width)
        if self.state.against:
            return decision  # each probe is timed by turns with the good end, and the pair is then measured again
        if runs := self._to_check_recovery(decision):
            return runs
        if not isinstance(decision, Boundary):
            # Taking turns now makes these runs count towards the posterior's confidence too.
            if neighbours := self._clean_boundary():
                return self._to_take_turns(neighbours) or decision
            return list(dict.fromkeys(decision)) if isinstance(decision, list) else decision
        if runs := self._to_take_turns(decision) or self._to_retry(decision) or self._to_look_past(decision):
            return runs
        return decision if decision.bad in self.candidates.evident else decide(self.line, width, UNAIDED_CONFIDENCE)

    @property
    def _is_noisy(self) -> bool:
        is_mixed = any(tally.passes and tally.fails for tally in self.tallies)
        return is_mixed or bool(self.line.good_elsewhere.fails or self.line.bad_elsewhere.passes)

    def _clean_boundary(self) -> Boundary | None:
        """Two neighbours of which the first has only passed, and the second only failed."""
        good = max((at for at, tally in enumerate(self.tallies) if tally.passes), default=self.last)
        is_clean = good < self.last and self.tallies[good + 1].fails and not self._is_noisy
        return Boundary(good, good + 1) if is_clean else None

    def _to_check_recovery(self, decision: Decision) -> list[int]:
        """A pass after a failure is a fix or chance. For a noisy test, that is asked only once there is a boundary."""
        recovery = next(relapses.recoveries(self.tallies, self.line.start), None)
        if recovery is None or recovery.to_run is None:
            return []
        is_past_the_boundary = isinstance(decision, Boundary) and recovery.fixed > decision.bad
        return [recovery.to_run] if is_past_the_boundary or not self._is_noisy else []

    def _to_take_turns(self, boundary: Boundary) -> list[int]:
        side = self.bisector.side_to_confirm(Bracket(self.points[boundary.good], self.points[boundary.bad]))
        return [] if side is None else [boundary.good if side is Side.GOOD else boundary.bad]

    def _to_retry(self, boundary: Boundary) -> list[int]:
        """The candidates in the boundary's gap that were skipped for one failure, which an outage may have caused."""
        skipped = {at: self.untestable.get(at) for at in range(boundary.good + 1, boundary.bad)}
        failed = {at: point for at, point in skipped.items() if point and self.bisector.failure(point)}
        if len(failed) > _MOST_SKIPPED_TO_RETRY:
            return []
        return [at for at, point in failed.items() if len(self.bisector.fresh_trials(point)) == 1]

    def _unchecked(self, boundary: Boundary) -> list[int]:
        """The candidates after a boundary of which nothing is known, latest first."""
        if boundary.bad in self.candidates.evident:
            return []
        later = range(self.last - 1, boundary.bad, -1)
        return [at for at in later if not self.tallies[at].runs and at not in self.untestable]

    def _to_look_past(self, boundary: Boundary) -> list[int]:
        allowance = self.state.question.budget * _SHARE_OF_BUDGET_FOR_LATER_CANDIDATES
        if not self.candidates.may_relapse or len(self.state.all_probes) >= allowance:
            return []
        return self._unchecked(boundary)[: self.state.width]

    def _record(self, decision: Decision) -> None:
        marks = tuple(
            TriedCandidate(position=at, label=self.candidates.labels[at], passes=tally.passes, fails=tally.fails)
            for at, tally in enumerate(self.tallies)
            if tally.runs or at in self.untestable
        )
        boundary = (decision.good, decision.bad) if isinstance(decision, Boundary) else None
        record = BisectionTrace(title=self.candidates.title, length=self.last + 1, marks=marks, boundary=boundary)
        if record not in self.state.progress.walks:
            self.state.progress.walks.append(record)

    def _accept(self, boundary: Boundary) -> Bracket:
        labels = self.candidates.labels
        for position, point in self.points.items():
            if position >= self.line.start or self.tallies[position].passes:
                self.bisector.placed[point.key] = (Side.GOOD if position <= boundary.good else Side.BAD, point)
        notes = []
        if self.recovery:
            notes.append(f"An earlier breakage, which {labels[self.recovery.broken]} has, was fixed before this one.")
        return Bracket(
            self.points[boundary.good],
            self.points[boundary.bad],
            untestable=tuple(labels[boundary.good + 1 : boundary.bad]),
            positions=(boundary.good, boundary.bad),
            unchecked=len(self._unchecked(boundary)),
            notes=tuple(notes),
        )

    def _no_boundary(self, sure: bool) -> NoCulprit:
        test, total = self.bisector.test, sum(self.tallies, Tally())
        failure = self.bisector.failure(self.ends.good)
        if failure and total.fresh_fails and not total.fresh_passes:
            return NoCulprit(f"{test} now fails on the good end too: {failure.headline}")
        if outages.looks_like_an_outage(self.state, test):
            return self.bisector.outage()
        seen = f"{test} failed {total.fails} of {total.runs} runs"
        if not total.fresh_fails:
            return NoCulprit(f"{seen}, and none of the {total.fresh_passes} new ones.", SearchVerdict.FLAKY)
        if sure:
            return NoCulprit(f"{seen}, on old and new versions alike: it is flaky.", SearchVerdict.FLAKY)
        return NoCulprit(f"{seen}, too erratically to place a boundary.")
