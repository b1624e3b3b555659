"""Establishes where a search starts: a bad point, a good one, and the least that shows the difference."""

from collections.abc import Sequence

from jaxwatch_core.model.lock import Lock, Locked, is_build_entry
from jaxwatch_core.model.releases import offered, parse_version
from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Status
from jaxwatch_core.model.test_ids import file_of
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, Judge, Side
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import Candidate, NoCulprit, Probe, SearchAborted, SearchState, map_in_parallel

TRIES = 3
_WHOLE_SELECTION_UP_TO = 24
_SAMPLE_PER_SYMPTOM = 3

Failing = dict[str, Failure]  # by test


def whole_runs(state: SearchState, point: Candidate) -> list[Probe]:
    trials = [trial for trial in state.trials(point) if trial.only.breadth is SelectionScope.SUITE]
    return [trial for trial in trials if trial.fresh or trial.result.status.is_green or trial.result.failing]


def pins_or_date(end: End, lock: Lock) -> str:
    pins = ", ".join(f"{package} {lock.labels[package]}" for package in end.wanted.choices if package in lock.by_name)
    return pins or f"{lock.date:%Y-%m-%d}"


def point_of(state: SearchState, end: End, name: str) -> Candidate:
    lock = end.lock
    if lock is None:
        result = state.resolution(end.revision, end.wanted)
        if isinstance(result, NotDone):
            raise SearchAborted(f"The {name} end cannot be installed: {result.reason}")
        lock = result.lock
    point = Candidate(end.revision, lock)
    state.progress.labels.setdefault(point.key, f"{name} end ({pins_or_date(end, lock)})")
    return point


def unresolvable_end(state: SearchState, good: Candidate) -> Candidate:
    """An environment that no longer resolves has no lock. The good lock with its newer releases stands in for one."""
    names = list(good.lock.releases)
    listings = dict(zip(names, map_in_parallel(state.releases, names), strict=True))
    pinned = {name for name, choice in state.question.bad.wanted.choices.items() if choice[0].isdigit()}

    def newest(package: Locked) -> Locked:
        releases = offered(listings.get(package.name, ())) if package.name not in pinned else []
        news = [one for one in releases if one.uploaded is None or one.uploaded > good.lock.date]
        usable = [one for one in news if not one.obstacle(state.question.recipe.python)]
        if usable and usable[-1].number > parse_version(package.version):
            return package.but(version=usable[-1].version, hashes=(), content="", from_source=False)
        return package

    return Candidate(state.question.bad.revision, good.lock.but(packages=tuple(map(newest, good.lock.packages))))


def _run_the_ends(state: SearchState, points: Sequence[Candidate | None]) -> None:
    state.progress.stage = "running the ends"
    if unrun := [point for point in points if point and not whole_runs(state, point)]:
        raise state.run([(point, TestSelection()) for point in {point.key: point for point in unrun}.values()])


def failures_at_bad_end(state: SearchState, bad: Candidate, alongside: Candidate | None) -> Failing:
    _run_the_ends(state, [bad, alongside])
    trials = whole_runs(state, bad)
    if wrong := next((trial for trial in trials if trial.result.report.wrong_environment), None):
        raise NoCulprit(f"The suite does not run in the environment that it is given. {wrong.result.reason}")
    asked = state.question.tests
    failing = {one.test: one for trial in trials for one in trial.result.failing if asked is None or one.test in asked}
    if failing:
        return failing
    if sum(trial.fresh for trial in trials) < TRIES:
        raise state.run([(bad, TestSelection())])
    raise NoCulprit(f"Nothing failed in {count(len(trials), 'run')} of the bad end.", SearchVerdict.NOT_REPRODUCED)


def with_builds_of_its_time(state: SearchState, good: Candidate, bad: Candidate) -> Candidate:
    """The good end, with the build requirements of its date if today's build neither end."""
    end = state.question.good
    if end is None or end.lock or state.question.metrics or good.lock.date >= bad.lock.date:
        return good
    if not any(map(is_build_entry, good.lock.by_name)):
        return good
    _run_the_ends(state, [bad, good])
    if all(whole_runs(state, point)[0].result.status is Status.UNINSTALLABLE for point in (good, bad)):
        state.progress.labels[bad.key] = f"bad end ({pins_or_date(state.question.bad, bad.lock)})"
        return point_of(state, end.but(wanted=end.wanted.but(builds_as_of=good.lock.date)), "good")
    return good


