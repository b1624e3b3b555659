"""Health, causes and badges: never a false green, and never the wrong culprit."""

from prometheus_client.parser import text_string_to_metric_families

from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.results import SuiteResult
from support.service_harness import FRAGILE, GONE, GUILTY_COMMIT, SHAS, STEADY, broken_by_jax, has_the_change, report

TWO_RELEASES = "projects: {app: {source: app, matrix: {packages: {jax: [0.5.0, 0.6.2]}}}}"
TWO_PROJECTS = """
projects:
  app: {source: app, matrix: {packages: {jax: latest}}}
  lib: {source: lib, matrix: {python: [3.11, 3.12], packages: {jax: latest}}}
"""


def health(harness, name="app"):
    return harness.api(f"/projects/{name}")["projects"][0]["health"]


def badge(harness, **query):
    return harness.get("/badges/app.svg", **query).text.partition("<title>")[2].partition("</title>")[0]


def always_passes(task, lock):
    return report([STEADY, FRAGILE])


def test_an_empty_installation_says_what_to_do(new_harness):
    bare, configured = new_harness(matrix=None), new_harness()
    assert "jaxwatch init" in bare.page("/")
    assert "jaxwatch worker --server" in bare.page("/workers")
    assert "jaxwatch run" in configured.page("/")
    assert "jaxwatch init" not in configured.page("/")
    assert "No cells have run" in configured.page("/projects/app")
    assert badge(configured) == "app: never run"


def test_one_cause_in_two_projects_is_one_card(new_harness):
    harness = new_harness(TWO_PROJECTS, depth="commit")
    harness.break_it("app")
    harness.break_it("lib")
    (cause,) = harness.api("/overview")["causes"]
    assert cause["commit"]["sha"] == SHAS[GUILTY_COMMIT]
    assert [(affected["project"], affected["cells"], affected["pin"]) for affected in cause["affected"]] == [
        ("app", 1, "jax<0.6.0"),
        ("lib", 2, "jax<0.6.0"),
    ]
    assert "jax 0.5.3 → 0.6.0 broke 2 projects" in harness.page("/")


def test_a_commit_proven_for_one_project_is_not_pinned_on_another(new_harness):
    harness = new_harness(TWO_PROJECTS, depth="commit")
    harness.break_it("app")
    harness.latest["jax"] = "0.5.0"
    harness.run("lib")
    harness.latest["jax"] = "0.6.2"
    harness.run("lib", depth="release")
    named = {cause["affected"][0]["project"]: bool(cause["commit"]) for cause in harness.api("/overview")["causes"]}
    assert named == {"app": True, "lib": False}


def test_a_search_shows_its_progress_and_then_its_culprit_until_the_fix(harness):
    harness.run()
    harness.latest["jax"] = "0.6.2"
    harness.start()
    harness.work(jobs=4)
    (cause,) = harness.api("/overview")["causes"]
    assert cause["change"] is None
    assert cause["searches"][0]["verdict"] is None
    assert "Looking for the cause" in harness.page("/")
    harness.work()
    assert "jax 0.6.0 broke app" in harness.page("/regressions/1")
    assert "last good" in harness.page("/regressions/1")
    harness.suite = always_passes
    harness.run()
    assert harness.api("/overview")["causes"] == []
    assert "Everything passes" in harness.page("/")
    assert "Passes again in run 3" in harness.page("/regressions/1")


def test_a_test_that_the_culprit_does_not_explain_keeps_a_card_of_its_own(new_harness):
    harness = new_harness()
    other = "tests/test_c.py::test_other"
    harness.suite = lambda task, lock: report([STEADY, FRAGILE, other])
    harness.run()
    harness.suite = lambda task, lock: report([STEADY], [GONE, GONE.but(test=other)])
    harness.latest["jax"] = "0.6.2"
    harness.start()
    harness.work(jobs=3)
    # From here on, in the probes, the other test never fails.
    harness.suite = lambda task, lock: report([STEADY, FRAGILE, other], [GONE] if has_the_change(lock) else [])
    harness.work()
    assert harness.api("/regressions/1")["unexplained"] == [other]
    assert "2 tests broke in app" in harness.page("/regressions/1")
    causes = harness.api("/overview")["causes"]
    assert [(cause["kind"], cause["affected"][0]["tests"]) for cause in causes] == [("package", 1), (None, 1)]


