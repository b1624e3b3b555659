"""A revoked token loses at once what it already had open. Revocations come as from another process, with no wake-up."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from jaxwatch_service.http.api import stream_routes
from jaxwatch_service.queue import revocation
from jaxwatch_service.store import tokens
from jaxwatch_service.store.database import Database
from support.fixtures.service import MATRIX
from support.served import Served, passing_result
from support.servers.databases import BOTH, empty_database
from support.service_harness import PRIVATE, ServiceHarness
from support.workspace import eventually

SOON = 5  # seconds, on a busy machine; each request below asks to be held for 60 or more


@pytest.fixture(params=BOTH)
def harness(request, tmp_path):
    with empty_database(request.param, tmp_path) as url:
        harness = ServiceHarness(url, MATRIX)
        with closing(harness.database):
            yield harness


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def revoke(harness, name):
    with closing(Database(harness.database.url.render_as_string(False))) as database, database.writing() as session:
        tokens.revoke_tokens(session, name)
        return revocation.take_back_jobs(session)


def test_streams_and_long_polls_end_with_their_token_or_their_cookie(harness):
    run, other = harness.start(), harness.new_token("other")
    paths = (f"/runs/{run}/events", "/jobs/1/log/events", f"/runs/{run}?wait=60&for_end=true")
    with ThreadPoolExecutor(12) as pool, harness.served(PRIVATE) as url:

        def cookie(token):
            return {
                "Cookie": httpx.post(f"{url}/api/v1/session", headers=bearer(token)).headers["set-cookie"].split(";")[0]
            }

        def hold(headers):
            return [pool.submit(httpx.get, f"{url}/api/v1{path}", headers=headers, timeout=90) for path in paths]

        leaving = cookie(other)
        ending = [hold(headers) for headers in (bearer(harness.token), cookie(harness.token), leaving)]
        going_on = hold(bearer(other))
        eventually(lambda: len(harness.service.runs_changed._listeners) == 12)
        revoke(harness, "maintainer")
        httpx.delete(f"{url}/api/v1/session", headers=leaving)
        for requests in ending:
            events, log, poll = (request.result(SOON) for request in requests)
            assert events.status_code == 200
            assert log.status_code == 200
            assert poll.status_code == 401
            assert "event: end" not in events.text + log.text
        assert not any(request.done() for request in going_on)


def test_an_export_is_broken_off(monkeypatch):
    monkeypatch.setattr(stream_routes, "POLL_SECONDS", 0)
    answers = iter([True, True, False])
    assert list(stream_routes._while_allowed("abcd", lambda: next(answers))) == ["a", "b"]


@pytest.mark.parametrize("a_job_comes", [False, True])
def test_a_waiting_worker_is_refused_and_takes_no_job(harness, a_job_comes):
    token = harness.new_token("box", "worker")
    with ThreadPoolExecutor() as pool, harness.served() as url:
        worker_info = {"id": "box", "name": "box", "wait": 60}
        claim = pool.submit(httpx.post, f"{url}/api/v1/claims", json=worker_info, headers=bearer(token), timeout=90)
        eventually(lambda: harness.api("/workers"))
        revoke(harness, "box")
        if a_job_comes:
            harness.start()
        assert claim.result(SOON).status_code == 401
    assert [job["state"] for job in harness.api("/jobs")] == (["queued"] if a_job_comes else [])


def test_only_a_revoked_workers_jobs_are_taken_back_and_its_results_are_refused(harness):
    def claim(name):
        # The service says which token a worker has, whatever the worker claims.
        worker_info = {"id": name, "name": name, "token_id": 1}
        return harness.local.post(
            "/api/v1/claims", json=worker_info, headers=bearer(harness.new_token(name, "worker"))
        ).json()

    def report(lease):
        path = f"/api/v1/attempts/{lease['attempt']}/complete"
        return harness.local.post(
            path, json={"result": passing_result(lease)}, headers=bearer(lease["token"])
        ).status_code

    harness.start()
    harness.start()
    lost, kept = claim("stolen"), claim("sound")
    assert revoke(harness, "stolen") == 1
    assert report(lost) == 409
    assert report(kept) == 204
    job = harness.api(f"/jobs/{lost['job']}")
    assert job["state"] == "queued"
    assert job["attempts"][0]["reason"] == "The token of the worker stolen was revoked."


@pytest.mark.slow
def test_a_real_worker_stops_its_tests_and_exits(jaxwatch):
    started = jaxwatch.folder / "started"
    jaxwatch.write(
        {"app/test_a.py": f"import time\ndef test_a():\n    open({str(started)!r}, 'w')\n    time.sleep(600)\n"}
    )
    jaxwatch.matrix("")
    served = Served(jaxwatch)
    worker = served.start_worker("-j1", JAXWATCH_TOKEN=jaxwatch("token", "create", "box", "--worker").out.strip())
    served.start_run("app")
    eventually(started.exists, 120)
    assert "Took back 1 running job" in jaxwatch("token", "revoke", "box").out
    revoked = time.monotonic()
    done = jaxwatch.finish(worker)
    assert done.code == 2
    assert "revoked" in done.err
    assert time.monotonic() - revoked < 20
    assert [job["kind"] for job in served.get("/queue")] == ["test"]
