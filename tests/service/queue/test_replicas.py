"""Two replicas on PostgreSQL, and simulated workers that speak the real protocol."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from support.served import passing_result
from support.servers.databases import empty_database
from support.workspace import eventually

pytestmark = pytest.mark.postgres
PROJECTS, CELLS, WORKERS, LEASE_SECONDS = 10, 500, 50, 10


class SimulatedWorker:
    """Now and then it dies with a job in hand, and reports only after that job's lease has run out."""

    def __init__(self, number, urls, token, done):
        self.name, self.urls, self.token, self.done = f"w{number}", urls, token, done
        self.random = random.Random(number)
        self.client = httpx.Client(timeout=60, verify=False)
        self.acknowledged, self.abandoned = [], []

    def post(self, path, body, token):
        while True:
            try:
                url = f"{self.random.choice(self.urls)}/api/v1{path}"
                response = self.client.post(url, json=body, headers={"Authorization": f"Bearer {token}"})
            except httpx.TransportError:
                time.sleep(0.05)
            else:
                assert response.status_code < 500
                return response

    def report(self, lease):
        result = passing_result(lease)
        return self.post(f"/attempts/{lease['attempt']}/complete", {"result": result}, lease["token"]).status_code

    def work(self):
        while not self.done.is_set():
            response = self.post("/claims", {"id": self.name, "name": self.name, "wait": 1}, self.token)
            if response.status_code == 200:
                lease = response.json()
                if self.random.random() < 0.01:
                    self.abandoned.append(lease)
                    self.name += "r"
                elif self.report(lease) == 204:
                    self.acknowledged.append((lease["job"], lease["attempt"]))
                    if self.random.random() < 0.02:
                        assert self.report(lease) == 204


def test_five_thousand_jobs_survive_killed_workers_and_a_killed_replica(jaxwatch, on_postgres):
    matrix = f"{{source: ., matrix: {{env: {{N: {list(range(CELLS))}}}}}}}"
    jaxwatch.write({"matrix.yaml": "projects:\n" + "".join(f"  p{number}: {matrix}\n" for number in range(PROJECTS))})
    with psycopg.connect(on_postgres, autocommit=True) as database:
        jaxwatch.variables["JAXWATCH_LEASE_SECONDS"] = str(LEASE_SECONDS)
        (doomed, first), (_, second) = jaxwatch.serve("--no-workers"), jaxwatch.serve("--no-workers")
        token, done = jaxwatch("token", "create", "all").out.strip(), threading.Event()
        workers = [SimulatedWorker(number, [first, second], token, done) for number in range(WORKERS)]
        for number in range(PROJECTS):
            assert workers[0].post("/runs", {"project": f"p{number}"}, token).status_code == 201

        def count(rows):
            assert [future.exception() for future in working if future.done() and future.exception()] == []
            return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

        with ThreadPoolExecutor(WORKERS) as pool:
            working = [pool.submit(worker.work) for worker in workers]
            try:
                eventually(lambda: count("jobs WHERE state = 'done'") > 1500, 400)
                doomed.kill()
                doomed.wait()
                jaxwatch.serve("--no-workers", port=first.rpartition(":")[2])
                eventually(lambda: count("runs WHERE state = 'finished'") == PROJECTS, 600)
            finally:
                done.set()
        for future in working:
            future.result()

        assert count("cells JOIN results ON results.id = result_id WHERE status = 'passed'") == PROJECTS * CELLS
        acknowledged = [pair for worker in workers for pair in worker.acknowledged]
        assert max(Counter(job for job, _ in acknowledged).values()) == 1
        assert sorted(acknowledged) == sorted(database.execute("SELECT job_id, id FROM attempts WHERE state = 'done'"))
        assert count("jobs") == PROJECTS * (CELLS + 1)
        assert len(acknowledged) == count("jobs")
        late = [worker.report(lease) for worker in workers for lease in worker.abandoned]
        assert len(late) > 10
        assert set(late) == {409}


def test_a_replica_hears_of_work_queued_on_another(tmp_path):
    from jaxwatch_service.background.relay import relay_until_closed
    from jaxwatch_service.context import Service
    from jaxwatch_service.store.database import Database

    with empty_database("postgres", tmp_path) as url:
        sender, listener = services = [Service(Database(url), None) for _ in range(2)]
        heard = threading.Event()
        listener.jobs_queued.notify_locally = heard.set
        relays = [threading.Thread(target=relay_until_closed, args=(service,)) for service in services]
        for relay in relays:
            relay.start()
        try:
            assert eventually(lambda: sender.jobs_queued.notify() or heard.is_set(), 10)
        finally:
            for service, relay in zip(services, relays, strict=True):
                service.closing.set()
                relay.join()
