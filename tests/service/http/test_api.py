"""Paging, errors, the writes, the streams and the export."""

import json
import re
from pathlib import Path

import httpx
import pytest
from junitparser import JUnitXml

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, report

DOCS = Path(__file__).parents[3] / "docs"
THREE_CELLS = "projects: {app: {source: app, matrix: {packages: {jax: [0.4.0, 0.5.0, 0.6.2]}}}}"


def every_page(harness, path):
    found = []
    while path:
        response = harness.get(path)
        found += response.json()
        path = response.links.get("next", {}).get("url")
    return found


def events_in(response):
    name = None
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        name = value if field == "event" else name
        if field == "data":
            yield name, json.loads(value)


def test_following_the_links_gives_each_item_once(harness):
    harness.configure(THREE_CELLS.replace("matrix: {", "matrix: {python: [3.11, 3.12], "))
    harness.run()
    harness.run(fresh=True, pins={"jax": ["0.5.3", "0.6.0"]})
    for _ in range(3):
        harness.start()
    for path in ("runs?project=app", "jobs?state=done", "regressions?", "searches?", "queue?", "history?test=test_"):
        whole = harness.get(f"/api/v1/{path}&limit=1000")
        size = 5 if path.startswith(("jobs", "history")) else 1
        assert len(whole.json()) > size
        assert "next" not in whole.links
        assert every_page(harness, f"/api/v1/{path}&limit={size}") == whole.json()
    assert [run["id"] for run in harness.api("/runs", state="finished")] == [2, 1]
    assert harness.api("/runs", project="other") == []


@pytest.mark.parametrize(
    ("path", "status"),
    [("/runs/7", 404), ("/nothing", 404), ("/runs/x", 422), ("/runs?project=%00", 422), ("/jobs/7/log/events", 404)],
)
def test_errors_have_one_shape_and_a_browser_gets_a_page(new_harness, path, status):
    harness = new_harness(matrix=None)
    error = harness.api(path, status)["error"]
    assert error.keys() == {"status", "message"}
    assert error["status"] == status
    assert "Back to the overview" in harness.page(path, status)


def test_a_fault_has_that_shape_too_and_gives_nothing_away(new_harness, monkeypatch):
    monkeypatch.setattr("jaxwatch_service.queries.project_views.overview", lambda *_: {}["a secret"])
    with new_harness().served() as url:
        response = httpx.get(f"{url}/api/v1/overview")
    assert response.json()["error"]["status"] == 500
    assert "secret" not in response.text


def test_start_cancel_and_repeat(harness):
    harness.configure(THREE_CELLS)
    first = harness.post("/runs", project="app", pins={"jax": ["0.5.0", "0.6.2"]}, bisect=False)
    assert harness.api("/jobs/1")["waiting"] == "No worker is connected."
    assert harness.post(f"/runs/{first['id']}/cancel", 200)["statuses"] == {"cancelled": 2}
    again = harness.post(f"/runs/{first['id']}/rerun")
    harness.work()
    cells = harness.api(f"/runs/{again['id']}")["cells"]
    assert [cell["status"] for cell in cells] == ["passed", "failed"]
    (alone,) = harness.post(f"/jobs/{cells[1]['job']}/rerun")["cells"]
    assert alone["choices"] == {"jax": "0.6.2"}
    harness.post("/jobs/1/rerun", 409)


def test_a_search_can_be_started_and_repeated(harness):
    ends = {"good": {"pins": {"jax": "0.4.0"}}, "bad": {"pins": {"jax": "0.6.3"}}}
    run = harness.post("/searches", project="app", **ends)["id"]
    harness.work()
    again = harness.post(f"/runs/{run}/rerun")["id"]
    harness.work()
    assert [harness.api(f"/runs/{run_id}")["culprits"][0]["first_bad"] for run_id in (run, again)] == ["0.6.0", "0.6.0"]
    assert "first bad" in harness.page(f"/runs/{run}")
    assert harness.api("/projects/app")["projects"][0]["health"] == "never_run"
    assert f"/runs/{run}" in harness.page("/").links


