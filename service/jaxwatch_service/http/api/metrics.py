"""Prometheus metrics. All but the last are read from the database, so every replica gives the same answer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import UNFINISHED_JOB_STATES, JobState, RunState
from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.views.dashboard import Health
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import Reading
from jaxwatch_service.queries import fleet_views, project_views
from jaxwatch_service.store.database import now
from jaxwatch_service.store.tables import JobRow, RunRow

router = APIRouter(tags=["operations"], dependencies=READS)


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    gauge = GaugeMetricFamily(f"jaxwatch_{name}", meaning, labels=labels)
    for values, number in samples:
        gauge.add_metric(values, number)
    return gauge


class _Snapshot(Collector):
    def __init__(self, session: Session, service: Service) -> None:
        self._session, self._service = session, service

    def collect(self) -> Iterator[Metric]:
        yield from self._projects()
        yield from self._queue()
        yield from self._workers()
        refused: list[tuple[list[str], bool]] = [([], self._service.has_refused_an_edit)]
        yield _gauge("matrix_refused", "1 while this replica refuses an edit of matrix.yaml.", [], refused)

    def _projects(self) -> Iterator[Metric]:
        projects = project_views.overview(self._session, self._service).projects
        healths = (((one.name, health), one.health == health) for one in projects for health in get_args(Health))
        yield _gauge("project_health", "1 for the health that a project has.", ["project", "health"], healths)
        stale = (([one.name], one.stale) for one in projects)
        yield _gauge("project_stale", "1 if a project's results are overdue.", ["project"], stale)
        tested = (([one.name], one.tested.timestamp()) for one in projects if one.tested)
        yield _gauge(
            "project_tested_timestamp_seconds", "When a project's newest result was started.", ["project"], tested
        )
        cells = (((one.name, status), number) for one in projects for status, number in one.statuses.items())
        yield _gauge("cells", "A project's cells, by their newest status.", ["project", "status"], cells)
        regressions = (([one.name], one.open_regressions) for one in projects)
        yield _gauge("open_regressions", "Open regressions on a project's own ref.", ["project"], regressions)

    def _queue(self) -> Iterator[Metric]:
        scalar = self._session.scalar
        running = scalar(select(func.count()).where(RunRow.state == RunState.RUNNING)) or 0
        yield _gauge("running_runs", "Runs that have not ended.", [], [([], running)])
        jobs = (
            ([state], scalar(select(func.count()).where(JobRow.state == state)) or 0) for state in UNFINISHED_JOB_STATES
        )
        yield _gauge("jobs", "Jobs that have not ended.", ["state"], jobs)
        oldest = scalar(select(func.min(JobRow.queued)).where(JobRow.state == JobState.QUEUED))
        waited = max(0, now(self._session) - oldest) if oldest else 0
        yield _gauge("queue_oldest_seconds", "How long the oldest queued job has waited.", [], [([], waited)])

    def _workers(self) -> Iterator[Metric]:
        workers = fleet_views.worker_views(self._session)
        states = {WorkerState.READY: 0, **Counter(one.state for one in workers)}
        yield _gauge("workers", "Workers heard from lately.", ["state"], (([state], n) for state, n in states.items()))
        free = sum(max(one.slots - one.busy, 0) for one in workers if one.state == WorkerState.READY)
        slots = [(["busy"], sum(one.busy for one in workers)), (["free"], free)]
        yield _gauge("slots", "Those workers' slots. Only a ready worker has free ones.", ["state"], slots)
        devices = Counter((device.kind, "busy" if device.job else "idle") for one in workers for device in one.devices)
        yield _gauge("devices", "Those workers' accelerators.", ["kind", "state"], devices.items())


@router.get("/metrics", response_class=PlainTextResponse)
def get_the_metrics(session: Reading, service: TheService) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(generate_latest(_Snapshot(session, service)), media_type="text/plain; version=0.0.4")
