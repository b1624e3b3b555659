"""Times the commands, the service and a worker with a small input and with ten times as much.

    python benchmarks/scale.py [WORD]...
    rigs/postgres python benchmarks/scale.py --postgres

A WORD keeps to the cases whose function's name holds it. Exits 1 if ten times the input takes more than 13 times as
long, or a service or a worker ever holds more than 300 MB. Needs Linux.
"""

import argparse
import asyncio
import hashlib
import hmac
import json
import re
import resource
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx
import psutil

from support import bulk_history
from support.served import Served
from support.servers.databases import empty_database
from support.servers.index import Index
from support.service_harness import ServiceHarness
from support.workspace import BAD, GOOD, USES_LIB, Workspace, eventually, pyproject

MOST_GROWTH, MOST_MEGABYTES = 13, 300
SECRET = "a secret for this benchmark"
WRITE_JUNIT = """
    import os
    with open("report.xml", "w") as xml:
        xml.write('<testsuite name="large">')
        for n in range(int(os.environ["TESTS"])):
            xml.write(f'<testcase classname="module_{n // 250}.Case" name="test_operation[float32-{n}]" time="0.1">')
            if os.path.exists("broken"):
                xml.write(f'<failure type="ValueError" message="no shape {n}">{"a traceback " * 40}</failure>')
            xml.write("</testcase>")
        xml.write("</testsuite>")
"""


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


class Bench:
    """One size of one case: a workspace, the processes that it started, and what was measured."""

    def __init__(self, workspace):
        self.jaxwatch, self.daemons, self.figures = workspace, {}, {}

    def serve(self, worker=False):
        served = Served(self.jaxwatch, JAXWATCH_GITHUB_WEBHOOK_SECRET=SECRET)
        self.daemons = {"service": served.process}
        if worker:
            self.daemons["worker"] = served.start_worker()
        return served

    def _cpu(self):
        commands = resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        return sum(commands) + sum(sum(psutil.Process(daemon.pid).cpu_times()[:2]) for daemon in self.daemons.values())

    def time(self, name, action, repeats=1):
        """Times an action, and returns its last outcome.

        The figures are the median of the seconds, and the mean of the CPU time of jaxwatch's own processes.
        """
        cpu, seconds = self._cpu(), []
        for _ in range(repeats):
            began = time.perf_counter()
            outcome = action()
            seconds.append(time.perf_counter() - began)
        self.figures[name] = median(seconds), (self._cpu() - cpu) / repeats
        return outcome

    def command(self, name, *words):
        """Runs a command once to warm it up, and then times it."""
        done = self.jaxwatch(*words)
        assert done.code == 0, done.err
        return self.time(name, lambda: self.jaxwatch(*words), repeats=5)

    def app(self, keys, files, cells=1):
        """Writes the project "app", with these keys in matrix.yaml, these files, and this many cells."""
        self.jaxwatch.write({f"app/{name}": text for name, text in files.items()})
        self.jaxwatch.matrix(f"{keys}\nmatrix: {{env: {{N: {list(range(cells))}}}}}")

    def harness(self):
        return ServiceHarness(self.jaxwatch.variables["JAXWATCH_DATABASE_URL"], bulk_history.MATRIX)


def help_and_plan(bench, cells):
    bench.app("", {"test_a.py": ""}, cells)
    bench.command("`--help`", "--help")
    assert len(bench.command("`plan`", "plan", "--json").json["cells"]) == cells


def reused_run(bench, cells):
    bench.jaxwatch.index.add_series("lib", [GOOD] * (cells + 1))
    bench.jaxwatch.write({"app/test_a.py": USES_LIB})
    bench.jaxwatch.matrix(f"matrix: {{packages: {{lib: {[f'1.{minor}' for minor in range(cells)]}}}}}")
    assert all(cell["reused"] for cell in bench.command("`run`, all reused", "run", "--json").json["cells"])


def advise(bench, releases):
    bench.jaxwatch.index.add_series("lib", [BAD, *[GOOD] * (releases - 2), BAD], year=2010)
    bench.jaxwatch.write(
        {"app/pyproject.toml": pyproject(requires=["lib"]), "app/app.py": "", "app/test_a.py": USES_LIB}
    )
    bench.jaxwatch.matrix("matrix: {packages: {lib: [1.1]}}")
    advice = bench.time("`advise`, the first time", lambda: bench.jaxwatch("advise", "--json")).json["projects"][0]
    assert advice["requirements"] == {"lib": f">=1.1,<1.{releases - 1}"}
    bench.command("`advise --stored`", "advise", "--stored")


def history(bench, results):
    project = bulk_history.Project("large", tests=5000, cells=2)
    harness = bench.harness()
    with closing(harness.database):
        bulk_history.fill(harness, project, results)
    bench.command("`history`", "history")
    assert bench.command("`history TEST`", "history", project.names[0], "--json").json["results"]


def first_test(bench, cells):
    started = bench.jaxwatch.folder / "started"
    bench.app("", {"test_a.py": f"def test_a():\n    open({str(started)!r}, 'w').close()\n"}, cells)
    served = bench.serve(worker=True)
    for _ in range(2):  # the first fills the worker's caches
        started.unlink(missing_ok=True)
        run = bench.time(
            "Trigger to first test", lambda: (served.start_run("app", fresh=True), eventually(started.exists))
        )
        served.post(f"/runs/{run[0]}/cancel", None)
        time.sleep(3)  # for the worker to hear of it


