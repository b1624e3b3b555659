"""The searches for bounds and for slowdowns, against made-up releases."""

import random
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from benchmarks.simulate import FAIL, NOW, PASS, RECIPE, REVISION, TEST, lock_of
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.probe_results import AdviceSpec, FindBounds
from jaxwatch_core.advice.probing.find_bounds import find_bounds
from jaxwatch_core.advice.probing.first_release import Seen, first_so, named_in
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import (
    Declarations,
    DeclarationsResult,
    NotDone,
    ReleasesResult,
    ResolveResult,
    SuiteResult,
    Turn,
)
from jaxwatch_core.protocol.tasks import (
    DeclarationsTask,
    ReleasesTask,
    ResolveTask,
    SelectionScope,
    SuiteTask,
    TestSelection,
)
from jaxwatch_core.replay.stored_results import CompletedTask
from jaxwatch_core.search.find_culprit import find_culprit
from jaxwatch_core.search.metrics import direction
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.spec import End, FindCulprit
from jaxwatch_core.search.state import SearchState


def end(choice):
    return End(revision=REVISION, wanted=ResolveRequest(now=NOW, choices={"lib": choice}))


SURVEY = FindBounds(recipe=RECIPE, now=NOW, bad=end("declared"), inquiry=AdviceSpec(title="row", bounds=True))


def play(
    think, question, releases, run, declared="", lock_for=lambda version, _: lock_of({"lib": version}), history=()
):
    def perform(task):
        match task:
            case ReleasesTask():
                return ReleasesResult(releases=tuple(Release(version=one, has_sdist=True) for one in releases))
            case DeclarationsTask():
                return DeclarationsResult(declarations=Declarations(bounds={"lib": declared}))
            case ResolveTask(wanted=wanted):
                words = {"floor": next(SpecifierSet(declared).filter(releases)), "latest": releases[-1]}
                choice = (wanted.choices | wanted.hold)["lib"]
                return ResolveResult(lock=lock_for(words.get(choice, choice), wanted))
            case SuiteTask():
                return run(task)
        return NotDone(status=Status.UNAVAILABLE)

    answers = []
    while True:
        findings, tasks = think(SearchState(question, answers, history))
        if not tasks:
            return findings
        answers += [CompletedTask(len(answers) + at, task, perform(task)) for at, task in enumerate(tasks)]


def bounds_of(fates, declared="", seconds=0, on_run=lambda fate, task: None, earlier=()):
    """Release n has the nth fate: it passes, fails, cannot be installed or imported, meets an error, or fails once."""
    results = {
        "+": PASS,
        "-": FAIL,
        "u": SuiteResult(status=Status.UNINSTALLABLE),
        "e": SuiteResult(status=Status.ERROR),
    }
    in_import = FAIL.failing[0].but(frames=(Frame(path="lib/__init__.py", line=1, function="<module>", package="lib"),))
    results["i"] = FAIL.but(report=FAIL.report.but(failures=(in_import,)))

    def run(task):
        fate = fates[int(task.environment.releases["lib"]) - 1]
        on_run(fate, task)
        result = (PASS if task.repeat else FAIL) if fate == "f" else results[fate]
        return result.but(report=result.report.but(seconds=seconds))

    releases = [str(at + 1) for at in range(len(fates))]
    history = [
        Probe(0, Candidate(REVISION, lock_of({"lib": releases[at]})), TestSelection(), results[fates[at]])
        for at in earlier
    ]
    (survey,) = play(find_bounds, SURVEY, releases, run, declared, history=history).learned.surveys
    return None if survey.problem else Bounds([survey], declared)


