"""Follows one test along lines of candidates."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from jaxwatch_core.results import Failure
from jaxwatch_core.search.notebook import Need, Notebook, Point, Stop, Trial, together
from jaxwatch_core.search.posterior import Boundary, Line, NoBoundary, Tally, decide
from jaxwatch_core.search.question import Conclusion, Mark, Proof, Walk
from jaxwatch_core.tasks import Only, Result

# History may predate a change that no lock records, so it must never outweigh fresh runs.
_MOST_FROM_HISTORY = 3
_MOST_RUNS_ON_A_LINE = 70
_FLAKINESS_RUNS = 10
_PASSES_TO_TRUST = {False: 2, True: 6}  # by whether the test is noisy


class Side(Enum):
    GOOD = auto()
    BAD = auto()


Judge = Callable[[Result], Side | None]  # None: neither good nor bad
# The point at a position, or None if it cannot exist. It is told which positions are about to be run.
Locate = Callable[[int, Collection[int]], Point | None]


def by_outcome(test: str) -> Judge:
    return lambda result: Side.BAD if result.failure_of(test) else Side.GOOD if result.passes(test) else None


@dataclass(frozen=True)
class Pair:
    good: Point
    bad: Point
    untestable: tuple[str, ...] = ()  # the candidates in between
    positions: tuple[int, int] = (0, 1)


@dataclass
class Hunt:
    notebook: Notebook
    test: str
    only: Only
    judge: Judge
    # What earlier lines placed, which tells later ones how noisy the test is.
    placed: dict[tuple[str, str], tuple[Side, Point]] = field(default_factory=dict)

    def judged_by(self, judge: Judge) -> "Hunt":
        """The same test under another definition of bad. What was placed stays, where that still agrees."""
        hunt = replace(self, judge=judge, placed={})
        for key, (side, point) in self.placed.items():
            tally = hunt.tally(point)
            if (tally.passes > tally.fails) == (side is Side.GOOD):
                hunt.placed[key] = (side, point)
        return hunt

    def trials(self, point: Point) -> list[Trial]:
        """A run narrower than the selection does not count: the test may fail only after others."""
        trials = self.notebook.trials(point)
        usable = [one for one in trials if one.only.breadth >= self.only.breadth and one.only.covers(self.test)]
        old = [trial for trial in usable if not trial.fresh and self.judge(trial.result)]
        return old[-_MOST_FROM_HISTORY:] + [trial for trial in usable if trial.fresh]

    def tally(self, point: Point) -> Tally:
        sides = [(self.judge(trial.result), trial.fresh) for trial in self.trials(point)]
        fresh_passes, fresh_fails = sides.count((Side.GOOD, True)), sides.count((Side.BAD, True))
        passes, fails = sides.count((Side.GOOD, False)), sides.count((Side.BAD, False))
        return Tally(passes + fresh_passes, fails + fresh_fails, fresh_passes, fresh_fails)

    def is_untestable(self, point: Point) -> bool:
        fresh = [trial for trial in self.trials(point) if trial.fresh]
        return bool(fresh) and not any(self.judge(trial.result) for trial in fresh)

    def failure(self, point: Point) -> Failure | None:
        failures = (trial.result.failure_of(self.test) for trial in reversed(self.trials(point)))
        return next((failure for failure in failures if failure), None)

    def _last(self, point: Point, side: Side) -> Trial | None:
        return next((one for one in reversed(self.trials(point)) if self.judge(one.result) is side), None)

    def proof(self, pair: Pair) -> Proof:
        good, bad = self._last(pair.good, Side.GOOD), self._last(pair.bad, Side.BAD)
        return Proof(good_job=good and good.job, bad_job=bad and bad.job)

    def passes_among_failures(self, point: Point) -> bool:
        good = self._last(point, Side.GOOD)
        return bool(good and not good.result.status.is_green and good.result.passes(self.test))

    def run(self, *points: Point) -> Need:
        return self.notebook.run([(point, self.only) for point in points])

    @property
    def passes_to_trust(self) -> int:
        return _PASSES_TO_TRUST[bool(self._elsewhere(Side.GOOD, ()).fails or self._elsewhere(Side.BAD, ()).passes)]

    def passes(self, point: Point, times: int) -> bool:
        """Runs a point off any line, until it has passed this many times more than it has failed."""
        tally = self.tally(point)
        if tally.fails > tally.passes or self.is_untestable(point):
            return False
        if tally.passes - tally.fails < times:
            raise self.run(point)
        return True

    def _elsewhere(self, side: Side, on_the_line: Collection[tuple[str, str]]) -> Tally:
        points = [point for key, (placed, point) in self.placed.items() if placed is side and key not in on_the_line]
        return sum(map(self.tally, points), self._past_flakiness() if side is Side.GOOD else Tally())

    def _past_flakiness(self) -> Tally:
        runs, retried = self.notebook.question.flakiness.get(self.test, (0, 0))
        scale = min(1, _FLAKINESS_RUNS / max(runs, 1))
        return Tally(passes=round(runs * scale), fails=min(retried, round(retried * scale + 0.5)))

    def walk(self, title: str, ends: Pair, labels: Sequence[str], weights: Sequence[float], locate: Locate) -> Pair:
        """Narrows `ends` to the two neighbours between which the test turns bad. `labels` include both ends."""
        self.notebook.journal.stage = f"searching {title}"
        last = len(labels) - 1
        points, untestable = self._survey(ends, last, locate)
        for position, point in points.items():
            self.notebook.journal.labels.setdefault(point.key, labels[position])
        tallies = [self.tally(points[at]) if at in points else Tally() for at in range(last + 1)]
        keys = {point.key for point in points.values()}
        line = Line(tallies, weights, untestable, self._elsewhere(Side.GOOD, keys), self._elsewhere(Side.BAD, keys))
        decision = decide(line, self.notebook.width)

        tried = [at for at, tally in enumerate(tallies) if tally.runs or at in untestable]
        marks = tuple(
            Mark(position=at, label=labels[at], passes=tallies[at].passes, fails=tallies[at].fails) for at in tried
        )
        boundary = (decision.good, decision.bad) if isinstance(decision, Boundary) else None
        if (
            walk := Walk(title=title, length=last + 1, marks=marks, boundary=boundary)
        ) not in self.notebook.journal.walks:
            self.notebook.journal.walks.append(walk)

        if isinstance(decision, Boundary):
            for position, point in points.items():
                self.placed[point.key] = (Side.GOOD if position <= decision.good else Side.BAD, point)
            skipped = tuple(labels[decision.good + 1 : decision.bad])
            return Pair(points[decision.good], points[decision.bad], skipped, (decision.good, decision.bad))
        total = sum(tallies, Tally())
        for end in (ends.good, ends.bad):
            if self.is_untestable(end):
                raise Stop(f"{self.test} no longer runs on {self.notebook.journal.labels[end.key]}.")
        if isinstance(decision, NoBoundary) or total.runs > _MOST_RUNS_ON_A_LINE:
            raise self._no_boundary(ends, total, sure=isinstance(decision, NoBoundary))
        located = together(lambda at: points[at] if at in (0, last) else locate(at, decision), decision)
        raise self.run(*(point for point in located if point))

    def _survey(self, ends: Pair, last: int, locate: Locate) -> tuple[dict[int, Point], set[int]]:
        """The candidates resolved so far. One with the same lock as another tells nothing of its own."""
        points = {0: ends.good, last: ends.bad}
        keys = {ends.good.key, ends.bad.key}
        untestable = set()
        for position in range(1, last):
            with suppress(Need):
                point = locate(position, ())
                if point is None or point.key in keys or self.is_untestable(point):
                    untestable.add(position)
                else:
                    points[position] = point
                    keys.add(point.key)
        return points, untestable

    def _no_boundary(self, ends: Pair, total: Tally, sure: bool) -> Stop:
        failure = self.failure(ends.good)
        if failure and total.fresh_fails and not total.fresh_passes:
            return Stop(f"{self.test} now fails on the good end too: {failure.headline}")
        seen = f"{self.test} failed {total.fails} of {total.runs} runs"
        if not total.fresh_fails:
            return Stop(f"{seen}, and none of the {total.fresh_passes} new ones.", Conclusion.FLAKY)
        if sure:
            return Stop(f"{seen}, on old and new versions alike: it is flaky.", Conclusion.FLAKY)
        return Stop(f"{seen}, too erratically to place a boundary.")
