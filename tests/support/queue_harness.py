"""The queue and the store, driven by hand."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePath

from sqlalchemy import select

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.devices import Device
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import SourceResult, SuiteResult
from jaxwatch_core.protocol.worker import Completion, Heartbeat, WorkerInfo
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.background import planner, reconciler
from jaxwatch_service.context import Service
from jaxwatch_service.queries import run_views
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import opening
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.results import save_result
from jaxwatch_service.store.tables import JobRow, RunRow

MATRIX = """
launchers:
  cloud: {kind: slurm, server: "http://ci.invalid", accelerators: "tpu:v5e*4", limit: 1, pending_timeout: 100}
projects:
  one: .
  many: {source: ., matrix: {packages: {lib: [1, 2, 3, 4, 5, 6]}}}
  more: {source: ., matrix: {packages: {lib: [1, 2, 3, 4, 5, 6]}}}
  small: {source: ., matrix: {accelerator: gpu, packages: {lib: [1, 2, 3, 4, 5, 6]}}}
  big: {source: ., matrix: {accelerator: "gpu*2"}}
  tpu: {source: ., matrix: {accelerator: "tpu*2", packages: {lib: [1, 2]}}}
"""
LOCK = Lock(packages=(Locked(name="lib", version="1"),), date=datetime(2027, 1, 1, tzinfo=UTC))
PASS = SuiteResult(
    status=Status.PASSED, lock=LOCK, reuse_key="key", report=Report(outcomes={"t.py::a": Outcome.PASSED})
)
FAIL = PASS.but(
    status=Status.FAILED,
    report=Report(outcomes={"t.py::a": Outcome.FAILED}, failures=(Failure(test="t.py::a", kind="E", message="é"),)),
)
GPUS = tuple(Device(kind="gpu", id=f"GPU-{n}", model="H100", driver="580", capability=9) for n in range(2))
CHIPS = tuple(Device(kind="tpu", id=str(n), model="v5e") for n in range(4))


class QueueHarness:
    """Drives the real queue and store one call at a time, with no HTTP and no threads.

        run = queue.start("one")
        queue.complete(queue.claim(), FAIL)

    The projects are those of MATRIX. The test plays each worker, so it decides who claims what, and when.
    """

    def __init__(self, database):
        config = parse_config(
            "matrix.yaml", MATRIX.encode(), FileContext(PurePath("/"), PurePath("/"), "http://index.invalid")
        )
        self.service, self.database = Service(database, config, Policy(unmatched_seconds=0, remedies=False)), database
        self.launcher = config.server.launchers[0]

    def do(self, function, *arguments):
        """Calls the function in a write transaction, with the session as its first argument."""
        with self.database.writing() as session:
            return function(session, *arguments)

    def advance(self):
        reconciler.advance_runs(self.service)
        planner.plan_runs(self.service)

    def remove_launchers(self):
        config = self.service.config
        self.service.config = replace(config, server=replace(config.server, launchers=()))

    def start(self, project, trusted=True, **request):
        """Starts a run and finishes its fetch, so that its cells are queued. Returns the id of the run."""
        run = opening.start_run(self.service, RunRequest(project=project, bisect=False, **request))
        with self.database.writing() as session:
            source = session.scalars(select(JobRow).where(JobRow.run_id == run)).one()
            fetched = SourceResult(revision=Revision(content="c", trusted=trusted))
            job_queue.finish_job(source, save_result(session, project, fetched))
        self.advance()
        return run

    def claim(self, worker="w", **worker_info):
        """Claims a job for the named worker, and returns the lease, or None. Keywords are fields of WorkerInfo."""
        return self.do(
            job_queue.claim_job, self.service, WorkerInfo(id=worker, name=worker, **{"slots": 8} | worker_info)
        )

    def complete(self, lease, result=PASS, advance=True):
        self.do(
            lambda session: job_queue.finish_attempt(
                session,
                job_queue.authenticate_attempt(session, lease.attempt, lease.token),
                Completion(result=result),
                self.service.policy.outage_seconds,
            )
        )
        if advance:
            self.advance()

    def beat(self, lease):
        self.do(
            lambda session: job_queue.renew_lease(
                session,
                self.service,
                job_queue.authenticate_attempt(session, lease.attempt, lease.token),
                Heartbeat(phase="x"),
            )
        )

    def run_maintenance(self, *statements):
        """Executes the SQL statements, such as one that expires a lease, and then the service's periodic
        maintenance.
        """
        for statement in statements:
            self.do(lambda session, statement=statement: session.execute(statement))
        reconciler.run_maintenance(self.service)
        self.advance()

    def view(self, run):
        return self.do(lambda session: run_views.run_view(session, session.get_one(RunRow, run)))
