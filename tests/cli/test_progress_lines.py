"""What a log shows while a run goes on, and what is said of a run that was stopped."""

from jaxwatch_cli.output.console import Hints
from jaxwatch_cli.output.history import show_overview
from jaxwatch_cli.output.progress_lines import ProgressLines
from jaxwatch_cli.output.report import search_report_of
from jaxwatch_core.protocol import worker
from jaxwatch_core.views.runs import RunSummary, RunView
from jaxwatch_service.queue import job_queue


def beat(harness, lease, **progress):
    heartbeat = worker.Heartbeat(phase="testing", progress=worker.AttemptProgress(**progress))
    with harness.database.writing() as session:
        attempt = job_queue.authenticate_attempt(session, lease.attempt, lease.token)
        job_queue.renew_lease(session, harness.service, attempt, heartbeat)


def read(harness, run):
    return RunView.model_validate(harness.api(f"/runs/{run}"))


def start_search(harness):
    ends = {"good": {"pins": {"jax": "0.4.0"}}, "bad": {"pins": {"jax": "0.6.3"}}}
    return harness.post("/searches", project="app", **ends)["id"]


def test_versions_come_at_once_and_a_long_job_is_never_silent_for_a_minute(new_harness, capsys):
    harness, now = new_harness(), [0]
    lines = ProgressLines(lambda: now[0])
    run = harness.start()
    harness.work(jobs=1)
    beat(harness, harness.claim(), versions={"jax": "0.5.3"}, tests=worker.TestTally(total=40, done=12, failed=1))

    def printed_at(seconds):
        now[0] = seconds
        lines.show([read(harness, run)])
        return capsys.readouterr().err

    assert ": jax 0.5.3\n" in printed_at(1)
    assert printed_at(2) == ""
    for seconds in (60, 120):
        standing = printed_at(seconds)
        assert "0 of 1 cell done" in standing and "testing, 12 of 40 tests done, 1 failed" in standing


def test_a_stopped_search_keeps_its_range_and_timings_and_history_gives_each_verdict(new_harness, capsys):
    harness = new_harness()
    run = start_search(harness)
    while (lease := harness.claim()).task.kind != "test" or not read(harness, run).searches[0].bisecting:
        harness.complete(lease)
    beat(harness, lease, timing="after turn 2 of 6, seconds: 3.00× the reference (1 → 3)")
    ProgressLines().show([read(harness, run)])
    assert "3.00× the reference" in capsys.readouterr().err
    harness.post(f"/runs/{run}/cancel", 200)
    stage, narrowed, unfinished = search_report_of(read(harness, run)).so_far
    assert "searching" in stage and "3.00× the reference" in unfinished
    assert "between jax 0." in narrowed and "not yet proved" in narrowed

    start_search(harness)
    harness.work()
    show_overview([RunSummary.model_validate(summary) for summary in harness.api("/runs")], [], [], Hints(None, None))
    _, found, cancelled, *_ = capsys.readouterr().out.splitlines()
    assert found.endswith("search: found jax 0.5.3 → 0.6.0") and cancelled.endswith("search: cancelled")