def test_a_run_and_a_log_can_be_followed_to_their_end(new_harness, monkeypatch):
    monkeypatch.setattr("jaxwatch_service.http.api.stream_routes.POLL_SECONDS", 0.02)
    harness = new_harness()
    run = harness.start()
    harness.work(jobs=1)
    lease = harness.claim()
    harness.beat(lease, "one\n")
    with (
        harness.served() as url,
        httpx.stream("GET", f"{url}/api/v1/runs/{run}/events") as run_response,
        httpx.stream("GET", f"{url}/api/v1/jobs/{lease.job}/log/events") as log_response,
    ):
        events, log = events_in(run_response), events_in(log_response)
        assert next(events)[1]["phase"] == "testing"
        assert next(log) == ("replace", "one\n")
        harness.beat(lease, "one\n\x1b[31mtwo\x1b[0m\n\nevent: end\n")
        assert next(log) == ("append", "two\n\nevent: end\n")
        harness.log = "another beginning\n"
        harness.complete(lease)
        assert list(log) == [("replace", harness.log), ("end", None)]
        *_, (name, summary), end = events
    assert name == "run"
    assert summary["state"] == "finished"
    assert summary["statuses"] == {"passed": 1}
    assert end == ("end", None)


def test_junit_is_red_wherever_the_run_is_not_green(harness):
    harness.configure(THREE_CELLS.replace("0.4.0", "0.4.0, 0.4.1").replace("0.6.2", "0.6.2, 0.6.3"))
    special = {
        "0.4.0": SuiteResult(status=Status.UNAVAILABLE, reason="No such Python."),
        "0.4.1": report(flaky=[GONE], skipped=[f"{STEADY}[a::b]"]),
    }
    harness.suite = lambda task, lock: special.get(lock.labels["jax"]) or broken_by_jax(task, lock)
    run = harness.start(bisect=False)
    harness.work(jobs=6)
    suites = list(JUnitXml.fromstring(harness.get(f"/api/v1/runs/{run}/junit").content))
    assert [(suite.tests, suite.failures, suite.errors, suite.skipped) for suite in suites] == [
        (1, 0, 1, 0),
        (2, 0, 0, 1),
        (2, 0, 0, 0),
        (2, 1, 0, 0),
        (1, 0, 1, 0),
    ]
    assert next(iter(suites[1])).name == "test_steady[a::b]"
    failed = list(suites[3])[1]
    assert f"{failed.classname}::{failed.name}" == FRAGILE
    assert failed.result[0].message == GONE.headline
    assert failed.time == pytest.approx(0.25, rel=0.04)


def test_the_docs_name_only_what_exists_and_every_metric(new_harness):
    harness = new_harness()
    pages = ("reference/api.md", "reference/dashboard.md", "howto/use-the-api.md")
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    paths = harness.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {re.sub(r'{.*?}', '[^/]+', path)}" for path in paths for method in paths[path]]
    named = re.findall(r"`((?:GET|POST|DELETE) /[^`?]*)", text)
    named += [
        f"{'POST' if ' --json ' in line else 'GET'} {path}"
        for line, path in re.findall(r'(curl .*)\$JAXWATCH_SERVER(/[^"?\s]*)', text)
    ]
    assert len(named) > 10
    assert [call for call in named if not any(re.fullmatch(route, call) for route in routes)] == []
    metrics = set(re.findall(r"# HELP (\w+)", harness.get("/metrics").text))
    assert set(re.findall(r"`(jaxwatch_\w+)`", text)) == metrics


def test_a_body_that_is_not_sent_as_json_is_told_so(new_harness):
    harness = new_harness()
    headers = {"Authorization": f"Bearer {harness.token}", "Content-Type": "application/x-www-form-urlencoded"}
    response = harness.local.post("/api/v1/runs", content='{"project": "app"}', headers=headers)
    assert response.status_code == 422
    assert "Content-Type: application/json" in response.json()["error"]["message"]
