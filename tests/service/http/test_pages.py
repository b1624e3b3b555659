"""Every link of every page leads somewhere, whatever state things are in."""

import re
from urllib.parse import urldefrag, urljoin

from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.search.report import BisectionTrace, TriedCandidate
from jaxwatch_service.http.web.charts import bisection_chart
from jaxwatch_service.queue import workers
from support.service_harness import GONE, STEADY, broken_by_jax, report

MATRIX = """
projects:
  a b+c:
    source: app
    shards: 2
    matrix: {packages: {jax: [0.4.0, 0.5.3, 0.6.0]}, env: {MODE: fast}}
  waits: {source: waits, matrix: {accelerator: [cpu, tpu]}}
"""


def test_a_crawl_meets_no_dead_link_or_fault(new_harness):
    harness = new_harness(MATRIX)
    conflict = SuiteResult(status=Status.UNINSTALLABLE, reason="No solution.")
    harness.suite = lambda task, lock: conflict if lock.labels["jax"] == "0.4.0" else broken_by_jax(task, lock)
    harness.run("a b+c")
    harness.post(f"/runs/{harness.start('a b+c', ref='feature/x')}/cancel", 200)
    harness.start("waits")
    harness.work(jobs=1)
    harness.claim()
    seen, waiting = set(), {"/"}
    while waiting:
        seen.add(path := waiting.pop())
        page = harness.page(path)
        links = {urldefrag(urljoin(path, link)).url for link in page.links if not path.startswith("/api/")}
        waiting |= {link for link in links if link.startswith("/") and link != "/openapi.json"} - seen
    kinds = {re.match(r"/(api/v1/)?\w*", path)[0] for path in seen}
    assert kinds >= {"/projects", "/runs", "/jobs", "/regressions", "/searches", "/compare", "/workers", "/badges"}


def test_a_sharded_cell_leads_to_the_shard_that_failed(new_harness):
    harness = new_harness("projects: {app: {source: app, shards: 3}}")
    harness.suite = lambda task, lock: report([f"{STEADY}[{task.shard}]"], [GONE] if task.shard == 1 else [])
    (cell,) = harness.api(f"/runs/{harness.run(bisect=False)}")["cells"]
    assert "Shard 2 of 3" in harness.page(f"/jobs/{cell['job']}")
    assert harness.api("/projects/app/test", id=f"{STEADY}[2]")["median_seconds"]


def test_the_workers_page_shows_devices_and_why_jobs_wait(new_harness):
    harness = new_harness(MATRIX)
    harness.start("waits")
    harness.work()
    sick = harness.worker_info.but(
        id="s", state=WorkerState.SICK, problem="Disk full.", devices=(Device(id="0", kind="gpu", model="A9"),)
    )
    with harness.database.writing() as session:
        workers.record_worker(session, harness.service, sick)
    page = harness.page("/workers")
    assert "Disk full." in page
    assert "gpu A9" in page
    assert harness.api("/queue")[0]["reason"] in page


def test_the_chart_of_a_search_accounts_for_every_candidate():
    marks = (
        TriedCandidate(position=0, label="jax 0.1", passes=2),
        TriedCandidate(position=100, label="jax 0.2", passes=1, fails=1),
        TriedCandidate(position=101, label="jax 0.3"),
        TriedCandidate(position=103, label="jax 0.4", fails=2),
    )
    chart = bisection_chart(BisectionTrace(title="jax releases", length=106, marks=marks, boundary=(100, 103)))
    assert [(marker.label, marker.state) for marker in chart.markers] == [
        ("0.1", "passed"),
        ("0.2", "flaky"),
        ("0.3", "untestable"),
        ("0.4", "failed"),
    ]
    assert [gap.number for gap in chart.gaps] == [99, 1, 2]
    assert chart.boundary == (chart.markers[1].x, chart.markers[3].x)


def test_a_job_with_no_cell_says_what_its_task_is_for(new_harness):
    harness = new_harness()
    harness.break_it()
    captions = {
        "source": "Fetches the source",
        "declarations": "Reads the project's declared bounds",
        "releases": "Lists the releases of jax",
        "resolve": "Resolves an environment, for search 1",
    }
    jobs = {job["kind"]: job["id"] for job in harness.api("/jobs", limit=200)}
    for kind, caption in captions.items():
        page = harness.page(f"/jobs/{jobs[kind]}")
        assert caption in page
        assert "capped cell" not in page
