"""A partial run has only some tests, and nothing takes it for a whole one."""

from jaxwatch_core.protocol.tasks import SuitePart
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, report

TWO_CELLS = "projects: {app: {source: app, matrix: {packages: {jax: [0.5.0, latest]}}}}"


def run_failed(harness, **request):
    """Starts a run through the API, does its jobs, and returns it."""
    run = harness.post("/runs", project="app", failed=True, **request)["id"]
    harness.work()
    return harness.api(f"/runs/{run}")


def health(harness, **query):
    return harness.api("/overview", project="app", **query)["projects"][0]["health"]


def test_a_green_partial_run_changes_no_health_regression_or_baseline(new_harness):
    harness = new_harness(TWO_CELLS)
    harness.post("/runs", 409, project="app", failed=True)
    harness.break_it()
    tasks = []
    harness.suite = lambda task, lock: tasks.append(task) or report([FRAGILE])
    run = run_failed(harness)
    assert [task.part for task in tasks] == [SuitePart(tests=(FRAGILE,))]
    assert [(cell["choices"]["jax"], cell["status"], cell["partial"]) for cell in run["cells"]] == [
        ("latest", "passed", True)
    ]
    assert run["partial"] and not run["fixed"] and run["advice"] is None
    assert "partial: only some tests ran" in harness.page(f"/runs/{run['id']}")
    assert health(harness) == "failing"
    assert "passing" not in harness.get("/badges/app.svg", ref=run["ref"]).text
    assert len(harness.api("/regressions", state="open")) == 1
    harness.post("/runs", 409, project="app", failed=True)

    harness.suite = broken_by_jax
    harness.run()
    (failure, *_) = (entry for entry in harness.api("/history", test=FRAGILE) if entry["outcome"] == "failed")
    assert failure["last_pass"] not in (None, *run["cells"][0]["jobs"])


def test_a_red_partial_run_is_not_retried_and_opens_nothing(harness):
    harness.run()
    harness.service.owner = "a command"
    harness.suite = lambda task, lock: report([], [GONE])
    run = harness.api(f"/runs/{harness.run(pytest=['-k', 'fragile'])}")
    assert [(cell["status"], cell["attempts"]) for cell in run["cells"]] == [("failed", 1)]
    assert not run["searches"] and not harness.api("/regressions")
    assert health(harness) == "passing"


def test_failed_finds_the_cells_of_a_pinned_run_and_then_those_of_the_matrix(harness):
    harness.break_it()
    harness.run(pins={"jax": ["0.6.1"]}, bisect=False)
    harness.suite = lambda task, lock: report([FRAGILE])
    assert [run_failed(harness)["cells"][0]["choices"]["jax"] for _ in range(2)] == ["0.6.1", "latest"]


def test_a_cancelled_run_does_not_hide_a_failure(harness):
    harness.break_it()
    harness.post(f"/runs/{harness.start()}/cancel", 200)
    assert run_failed(harness)["cells"][0]["status"] == "failed"


def test_a_server_takes_no_arguments_for_pytest_and_no_partial_search(harness):
    assert "takes no arguments" in harness.post("/runs", 403, project="app", pytest=["-p", "x"])["error"]["message"]
    harness.post("/runs", 403, project="app", pytest=["-k", "x"], failed=True)
    harness.post("/searches", 400, project="app", failed=True)
    harness.post("/runs", 400, project="app", failed=True, advise=True)
    harness.service.owner = "a command"
    of_a_command = harness.run(pytest=["-k", "x"])
    harness.service.owner = ""
    harness.post(f"/runs/{of_a_command}/rerun", 403)


def test_a_cancelled_cell_that_is_in_no_matrix_leaves_the_project_passing(harness):
    harness.suite = lambda task, lock: report([STEADY])
    harness.run()
    harness.post(f"/runs/{harness.start(pins={'jax': ['0.4.0']})}/cancel", 200)
    assert health(harness) == "passing"
