"""Chooses the tests that a search explains, and the smallest part of the suite that its probes must run.

Suppose that 300 of 5,000 tests fail at the bad end, and pass at the good one. Probes run a sample of 24 of the 300. If
the sample does not show the difference by itself, they run the sample's files, and failing that the whole suite.
"""

from collections.abc import Sequence

from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Status
from jaxwatch_core.model.test_ids import file_of
from jaxwatch_core.model.text import as_sentence
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Judge, Side
from jaxwatch_core.search.give_up import LOOK_OUTSIDE
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.ends import TRIES, Failing, date_moved, whole_runs

_LARGEST_SAMPLE = 24
_SAMPLE_PER_SYMPTOM = 3


def _passing_tests(state: SearchState, candidate: Candidate) -> set[str]:
    results = (probe.result for probe in whole_runs(state, candidate))
    return {test for result in results for test in result.report.outcomes if result.passes(test)}


def regressed(state: SearchState, failing: Failing, good: Candidate, bad: Candidate) -> Failing:
    """Returns the tests that pass on `good` and fail on `bad`, among those that `failing` covers.

    A file that fails to import is replaced by the tests that it keeps from running.
    """
    passing = _passing_tests(state, good)
    found = {}
    for probe in whole_runs(state, bad):
        for test in passing:
            failure = probe.result.failure_of(test)
            if failure and failure.test in failing:
                found[test] = failure
    # What is left is no single test: the suite, say, or the import of a file whose tests are all skipped.
    good_results = [probe.result for probe in whole_runs(state, good)]
    for test, failure in unexplained(failing, found).items():
        if any(result.passes(test) for result in good_results):
            found[test] = failure
    return found


def unexplained(failing: Failing, explained: Failing) -> Failing:
    """Returns the failures that are not behind any of the `explained` tests."""
    covered = {failure.test for failure in explained.values()}
    return {test: failure for test, failure in failing.items() if test not in covered}


def regressed_after_retries(state: SearchState, failing: Failing, good: Candidate, bad: Candidate) -> Failing:
    """Like `regressed`, but runs the good end again while none of the tests has passed there. May suspend."""
    fresh = [probe for probe in whole_runs(state, good) if probe.fresh]
    found = regressed(state, failing, good, bad)
    is_uninstallable = any(probe.result.status is Status.UNINSTALLABLE for probe in fresh)
    if not found and not is_uninstallable and len(fresh) < TRIES:
        state.require_whole_suite(good)
    return found


def why_not_good(state: SearchState, failing: Failing, good: Candidate) -> str:
    """Tells people why the good end is no starting point for these tests."""
    result = whole_runs(state, good)[-1].result
    test = next(iter(failing))
    others = f" (and {len(failing) - 1:,} more)" if len(failing) > 1 else ""
    subject = "The suite" if test in (SUITE, INSTALL) else f"{test}{others}"
    if failure := result.failure_of(test) or next(iter(result.failing), None):
        reason = f"{subject} fails on the good end too, so nothing was searched from it: {failure.headline}"
        moved = state.spec.good and date_moved(state, state.spec.good, good)
        advice = moved or _how_to_find_a_good_end(state, failure.symptom == failing[test].symptom)
        return f"{as_sentence(reason)} {advice}"
    return f"{subject} does not run on the good end, so there is nothing to compare with. Choose one on which it runs."


def _how_to_find_a_good_end(state: SearchState, fails_alike: bool) -> str:
    if state.spec.bad.cell:
        return LOOK_OUTSIDE
    if fails_alike:
        advice = "Choose an earlier good end"
    else:
        advice = "The bad end has another error, so the good end may be too old. Choose a later one"
    script = state.spec.recipe.script
    return f"{advice}." if script and script.same_output else f"{advice}, or give none to step back through dates."


def hidden_tests(state: SearchState, ends: Bracket) -> set[str]:
    """Returns the tests that pass at the good end, and that the bad end never got to, as after a crash."""
    bad_results = [probe.result for probe in whole_runs(state, ends.bad)]

    def was_reached(test: str) -> bool:
        return any(test in result.report.outcomes or result.failure_of(test) for result in bad_results)

    return {test for test in _passing_tests(state, ends.good) if not was_reached(test)}


def crashed_outside_tests(state: SearchState, candidate: Candidate) -> bool:
    crashed = (probe.result for probe in state.probes_of(candidate) if probe.result.status is Status.CRASHED)
    return any(failure.test == SUITE for result in crashed for failure in result.failing)


def sample_tests(failing: Failing) -> tuple[str, ...]:
    """Returns the tests for probes to run: all if they are few, and otherwise some with each symptom.

    The first has the commonest symptom, and is the test that the search follows.
    """
    by_symptom: dict[str, list[str]] = {}
    for test in sorted(failing, key=lambda test: (test in (SUITE, INSTALL), test)):
        by_symptom.setdefault(failing[test].symptom, []).append(test)
    per_symptom = None if len(failing) <= _LARGEST_SAMPLE else _SAMPLE_PER_SYMPTOM
    groups = sorted(by_symptom.values(), key=len, reverse=True)
    return tuple(test for tests in groups for test in tests[:per_symptom])[:_LARGEST_SAMPLE]


def _narrower_selections(state: SearchState, tests: Sequence[str], ends: Bracket) -> list[TestSelection]:
    """Returns the selections that are worth trying before the whole suite: the tests alone, and then their files."""
    if tests[0] in (SUITE, INSTALL) or state.spec.recipe.junit:
        return []
    selected = set(tests) - {SUITE, INSTALL}
    files = set(map(file_of, selected))
    results = (probe.result for end in ends.candidates for probe in whole_runs(state, end))
    all_tests = {test for result in results for test in result.report.outcomes}
    in_the_files = {test for test in all_tests if file_of(test) in files}
    scopes = []
    if all_tests - selected:
        scopes.append(SelectionScope.TESTS)
    if in_the_files - selected and in_the_files != all_tests:
        scopes.append(SelectionScope.FILES)
    return [TestSelection(tests=tuple(sorted(selected)), breadth=scope) for scope in scopes]


def bisector_for(state: SearchState, tests: Sequence[str], judge: Judge, ends: Bracket, expected: Failure) -> Bisector:
    """Returns a bisector for the first test, with the least selection that tells the ends apart. May suspend."""
    for selection in _narrower_selections(state, tests, ends):
        state.progress.start_stage("reproducing with the failing tests alone")
        bisector = Bisector(state, tests[0], selection, judge, expected)
        unconfirmed, most_tries = [], 0
        for side, end in ((Side.GOOD, ends.good), (Side.BAD, ends.bad)):
            probes = [probe for probe in bisector.fresh_probes_of(end) if probe.only.breadth is selection.breadth]
            if not any(judge(probe.result) is side for probe in probes):
                unconfirmed.append(end)
                most_tries = max(most_tries, len(probes))
        if not unconfirmed:
            return bisector
        if most_tries < TRIES:
            bisector.require_runs(*unconfirmed)
    return Bisector(state, tests[0], TestSelection(), judge, expected)