def _large_suite(bench, tests):
    suite = f"{{run: TESTS={tests} python write.py, junit: report.xml}}"
    bench.app(f"suites: {{large: {suite}}}", {"write.py": WRITE_JUNIT})
    served = bench.serve(worker=True)
    return served, lambda: served.finished(served.start_run("app", fresh=True, bisect=False))


def results(bench, tests):
    _, run = _large_suite(bench, tests)
    bench.time("Run that reports new tests", run)
    assert bench.time("Run that reports them again", run)["cells"][0]["tests"]["passed"] == tests


def failures(bench, tests):
    served, run = _large_suite(bench, tests)
    good = run()
    bench.jaxwatch.write({"app/broken": ""})
    bad = bench.time("Run in which all fail, twice", run)
    assert bench.time("Reading that run", lambda: served.get(f"/runs/{bad['id']}"), 3)["cells"][0]["failures"]
    compared = bench.time("Comparing it", lambda: served.get("/comparison", base=good["id"], head=bad["id"]), 3)
    assert compared["counts"] == {"broke": tests}


def log(bench, megabytes):
    command = f"head -c {megabytes}000000 < <(yes 'a line of a log, of about the usual length for one')"
    bench.app(f"suites: {{loud: {{run: {json.dumps(command)}, report: exit-code}}}}", {"notes.txt": ""})
    served = bench.serve(worker=True)
    run = bench.time("Run with a long log", lambda: served.finished(served.start_run("app", fresh=True)), 3)
    assert run["statuses"] == {"passed": 1}


def long_queue(bench, jobs):
    bench.app("", {"test_a.py": ""}, cells=1000)
    served = bench.serve()
    run = served.start_run("app")
    served.complete(served.claim())
    eventually(lambda: served.get("/jobs", run=run, state="queued"))
    harness = bench.harness()
    with closing(harness.database):
        bulk_history.repeat_queued_run(harness, run, jobs // 1000 - 1)
    bench.time("Claiming and completing a job", lambda: served.complete(served.claim()), 300)

    def deliver():
        push = {"repository": {"full_name": "some/one"}, "ref": f"refs/heads/{time.time()}", "after": "a" * 40}
        body = json.dumps(push).encode()
        signature = f"sha256={hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()}"
        return served.client.post("/webhooks/github", content=body, headers={"X-Hub-Signature-256": signature})

    assert bench.time("A webhook's answer", deliver, 100).json() == {"status": "stored"}


def idle_workers(bench, workers):
    bench.app("", {"test_a.py": ""})
    served = bench.serve()

    async def work(number):
        """The requests of a real worker, whose jobs take no time."""
        claim, headers = {"id": f"w{number}", "name": "idle"}, {"Authorization": f"Bearer {served.token}"}
        await asyncio.sleep(10 * number / workers)
        async with httpx.AsyncClient(base_url=served.url, headers=headers, timeout=60, verify=False) as client:
            while True:
                if lease := (await client.post("/api/v1/claims", json=claim | {"wait": 10})).raise_for_status().content:
                    await asyncio.to_thread(served.complete, json.loads(lease))

    def measure():
        time.sleep(11)
        bench.time("10 s of idling", lambda: time.sleep(10))
        bench.time("A one-cell run among them", lambda: served.finished(served.start_run("app")), 5)

    async def main():
        async with asyncio.TaskGroup() as group:
            fleet = [group.create_task(work(number)) for number in range(workers)]
            await asyncio.to_thread(measure)
            for worker in fleet:
                worker.cancel()

    asyncio.run(main())


CASES = (
    (help_and_plan, 100, "cells"),
    (reused_run, 4, "cells"),
    (advise, 10, "releases"),
    (history, 200_000, "results"),
    (first_test, 100, "cells"),
    (results, 10_000, "tests"),
    (failures, 3000, "tests"),
    (log, 10, "MB"),
    (long_queue, 10_000, "queued jobs"),
    (idle_workers, 50, "workers"),
)


@contextmanager
def new_bench(database):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, index = stack.enter_context(empty_database(database, folder)), stack.enter_context(closing(Index()))
        workspace = Workspace(folder, index, folder / "cache")
        workspace.variables["JAXWATCH_DATABASE_URL"] = url
        stack.callback(workspace.stop_all)
        yield Bench(workspace)


def measure(case, size, database):
    with new_bench(database) as bench:
        case(bench, size)
        return bench.figures, {name: peak_megabytes(process) for name, process in bench.daemons.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    print("| Work | Small, large | Seconds | Ratio | CPU seconds | Peak MB |\n|---|---|---|---|---|---|")
    holds = True
    for case, size, unit in CASES:
        if options.words and not any(word in case.__name__ for word in options.words):
            continue
        database = "postgres" if options.postgres else "sqlite"
        few, _ = measure(case, size, database)
        many, peaks = measure(case, 10 * size, database)
        memory = ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items())
        for name, (short, short_cpu) in few.items():
            long, long_cpu = many[name]
            row = f"{short:.3f}, {long:.3f} | {long / short:.1f} | {short_cpu:.3f}, {long_cpu:.3f} | {memory}"
            print(f"| {name} | {size:,}, {10 * size:,} {unit} | {row} |", flush=True)
            holds &= long <= MOST_GROWTH * short
        holds &= all(peak <= MOST_MEGABYTES for peak in peaks.values())
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
