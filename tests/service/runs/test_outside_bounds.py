"""A cell outside the project's own bounds is shown and fails no run, and something inside them is always tested."""

from xml.etree.ElementTree import fromstring

import pytest
from sqlalchemy import select

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Status, exit_code
from jaxwatch_core.views.runs import deciding_cells
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.http.api.run_routes import read_run
from jaxwatch_service.runs.lifecycle import stop_run
from jaxwatch_service.store.tables import OutboxRow, RunRow
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, report


def matrix(jax="latest", more=""):
    keys = "source: 'https://git.example.invalid/o/app', github: {issues: true}"
    return f"projects: {{app: {{{keys}, matrix: {{packages: {{jax: {jax}}}}}, {more}}}}}"


@pytest.fixture
def app(new_harness):
    harness = new_harness(matrix())
    harness.latest["jax"] = "0.6.2"
    return harness


def require(harness, requirement):
    harness.requires = (requirement,)
    harness.revision = Revision(content=requirement, commit=requirement.encode().hex().ljust(40, "0")[:40])


def run(harness, **request):
    view = read_run(harness.service, harness.run(**request))
    announce_causes(harness.service)
    return view


def cells(view):
    return [(cell.choices["jax"], cell.status, cell.bounds_remark) for cell in view.cells]


def code(view):
    return exit_code(cell.status for cell in deciding_cells([view]))


def health(harness):
    return harness.api("/overview")["projects"][0]


def issue(harness):
    with harness.database.reading() as session:
        return session.scalars(select(OutboxRow.wanted).filter_by(kind="issue")).one()


def test_a_capped_latest_is_shown_and_its_stand_in_decides(app):
    require(app, "jax>=0.4,<0.6.0")
    view = run(app)
    assert cells(view) == [("latest", "failed", "outside jax<0.6.0"), ("declared", "passed", "stand-in")]
    assert (code(view), view.culprits, view.searches) == (0, (), ())
    assert view.statuses == {"passed": 1, "outside_bounds": 1}
    project = health(app)
    assert (project["health"], project["statuses"], project["open_regressions"]) == ("passing", view.statuses, 0)
    assert project["jax"] == {
        "0.5.3": "passing",
        "declared": "passing",
        "0.6.2": "outside_bounds",
        "latest": "outside_bounds",
    }
    assert "passing" in app.get("/badges/app.svg").text
    assert "outside bounds" in app.get("/badges/app.svg", jax="latest").text
    assert all("outside jax<0.6.0" in app.page(path) for path in (f"/runs/{view.id}", "/projects/app"))
    assert all("1 outside bounds" in app.page(path) for path in ("/", "/runs"))
    junit = fromstring(app.get(f"/api/v1/runs/{view.id}/junit").text)
    assert [(suite.get("failures"), suite.get("skipped")) for suite in junit] == [("0", "1"), ("0", "0")]
    assert junit.find("*/*/skipped").get("message").startswith("outside jax<0.6.0: AttributeError")


@pytest.mark.parametrize("jax", ["latest", "0.6.1", "[0.6.0, 0.6.1]", "[0.4.0, 0.6.1]"])
def test_with_no_cell_inside_the_bounds_a_broken_project_is_not_green(app, jax):
    app.configure(matrix(jax))
    require(app, "jax>=0.5,<0.6.0")
    app.suite = lambda task, lock: report([STEADY], [GONE])
    view = run(app, bisect=False)
    assert [cell for cell in cells(view) if "outside" not in cell[2]] == [("declared", "failed", "stand-in")]
    assert (code(view), health(app)["health"]) == (1, "failing")


def test_only_latest_gets_a_stand_in_beside_a_cell_that_is_inside(app):
    require(app, "jax>=0.5,!=0.5.1,<0.6.0")
    app.configure(matrix("[0.4.0, 0.5.0, 0.5.1]"))
    app.suite = lambda task, lock: report([FRAGILE]) if lock.releases["jax"] == "0.5.0" else report([STEADY], [GONE])
    view = run(app)
    assert cells(view) == [
        ("0.4.0", "failed", "outside jax>=0.5"),
        ("0.5.0", "passed", ""),
        ("0.5.1", "failed", "outside jax!=0.5.1"),
    ]
    assert code(view) == 0
    app.configure(matrix("[0.5.0, latest]"))
    view = run(app, bisect=False)
    assert (cells(view)[-1], code(view)) == (("declared", "failed", "stand-in"), 1)
    app.configure(matrix("[declared, latest]"))
    assert len(run(app, bisect=False).cells) == 2


