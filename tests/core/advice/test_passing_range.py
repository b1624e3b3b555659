"""The searches for bounds and for slowdowns, against made-up releases."""

import random
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.bounds.faults import loose_bounds, needless_caps
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.bounds.summary import summarize_bounds
from jaxwatch_core.advice.probing.find_bounds import find_bounds
from jaxwatch_core.advice.probing.first_release import ReleaseCheck, find_boundary
from jaxwatch_core.advice.probing.first_warning import releases_named_in
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import (
    SuiteResult,
    Turn,
)
from jaxwatch_core.protocol.tasks import (
    SelectionScope,
    TestSelection,
)
from jaxwatch_core.search.find_culprit import find_culprit
from jaxwatch_core.search.metrics import direction
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.spec import FindCulprit
from support.bounds_search import BOUNDS_SEARCH, end, play
from support.simulator import FAIL, NOW, PASS, RECIPE, REVISION, TEST, lock_of


def findings_about(bounds):
    return [*loose_bounds(bounds), *needless_caps(bounds), summarize_bounds(bounds)]


def bounds_of(pattern, declared="", seconds=0, on_run=lambda behaviour, task: None, earlier=()):
    """Searches for the bounds of `lib`, whose release n behaves as the nth character of `pattern` says.

    + passes, - fails, u cannot be installed, i cannot be imported, e meets a fault of jaxwatch's, f fails once.
    """
    by_behaviour = {
        "+": PASS,
        "-": FAIL,
        "u": SuiteResult(status=Status.UNINSTALLABLE),
        "e": SuiteResult(status=Status.ERROR),
    }
    in_import = FAIL.failing[0].but(frames=(Frame(path="lib/__init__.py", line=1, function="<module>", package="lib"),))
    by_behaviour["i"] = FAIL.but(report=FAIL.report.but(failures=(in_import,)))

    def run(task):
        behaviour = pattern[int(task.environment.releases["lib"]) - 1]
        on_run(behaviour, task)
        if behaviour == "f":
            behaviour = "+" if task.repeat else "-"
        result = by_behaviour[behaviour]
        return result.but(report=result.report.but(seconds=seconds))

    releases = [str(position + 1) for position in range(len(pattern))]
    history = [
        Probe(
            0,
            Candidate(REVISION, lock_of({"lib": releases[position]})),
            TestSelection(),
            by_behaviour[pattern[position]],
        )
        for position in earlier
    ]
    (results,) = play(find_bounds, BOUNDS_SEARCH, releases, run, declared, history=history).learned.surveys
    return None if results.problem else Bounds([results], declared)


@pytest.mark.parametrize(
    ("pattern", "declared", "requirement", "kinds"),
    [
        ("+++++", ">=2", ">=2", []),
        ("+++++", "", ">=1", []),
        ("--+++", ">=1", ">=3", ["failing_floor"]),
        ("--+++", "", ">=3", ["failing_floor"]),
        ("+++--", ">=1", ">=1,<4", ["missing_cap"]),
        ("+++--", ">=1,<=3", ">=1,<=3", []),
        ("+++--", ">=1,<5", ">=1,<4", ["missing_cap"]),
        ("+++++", ">=1,<3", ">=1", ["needless_cap"]),
        ("++++-", ">=1,<3", ">=1,<5", ["needless_cap"]),
        ("+++++", ">=1,<9", ">=1,<9", []),
        ("+++++", "~=2.0", ">=2.0", ["needless_cap"]),
        ("++-++", ">=1,!=3", ">=1,!=3", []),
        ("+++++", ">=1,!=3", ">=1,!=3", []),
        ("++-+-", ">=1", ">=1,!=3,<5", ["missing_cap", "missing_exclusion"]),
        ("++u--", ">=1", ">=1,<=2", ["missing_cap"]),
        ("uu+++", ">=1", ">=1", []),
        ("-u+++", ">=1", ">=3", ["failing_floor"]),
        ("f+++f", ">=1", ">=1", []),
        ("---+---", ">=1", ">=4,<5", ["failing_floor", "missing_cap"]),
        ("-----", ">=1", None, []),
    ],
)
def test_bounds(pattern, declared, requirement, kinds):
    bounds = bounds_of(pattern, declared)
    assert bounds.requirement == requirement
    assert [finding.kind for finding in findings_about(bounds)] == [*kinds, "bounds"]