def test_a_later_partial_run_does_not_hide_a_cell_that_always_failed(harness):
    harness.configure(TWO_RELEASES)
    harness.suite = lambda task, lock: report([STEADY, FRAGILE]) if has_the_change(lock) else report([STEADY], [GONE])
    harness.run(bisect=False)
    harness.run(pins={"jax": ["0.6.2"]})
    assert health(harness) == "failing"
    assert [badge(harness, jax=version) for version in ("0.5.0", "0.6.2", "0.7.0")] == [
        "jax 0.5.0: failing",
        "jax 0.6.2: passing",
        "jax 0.7.0: never run",
    ]
    harness.configure(TWO_RELEASES.replace("0.5.0, ", ""))
    harness.run()
    assert health(harness) == "passing"


def test_many_pushes_do_not_push_out_the_nightly_cells(new_harness, monkeypatch):
    monkeypatch.setattr("jaxwatch_service.queries.project_views._RUNS_CONSULTED", 3)
    harness = new_harness("projects: {app: {source: app, suites: {quick: {}, slow: {triggers: [schedule]}}}}")
    harness.suite = lambda task, lock: report([STEADY], [GONE] if task.recipe.suite == "slow" else [])
    harness.run(trigger="schedule", bisect=False)
    for _ in range(4):
        harness.run(trigger="push")
    assert harness.api("/projects/app")["projects"][0]["statuses"] == {"passed": 1, "failed": 1}


def test_cancelling_or_starting_a_run_does_not_change_what_is_known(new_harness):
    harness = new_harness()
    harness.suite = lambda task, lock: report([STEADY], [GONE])
    harness.run(bisect=False)
    run = harness.start()
    assert health(harness) == "failing"
    harness.post(f"/runs/{run}/cancel", 200)
    assert health(harness) == "failing"


def test_what_could_not_be_tested_is_neither_green_nor_red(new_harness):
    harness = new_harness(TWO_RELEASES)
    unavailable = SuiteResult(status=Status.UNAVAILABLE, reason="No such Python.")
    harness.suite = lambda task, lock: unavailable if has_the_change(lock) else broken_by_jax(task, lock)
    harness.start()
    harness.work(jobs=2)
    assert health(harness) == "running"
    harness.work()
    assert badge(harness) == "app: incomplete"
    assert "but 1 project is not passing" in harness.page("/")


def test_a_branch_and_a_cell_that_may_fail_leave_the_project_green(new_harness):
    harness = new_harness(
        "projects: {app: {source: app, matrix: {packages: {jax: 0.5.0}, include: [{jax: 0.6.2, allow_failure: true}]}}}"
    )
    harness.run()
    harness.suite = lambda task, lock: report([STEADY], [Failure(test=FRAGILE, kind="KeyError", message="oops")])
    harness.run(ref="feature", bisect=False)
    assert badge(harness) == "app: passing"
    assert badge(harness, jax="0.6.2") == "jax 0.6.2: failing"
    assert badge(harness, ref="feature") == "app: failing"
    assert [affected["allowed"] for cause in harness.api("/overview")["causes"] for affected in cause["affected"]] == [
        True
    ]


def test_old_results_are_stale_and_a_schedule_says_how_soon(new_harness):
    harness = new_harness('projects: {app: {source: app, schedule: "0 3 * * *"}, lib: {source: lib}}')
    harness.run("app")
    harness.run("lib")
    assert health(harness, "app") == "passing"
    assert health(harness, "lib") == "passing"
    harness.age(days=3)
    assert health(harness, "app") == "stale"
    assert health(harness, "lib") == "passing"
    harness.age(days=5)
    harness.run("lib", python=["3.13"])  # another cell is no news of the first
    assert health(harness, "lib") == "stale"


def test_metrics(harness):
    harness.break_it()
    harness.start()
    families = text_string_to_metric_families(harness.get("/metrics").text)
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value for family in families for sample in family.samples
    }
    assert values["jaxwatch_project_health", "app", "failing"] == 1
    assert values["jaxwatch_project_health", "app", "passing"] == 0
    assert values["jaxwatch_open_regressions", "app"] == 1
    assert values["jaxwatch_jobs", "queued"] == 1
    assert values["jaxwatch_running_runs",] == 1
    assert values["jaxwatch_slots", "free"] == 1


def test_an_error_that_is_only_named_like_a_slowdown_broke_the_project(new_harness):
    harness = new_harness()
    failure = GONE.but(kind="SlowdownError")
    harness.suite = lambda task, lock: (
        report([STEADY], [failure]) if has_the_change(lock) else report([STEADY, FRAGILE])
    )
    harness.break_it()
    assert "jax 0.5.3 → 0.6.0 broke app" in harness.page("/")
