"""A run goes fetch, plan, test: what it stores and shows at each step, and that it never passes for lack of cells."""

import threading
import zlib
from dataclasses import replace

import pytest
from sqlalchemy import text, update

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.worker import Completion
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.background import planner, reconciler
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import opening, planning
from jaxwatch_service.store.tables import CellRow, RunRow
from support.service_harness import advance

TWO_SUITES = "projects: {app: {source: app, suites: {a: {}, b: {}}}}"
LAST_TWO = "projects: {app: {source: app, matrix: {packages: {jax: last 2}}}}"
ENDS = {"project": "app", "good": {"pins": {"jax": "0.5.0"}}, "bad": {"pins": {"jax": "0.6.2"}}}


def cells(harness, run, key="suite"):
    return [cell[key] for cell in harness.api(f"/runs/{run}")["cells"]]


def job_kinds(harness):
    return sorted(job["kind"] for job in harness.api("/jobs"))


def fetch_source(harness, result=None):
    """Ends the source job, and lets only the reconciler act on it."""
    lease = harness.claim()
    completion = Completion(result=result or harness.perform(lease.task))
    with harness.database.writing() as session:
        job_queue.finish_attempt(
            session, job_queue.authenticate_attempt(session, lease.attempt, lease.token), completion
        )
    reconciler.advance_runs(harness.service)


def replace_stored_config(harness, run, matrix):
    """Gives a run another configuration than the one that its cells were expected from."""
    usual = harness.service.config
    harness.configure(matrix)
    project, harness.service.config = harness.service.project_configs["app"], usual
    with harness.database.writing() as session:
        row = session.get_one(RunRow, run)
        row.plan_inputs = row.plan_inputs.but(project=project)


def test_expected_cells_show_at_once_and_get_jobs_only_from_the_plan(harness):
    harness.configure(TWO_SUITES)
    answer = harness.post("/runs", project="app")
    assert [cell["phase"] for cell in answer["cells"]] == ["waiting", "waiting"]
    assert answer["statuses"] == {"running": 2}

    fetch_source(harness)
    assert harness.api("/runs/1")["revision"]["commit"] == harness.revision.commit
    assert job_kinds(harness) == ["source"]

    planner.plan_runs(harness.service)
    planning.plan_run(harness.service, 1)  # as a second replica might
    assert len(job_kinds(harness)) == 3
    harness.work()
    assert cells(harness, 1, "id") == [cell["id"] for cell in answer["cells"]]
    assert cells(harness, 1, "status") == ["passed", "passed"]


def test_a_run_is_planned_from_its_stored_configuration_whatever_the_file_says_by_then(harness):
    harness.configure(TWO_SUITES)
    run = harness.start()
    harness.configure("projects: {unrelated: .}")
    harness.work()
    assert cells(harness, run) == ["a", "b"]
    assert cells(harness, run, "status") == ["passed", "passed"]


def test_the_plan_replaces_the_expected_cells(harness):
    harness.configure(TWO_SUITES)
    run = harness.start()
    replace_stored_config(harness, run, "projects: {app: {source: app, suites: {b: {pytest: new}, c: {}}}}")
    harness.work()
    assert cells(harness, run) == ["b", "c"]
    assert cells(harness, run, "status") == ["passed", "passed"]
    job_of_b = cells(harness, run, "job")[0]
    assert harness.api(f"/jobs/{job_of_b}")["task"]["recipe"]["pytest"] == "new"


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("matrix: {exclude: {accelerator: cpu}}", "has no cells to run at this revision"),
        ("matrix: {packages: {lib: 'git:main'}}", "Add lib's `repo` under `upstreams`"),
    ],
)
def test_a_run_that_cannot_be_planned_is_an_error_in_each_expected_cell(harness, keys, reason):
    harness.configure(TWO_SUITES)
    run = harness.start()
    replace_stored_config(harness, run, f"projects: {{app: {{source: app, {keys}}}}}")
    harness.work()
    assert reason in harness.api(f"/runs/{run}")["problem"]
    assert cells(harness, run, "status") == ["error", "error"]


def test_a_source_that_cannot_be_fetched_gives_its_status_to_the_expected_cells(harness):
    harness.configure(TWO_SUITES)
    run = harness.start()
    fetch_source(harness, NotDone(status=Status.UNAVAILABLE, reason="There is no such branch."))
    assert harness.api(f"/runs/{run}")["state"] == "finished"
    assert cells(harness, run, "status") == ["unavailable", "unavailable"]


