"""Health, causes and badges: never a false green, and never the wrong culprit."""

from prometheus_client.parser import text_string_to_metric_families

from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.tasks import Result
from support.service_harness import FRAGILE, GONE, GUILTY_COMMIT, SHAS, STEADY, broken_by_jax, has_the_change, report

TWO_RELEASES = "projects: {app: {source: app, matrix: {packages: {jax: [0.5.0, 0.6.2]}}}}"
TWO_PROJECTS = """
projects:
  app: {source: app, matrix: {packages: {jax: latest}}}
  lib: {source: lib, matrix: {python: [3.11, 3.12], packages: {jax: latest}}}
"""


def health(stage, name="app"):
    return stage.api(f"/projects/{name}")["projects"][0]["health"]


def badge(stage, **query):
    return stage.get("/badges/app.svg", **query).text.partition("<title>")[2].partition("</title>")[0]


def always_passes(task, lock):
    return report([STEADY, FRAGILE])


def test_an_empty_installation_says_what_to_do(new_stage):
    bare, configured = new_stage(matrix=None), new_stage()
    assert "jaxwatch init" in bare.page("/")
    assert "jaxwatch worker --server" in bare.page("/workers")
    assert "jaxwatch run" in configured.page("/")
    assert "jaxwatch init" not in configured.page("/")
    assert "No cells have run" in configured.page("/projects/app")
    assert badge(configured) == "app: never run"


def test_one_cause_in_two_projects_is_one_card(new_stage):
    stage = new_stage(TWO_PROJECTS, depth="commit")
    stage.break_it("app")
    stage.break_it("lib")
    (cause,) = stage.api("/overview")["causes"]
    assert cause["commit"]["sha"] == SHAS[GUILTY_COMMIT]
    assert [(one["project"], one["cells"], one["pin"]) for one in cause["affected"]] == [
        ("app", 1, "jax<0.6.0"),
        ("lib", 2, "jax<0.6.0"),
    ]
    assert "jax 0.5.3 → 0.6.0 broke 2 projects" in stage.page("/")


def test_a_commit_proven_for_one_project_is_not_pinned_on_another(new_stage):
    stage = new_stage(TWO_PROJECTS, depth="commit")
    stage.break_it("app")
    stage.latest["jax"] = "0.5.0"
    stage.run("lib")
    stage.latest["jax"] = "0.6.2"
    stage.run("lib", depth="release")
    named = {cause["affected"][0]["project"]: bool(cause["commit"]) for cause in stage.api("/overview")["causes"]}
    assert named == {"app": True, "lib": False}


def test_a_search_shows_its_progress_and_then_its_culprit_until_the_fix(stage):
    stage.run()
    stage.latest["jax"] = "0.6.2"
    stage.start()
    stage.work(jobs=4)
    (cause,) = stage.api("/overview")["causes"]
    assert cause["change"] is None and cause["searches"][0]["verdict"] is None
    assert "Looking for the cause" in stage.page("/")
    stage.work()
    assert "jax 0.6.0 broke app" in stage.page("/regressions/1")
    assert "last good" in stage.page("/regressions/1")
    stage.suite = always_passes
    stage.run()
    assert stage.api("/overview")["causes"] == []
    assert "Everything passes" in stage.page("/")
    assert "Passes again in run 3" in stage.page("/regressions/1")


def test_a_test_that_the_culprit_does_not_explain_keeps_a_card_of_its_own(new_stage):
    stage = new_stage()
    other = "tests/test_c.py::test_other"
    stage.suite = lambda task, lock: report([STEADY, FRAGILE, other])
    stage.run()
    stage.suite = lambda task, lock: report([STEADY], [GONE, GONE.but(test=other)])
    stage.latest["jax"] = "0.6.2"
    stage.start()
    stage.work(jobs=3)
    # From here on, in the probes, the other test never fails.
    stage.suite = lambda task, lock: report([STEADY, FRAGILE, other], [GONE] * has_the_change(lock))
    stage.work()
    assert stage.api("/regressions/1")["unexplained"] == [other]
    assert "2 tests broke in app" in stage.page("/regressions/1")
    causes = stage.api("/overview")["causes"]
    assert [(cause["kind"], cause["affected"][0]["tests"]) for cause in causes] == [("package", 1), (None, 1)]


