"""Prometheus metrics. All but the last are read from the database, so every replica gives the same answer."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.orm import Session

from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.views.dashboard import Health
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import Reading
from jaxwatch_service.queries import fleet_views, project_views

router = APIRouter(tags=["operations"], dependencies=READS)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"jaxwatch_{name}", meaning, value=value)


def _labelled(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    """Returns a gauge with no samples yet."""
    return GaugeMetricFamily(f"jaxwatch_{name}", meaning, labels=labels)


class _Snapshot(Collector):
    """The metrics as one database session sees them."""

    def __init__(self, session: Session, service: Service) -> None:
        self._session = session
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._projects()
        yield from self._queue()
        yield from self._workers()
        is_refused = self._service.has_refused_an_edit
        yield _gauge("matrix_refused", "1 while this replica refuses an edit of matrix.yaml.", is_refused)

    def _projects(self) -> list[Metric]:
        healths = _labelled("project_health", "1 for the health that a project has.", "project", "health")
        stale = _labelled("project_stale", "1 if a project's results are overdue.", "project")
        tested = _labelled("project_tested_timestamp_seconds", "When a project's newest result was started.", "project")
        cells = _labelled("cells", "A project's cells, by their newest status.", "project", "status")
        regressions = _labelled("open_regressions", "Open regressions on a project's own ref.", "project")
        for project in project_views.overview(self._session, self._service).projects:
            for health in get_args(Health):
                healths.add_metric([project.name, health], project.health == health)
            stale.add_metric([project.name], project.stale)
            if project.tested:
                tested.add_metric([project.name], project.tested.timestamp())
            for status, number in project.statuses.items():
                cells.add_metric([project.name, status], number)
            regressions.add_metric([project.name], project.open_regressions)
        return [healths, stale, tested, cells, regressions]

    def _queue(self) -> Iterator[Metric]:
        load = fleet_views.queue_load(self._session)
        yield _gauge("running_runs", "Runs that have not ended.", load.running_runs)
        jobs = _labelled("jobs", "Jobs that have not ended.", "state")
        for state, number in load.jobs.items():
            jobs.add_metric([state], number)
        yield jobs
        yield _gauge("queue_oldest_seconds", "How long the oldest queued job has waited.", load.oldest_wait)

    def _workers(self) -> list[Metric]:
        workers = fleet_views.worker_views(self._session)
        states = _labelled("workers", "Workers heard from lately.", "state")
        for state, number in {WorkerState.READY: 0, **Counter(worker.state for worker in workers)}.items():
            states.add_metric([state], number)
        slots = _labelled("slots", "Those workers' slots. Only a ready worker has free ones.", "state")
        ready = [worker for worker in workers if worker.state == WorkerState.READY]
        slots.add_metric(["busy"], sum(worker.busy for worker in workers))
        slots.add_metric(["free"], sum(max(worker.slots - worker.busy, 0) for worker in ready))
        devices = _labelled("devices", "Those workers' accelerators.", "kind", "state")
        uses = [(device.kind, "busy" if device.job else "idle") for worker in workers for device in worker.devices]
        for use, number in Counter(uses).items():
            devices.add_metric(use, number)
        return [states, slots, devices]


@router.get("/metrics", response_class=PlainTextResponse)
def get_the_metrics(session: Reading, service: TheService) -> PlainTextResponse:
    """Returns the metrics in Prometheus's text format."""
    return PlainTextResponse(generate_latest(_Snapshot(session, service)), media_type="text/plain; version=0.0.4")
