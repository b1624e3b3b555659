"""An outage of the index or of git delays work, and loses none."""

import signal
import threading
from contextlib import closing

import pytest
from sqlalchemy import update

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone, SuiteResult
from jaxwatch_core.protocol.worker import WorkerInfo
from jaxwatch_service.background import triggers
from jaxwatch_service.clusters import loop
from jaxwatch_service.clusters.base import ClusterError
from jaxwatch_service.queries import fleet_views
from jaxwatch_service.queue import launches, next_job
from jaxwatch_service.runs import lifecycle
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import AttemptRow, CursorRow, JobRow, RunRow
from support.fakes.github import FakeGitHub
from support.queue_harness import CHIPS, FAIL, PASS, QueueHarness
from support.served import Served
from support.servers.databases import BOTH, empty_database
from support.service_harness import ServiceHarness
from support.workspace import BAD, GOOD, USES_LIB, eventually, releases_blamed

OUTAGE = NotDone(status=Status.ERROR, reason="The index answered 503.", transient=True)
PATIENT = {"JAXWATCH_OUTAGE_SECONDS": "600"}


@pytest.fixture(params=BOTH)
def queue_harness(request, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxwatch_core.scheduling.backoff._FIRST_PAUSE_SECONDS", 60)
    with empty_database(request.param, tmp_path) as url, closing(Database(url)) as database:
        database.migrate()
        yield QueueHarness(database)


def let_pass(queue_harness, seconds):
    queue_harness.run_maintenance(
        update(JobRow).values(queued=JobRow.queued - seconds),
        update(AttemptRow).values(finished=AttemptRow.finished - seconds),
    )


def waiting(queue_harness, **which):
    return queue_harness.do(lambda session: fleet_views.waiting_jobs(session, queue_harness.service, None, 9, **which))


def test_a_paused_job_says_why_and_holds_up_no_other_of_its_lane(queue_harness):
    run = queue_harness.start("many", pins={"lib": ["1", "2"]})
    paused = queue_harness.claim()
    queue_harness.complete(paused, OUTAGE)
    (job,) = waiting(queue_harness, run=run, only_paused=True)
    assert job.id == paused.job
    assert "Next try in 60 s" in job.reason
    assert job.reason.endswith(OUTAGE.reason)
    assert waiting(queue_harness, run=run + 1) == []
    queue_harness.complete(queue_harness.claim())
    assert queue_harness.claim() is None
    assert queue_harness.do(next_job.worth_waking, queue_harness.service, {"w"}) == set()
    let_pass(queue_harness, 60)
    queue_harness.complete(queue_harness.claim())
    assert [cell.status for cell in queue_harness.view(run).cells] == ["passed", "passed"]


def test_an_outage_that_outlasts_the_patience_is_an_error(queue_harness):
    run = queue_harness.start("one")
    while lease := queue_harness.claim():
        queue_harness.complete(lease, OUTAGE)
        let_pass(queue_harness, 60)
    (cell,) = queue_harness.view(run).cells
    assert cell.status == "error"
    assert cell.reason == OUTAGE.reason
    assert cell.attempts == 11


def test_a_second_outage_gets_its_own_patience_and_a_stopped_worker_ends_nothing(queue_harness):
    run = queue_harness.start("one")
    stopped = SuiteResult(status=Status.CANCELLED)
    for result in (*[OUTAGE] * 10, FAIL, *[OUTAGE] * 9, stopped, PASS):
        queue_harness.complete(queue_harness.claim(), result)
        let_pass(queue_harness, 60)
    assert queue_harness.view(run).cells[0].status == "flaky"


def test_a_paused_job_can_be_cancelled(queue_harness):
    run = queue_harness.start("one")
    queue_harness.complete(queue_harness.claim(), OUTAGE)
    queue_harness.do(lambda session: lifecycle.stop_run(session, session.get_one(RunRow, run), Status.CANCELLED, ""))
    let_pass(queue_harness, 60)
    assert queue_harness.claim() is None
    assert queue_harness.view(run).cells[0].status == "cancelled"


def test_no_worker_is_launched_for_a_job_until_its_pause_is_over(queue_harness):
    queue_harness.start("tpu", pins={"lib": ["1"]})
    for _ in range(4):
        request = queue_harness.do(launches.request_next_launch, queue_harness.service, queue_harness.launcher)
        launch = queue_harness.do(launches.launch_id_for, request.token)
        worker_info = WorkerInfo(id=request.name, name=request.name, devices=CHIPS)
        queue_harness.complete(
            queue_harness.do(launches.claim_launched_job, queue_harness.service, launch, worker_info), OUTAGE
        )
        assert "Next try" in waiting(queue_harness)[0].reason
        queue_harness.do(
            launches.review_launch,
            queue_harness.launcher,
            queue_harness.do(launches.open_launches, queue_harness.launcher)[request.name],
            {},
        )
        assert queue_harness.do(launches.request_next_launch, queue_harness.service, queue_harness.launcher) is None
        let_pass(queue_harness, 60)


def test_a_schedule_that_falls_due_in_an_outage_runs_after_it(tmp_path, index):
    index.add("jax", "0.6.0")
    harness = ServiceHarness(f"sqlite:///{tmp_path}/db", None)
    harness.configure(
        "projects: {app: {source: app, schedule: '0 0 1 1 *', matrix: {packages: {jax: last 3}}}}", index.url
    )
    with closing(harness.database):
        triggers.start_scheduled_runs(harness.service)
        with harness.database.writing() as session:
            session.execute(update(CursorRow).values(at=0))
        for is_down, expected in ((True, []), (False, ["schedule"]), (False, ["schedule"])):
            index.is_down = is_down
            triggers.start_scheduled_runs(harness.service)
            assert [run["trigger"] for run in harness.api("/runs")] == expected


@pytest.mark.slow
def test_a_push_that_comes_in_an_outage_runs_after_it(jaxwatch, index):
    index.add("jax", "0.6.0")
    with closing(FakeGitHub(jaxwatch.folder / "hosted")) as github:
        github.git.commit("Start")
        jaxwatch.matrix(f"source: {github.clone_url}\nmatrix: {{packages: {{jax: last 3}}}}")
        served = Served(jaxwatch, **github.variables(True))
        github.hook, index.is_down = f"{served.url}/webhooks/github", True
        github.announce_push()
        eventually(lambda: "was not handled" in jaxwatch.log_of(served.process))
        index.is_down = False
        assert [run["trigger"] for run in eventually(lambda: served.get("/runs"))] == ["push"]


@pytest.mark.slow
def test_a_command_waits_out_outages_of_its_plan_its_cells_and_its_search(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, GOOD, BAD])
    jaxwatch.write({"app/test_app.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, last 1]}}")
    index.is_down = True
    run = jaxwatch.start("run", "--json", "--jobs", "1", **PATIENT)

    def says(text, since=0):
        eventually(lambda: text in jaxwatch.log_of(run)[since:], 120)

    says("Planning is waiting out an outage")
    for cue in ("Run 1: app", "failed"):
        index.is_down = False
        says(cue)
        index.is_down = True
        says("is waiting out an outage", since=len(jaxwatch.log_of(run)))
    index.is_down = False
    done = jaxwatch.finish(run)
    assert [cell["status"] for cell in done.json["cells"]] == ["passed", "failed"]
    assert releases_blamed(done.json) == [("lib", "1.2", "1.3")]


@pytest.mark.slow
def test_a_source_that_is_out_of_reach_is_waited_for_until_ctrl_c_and_a_missing_one_is_not(jaxwatch):
    jaxwatch.matrix(f"source: http://127.0.0.1:{jaxwatch.free_port()}/app.git")
    run = jaxwatch.start("run", "--json", **PATIENT)
    eventually(lambda: "Job 1 of app is waiting out an outage" in jaxwatch.log_of(run))
    run.send_signal(signal.SIGINT)
    done = jaxwatch.finish(run)
    assert done.code == 130
    assert done.json["cells"][0]["status"] == "cancelled"

    jaxwatch.matrix(f"source: {jaxwatch.index.url}/app.git")
    done = jaxwatch.run(**PATIENT)
    assert done.code == 3
    assert "outage" not in done.err


def test_a_cluster_that_is_out_of_reach_costs_a_job_one_launch(queue_harness, monkeypatch):
    class Cluster:
        """It answers one listing, fails the next five calls, and is then back."""

        calls = 0

        def answer(self):
            self.calls += 1
            if 1 < self.calls <= 6:
                raise ClusterError("Unable to contact the controller")

        def list_launches(self):
            self.answer()
            return {}

        def submit(self, request):
            self.answer()
            queue_harness.service.closing.set()

    monkeypatch.setattr(loop, "_TICK_SECONDS", 0)
    monkeypatch.setattr(loop, "_AFTER_A_FAILURE_SECONDS", 0)
    queue_harness.start("tpu", pins={"lib": ["1"]})
    deadline = threading.Timer(10, queue_harness.service.closing.set)
    deadline.start()
    loop.launch_until_closed(queue_harness.service, queue_harness.launcher, Cluster())
    deadline.cancel()
    assert [job.reason for job in waiting(queue_harness)] == ["Starting on cloud: submitted"]