@pytest.mark.parametrize(
    ("pattern", "tested", "title_end"),
    [
        ("++u++", ">=1", ", as declared"),
        ("uu+++", ">=3", ". Releases below 3 are untested, and still let in"),
        ("u+++u", ">=2,<=4", ". Releases below 2 and above 4 are untested, and still let in"),
        ("++++i", ">=1,<=4", ". Releases above 4 are untested, and still let in. Failed in its own import: 5"),
    ],
)
def test_an_end_that_was_not_run_is_not_called_tested(pattern, tested, title_end):
    bounds = bounds_of(pattern, ">=1")
    summary = summarize_bounds(bounds)
    assert bounds.tested == tested
    assert bounds.requirement == ">=1"
    assert bounds.is_a_change is False
    assert summary.title == f"Tested bounds: lib{tested}{title_end}"


@pytest.mark.parametrize(
    ("pattern", "title"),
    [
        ("--+++", "The declared floor lib>=1 fails: the true floor is 3"),
        ("-u+++", "The declared floor lib>=1 fails: the lowest release that was seen to pass is 3"),
        ("u-+++", "The declared floor lib>=1 lets in 2, which fails: the true floor is 3"),
        ("uuuuu", "No tested bounds for lib: no release that lib>=1 lets in was seen to pass"),
    ],
)
def test_a_floor_is_said_to_fail_or_to_be_the_true_one_only_if_it_ran(pattern, title):
    assert findings_about(bounds_of(pattern, ">=1"))[0].title == title


@pytest.mark.parametrize(
    ("declared", "titles"),
    [("", []), (">=1,<4", []), (">=1,<3", ["The cap jaxlib<3 can go: it keeps out lib 3, which passes"])],
)
def test_a_cap_on_jaxlib_can_be_needless_too(declared, titles):
    bounds = Bounds(bounds_of("+++-", ">=1").rows, ">=1", jaxlib_bounds=declared)
    assert [finding.title for finding in needless_caps(bounds)] == titles


def test_a_release_that_cannot_be_imported_is_not_said_to_be_ruled_out():
    summary = summarize_bounds(bounds_of("ui+++", ">=1"))
    assert summary.details[2:4] == (
        "Of those, this Python or the suite's requirements rule out: 1.",
        "Of those, these fail in their own import, which sets no bound: 2.",
    )


def test_a_floor_that_keeps_nothing_out_is_not_written():
    assert [bounds_of(pattern, "").is_a_change for pattern in ("+++", "-++", "++-")] == [False, True, True]
    assert [finding.title for finding in findings_about(bounds_of("+++", ""))] == [
        "Tested bounds: lib>=1, so it needs no floor"
    ]


def test_a_dependency_that_broke_is_not_blamed_on_the_package_and_costs_few_probes():
    def lock_for(version, wanted):
        return lock_of({"lib": version, "helper": wanted.prefer.get("helper", "2" if int(version) > 5 else "1")})

    def run(task):
        versions = task.environment.releases
        return FAIL if versions["helper"] == "2" or int(versions["lib"]) > 50 else PASS

    report = play(find_bounds, BOUNDS_SEARCH, [str(position + 1) for position in range(64)], run, ">=1", lock_for)
    assert Bounds(report.learned.surveys, ">=1").requirement == ">=1,<51"
    assert report.executions < 25
    assert all(probe.label.startswith("lib ") for probe in report.probes)


def test_a_culprit_that_is_known_saves_the_halving_and_is_not_believed():
    def search_with_history(last_good, claimed):
        only = TestSelection(tests=(TEST,), breadth=SelectionScope.TESTS)
        history = [
            Probe(0, Candidate(REVISION, lock_of({"lib": str(version)})), only, result)
            for version, result in ((claimed, PASS), (claimed + 1, FAIL))
        ]

        def run(task):
            return FAIL if int(task.environment.releases["lib"]) > last_good else PASS

        report = play(
            find_bounds, BOUNDS_SEARCH, [str(position + 1) for position in range(64)], run, ">=1", history=history
        )
        return Bounds(report.learned.surveys, ">=1").requirement, report.executions

    assert search_with_history(last_good=11, claimed=11) == (">=1,<12", 8)
    assert search_with_history(last_good=11, claimed=40)[0] == ">=1,<12"


@pytest.mark.parametrize("length", [2, 4, 6, 1000])
@pytest.mark.parametrize("start", [1, 2])
def test_an_outage_that_fails_every_test_sets_no_cap(start, length):
    runs = count()

    def run(task):
        return FAIL if start <= next(runs) < start + length else PASS

    (results,) = play(
        find_bounds, BOUNDS_SEARCH, [str(position + 1) for position in range(8)], run, ">=1"
    ).learned.surveys
    assert "something else is at fault" in results.problem or Bounds([results], ">=1").requirement == ">=1"


def test_a_fault_of_ours_sets_no_bound():
    assert bounds_of("+++ee") is None


