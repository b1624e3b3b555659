"""The grid, the timeline, one test's history, and two runs compared."""

import pytest

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Failure, Status
from support.service_harness import FRAGILE, GONE, STEADY, report

GRID = """
projects:
  app:
    source: https://git.example.invalid/app.git
    matrix: {python: [3.11, 3.12], packages: {jax: [0.5.0, 0.6.2], flax: [0.10.0, 0.9.0]}}
"""
IMPORT_ERROR = Failure(test="tests/test_b.py", kind="ImportError", message="cannot import name 'core'")


def statuses(panel):
    return [[cells[0]["status"] if cells else None for cells in row] for row in panel["cells"]]


def outcomes(timeline):
    return {row["test"]: [spot["outcome"] if spot else None for spot in row["spots"]] for row in timeline["rows"]}


def run_with(harness, result, **request):
    harness.suite = lambda task, lock: result
    return harness.run(bisect=False, **request)


def test_the_grid_takes_any_two_axes_and_filters(new_harness):
    harness = new_harness(GRID)
    harness.run(bisect=False)
    grid = harness.api("/projects/app/grid")
    assert grid["x"] == "jax"
    assert grid["y"] == "flax"
    assert [panel["setting"]["python"] for panel in grid["panels"]] == ["3.11", "3.12"]
    assert grid["panels"][0]["rows"] == ["0.9.0", "0.10.0"]
    assert statuses(grid["panels"][0]) == [["passed", "failed"], ["passed", "failed"]]
    turned = harness.api("/projects/app/grid", x="python", y="jax", python="3.12", problems=True)
    assert [(panel["setting"]["flax"], statuses(panel)) for panel in turned["panels"]] == [
        ("0.9.0", [["failed"]]),
        ("0.10.0", [["failed"]]),
    ]
    assert "Did you mean 'flax'" in harness.api("/projects/app/grid", 400, x="flux")["error"]["message"]
    assert f"https://git.example.invalid/app/commit/{'a' * 40}" in harness.page("/runs/1").links


def test_the_timeline_marks_releases_and_pages_through_runs_and_tests(harness, monkeypatch):
    harness.run()
    harness.latest["flax"] = "0.10.0"
    harness.run()
    harness.latest["jax"] = "0.6.2"
    harness.run(bisect=False)
    timeline = harness.api("/projects/app/timeline")
    assert outcomes(timeline) == {FRAGILE: ["failed", "passed", "passed"]}
    assert [[list(change.values()) for change in run["releases"]] for run in timeline["runs"]] == [
        [["jax", "0.5.3", "0.6.2"]],
        [["flax", "0.9.0", "0.10.0"]],
        [],
    ]
    assert "Changed upstream releases" in harness.page("/projects/app")
    assert list(outcomes(harness.api("/projects/app/timeline", tests="all", q="STEADY"))) == [STEADY]
    assert outcomes(harness.api("/projects/app/timeline", tests="all", q="%")) == {}
    monkeypatch.setattr("jaxwatch_service.queries.timelines.RUNS", 2)
    monkeypatch.setattr("jaxwatch_service.queries.timelines.TESTS", 1)
    first = harness.api("/projects/app/timeline", tests="all")
    assert outcomes(first) == {STEADY: ["passed", "passed"]}
    rest = harness.api("/projects/app/timeline", tests="all", after=first["further"], before=first["older"])
    assert outcomes(rest) == {FRAGILE: ["passed"]}
    assert rest["older"] is None
    assert rest["further"] is None


def test_a_test_that_was_kept_from_running_never_shows_as_passed(harness):
    run_with(harness, report([STEADY, FRAGILE]))
    run_with(harness, report([STEADY], [IMPORT_ERROR]))
    run_with(harness, report(failed=[Failure(test="(suite)", kind="ImportError", message="in conftest.py")]))
    wrong = report([STEADY, FRAGILE], [Failure(test="(suite)", kind="WrongEnvironment", message="jax 0.1")])
    run_with(harness, wrong.but(report=wrong.report.but(wrong_environment=True)))
    found = outcomes(harness.api("/projects/app/timeline", tests="all"))
    assert found[FRAGILE] == found["tests/test_b.py"] == [None, "failed", "failed", "passed"]
    assert found[STEADY] == [None, "failed", "passed", "passed"]
    results = harness.api("/projects/app/test", id=FRAGILE)["results"]
    assert [entry["error"] for entry in results] == ["ImportError: in conftest.py", IMPORT_ERROR.headline, ""]


