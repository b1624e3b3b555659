"""The culprits found so far, and the tests that each explains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.results import INSTALL, SUITE, Failure
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side, by_outcome
from jaxwatch_core.search.state import NoCulprit, SearchAborted, SearchState
from jaxwatch_core.search.steps.cpu_first import CpuFirstSearch
from jaxwatch_core.search.steps.ends import Failing, sample

_MOST_GIVEN_UP_SINGLY = 24


@dataclass(eq=False)
class FoundCulprit:
    culprit: Culprit
    bisector: Bisector
    pair: Bracket
    failure: Failure
    rehearsal: CpuFirstSearch | None = None

    def note(self, text: str) -> None:
        self.culprit = self.culprit.but(notes=(*self.culprit.notes, text))


@dataclass
class CulpritList:
    state: SearchState
    cases: list[FoundCulprit] = field(default_factory=list)
    stops: list[NoCulprit] = field(default_factory=list)

    def explain_each(self, failing: Failing, follow: Callable[[tuple[str, ...], Failing], list[str]]) -> None:
        """`follow` searches for the first of some tests, and returns all that its answer explains."""
        while failing:
            tests = sample(failing)
            done = {tests[0]}
            with unless_stopped(self.stops.append):
                done = set(follow(tests, failing))
            if len(self.stops) > _MOST_GIVEN_UP_SINGLY:
                # One signature can have several causes, but by now that is not worth another search for each test.
                done |= {test for test, one in failing.items() if one.signature == failing[tests[0]].signature}
            failing = {test: failure for test, failure in failing.items() if test not in done}


@contextmanager
def unless_stopped(on_stop: Callable[[NoCulprit], object] = lambda stop: None) -> Iterator[None]:
    """For a step that may come to nothing without ending the search."""
    try:
        yield
    except SearchAborted:
        raise
    except NoCulprit as stop:
        on_stop(stop)


def explained_by(
    bisector: Bisector, pair: Bracket, failure: Failure, failing: Failing, absent_is_good: bool = False
) -> list[str]:
    """The tests that turn bad on the same pair in the same way. Each of the others gets a search of its own."""
    others = [test for test in failing if test not in (bisector.test, SUITE, INSTALL)]
    points = (pair.good, pair.bad)
    later = [point for side, point in bisector.placed.values() if side is Side.BAD]
    passing_later = {
        test
        for point in later
        for trial in bisector.fresh_trials(point)
        for test, outcome in trial.result.report.outcomes.items()
        if outcome.is_pass
    }
    if unrun := [
        point
        for point in points
        if not all(replace(bisector, test=test, expected=None).trials(point) for test in others)
    ]:
        bisector.state.progress.stage = "running every failing test on the pair"
        only = TestSelection(tests=tuple(sorted(others)), breadth=bisector.only.breadth)
        raise bisector.state.run(
            [(point, TestSelection() if only.breadth is SelectionScope.SUITE else only) for point in unrun]
        )
    explained = [bisector.test]
    for test in others:
        other = replace(bisector, test=test, judge=by_outcome(test), expected=None)
        before, after, found = other.tally(pair.good), other.tally(pair.bad), other.failure(pair.bad)
        if test in passing_later:
            continue  # it was fixed after this pair, so its failure at the bad end has another cause
        if found and not before.fails and not after.passes and (before.passes or absent_is_good):
            as_followed = found.symptom == failure.symptom and failing[test].symptom == failing[bisector.test].symptom
            if as_followed or (found.symptom == failing[test].symptom and before.runs + after.runs > 4):
                explained.append(test)
    return explained