@settings(max_examples=40)
@given(st.text("+-uf", min_size=1, max_size=14))
def test_every_release_that_is_allowed_passed_or_is_said_not_to_have_run(pattern):
    bounds = bounds_of(pattern)
    summary = summarize_bounds(bounds)
    allowed = SpecifierSet(bounds.requirement or "<0").filter(str(position + 1) for position in range(len(pattern)))
    assert all(pattern[int(version) - 1] in "+f" or version in summary.not_run for version in allowed)
    tested = list(SpecifierSet(bounds.tested or "<0").filter(str(position + 1) for position in range(len(pattern))))
    passed = {tried.version for tried in bounds.rows[0].tried if tried.passes}
    assert {*tested[:1], *tested[-1:]} <= passed
    assert set(tested) - passed == set(bounds.inferred)


@pytest.mark.parametrize(
    ("pattern", "ends"),
    [("nnnyyy", (2, 3)), ("yynnnnnnyy", (7, 8)), ("nnn?yy", (2, 4)), ("yyy", (-1, 0)), ("?" * 60 + "yyy", (-1, 60))],
)
def test_the_first_release_is_sought_back_from_the_newest(pattern, ends):
    asked = []

    def check(position):
        asked.append(position)
        return None if pattern[position] == "?" else ReleaseCheck(pattern[position] == "y", 0, "")

    assert find_boundary(range(len(pattern)), check, ()) == ends
    assert len(asked) < 9


@pytest.mark.parametrize(
    ("message_end", "most_asked"), [("as of v1.12.", 2), ("in 1.20, and goes in 9.0", 12), ("in 1.3", 12)]
)
def test_the_release_that_a_warning_names_is_tried_first_and_not_believed(message_end, most_asked):
    versions, asked = [f"1.{minor}" for minor in range(30)], []

    def check(version):
        asked.append(version)
        return ReleaseCheck(versions.index(version) >= 12, 0, "")

    assert find_boundary(versions, check, releases_named_in(f"It is deprecated {message_end}", versions)) == (11, 12)
    assert len(asked) <= most_asked


def slowdowns_in(costs, seed, noise):
    chance = random.Random(seed)

    def measure(lock):
        hiccup = 2 if chance.random() < 0.05 else 1
        return {TEST: {"seconds": costs[int(lock.releases["lib"]) - 1] * chance.lognormvariate(0, noise) * hiccup}}

    def run(task):
        turns = range(task.against.turns if task.against else 0)
        timed = tuple(Turn(reference=measure(task.against.lock), own=measure(task.environment)) for _ in turns)
        return PASS.but(turns=timed, report=PASS.report.but(metrics=measure(task.environment)))

    releases = [str(position + 1) for position in range(len(costs))]
    spec = FindCulprit(recipe=RECIPE, now=NOW, good=end("1"), bad=end(releases[-1]), depth="release")
    return [culprit.first_bad for culprit in play(find_culprit, spec, releases, run).culprits]


def test_a_slowdown_is_pinned_through_noise():
    assert [slowdowns_in([1] * 5 + [1.3] * 7, seed, 0.05) for seed in range(8)] == [["6"]] * 8


def test_two_steps_are_two_culprits_and_a_slope_is_none():
    assert slowdowns_in([1, 1, 1.4, 1.4, 2, 2], 0, 0.01) == ["3", "5"]
    assert slowdowns_in([1.03**step for step in range(12)], 0, 0.005) == []


def test_noise_alone_names_no_culprit():
    assert [found for seed in range(100) if (found := slowdowns_in([1] * 8, seed, 0.2))] == []


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (1, "benchmark_seconds step_time compileTime latency_p99 peak_bytes duration_ms wall_s"),
        (-1, "tokens_per_second steps/s throughput TFLOPS mfu examples_per_sec"),
        (0, "seed loss accuracy devices timestamp start_time"),
    ],
)
def test_a_metrics_name_says_which_way_is_worse(expected, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), expected)


@pytest.mark.parametrize("earlier", [(), range(3, 9)])
def test_a_slow_suite_is_not_run_whole_on_each_release_that_cannot_be_imported(earlier):
    pattern, runs = "-" + "i" * 12 + "+++", []
    quick = bounds_of(pattern, ">=1")
    slow = bounds_of(pattern, ">=1", 60, lambda behaviour, task: runs.append((behaviour, task.only.breadth)), earlier)
    assert slow.rows[0].unimportable == quick.rows[0].unimportable
    assert slow.requirement == quick.requirement
    assert runs.count(("i", SelectionScope.TESTS)) == 12
    assert runs.count(("i", SelectionScope.SUITE)) == 0
