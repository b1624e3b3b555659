"""What the search for bounds leaves out, and that it finds the same bounds without it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.bounds.summary import summarize_bounds
from jaxwatch_core.advice.probe_results import RangeEnd
from jaxwatch_core.advice.probing.find_bounds import find_bounds
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.names import Answer, NameState, Place, ReleaseNames, SourceUses, Use
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import SUITE, Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import (
    Declarations,
    DeclarationsResult,
    NamesResult,
    NotDone,
    ReleasesResult,
    ResolveResult,
    ScanWheelsResult,
    SuiteResult,
    UsesResult,
)
from jaxwatch_core.protocol.tasks import (
    DeclarationsTask,
    NamesTask,
    ReleasesTask,
    ResolveTask,
    ScanWheelsTask,
    SuiteTask,
    UsesTask,
)
from support.bounds_search import BOUNDS_SEARCH, play
from support.simulator import FAIL, NOW, PASS, lock_of, search_with

TESTS = [f"test_{name}.py::test_it" for name in "abc"]
RELEASES = [str(number) for number in range(1, 41)]


def search_slow_suite(failing, **spec):
    """Returns the requirement for a slow suite, and the releases on which it ran whole.

    `failing` takes a release and the selected tests, and returns the ids that fail.
    """
    whole_runs = []

    def run(task):
        release, selected = int(task.environment.releases["lib"]), list(filter(task.only.covers, TESTS))
        if task.only.ids is None:
            whole_runs.append(release)
        failures = tuple(Failure(test=test, kind="Error", message="no") for test in failing(release, selected))
        outcomes = dict.fromkeys(selected, Outcome.PASSED) | {failure.test: Outcome.FAILED for failure in failures}
        report = Report(outcomes={} if SUITE in outcomes else outcomes, failures=failures, seconds=600)
        return SuiteResult(status=Status.FAILED if failures else Status.PASSED, report=report)

    search = BOUNDS_SEARCH.but(inquiry=BOUNDS_SEARCH.inquiry.but(**spec))
    return Bounds(play(find_bounds, search, RELEASES, run, ">=1").learned.surveys, ">=1").requirement, whole_runs


@settings(max_examples=15)
@given(st.lists(st.integers(2, 40), min_size=3, max_size=3))
def test_the_cap_is_at_the_earliest_breakage_and_its_edge_has_run_whole(first_bad):
    def failing(release, selected):
        return [test for test, first in zip(TESTS, first_bad, strict=True) if release >= first and test in selected]

    requirement, whole_runs = search_slow_suite(failing)
    assert requirement == f">=1,<{min(first_bad)}"
    assert min(first_bad) - 1 in whole_runs
    assert len(whole_runs) <= 3


def test_a_breakage_that_the_sample_does_not_show_is_found_by_the_whole_run_at_the_edge():
    def failing(release, selected):
        broken = [TESTS[0]] if release >= 30 else [TESTS[1]] if release >= 12 else []
        return [test for test in broken if test in selected]

    assert search_slow_suite(failing) == (">=1,<12", [1, 40, 29, 11])


def test_one_test_stands_in_for_a_suite_that_does_not_start():
    assert search_slow_suite(lambda release, selected: [SUITE] if release < 17 else []) == (">=17", [1, 40, 17])


def test_a_failure_that_needs_the_other_tests_is_halved_with_the_whole_suite():
    requirement, whole_runs = search_slow_suite(
        lambda release, selected: TESTS[2:] if release >= 23 and selected == TESTS else []
    )
    assert requirement == ">=1,<23"
    assert len(whole_runs) < 15


@pytest.mark.parametrize(
    ("only_end", "first_bad", "whole_runs"),
    [(RangeEnd.FLOOR, 9, [1]), (RangeEnd.LATEST, 99, [40]), (RangeEnd.LATEST, 9, [40, 1, 8])],
)
def test_a_row_for_one_end_searches_on_only_if_that_end_fails(only_end, first_bad, whole_runs):
    _, ran = search_slow_suite(lambda release, selected: TESTS[:1] if release >= first_bad else [], only_end=only_end)
    assert ran == whole_runs


def search_with_old_releases(first_good, absent=()):
    """Searches lib>=1 on Python 3.11, where releases 1 to 4 install only on Python 3.9."""

    def perform(task):
        match task:
            case ReleasesTask():
                tags = [("cp39-cp39",) if number < 5 else ("py3-none",) for number in range(1, 9)]
                releases = [Release(version=str(number), wheel_tags=tag) for number, tag in enumerate(tags, 1)]
                return ReleasesResult(releases=tuple(releases))
            case DeclarationsTask():
                return DeclarationsResult(declarations=Declarations(bounds={"lib": ">=1"}))
            case ResolveTask(recipe=recipe) if recipe.python in absent:
                return NotDone(status=Status.UNAVAILABLE)
            case ResolveTask(wanted=wanted):
                choice = (wanted.choices | wanted.hold)["lib"]
                return ResolveResult(lock=lock_of({"lib": {"floor": "5", "latest": "8"}.get(choice, choice)}))
            case SuiteTask():
                return PASS if int(task.environment.releases["lib"]) >= first_good else FAIL
        return NotDone(status=Status.UNINSTALLABLE)

    return Bounds(search_with(perform, BOUNDS_SEARCH, find_bounds).learned.surveys, ">=1")


@pytest.mark.parametrize("first_good", [1, 3, 5])
def test_a_floor_that_only_an_older_python_installs_is_tested_there(first_good):
    bounds = search_with_old_releases(first_good)
    assert bounds.requirement == bounds.tested == f">={first_good}"


def test_with_no_older_python_the_lowest_floor_that_passed_is_proposed():
    bounds = search_with_old_releases(1, absent=["3.9"])
    assert "To declare only what has passed, raise the floor to lib>=5." in summarize_bounds(bounds).details


@pytest.mark.parametrize(("asked", "searched"), [((), ["jax", "lib", "indirect"]), (("for-tests",), ["for-tests"])])
def test_only_run_time_dependencies_are_searched_and_jax_first(asked, searched):
    parents = {"lib": (), "indirect": ("lib",), "for-tests": (), "jax": ("for-tests", "indirect")}
    packages = tuple(Locked(name=name, version="1", required_by=required_by) for name, required_by in parents.items())
    lock = Lock(packages=packages, date=NOW)
    bad = BOUNDS_SEARCH.bad
    search = BOUNDS_SEARCH.but(
        bad=bad.but(lock=lock, wanted=bad.wanted.but(choices=dict.fromkeys(parents, "declared"))),
        inquiry=BOUNDS_SEARCH.inquiry.but(packages=asked),
    )
    report = play(find_bounds, search, ["1"], lambda task: PASS, lock_for=lambda *_: lock)
    assert [results.package for results in report.learned.surveys] == searched


@pytest.mark.parametrize(
    ("has_the_name", "passes"),
    [(range(1, 14), range(1, 14)), (range(27, 41), range(27, 41)), (range(1, 31), range(1, 6))],
)
def test_the_releases_at_which_a_used_name_came_or_went_run_first_and_are_not_believed(has_the_name, passes):
    ran = []

    def perform(task):
        match task:
            case UsesTask():
                use = Use(lookup="lib:old", places=(Place(file="app.py", line=1),))
                return UsesResult(source=SourceUses(uses=(use,)))
            case NamesTask(choice=version):
                answers = {} if int(version) in has_the_name else {"lib:old": Answer(state=NameState.MISSING, step=2)}
                return NamesResult(names=ReleaseNames(version=version, label=version, python="3.11", answers=answers))
        return NotDone(status=Status.UNAVAILABLE)

    def run(task):
        ran.append(int(task.environment.releases["lib"]))
        return PASS if ran[-1] in passes else FAIL

    report = play(find_bounds, BOUNDS_SEARCH, RELEASES, run, ">=1", perform_others=perform)
    bounds = Bounds(report.learned.surveys, ">=1")
    assert (bounds.passed[0], bounds.passed[-1]) == (str(passes[0]), str(passes[-1]))
    edge = has_the_name[-1] if has_the_name[0] == 1 else has_the_name[0] - 1
    assert ran[2] in (edge, edge + 1)
    assert report.announcements[0].startswith("Searching the bounds of lib in row.")
    assert report.announcements[1].startswith(f"lib passes on {passes[0]} to {passes[-1]}, and fails on ")


@pytest.mark.parametrize(
    ("passes", "suspect", "first_runs"), [(range(3, 41), "2", {2, 3}), (range(1, 38), "38", {37, 38})]
)
def test_the_releases_at_which_a_name_in_the_error_came_or_went_run_first(passes, suspect, first_runs):
    ran = []
    failure = FAIL.failing[0].but(message="Unrecognized config option: lib_devices")

    def perform(task):
        if isinstance(task, ScanWheelsTask) and suspect in task.versions[1:]:
            return ScanWheelsResult(suspects=((task.clues[0], suspect),))
        return NotDone(status=Status.UNAVAILABLE)

    def run(task):
        ran.append(int(task.environment.releases["lib"]))
        return PASS if ran[-1] in passes else FAIL.but(report=FAIL.report.but(failures=(failure,)))

    report = play(find_bounds, BOUNDS_SEARCH, RELEASES, run, ">=1", perform_others=perform)
    bounds = Bounds(report.learned.surveys, ">=1")
    assert (bounds.passed[0], bounds.passed[-1]) == (str(passes[0]), str(passes[-1]))
    assert set(ran[2:4]) == first_runs
