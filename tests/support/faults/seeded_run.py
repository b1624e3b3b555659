"""Takes a run and its search through seeded faults, and checks what was recorded against the truth."""

import re
import time
from collections import Counter
from contextlib import suppress

import httpx
from sqlalchemy import select

from jaxwatch_core.model.results import Status
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import AttemptRow, JobRow, RegressionRow, SearchRow
from support.workspace import eventually

PATIENCE_SECONDS, LONGEST_GAP_SECONDS = 90, 3
NO_VERDICT = (Status.ERROR, Status.CANCELLED, Status.UNAVAILABLE)


def _has_ended(deployment, run):
    with suppress(httpx.HTTPError):
        return deployment.served.get(f"/runs/{run}", brief=True, wait=0.2, for_end=True)["state"] != "running"


def _check_attempt(deployment, session, attempt):
    """Checks that the attempt recorded no fault as a fact about the project."""
    result, where = load_result(session, attempt.result), f"attempt {attempt.id}"
    if result.status in NO_VERDICT:
        return
    if attempt.job.kind != "test":
        assert result.status is Status.PASSED, (where, result.status, result.reason)
        return
    assert result.lock, (where, result.status, result.reason)
    lib = result.lock.by_name["lib"]
    is_broken = deployment.is_broken(lib.commit or lib.version)
    expected = (Status.FAILED, ["AssertionError: assert 2 == 1"]) if is_broken else (Status.PASSED, [])
    assert (result.status, [failure.headline for failure in result.failing]) == expected, (
        where,
        result.reason,
        attempt.log,
    )


def check_records(deployment):
    """Checks that nothing in the store is stuck, lost, done twice or untrue."""
    with deployment.database.reading() as session:
        attempts, jobs = (session.scalars(select(table)).all() for table in (AttemptRow, JobRow))
        assert {job.state for job in jobs} == {"done"}, "a job is stuck"
        assert all(attempt.state != "running" for attempt in attempts), "an attempt is stuck"
        assert all(search.state != "running" for search in session.scalars(select(SearchRow))), "a search is stuck"
        taken = re.findall(r"/attempts/(\d+)/complete", " ".join(deployment.links["service"].acknowledged))
        assert set(map(int, taken)) <= {attempt.id for attempt in attempts if attempt.state == "done"}, (
            "a result was lost"
        )
        for attempt in attempts:
            _check_attempt(deployment, session, attempt)
        for job in jobs:
            assert not job.result.outline.transient, f"job {job.id} did not wait out a short outage"
            verdicts = [attempt for attempt in job.attempts if attempt.result.status not in NO_VERDICT]
            may_retry = job.cell_id and verdicts and verdicts[0].result.status == Status.FAILED
            assert len(verdicts) <= (2 if may_retry else 1), job.id
        assert max(Counter((job.run_id, job.cell_id, job.search_id, job.key) for job in jobs).values()) == 1
        assert len(session.scalars(select(RegressionRow).filter_by(state="open")).all()) <= 1


def check_report(deployment, run, is_calm):
    """Checks that the run reports nothing wrong. A calm run, which met no fault, must also name the guilty commit."""
    view = deployment.served.get(f"/runs/{run}")
    releases = ("lib", f"1.{deployment.first_bad - 1}", f"1.{deployment.first_bad}")
    for cell, truth in zip(view["cells"], ("passed", "failed"), strict=True):
        assert cell["status"] == truth or (cell["status"] == "error" and not is_calm), cell
    assert "A fault in jaxwatch" not in str(view), view
    assert all(search["verdict"] in ("found", "inconclusive") for search in view["searches"]), view["searches"]
    for culprit in view["culprits"]:
        assert (culprit["package"], culprit["last_good"], culprit["first_bad"]) == releases, culprit
        if culprit["commit"]:
            assert culprit["commit"]["sha"] == deployment.guilty_commit, culprit
        else:
            assert not is_calm, culprit
    assert len(view["culprits"]) == 1 or not is_calm, view["searches"]


def _finish(deployment, run, is_calm):
    eventually(lambda: _has_ended(deployment, run), PATIENCE_SECONDS)
    check_records(deployment)
    check_report(deployment, run, is_calm)


def _wait_before_the_next_fault(deployment, most_requests):
    requests, deadline = deployment.links["service"].requests, time.monotonic() + LONGEST_GAP_SECONDS
    due = len(requests) + deployment.random.randrange(most_requests)
    while len(requests) < due and time.monotonic() < deadline:
        time.sleep(0.005)
    time.sleep(deployment.random.random() ** 2 / 2)


def run_with_faults(deployment, faults, kinds=()):
    """Causes this many faults during runs, checks each run as it ends, and yields the name of each fault.

    Faults come a few of the worker's requests apart, and only while a run goes on. `kinds` keeps to the faults
    whose name holds any of these words.
    """
    known = {
        name: fault for name, fault in deployment.faults().items() if not kinds or any(word in name for word in kinds)
    }
    run = deployment.served.start_run("app", depth="commit")
    for done in range(faults):
        _wait_before_the_next_fault(deployment, 8 if done else 3)
        if _has_ended(deployment, run):
            _finish(deployment, run, is_calm=False)
            run = deployment.served.start_run("app", depth="commit", fresh=True)
        name = deployment.random.choice(sorted(known))
        yield name
        known[name]()
    _finish(deployment, run, is_calm=False)
    # The faults must have left nothing behind, in a cache or a conclusion, that keeps the next run from the answer.
    _finish(deployment, deployment.served.start_run("app", depth="commit"), is_calm=True)
