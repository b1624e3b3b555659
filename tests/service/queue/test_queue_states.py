"""Any order of claims, reports, lost leases and cancellations, against a model of who holds what."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select, update

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import lifecycle
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow, RunRow
from support.queue_harness import FAIL, PASS, QueueHarness
from support.servers.databases import BOTH, empty_database

RESULTS = st.sampled_from([PASS, FAIL, SuiteResult(status=Status.ERROR), SuiteResult(status=Status.CANCELLED)])
ANY = st.integers(0, 3)
has_leases = precondition(lambda self: self.leases)


class Queue(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        database = self.stack.enter_context(closing(Database(self.stack.enter_context(empty_database(kind, folder)))))
        database.migrate()
        self.queue_harness, self.runs, self.leases = QueueHarness(database), [], []
        self.held = {}  # by attempt, its run
        self.reported = {}  # by attempt, the status that was acknowledged
        self.settled = {}  # by job, its result

    def recent(self, back):
        return self.leases[-1 - back % len(self.leases)]

    @initialize()
    def begin(self):
        self.start()

    @precondition(lambda self: len(self.runs) < 3)
    @rule()
    def start(self):
        self.runs.append(self.queue_harness.start("many", pins={"lib": ["1", "2"]}))

    @rule(worker=st.sampled_from("ab"))
    def claim(self, worker):
        if lease := self.queue_harness.claim(worker):
            assert lease.job not in self.settled
            assert lease.job not in [earlier.job for earlier in self.leases if earlier.attempt in self.held]
            self.leases.append(lease)
            self.held[lease.attempt] = self.queue_harness.do(lambda session: session.get_one(JobRow, lease.job).run_id)

    @has_leases
    @rule(back=ANY, result=RESULTS, advance=st.booleans())
    def report(self, back, result, advance):
        lease = self.recent(back)
        if self.held.pop(lease.attempt, None):
            self.reported[lease.attempt] = result.status
        if lease.attempt in self.reported:
            self.queue_harness.complete(lease, result, advance)
        else:
            with pytest.raises(job_queue.Fenced):
                self.queue_harness.complete(lease, result)

    @has_leases
    @rule(back=ANY, beats_in_time=st.booleans())
    def run_out(self, back, beats_in_time):
        lease = self.recent(back)
        self.queue_harness.do(
            lambda session: session.execute(update(AttemptRow).filter_by(id=lease.attempt).values(expires=0))
        )
        if lease.attempt not in self.held:
            with pytest.raises(job_queue.Fenced):
                self.queue_harness.beat(lease)
        elif beats_in_time:
            self.queue_harness.beat(lease)
        else:
            del self.held[lease.attempt]
        self.queue_harness.run_maintenance()

    @precondition(lambda self: len(self.leases) > 2)
    @rule(at=ANY)
    def cancel(self, at):
        run = self.runs[at % len(self.runs)]
        self.queue_harness.do(
            lambda session: lifecycle.stop_run(session, session.get_one(RunRow, run), Status.CANCELLED, "")
        )
        self.held = {attempt: its_run for attempt, its_run in self.held.items() if its_run != run}

    @invariant()
    def the_store_agrees(self):
        with self.queue_harness.database.reading() as session:
            attempts, jobs = (session.scalars(select(table)).all() for table in (AttemptRow, JobRow))
            assert {attempt.id for attempt in attempts if attempt.state == "running"} == self.held.keys()
            assert {
                attempt.id: attempt.result.status for attempt in attempts if attempt.state == "done"
            } == self.reported
            assert {job.id for job in jobs if job.state == "running"} == {
                attempt.job_id for attempt in attempts if attempt.id in self.held
            }
            done = {job.id: job.result_id for job in jobs if job.state == "done"}
            assert self.settled.items() <= done.items()
            self.settled = done
            for cell in session.scalars(select(CellRow).where(CellRow.result_id.is_not(None))):
                told = [self.reported.get(attempt.id) for attempt in cell.jobs[0].attempts]
                told = [status for status in told if status in (Status.PASSED, Status.FAILED)]
                expected = {(): ("error", "cancelled"), ("passed",): ("passed",), ("failed", "passed"): ("flaky",)}
                assert cell.result.status in expected.get(tuple(told), ("failed", "cancelled")), told

    def teardown(self):
        """Whatever has happened, a worker that passes everything brings every run to its end."""
        with self.stack:
            self.queue_harness.run_maintenance(update(AttemptRow).values(expires=0))
            while lease := self.queue_harness.claim("a") or self.queue_harness.claim("b"):
                self.queue_harness.complete(lease)
            self.queue_harness.advance()
            assert "running" not in [self.queue_harness.view(run).state for run in self.runs]


@pytest.mark.parametrize("kind", BOTH)
def test_the_queue_keeps_its_promises(kind):
    examples = 12 if kind == "sqlite" else 4  # each needs a new database
    run_state_machine_as_test(lambda: Queue(kind), settings=settings(max_examples=examples, stateful_step_count=30))
