"""Prometheus metrics. All but the last are read from the database, so every replica gives the same answer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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
        healths = (
            ((project.name, health), project.health == health) for project in projects for health in get_args(Health)
        )
        yield _gauge("project_health", "1 for the health that a project has.", ["project", "health"], healths)
        stale = (([project.name], project.stale) for project in projects)
        yield _gauge("project_stale", "1 if a project's results are overdue.", ["project"], stale)
        tested = (([project.name], project.tested.timestamp()) for project in projects if project.tested)
        yield _gauge(
            "project_tested_timestamp_seconds", "When a project's newest result was started.", ["project"], tested
        )
        cells = (
            ((project.name, status), number) for project in projects for status, number in project.statuses.items()
        )
        yield _gauge("cells", "A project's cells, by their newest status.", ["project", "status"], cells)
        regressions = (([project.name], project.open_regressions) for project in projects)
        yield _gauge("open_regressions", "Open regressions on a project's own ref.", ["project"], regressions)

    def _queue(self) -> Iterator[Metric]:
        load = fleet_views.queue_load(self._session)
        yield _gauge("running_runs", "Runs that have not ended.", [], [([], load.running_runs)])
        jobs = (([state], number) for state, number in load.jobs.items())
        yield _gauge("jobs", "Jobs that have not ended.", ["state"], jobs)
        yield _gauge("queue_oldest_seconds", "How long the oldest queued job has waited.", [], [([], load.oldest_wait)])

    def _workers(self) -> Iterator[Metric]:
        workers = fleet_views.worker_views(self._session)
        states = {WorkerState.READY: 0, **Counter(worker.state for worker in workers)}
        yield _gauge("workers", "Workers heard from lately.", ["state"], (([state], n) for state, n in states.items()))
        free = sum(max(worker.slots - worker.busy, 0) for worker in workers if worker.state == WorkerState.READY)
        slots = [(["busy"], sum(worker.busy for worker in workers)), (["free"], free)]
        yield _gauge("slots", "Those workers' slots. Only a ready worker has free ones.", ["state"], slots)
        devices = Counter(
            (device.kind, "busy" if device.job else "idle") for worker in workers for device in worker.devices
        )
        yield _gauge("devices", "Those workers' accelerators.", ["kind", "state"], devices.items())


@router.get("/metrics", response_class=PlainTextResponse)
def get_the_metrics(session: Reading, service: TheService) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(generate_latest(_Snapshot(session, service)), media_type="text/plain; version=0.0.4")