@pytest.mark.parametrize(
    ("fates", "declared", "requirement", "kinds"),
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
def test_bounds(fates, declared, requirement, kinds):
    bounds = bounds_of(fates, declared)
    assert (bounds.requirement, [one.kind for one in bounds.findings()]) == (requirement, [*kinds, "bounds"])


@pytest.mark.parametrize(
    ("fates", "tested", "remark"),
    [
        ("++u++", ">=1", ", as declared"),
        ("uu+++", ">=3", ". Releases below 3 are untested, and still let in"),
        ("u+++u", ">=2,<=4", ". Releases below 2 and above 4 are untested, and still let in"),
        ("++++i", ">=1,<=4", ". Releases above 4 are untested, and still let in. Failed in its own import: 5"),
    ],
)
def test_an_end_that_was_not_run_is_not_called_tested(fates, tested, remark):
    bounds = bounds_of(fates, ">=1")
    *_, summary = bounds.findings()
    assert (bounds.tested, bounds.requirement, bounds.is_a_change) == (tested, ">=1", False)
    assert summary.title == f"Tested bounds: lib{tested}{remark}"


@pytest.mark.parametrize(
    ("fates", "title"),
    [
        ("--+++", "The declared floor lib>=1 fails: the true floor is 3"),
        ("-u+++", "The declared floor lib>=1 fails: the lowest release that was seen to pass is 3"),
        ("u-+++", "The declared floor lib>=1 lets in 2, which fails: the true floor is 3"),
        ("uuuuu", "No tested bounds for lib: no release that lib>=1 lets in was seen to pass"),
    ],
)
def test_a_floor_is_said_to_fail_or_to_be_the_true_one_only_if_it_ran(fates, title):
    assert next(bounds_of(fates, ">=1").findings()).title == title


@pytest.mark.parametrize(
    ("declared", "titles"),
    [("", []), (">=1,<4", []), (">=1,<3", ["The cap binary<3 can go: it keeps out lib 3, which passes"])],
)
def test_a_cap_on_a_package_that_moves_with_it_holds_it_back(declared, titles):
    assert [one.title for one in bounds_of("+++-", ">=1").held_back_by("binary", declared)] == titles


def test_a_release_that_cannot_be_imported_is_not_said_to_be_ruled_out():
    *_, summary = bounds_of("ui+++", ">=1").findings()
    assert summary.details[2:4] == (
        "Of those, this Python or the suite's requirements rule out: 1.",
        "Of those, these fail in their own import, which sets no bound: 2.",
    )


def test_a_floor_that_keeps_nothing_out_is_not_written():
    assert [bounds_of(fates, "").is_a_change for fates in ("+++", "-++", "++-")] == [False, True, True]
    assert [one.title for one in bounds_of("+++", "").findings()] == ["Tested bounds: lib>=1, so it needs no floor"]


def test_a_companion_that_broke_is_not_blamed_on_the_package_and_costs_few_probes():
    def lock_for(version, wanted):
        return lock_of({"lib": version, "helper": wanted.prefer.get("helper", "2" if int(version) > 5 else "1")})

    def run(task):
        versions = task.environment.releases
        return FAIL if versions["helper"] == "2" or int(versions["lib"]) > 50 else PASS

    findings = play(find_bounds, SURVEY, [str(at + 1) for at in range(64)], run, ">=1", lock_for)
    assert Bounds(findings.learned.surveys, ">=1").requirement == ">=1,<51"
    assert findings.executions < 25
    assert all(probe.label.startswith("lib ") for probe in findings.probes)


def test_a_culprit_that_is_known_saves_the_halving_and_is_not_believed():
    def survey(last_good, claimed):
        only = TestSelection(tests=(TEST,), breadth=SelectionScope.TESTS)
        history = [
            Probe(0, Candidate(REVISION, lock_of({"lib": str(version)})), only, result)
            for version, result in ((claimed, PASS), (claimed + 1, FAIL))
        ]

        def run(task):
            return FAIL if int(task.environment.releases["lib"]) > last_good else PASS

        findings = play(find_bounds, SURVEY, [str(at + 1) for at in range(64)], run, ">=1", history=history)
        return Bounds(findings.learned.surveys, ">=1").requirement, findings.executions

    assert survey(last_good=11, claimed=11) == (">=1,<12", 8)
    assert survey(last_good=11, claimed=40)[0] == ">=1,<12"


@pytest.mark.parametrize("length", [2, 4, 6, 1000])
@pytest.mark.parametrize("start", [1, 2])
def test_an_outage_that_fails_every_test_sets_no_cap(start, length):
    runs = count()

    def run(task):
        return FAIL if start <= next(runs) < start + length else PASS

    (survey,) = play(find_bounds, SURVEY, [str(at + 1) for at in range(8)], run, ">=1").learned.surveys
    assert "something else is at fault" in survey.problem or Bounds([survey], ">=1").requirement == ">=1"


def test_a_fault_of_ours_sets_no_bound():
    assert bounds_of("+++ee") is None


@settings(max_examples=40)
@given(st.text("+-uf", min_size=1, max_size=14))
def test_every_release_that_is_allowed_passed_or_is_said_not_to_have_run(fates):
    bounds = bounds_of(fates)
    *_, summary = bounds.findings()
    allowed = SpecifierSet(bounds.requirement or "<0").filter(str(at + 1) for at in range(len(fates)))
    assert all(fates[int(one) - 1] in "+f" or one in summary.not_run for one in allowed)
    tested = list(SpecifierSet(bounds.tested or "<0").filter(str(at + 1) for at in range(len(fates))))
    passed = {tried.version for tried in bounds.surveys[0].tried if tried.passes}
    assert {*tested[:1], *tested[-1:]} <= passed and set(tested) - passed == set(bounds.inferred)


@pytest.mark.parametrize(
    ("fates", "ends"),
    [("nnnyyy", (2, 3)), ("yynnnnnnyy", (7, 8)), ("nnn?yy", (2, 4)), ("yyy", (-1, 0)), ("?" * 60 + "yyy", (-1, 60))],
)
def test_the_first_release_is_sought_back_from_the_newest(fates, ends):
    asked = []

    def ask(position):
        asked.append(position)
        return None if fates[position] == "?" else Seen(fates[position] == "y", 0, "")

    assert first_so(range(len(fates)), ask, ()) == ends and len(asked) < 9


@pytest.mark.parametrize(
    ("said", "most_asked"), [("as of v1.12.", 2), ("in 1.20, and goes in 9.0", 12), ("in 1.3", 12)]
)
def test_the_release_that_a_warning_names_is_tried_first_and_not_believed(said, most_asked):
    versions, asked = [f"1.{minor}" for minor in range(30)], []

    def ask(version):
        asked.append(version)
        return Seen(versions.index(version) >= 12, 0, "")

    assert first_so(versions, ask, named_in(f"It is deprecated {said}", versions)) == (11, 12)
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

    releases = [str(at + 1) for at in range(len(costs))]
    question = FindCulprit(recipe=RECIPE, now=NOW, good=end("1"), bad=end(releases[-1]), depth="release")
    return [one.first_bad for one in play(find_culprit, question, releases, run).culprits]


def test_a_slowdown_is_pinned_through_noise():
    assert [slowdowns_in([1] * 5 + [1.3] * 7, seed, 0.05) for seed in range(8)] == [["6"]] * 8


def test_two_steps_are_two_culprits_and_a_slope_is_none():
    assert slowdowns_in([1, 1, 1.4, 1.4, 2, 2], 0, 0.01) == ["3", "5"]
    assert slowdowns_in([1.03**step for step in range(12)], 0, 0.005) == []


def test_noise_alone_names_no_culprit():
    assert [found for seed in range(100) if (found := slowdowns_in([1] * 8, seed, 0.2))] == []


@pytest.mark.parametrize(
    ("way", "names"),
    [
        (1, "benchmark_seconds step_time compileTime latency_p99 peak_bytes duration_ms wall_s"),
        (-1, "tokens_per_second steps/s throughput TFLOPS mfu examples_per_sec"),
        (0, "seed loss accuracy devices timestamp start_time"),
    ],
)
def test_a_metrics_name_says_which_way_is_worse(way, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), way)


@pytest.mark.parametrize("earlier", [(), range(3, 9)])
def test_a_slow_suite_is_not_run_whole_on_each_release_that_cannot_be_imported(earlier):
    fates, runs = "-" + "i" * 12 + "+++", []
    quick = bounds_of(fates, ">=1")
    slow = bounds_of(fates, ">=1", 60, lambda fate, task: runs.append((fate, task.only.breadth)), earlier)
    assert (slow.surveys[0].unimportable, slow.requirement) == (quick.surveys[0].unimportable, quick.requirement)
    assert (runs.count(("i", SelectionScope.TESTS)), runs.count(("i", SelectionScope.SUITE))) == (12, 0)