@pytest.mark.parametrize("is_fetched", [False, True])
def test_a_run_that_is_cancelled_before_its_plan_shows_cancelled_cells_and_gets_no_jobs(harness, is_fetched):
    harness.configure(TWO_SUITES)
    run = harness.start()
    if is_fetched:
        fetch_source(harness)
    harness.post(f"/runs/{run}/cancel", 200)
    planning.plan_run(harness.service, run)  # as a planner that had already picked the run would
    assert cells(harness, run, "status") == ["cancelled", "cancelled"]
    assert job_kinds(harness) == ["source"]


def test_a_range_means_at_the_plan_what_it_meant_at_the_request(new_harness, index):
    harness = new_harness()
    for version in ("0.4.0", "0.5.0"):
        index.add("jax", version)
    harness.configure(LAST_TWO, index.url)
    run = harness.start()
    index.add("jax", "0.6.0")
    harness.work()
    assert cells(harness, run, "choices") == [{"jax": "0.4.0"}, {"jax": "0.5.0"}]


@pytest.mark.parametrize(("patience", "statuses"), [(600, ["passed"]), (0, ["error", "error"])])
def test_planning_waits_out_an_outage_for_as_long_as_a_job_would(new_harness, index, patience, statuses):
    harness = new_harness()
    index.add("jax", "0.5.0")
    harness.configure(TWO_SUITES, index.url)
    harness.service.policy = replace(harness.service.policy, outage_seconds=patience)
    run = harness.start()
    replace_stored_config(harness, run, LAST_TWO)
    index.is_down = True
    fetch_source(harness)
    planner.plan_runs(harness.service)
    index.is_down = False
    planner.plan_runs(harness.service)
    harness.work()
    assert cells(harness, run, "status") == statuses


def test_a_slow_index_holds_up_neither_the_reconciler_nor_the_store(new_harness, monkeypatch):
    harness = new_harness(TWO_SUITES)
    is_reading, may_answer = threading.Event(), threading.Event()

    def slow_listing(name):
        is_reading.set()
        may_answer.wait()
        return []

    monkeypatch.setattr(planning, "_listing", lambda indexes, credentials: slow_listing)
    slow, unfetchable = harness.start(), harness.start()
    replace_stored_config(harness, slow, LAST_TWO)
    fetch_source(harness)
    harness.service.wake_planner.clear()  # so that only this thread plans
    planner_thread = threading.Thread(target=planner.plan_runs, args=(harness.service,))
    planner_thread.start()
    try:
        assert is_reading.wait(60)
        fetch_source(harness, NotDone(status=Status.UNAVAILABLE, reason="There is no such branch."))
        assert harness.api(f"/runs/{unfetchable}")["state"] == "finished"
        assert harness.api(f"/runs/{slow}")["state"] == "running"
    finally:
        may_answer.set()
        planner_thread.join()


def test_a_run_stores_no_password(new_harness):
    harness = new_harness("""
index: https://me:hunter1@index.invalid/simple
upstreams: {lib: "https://me:hunter2@git.invalid/o/lib"}
projects:
  app:
    source: https://me:hunter3@git.invalid/o/app
    notify: https://hooks.invalid/hunter4
    requirements: ["extra @ https://me:hunter5@files.invalid/extra.whl"]
    suites: {a: {}, unselected: {setup: "curl -u me:hunter6 files.invalid"}}
""")
    harness.start(suites=["a"])
    with harness.database.reading() as session:
        stored = zlib.decompress(session.scalar(text("SELECT plan_inputs FROM runs")))
    assert b"files.invalid/extra.whl" in stored
    assert b"hunter" not in stored


def test_a_search_never_has_a_cell(harness):
    assert harness.post("/searches", **ENDS)["cells"] == []
    fetch_source(harness)
    assert harness.api("/runs/1")["state"] == "running"
    harness.work()
    assert harness.api("/runs/1")["culprits"][0]["first_bad"] == "0.6.0"


def test_runs_that_schema_0005_left_waiting_for_their_source_finish(harness):
    """Those have no stored configuration, and a search has a cell that stands for its suite."""
    run, search = harness.start(), harness.post("/searches", **ENDS)["id"]
    (cell,) = opening.preview_cells(harness.service, RunRequest(project="app")).cells
    with harness.database.writing() as session:
        session.execute(update(RunRow).values(plan_inputs=None))
        session.add(CellRow(run_id=search, key=cell.key, row=cell.row, cell=cell))
    advance(harness.service)
    harness.work()
    assert cells(harness, run, "status") == ["passed"]
    assert cells(harness, search) == []
    assert harness.api(f"/runs/{search}")["culprits"][0]["first_bad"] == "0.6.0"