def test_a_later_partial_run_does_not_hide_a_cell_that_always_failed(stage):
    stage.configure(TWO_RELEASES)
    stage.suite = lambda task, lock: report([STEADY, FRAGILE]) if has_the_change(lock) else report([STEADY], [GONE])
    stage.run(bisect=False)
    stage.run(pins={"jax": ["0.6.2"]})
    assert health(stage) == "failing"
    assert [badge(stage, jax=one) for one in ("0.5.0", "0.6.2", "0.7.0")] == [
        "jax 0.5.0: failing",
        "jax 0.6.2: passing",
        "jax 0.7.0: never run",
    ]
    stage.configure(TWO_RELEASES.replace("0.5.0, ", ""))
    stage.run()
    assert health(stage) == "passing"


def test_many_pushes_do_not_push_out_the_nightly_cells(new_stage, monkeypatch):
    monkeypatch.setattr("jaxwatch_service.queries.project_views._RUNS_CONSULTED", 3)
    stage = new_stage("projects: {app: {source: app, suites: {quick: {}, slow: {triggers: [schedule]}}}}")
    stage.suite = lambda task, lock: report([STEADY], [GONE] * (task.recipe.suite == "slow"))
    stage.run(trigger="schedule", bisect=False)
    for _ in range(4):
        stage.run(trigger="push")
    assert stage.api("/projects/app")["projects"][0]["statuses"] == {"passed": 1, "failed": 1}


def test_cancelling_or_starting_a_run_does_not_change_what_is_known(new_stage):
    stage = new_stage()
    stage.suite = lambda task, lock: report([STEADY], [GONE])
    stage.run(bisect=False)
    run = stage.start()
    assert health(stage) == "failing"
    stage.post(f"/runs/{run}/cancel", 200)
    assert health(stage) == "failing"


def test_what_could_not_be_tested_is_neither_green_nor_red(new_stage):
    stage = new_stage(TWO_RELEASES)
    unavailable = Result(status=Status.UNAVAILABLE, reason="No such Python.")
    stage.suite = lambda task, lock: unavailable if has_the_change(lock) else broken_by_jax(task, lock)
    stage.start()
    stage.work(jobs=2)
    assert health(stage) == "running"
    stage.work()
    assert badge(stage) == "app: incomplete"
    assert "but 1 project is not passing" in stage.page("/")


def test_a_branch_and_a_cell_that_may_fail_leave_the_project_green(new_stage):
    stage = new_stage(
        "projects: {app: {source: app, matrix: {packages: {jax: 0.5.0}, include: [{jax: 0.6.2, allow_failure: true}]}}}"
    )
    stage.run()
    stage.suite = lambda task, lock: report([STEADY], [Failure(test=FRAGILE, kind="KeyError", message="oops")])
    stage.run(ref="feature", bisect=False)
    assert [badge(stage), badge(stage, jax="0.6.2"), badge(stage, ref="feature")] == [
        "app: passing",
        "jax 0.6.2: failing",
        "app: failing",
    ]
    assert [one["allowed"] for cause in stage.api("/overview")["causes"] for one in cause["affected"]] == [True]


def test_old_results_are_stale_and_a_schedule_says_how_soon(new_stage):
    stage = new_stage('projects: {app: {source: app, schedule: "0 3 * * *"}, lib: {source: lib}}')
    stage.run("app")
    stage.run("lib")
    assert [health(stage, "app"), health(stage, "lib")] == ["passing", "passing"]
    stage.age(days=3)
    assert [health(stage, "app"), health(stage, "lib")] == ["stale", "passing"]
    stage.age(days=5)
    stage.run("lib", python=["3.13"])  # another cell is no news of the first
    assert health(stage, "lib") == "stale"


def test_metrics(stage):
    stage.break_it()
    stage.start()
    families = text_string_to_metric_families(stage.get("/metrics").text)
    values = {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}
    assert values["jaxwatch_project_health", "app", "failing"] == 1
    assert values["jaxwatch_project_health", "app", "passing"] == 0
    assert values["jaxwatch_open_regressions", "app"] == 1
    assert values["jaxwatch_jobs", "queued"] == values["jaxwatch_running_runs",] == 1
    assert values["jaxwatch_slots", "free"] == 1


def test_an_error_that_is_only_named_like_a_slowdown_broke_the_project(new_stage):
    stage = new_stage()
    failure = GONE.but(kind="SlowdownError")
    stage.suite = lambda task, lock: report([STEADY], [failure]) if has_the_change(lock) else report([STEADY, FRAGILE])
    stage.break_it()
    assert "jax 0.5.3 → 0.6.0 broke app" in stage.page("/")
