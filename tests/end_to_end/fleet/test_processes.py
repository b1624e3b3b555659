"""Servers, workers and commands as separate processes, started, shared and stopped."""

import os
import signal
import sqlite3
from contextlib import closing

import httpx
import pytest

from support.workspace import BAD, GOOD, USES_LIB, eventually, is_alive, releases_blamed


@pytest.fixture
def broken_by_a_release(jaxwatch, index):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD])
    jaxwatch.write({"app/test_lib.py": USES_LIB.partition("def test_other")[0]})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.3]}}")


def hanging_once(jaxwatch):
    """Returns a function that waits for the hanging test, and gives its process id."""
    mark = jaxwatch.folder / "pid"
    test = f"import os, pathlib, time\ndef test_hang():\n    mark = pathlib.Path({str(mark)!r})\n    if not mark.exists():\n        mark.write_text(str(os.getpid()))\n        time.sleep(600)\n"
    jaxwatch.write({"app/test_hang.py": test})
    jaxwatch.matrix("")
    return lambda: int(eventually(lambda: mark.exists() and mark.read_text()))


@pytest.mark.slow
def test_a_separate_worker_and_a_server_that_is_killed_mid_search(jaxwatch, broken_by_a_release):
    token = jaxwatch("token", "create", "me").out.strip()
    server, url = jaxwatch.serve("--no-workers", JAXWATCH_LEASE_SECONDS="3")
    jaxwatch.start("worker", "--server", url, JAXWATCH_TOKEN=jaxwatch("token", "create", "box", "--worker").out.strip())
    run = jaxwatch.start("run", "--json", JAXWATCH_SERVER=url, JAXWATCH_TOKEN=token)
    eventually(
        lambda: any(search["executions"] for search in httpx.get(f"{url}/api/v1/runs/1").json().get("searches", ()))
    )
    server.kill()
    server.wait()

    jaxwatch.serve("--no-workers", port=url.rpartition(":")[2], JAXWATCH_LEASE_SECONDS="3")
    done = jaxwatch.finish(run)
    assert done.code == 1
    assert releases_blamed(done.json) == [("lib", "1.1", "1.2")]
    assert "lib 1.1 → 1.2 broke app" in httpx.get(url).text
    assert len(jaxwatch("history", "test_value", "--json", JAXWATCH_SERVER=url).json["results"]) == 2


@pytest.mark.slow
def test_two_runs_at_once_on_one_home(jaxwatch, broken_by_a_release):
    both = [jaxwatch.start("run", "--json") for _ in range(2)]
    assert [releases_blamed(jaxwatch.finish(run).json) for run in both] == [[("lib", "1.1", "1.2")]] * 2
    stored = jaxwatch("history", "--json").json
    assert [run["state"] for run in stored["runs"]] == ["finished"] * 2
    assert len(stored["regressions"]) == 1


def test_ctrl_c_leaves_no_process_and_no_stuck_job(jaxwatch):
    hanging = hanging_once(jaxwatch)
    run = jaxwatch.start("run", "--json")
    pid = hanging()
    run.send_signal(signal.SIGINT)
    done = jaxwatch.finish(run)
    assert done.code == 130
    assert done.json["cells"][0]["status"] == "cancelled"
    assert not is_alive(pid)
    with closing(sqlite3.connect(jaxwatch.folder / ".jaxwatch/jaxwatch.db")) as database:
        assert database.execute("SELECT DISTINCT state FROM jobs").fetchall() == [("done",)]


def test_a_killed_worker_takes_its_tests_along_and_another_gets_the_job(jaxwatch):
    hanging = hanging_once(jaxwatch)
    _, url = jaxwatch.serve("--no-workers", JAXWATCH_LEASE_SECONDS="2")
    remote = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": jaxwatch("token", "create", "me").out.strip()}
    first = jaxwatch.start("worker", **remote)
    run = jaxwatch.start("run", "--json", **remote)
    pid = hanging()
    first.kill()
    eventually(lambda: not is_alive(pid))
    assert jaxwatch("worker", "--once", **remote).code == 0
    cell = jaxwatch.finish(run).json["cells"][0]
    assert cell["status"] == "passed"
    assert cell["attempts"] == 2


def test_who_may_do_what(jaxwatch, broken_by_a_release):
    def bearer(*arguments):
        return {"Authorization": f"Bearer {jaxwatch('token', 'create', *arguments).out.strip()}"}

    user, worker = bearer("me"), bearer("box", "--worker")
    _, url = jaxwatch.serve("--no-workers", JAXWATCH_PUBLIC="")

    def start(headers, **body):
        return httpx.post(f"{url}/api/v1/runs", json={"project": "app"} | body, headers=headers).status_code

    assert [start({}), start({"Authorization": "Bearer guess"}), start(worker), start(user)] == [401, 401, 403, 201]
    assert [start(user, project="other"), start(user, run="id"), start(user, ref="--upload-pack=id")] == [404, 422, 422]
    assert start(user, ref="x" * 2_000_000) == 413
    assert [httpx.get(f"{url}/api/v1/runs", headers=who).status_code for who in ({}, worker, user)] == [401, 403, 200]
    assert httpx.get(f"{url}/api/v1/runs", headers={"Host": "evil.example"}).status_code == 400
    assert "/api/v1/runs" in httpx.get(f"{url}/openapi.json").json()["paths"]
    assert jaxwatch("worker", "--server", url).code == 2
    jaxwatch("token", "revoke", "me")
    assert start(user) == 401


@pytest.mark.slow
def test_a_worker_finishes_its_job_on_sigterm_and_takes_no_other(jaxwatch):
    started, go = jaxwatch.folder / "started", jaxwatch.folder / "go"
    test = f"import os, time\ndef test_wait():\n    open({str(started)!r}, 'w')\n    while not os.path.exists({str(go)!r}): time.sleep(0.05)\n"
    jaxwatch.write({"app/test_wait.py": test})
    jaxwatch.matrix("suites: {first: {}, second: {}}")
    _, url = jaxwatch.serve("--no-workers")
    remote = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": jaxwatch("token", "create", "me").out.strip()}
    worker = jaxwatch.start("worker", "--jobs", "1", **remote)
    jaxwatch.start("run", **remote)
    eventually(started.exists)
    worker.terminate()
    eventually(lambda: httpx.get(f"{url}/api/v1/workers").json()[0]["state"] == "draining")
    go.touch()
    assert jaxwatch.finish(worker).code == 0
    assert [job["status"] for job in httpx.get(f"{url}/api/v1/jobs").json()] == [None, "passed", "passed"]


@pytest.mark.slow
def test_tests_that_are_signalled_along_with_their_worker_have_not_crashed(jaxwatch):
    """A cluster that takes its node back sends SIGTERM to every process of the job."""
    started = hanging_once(jaxwatch)
    _, url = jaxwatch.serve("--no-workers")
    remote = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": jaxwatch("token", "create", "me").out.strip()}
    worker = jaxwatch.start("worker", **remote)
    run = jaxwatch.start("run", "--json", **remote)
    test_process = started()
    worker.terminate()
    os.kill(test_process, signal.SIGTERM)
    assert jaxwatch.finish(worker).code == 0

    jaxwatch.start("worker", **remote)
    (cell,) = jaxwatch.finish(run).json["cells"]
    assert cell["status"] == "passed"  # a crash and then a pass would be flaky
