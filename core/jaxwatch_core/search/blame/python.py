"""Blames Python itself or a package, for tests whose good and bad end are on different versions of Python.

Suppose that a test passes on Python 3.10 with jax 0.4.20, and fails on 3.12 with jax 0.6.0. The search puts the same
packages on both Pythons, which gives a path on which each step changes only the packages or only the Python:

    3.10, jax 0.4.20  →  3.12, jax 0.4.20  →  3.12, jax 0.6.0

If the test passes in the middle, the last step is an ordinary search among packages. If it fails there, the first step
is bisected by minor version, and the culprit may be python 3.10 → 3.11.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from jaxwatch_core.model.culprit import PYTHON
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.search.bisection.bisector import Bracket, by_outcome
from jaxwatch_core.search.bisection.narrowing import CandidateList, bisect
from jaxwatch_core.search.blame.upstream import blame_environment
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, tests_explained_by
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps import failing_tests
from jaxwatch_core.search.steps.ends import Failing, pins_or_date, whole_runs
from jaxwatch_core.search.steps.pythons import pythons_between, with_nearest_packages, with_same_packages


def blame_python_or_packages(
    culprits: CulpritList, ends: Bracket, failing: Failing, good_wanted: ResolveRequest, later: End | None
) -> None:
    """Adds the release of a package, or the version of Python, that broke each failing test. May suspend."""
    state = culprits.state
    if not failing:
        return
    if ends.good.python == ends.bad.python:
        on_that_python = replace(culprits, state=state.on_python(ends.bad.python))
        blame_environment(on_that_python, ends, failing, good_wanted, later)
        return
    at_bad_end, known = failing, len(culprits.found)
    steps = [Bracket(*pair) for pair in pairwise(_path_between(state, ends, failing))]
    crossings = [step for step in steps if step.good.python != step.bad.python]
    # The last step comes first, since a test that passes just before the bad end does not suffer from an earlier one.
    for step in reversed(steps):
        if not failing:
            break
        _run_once(state, step.good)
        regressed = failing_tests.regressed(state, failing, step.good, step.bad)
        if crossings == [step]:
            _blame_python(culprits, step, regressed)
        else:
            blame_python_or_packages(culprits, step, regressed, good_wanted, later)
        failing = _failing_on(state, step.good, [test for test in failing if test not in regressed])
    for found in culprits.found[known:]:
        failure = at_bad_end.get(found.bisector.test)
        if failure and failure.symptom != found.failure.symptom and found.bracket.bad.python != ends.bad.python:
            found.add_note(f"On Python {state.python_of(ends.bad)} it fails differently: {failure.headline}")
    explained = {test for found in culprits.found[known:] for test in found.culprit.tests}
    if not explained and not culprits.given_up:
        raise NoCulprit(f"{next(iter(at_bad_end))} does not run on the mixtures of the two ends' Pythons and packages.")


def _run_once(state: SearchState, candidate: Candidate) -> None:
    """Returns once the whole suite has run on a candidate. May suspend."""
    python = state.python_of(candidate)
    state.progress.label(candidate, f"Python {python} ({pins_or_date(state.spec.bad, candidate.lock)})")
    if not whole_runs(state, candidate):
        state.progress.start_stage(f"trying the same packages on Python {python}")
        state.require_whole_suite(candidate)


def _failing_on(state: SearchState, candidate: Candidate, tests: list[str]) -> Failing:
    results = [probe.result for probe in whole_runs(state, candidate)]
    return {test: failure for test in tests for result in results if (failure := result.failure_of(test))}


def _path_between(state: SearchState, ends: Bracket, failing: Failing) -> list[Candidate]:
    """Returns the candidates from the good end to the bad one. May suspend.

    Old packages often fail on a new Python for a reason of their own. So a path is preferred on which the test either
    passes before the last step, or fails there as it does at the bad end.
    """
    test = failing_tests.sample_tests(failing)[0]
    paths = []
    for path in _paths(state, ends):
        paths.append(path)
        if _shows_only_this_failure(state, path, test, failing[test].symptom):
            return path
    if not paths:
        good, bad = map(state.python_of, ends.candidates)
        raise NoCulprit(
            f"No set of packages installs on both Python {good} and {bad}, so a change of Python cannot be told from a "
            "change of packages. Give both ends the same Python, or install the versions in between."
        )
    return paths[0]


def _shows_only_this_failure(state: SearchState, path: list[Candidate], test: str, symptom: str) -> bool:
    """Whether the test has this symptom on each candidate, going back along a path until it passes. May suspend."""
    for candidate in reversed(path[1:-1]):
        _run_once(state, candidate)
        if any(probe.result.passes(test) for probe in whole_runs(state, candidate)):
            return True
        failure = _failing_on(state, candidate, [test]).get(test)
        if failure is None or failure.symptom != symptom:
            return False
    return True


def _paths(state: SearchState, ends: Bracket) -> Iterator[list[Candidate]]:
    """Yields the ways from the good end to the bad one, the best first. May suspend.

    If a way changes Python in a single step, that step has the same packages on both sides.
    """
    good, bad = ends.candidates
    good_python, bad_python = map(state.python_of, ends.candidates)

    def through(*stops: Candidate) -> list[Candidate]:
        by_key = {candidate.key: candidate for candidate in (good, *stops, bad)}
        return list((by_key | {good.key: good}).values())

    after = with_nearest_packages(state, good, bad_python)
    if after and (before := with_same_packages(state, after, good_python)):
        yield through(before, after)
    before = with_nearest_packages(state, bad, good_python)
    if before and (after := with_same_packages(state, before, bad_python)):
        yield through(before, after)
    # The two Pythons may be too far apart to share any packages. Each half is then crossed by itself.
    for python in pythons_between(bad_python, good_python):
        if halfway := with_nearest_packages(state, bad, python):
            yield through(halfway)
            return


def _blame_python(culprits: CulpritList, ends: Bracket, failing: Failing) -> None:
    """Adds the version of Python that broke each failing test, between two ends with the same packages."""
    state = culprits.state
    good_python, bad_python = map(state.python_of, ends.candidates)
    pythons = [good_python, *pythons_between(good_python, bad_python), bad_python]
    candidates = CandidateList(
        "versions of Python",
        [f"Python {python}" for python in pythons],
        [1.0] * (len(pythons) - 1),
        lambda position, _: with_same_packages(state, ends.bad, pythons[position]),
        may_relapse=True,
    )

    def explain(tests: tuple[str, ...], failing: Failing) -> list[str]:
        expected = failing[tests[0]]
        bisector = failing_tests.bisector_for(state, tests, by_outcome(tests[0]), ends, expected)
        bracket = bisect(bisector, ends, candidates)
        good, bad = bracket.positions
        bracket = replace(bracket, untestable=tuple(pythons[good + 1 : bad]))
        failure = bisector.failure(bracket.bad) or expected
        change = Change(package=PYTHON, before=pythons[good], after=pythons[bad])
        state.progress.proved.append(str(change))
        explained = tests_explained_by(bisector, bracket, failure, failing)
        culprit = describe.culprit_from(bisector, PYTHON, bracket, failure, explained)
        culprit = culprit.but(last_good=change.before, first_bad=change.after, changes=(change, *culprit.changes))
        culprits.found.append(FoundCulprit(culprit, bisector, bracket, failure))
        return explained

    culprits.explain_each(failing, explain)