def test_a_pass_beside_a_crash_is_only_partly_run(new_harness):
    harness = new_harness("projects: {app: {source: app, matrix: {python: [3.11, 3.12]}}}")
    crashed = report(failed=[GONE.but(test=STEADY, kind="Crash")]).but(status=Status.CRASHED)
    harness.suite = lambda task, lock: crashed if task.recipe.python == "3.12" else report([STEADY, FRAGILE])
    harness.run(bisect=False)
    (row,) = harness.api("/projects/app/timeline", tests="all", q="fragile")["rows"]
    assert row["spots"][0]["outcomes"] == {"passed": 1}
    assert row["spots"][0]["missed"] == 1
    assert "1 passed, 1 did not reach this test" in harness.get("/projects/app", tests="all").text


def test_flake_rate_and_duration(harness):
    for seconds in (1, 2, 90):
        run_with(harness, report([STEADY, FRAGILE], seconds=seconds))
    run_with(harness, report([STEADY], flaky=[GONE], seconds=2))
    run_with(harness, report([STEADY], skipped=[FRAGILE]))
    harness.latest["jax"] = "0.6.2"
    run_with(harness, report([STEADY], [GONE], seconds=500))
    view = harness.api("/projects/app/test", id=FRAGILE)
    assert view["executions"] == 5
    assert view["failures"] == 1
    assert view["flake_rate"] == 0.25
    assert view["median_seconds"] == pytest.approx(2, rel=0.04)
    assert [entry["seconds"] for entry in view["results"]] == pytest.approx([500, 0.25, 2, 90, 2, 1], rel=0.04)
    assert view["results"][0]["changes"] == [{"package": "jax", "before": "0.5.3", "after": "0.6.2"}]
    assert "Flake rate25%" in harness.page("/projects/app/test", id=FRAGILE)
    harness.api("/projects/app/test", 404, id="tests/test_a.py::test_unheard_of")


def test_two_runs_compared(harness):
    mended, dropped, added, stuck = (f"tests/test_c.py::test_{number}" for number in range(4))
    blocked = "tests/test_b.py::test_blocked"
    base = run_with(harness, report([STEADY, dropped, blocked], [GONE.but(test=mended), GONE.but(test=stuck)]))
    harness.latest["flax"], harness.revision = "0.10.0", Revision(content="b" * 32)
    head = run_with(harness, report([STEADY, mended, added], [IMPORT_ERROR, GONE.but(test=stuck)]))
    (cell,) = harness.api("/comparison", base=base, head=head)["cells"]
    assert {shift: [change["test"] for change in tests] for shift, tests in cell["tests"].items()} == {
        "broke": ["tests/test_b.py", blocked],
        "fixed": [mended],
        "no_longer_run": [dropped],
        "new": [added],
        "still_failing": [stuck],
    }
    assert cell["changes"] == [{"package": "flax", "before": "0.9.0", "after": "0.10.0"}]
    assert "2 broke" in harness.page("/compare", base=base, head=head)
    assert "Every cell and test has the same result in both runs" in harness.page("/compare", base=head, head=head)


def test_a_bumped_pin_is_compared_with_the_pin_before_it(new_harness):
    harness = new_harness()
    base, head = (harness.run(pins={"jax": [version]}, bisect=False) for version in ("0.5.0", "0.6.2"))
    assert harness.api("/comparison", base=base, head=head)["counts"] == {"broke": 1}


def test_failures_are_grouped_by_signature_with_flaky_and_known_ones_apart(harness):
    many = [GONE.but(test=f"{FRAGILE}[{number}]") for number in range(250)]
    last = Failure(test="tests/test_z.py::test_last", kind="KeyError", message="'z'")
    run = run_with(harness, report([], [*many, last], flaky=[GONE.but(test=STEADY)], known=[GONE.but(test="t.py::k")]))
    groups = [(group["outcome"], group["test_count"]) for group in harness.api(f"/runs/{run}/failures")]
    assert groups == [("failed", 250), ("failed", 1), ("flaky", 1), ("known", 1)]
    assert "and 200 more" in harness.page(f"/runs/{run}")


def test_a_failure_is_set_against_its_last_pass_however_far_back(new_harness):
    harness = new_harness()
    harness.run()
    harness.latest["flax"] = "0.10.0"
    passing_job = harness.api(f"/runs/{harness.run()}")["cells"][0]["job"]
    harness.latest["jax"] = "0.6.2"
    harness.run(bisect=False)
    for runs in (1, 3):
        newest = harness.api("/projects/app/test", id=FRAGILE, runs=runs)["results"][0]
        assert newest["last_pass"] == passing_job
        assert [change["package"] for change in newest["changes"]] == ["jax"]