def test_a_stand_in_is_sharded_and_runs_every_test_though_its_cell_was_retried(app):
    app.configure(matrix(more="shards: 2"))
    require(app, "jax<0.6.0")
    tasks = []

    def slow_suite(task, lock):
        tasks.append((lock.releases["jax"], task.shard, task.only.tests))
        result = broken_by_jax(task, lock)
        return result.but(report=result.report.but(seconds=100))

    app.suite = slow_suite
    run(app)
    assert ("0.6.2", 0, (FRAGILE,)) in tasks
    assert sorted(task for task in tasks if task[0] == "0.5.3") == [("0.5.3", 0, ()), ("0.5.3", 1, ())]


def test_a_run_that_is_stopped_before_its_stand_in_is_not_green(app):
    require(app, "jax<0.6.0")
    id = app.start()
    app.work(jobs=3)  # the source, the cell and its retry
    with app.database.writing() as session:
        stop_run(session, session.get_one(RunRow, id), Status.CANCELLED, "Stopped.")
    view = read_run(app.service, id)
    assert [cell.status for cell in view.cells] == ["failed", "cancelled"]
    assert (code(view), health(app)["health"]) == (3, "incomplete")


def test_a_pin_that_was_asked_for_counts_and_is_not_told_of_the_cap(app):
    require(app, "jax<0.6.0")
    view = run(app, pins={"jax": ("0.5.0", "0.6.2")})
    assert (cells(view), code(view)) == ([("0.5.0", "passed", ""), ("0.6.2", "failed", "")], 1)
    (culprit,) = view.culprits
    assert (culprit.first_bad, culprit.pin) == ("0.6.0", None)
    assert "Kept out by the project's own jax<0.6.0" in app.page(f"/runs/{view.id}")


def test_a_bound_that_lets_in_other_bad_releases_still_gets_the_cap_advised(app):
    require(app, "jax!=0.6.0")
    app.configure(matrix("[0.5.0, latest]"))
    assert [culprit.pin for culprit in run(app).culprits] == ["jax<0.6.0"]


def test_the_advised_cap_caps_the_regression_until_it_can_go(app):
    app.break_it()
    announce_causes(app.service)
    assert "Pin: `jax<0.6.0`" in issue(app)["body"]

    require(app, "jax<0.6.0")
    view = run(app)
    (capped,) = view.capped
    assert capped.summary.startswith(
        "The project now requires jax<0.6.0, and gets jax 0.5.3 instead of 0.6.0. Keep the cap: jax 0.6.2 fails"
    )
    assert (code(view), view.culprits, health(app)["health"]) == (0, (), "passing")
    assert issue(app)["state"] == "open"
    assert issue(app)["body"].startswith("**Capped.**")
    assert "Pin" not in issue(app)["body"]

    by_hand = run(app, pins={"jax": ("latest",)})
    assert (code(by_hand), [culprit.pin for culprit in by_hand.culprits]) == (1, [None])
    assert [regression["state"] for regression in app.api("/regressions")] == ["capped"]

    require(app, "jax")
    assert code(run(app)) == 1
    assert [regression["state"] for regression in app.api("/regressions")] == ["open"]

    require(app, "jax<0.6.0")
    app.latest["jax"], app.suite = "0.6.3", lambda task, lock: report([STEADY, FRAGILE])
    run(app)
    assert "The cap can go: jax 0.6.3 passes" in issue(app)["body"]
    require(app, "jax")
    assert run(app).fixed
    assert issue(app)["state"] == "closed"


def test_a_raised_floor_caps_the_regression_of_the_cell_that_it_drops(app):
    app.configure(matrix("[0.4.0, 0.5.0]"))
    run(app)
    require(app, "jax>=0.4")
    app.suite = lambda task, lock: report([STEADY], [GONE]) if lock.releases["jax"] == "0.4.0" else report([FRAGILE])
    assert code(run(app, bisect=False)) == 1
    require(app, "jax>=0.5")
    view = run(app, bisect=False)
    assert view.capped[0].summary.startswith("The project now requires jax>=0.5, which keeps the cell out.")
    assert (code(view), health(app)["health"]) == (0, "passing")
