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
OURS = (Status.ERROR, Status.CANCELLED, Status.UNAVAILABLE)


def _has_ended(world, run):
    with suppress(httpx.HTTPError):
        return world.served.get(f"/runs/{run}", brief=True, wait=0.2, for_end=True)["state"] != "running"


def _check_attempt(world, session, attempt):
    """No fault may pass for a fact about the project."""
    result, where = load_result(session, attempt.result), f"attempt {attempt.id}"
    if result.status in OURS:
        return
    if attempt.job.kind != "test":
        assert result.status is Status.PASSED, (where, result.status, result.reason)
        return
    assert result.lock, (where, result.status, result.reason)
    lib = result.lock.by_name["lib"]
    is_broken = world.is_broken(lib.commit or lib.version)
    expected = (Status.FAILED, ["AssertionError: assert 2 == 1"]) if is_broken else (Status.PASSED, [])
    assert (result.status, [one.headline for one in result.failing]) == expected, (where, result.reason, attempt.log)


def check_records(world):
    with world.database.reading() as session:
        attempts, jobs = (session.scalars(select(table)).all() for table in (AttemptRow, JobRow))
        assert {job.state for job in jobs} == {"done"}, "a job is stuck"
        assert all(attempt.state != "running" for attempt in attempts), "an attempt is stuck"
        assert all(one.state != "running" for one in session.scalars(select(SearchRow))), "a search is stuck"
        taken = re.findall(r"/attempts/(\d+)/complete", " ".join(world.links["service"].acknowledged))
        assert set(map(int, taken)) <= {one.id for one in attempts if one.state == "done"}, "a result was lost"
        for attempt in attempts:
            _check_attempt(world, session, attempt)
        for job in jobs:
            assert not job.result.outline.transient, f"job {job.id} did not wait out a short outage"
            told = [one for one in job.attempts if one.result.status not in OURS]
            assert len(told) <= 1 + bool(job.cell_id and told and told[0].result.status == Status.FAILED), job.id
        assert max(Counter((job.run_id, job.cell_id, job.search_id, job.key) for job in jobs).values()) == 1
        assert len(session.scalars(select(RegressionRow).filter_by(state="open")).all()) <= 1


def check_report(world, run, is_calm):
    view = world.served.get(f"/runs/{run}")
    releases = ("lib", f"1.{world.first_bad - 1}", f"1.{world.first_bad}")
    for cell, truth in zip(view["cells"], ("passed", "failed"), strict=True):
        assert cell["status"] == truth or (cell["status"] == "error" and not is_calm), cell
    assert "A fault in jaxwatch" not in str(view), view
    assert all(search["verdict"] in ("found", "inconclusive") for search in view["searches"]), view["searches"]
    for culprit in view["culprits"]:
        assert (culprit["package"], culprit["last_good"], culprit["first_bad"]) == releases, culprit
        assert culprit["commit"]["sha"] == world.guilty_commit if culprit["commit"] else not is_calm, culprit
    assert len(view["culprits"]) == 1 or not is_calm, view["searches"]


def _finish(world, run, is_calm):
    eventually(lambda: _has_ended(world, run), PATIENCE_SECONDS)
    check_records(world)
    check_report(world, run, is_calm)


def _wait_for_the_next_point(world, most_requests):
    requests, deadline = world.links["service"].requests, time.monotonic() + LONGEST_GAP_SECONDS
    due = len(requests) + world.random.randrange(most_requests)
    while len(requests) < due and time.monotonic() < deadline:
        time.sleep(0.005)
    time.sleep(world.random.random() ** 2 / 2)


def run_with_faults(world, faults, kinds=()):
    """Yields each fault as it is done. They come a few of the worker's requests apart, and only while a run goes on."""
    known = {name: one for name, one in world.faults().items() if not kinds or any(word in name for word in kinds)}
    run = world.served.start_run("app", depth="commit")
    for done in range(faults):
        _wait_for_the_next_point(world, 8 if done else 3)
        if _has_ended(world, run):
            _finish(world, run, is_calm=False)
            run = world.served.start_run("app", depth="commit", fresh=True)
        yield (name := world.random.choice(sorted(known)))
        known[name]()
    _finish(world, run, is_calm=False)
    # The faults must have left nothing behind, in a cache or a conclusion, that keeps the next run from the answer.
    _finish(world, world.served.start_run("app", depth="commit"), is_calm=True)