def regressed(state: SearchState, failing: Failing, good: Candidate, bad: Candidate) -> Failing:
    """The tests that pass on `good` and fail on `bad`. A failed import stands for the tests that it blocks."""
    passing = [trial.result for trial in whole_runs(state, good)]
    tests = {test for result in passing for test in result.report.outcomes if result.passes(test)}
    failures = ((test, trial.result.failure_of(test)) for trial in whole_runs(state, bad) for test in tests)
    found = {test: failure for test, failure in failures if failure and failure.test in failing}
    rest = unexplained(failing, found)  # such as the suite, or the import of a file whose tests are all skipped
    return found | {test: failure for test, failure in rest.items() if any(one.passes(test) for one in passing)}


def unexplained(failing: Failing, explained: Failing) -> Failing:
    covered = {failure.test for failure in explained.values()}
    return {test: failure for test, failure in failing.items() if test not in covered}


def regressed_for_sure(state: SearchState, failing: Failing, good: Candidate, bad: Candidate) -> Failing:
    """Gives a good end more than one chance, since it may be flaky."""
    trials = whole_runs(state, good)
    found = regressed(state, failing, good, bad)
    settled = any(trial.fresh and trial.result.status is Status.UNINSTALLABLE for trial in trials)
    if not found and not settled and sum(trial.fresh for trial in trials) < TRIES:
        raise state.run([(good, TestSelection())])
    return found


def why_not_good(state: SearchState, failing: Failing, good: Candidate) -> str:
    result = whole_runs(state, good)[-1].result
    test = next(iter(failing))
    others = f" (and {len(failing) - 1:,} more)" if len(failing) > 1 else ""
    subject = "The suite" if test in (SUITE, INSTALL) else f"{test}{others}"
    if failure := result.failure_of(test) or next(iter(result.failing), None):
        return f"{subject} fails on the good end too, so nothing was searched from it: {failure.headline}"
    return f"{subject} does not run on the good end, so there is nothing to compare with."


def hidden_tests(state: SearchState, pair: Bracket) -> set[str]:
    """Tests that pass at the good end, and that the bad end never got to."""
    good, bad = ([trial.result for trial in whole_runs(state, point)] for point in (pair.good, pair.bad))
    passing = {test for result in good for test in result.report.outcomes if result.passes(test)}
    return {test for test in passing if not any(test in one.report.outcomes or one.failure_of(test) for one in bad)}


def crashed_outside_tests(state: SearchState, point: Candidate) -> bool:
    crashed = (trial.result for trial in state.trials(point) if trial.result.status is Status.CRASHED)
    return any(failure.test == SUITE for result in crashed for failure in result.failing)


def sample(failing: Failing) -> tuple[str, ...]:
    """The tests that probes run: all if they are few, else some of each kind. The first is the one to follow."""
    by_symptom: dict[str, list[str]] = {}
    for test, failure in sorted(failing.items(), key=lambda item: (item[0] in (SUITE, INSTALL), item[0])):
        by_symptom.setdefault(failure.symptom, []).append(test)
    each = None if len(failing) <= _WHOLE_SELECTION_UP_TO else _SAMPLE_PER_SYMPTOM
    groups = sorted(by_symptom.values(), key=len, reverse=True)
    return tuple(test for tests in groups for test in tests[:each])[:_WHOLE_SELECTION_UP_TO]


def reproducing(state: SearchState, tests: Sequence[str], judge: Judge, ends: Bracket, expected: Failure) -> Bisector:
    """Runs the reduced selection at both ends, and widens it until it shows the difference."""
    test = tests[0]
    selected = tuple(sorted(set(tests) - {SUITE, INSTALL}))
    everything = {
        ran for end in (ends.good, ends.bad) for one in whole_runs(state, end) for ran in one.result.report.outcomes
    }
    in_files = {ran for ran in everything if file_of(ran) in set(map(file_of, selected))}
    breadths = []
    if test not in (SUITE, INSTALL) and not state.question.recipe.junit:
        breadths += [SelectionScope.TESTS] * (not everything <= set(selected))
        breadths += [SelectionScope.FILES] * (not in_files <= set(selected) and in_files != everything)
    for breadth in breadths:
        state.progress.stage = "reproducing with the failing tests alone"
        bisector = Bisector(state, test, TestSelection(tests=selected, breadth=breadth), judge, expected)
        seen = {
            side: [
                judge(trial.result) for trial in bisector.trials(point) if trial.only.breadth is breadth and trial.fresh
            ]
            for side, point in ((Side.GOOD, ends.good), (Side.BAD, ends.bad))
        }
        lacking = [side for side in Side if side not in seen[side]]
        if not lacking:
            return bisector
        if all(len(seen[side]) < TRIES for side in lacking):
            raise bisector.run(*(ends.good if side is Side.GOOD else ends.bad for side in lacking))
    return Bisector(state, test, TestSelection(), judge, expected)
