"""The culprits that a search has found so far, and the tests that each explains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.results import INSTALL, SUITE, Failure
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Side, by_outcome
from jaxwatch_core.search.give_up import NoCulprit, may_give_up
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.cpu_first import CpuFirstSearch
from jaxwatch_core.search.steps.ends import Failing
from jaxwatch_core.search.steps.failing_tests import sample_tests

_MOST_GIVEN_UP_SINGLY = 24
_RUNS_TO_EXPLAIN_ANOTHER_ERROR = 5


@dataclass(eq=False)
class FoundCulprit:
    """A culprit, with what later steps need to add its commit, its fix and a workaround."""

    culprit: Culprit
    bisector: Bisector
    bracket: Bracket
    failure: Failure  # on the bracket's bad side
    cpu_first: CpuFirstSearch | None = None  # if it was found on the CPU

    def add_note(self, text: str) -> None:
        self.culprit = self.culprit.but(notes=(*self.culprit.notes, text))


@dataclass
class CulpritList:
    """Collects a search's answers as it goes, so that they can be reported even if a later step suspends."""

    state: SearchState
    found: list[FoundCulprit] = field(default_factory=list)
    given_up: list[NoCulprit] = field(default_factory=list)  # the reasons why some failures have no culprit

    def explain_each(self, failing: Failing, explain: Callable[[tuple[str, ...], Failing], list[str]]) -> None:
        """Searches until every failing test has a culprit, or a reason why it has none. May suspend.

        `explain` gets a sample of the tests that are left, and their failures. It searches for the first test's
        culprit, and returns all the tests that this culprit explains.
        """
        while failing:
            tests = sample_tests(failing)
            done = {tests[0]}
            with may_give_up(self.given_up.append):
                done = set(explain(tests, failing))
            if len(self.given_up) > _MOST_GIVEN_UP_SINGLY:
                # One signature can have several causes, but by now that is not worth another search for each test.
                signature = failing[tests[0]].signature
                done |= {test for test, failure in failing.items() if failure.signature == signature}
            failing = {test: failure for test, failure in failing.items() if test not in done}


def run_tests_on(bisector: Bisector, candidates: Sequence[Candidate], tests: list[str], stage: str) -> None:
    """Returns once all these tests have run on each candidate, since a bisection runs only a sample. May suspend."""
    not_run = [
        candidate
        for candidate in candidates
        if not all(replace(bisector, test=test, expected=None).probes_of(candidate) for test in tests)
    ]
    if not not_run:
        return
    bisector.state.progress.start_stage(stage)
    scope = bisector.only.breadth
    only = TestSelection() if scope is SelectionScope.SUITE else TestSelection(tests=sorted(tests), breadth=scope)
    bisector.state.require_runs([(candidate, only) for candidate in not_run])


def _passing_on_the_bad_side(bisector: Bisector) -> set[str]:
    """Returns the tests that have passed on any candidate on which the bisector's own test is bad."""
    candidates = (candidate for side, candidate in bisector.placed.values() if side is Side.BAD)
    reports = (probe.result.report for candidate in candidates for probe in bisector.fresh_probes_of(candidate))
    return {test for report in reports for test, outcome in report.outcomes.items() if outcome.is_pass}


def tests_explained_by(
    bisector: Bisector, bracket: Bracket, failure: Failure, failing: Failing, absent_is_good: bool = False
) -> list[str]:
    """Returns the bisector's test, and the other failing tests that turn bad in the same bracket. May suspend.

    `failure` is that of the bisector's test in the bracket, and `failing` holds the failures at the bad end. A test
    that is left out gets a search of its own.
    """
    others = [test for test in failing if test not in (bisector.test, SUITE, INSTALL)]
    run_tests_on(bisector, bracket.candidates, others, "running every failing test on both sides")
    passing_later = _passing_on_the_bad_side(bisector)
    explained = [bisector.test]
    for test in others:
        if test in passing_later:
            continue  # it was fixed after this bracket, so its failure at the bad end has another cause
        own = replace(bisector, test=test, judge=by_outcome(test), expected=None)
        good, bad, found = own.tally(bracket.good), own.tally(bracket.bad), own.failure(bracket.bad)
        was_good = not good.fails and (good.passes or absent_is_good)
        if found is None or bad.passes or not was_good:
            continue
        at_bad_end = failing[test].symptom
        fails_like_the_first = found.symptom == failure.symptom and at_bad_end == failing[bisector.test].symptom
        has_its_own_proof = found.symptom == at_bad_end and good.runs + bad.runs >= _RUNS_TO_EXPLAIN_ANOTHER_ERROR
        if fails_like_the_first or has_its_own_proof:
            explained.append(test)
    return explained
