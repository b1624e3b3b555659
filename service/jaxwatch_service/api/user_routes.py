"""The routes that people and their programs use. Lists are newest first: pass the last id as `before` for more."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.fleet_views import WorkerView
from jaxwatch_core.results import Status
from jaxwatch_core.views import (
    HistoryEntry,
    JobSummary,
    JobView,
    ProjectView,
    RegressionView,
    RunRequest,
    RunSummary,
    RunView,
    SearchRequest,
    SearchView,
)
from jaxwatch_service import fleet_reports, history, reports, runs
from jaxwatch_service.api import access
from jaxwatch_service.api.access import TheService
from jaxwatch_service.api.waiting import until
from jaxwatch_service.api.worker_routes import Id
from jaxwatch_service.context import Service
from jaxwatch_service.reports import Row
from jaxwatch_service.store.tables import JobRow, RegressionRow, RunRow, SearchRow

reads = APIRouter(dependencies=[Depends(access.reader)])
writes = APIRouter(dependencies=[Depends(access.user)])


def _session(service: TheService) -> Iterator[Session]:
    with service.database.reading() as session:
        yield session


Reading = Annotated[Session, Depends(_session)]
Limit = Annotated[int, Query(ge=1, le=1000)]
OptionalId = Annotated[int | None, Query(ge=1, lt=2**53)]


def _page(session: Session, table: type[Row], before: int | None, limit: int, **equal: object) -> list[Row]:
    query = select(table).filter_by(**{name: value for name, value in equal.items() if value is not None})
    query = query.where(table.id < before) if before else query
    return list(session.scalars(query.order_by(table.id.desc()).limit(limit)))


def _run_view(service: Service, id: int, brief: bool = False) -> RunView:
    with service.database.reading() as session:
        return reports.run_view(session, reports.find(session, RunRow, id), brief)


@reads.get("/projects")
def list_projects(service: TheService) -> list[ProjectView]:
    return [
        ProjectView(
            name=name,
            source=project.source.location,
            suites=project.tags,
        )
        for name, project in (service.config.projects if service.config else {}).items()
    ]


@writes.post("/runs", status_code=201)
def start_a_run(request: RunRequest, service: TheService) -> RunView:
    return _run_view(service, runs.start_run(service, request, "manual"), brief=True)


@writes.post("/searches", status_code=201)
def start_a_search(request: SearchRequest, service: TheService) -> RunView:
    """The search belongs to a run with no cells: follow that."""
    return _run_view(service, runs.start_run(service, request, "bisect"), brief=True)


@writes.post("/runs/{id}/cancel")
def cancel_a_run(id: Id, service: TheService) -> RunView:
    with service.database.writing() as session:
        runs.stop_run(session, reports.find(session, RunRow, id), Status.CANCELLED, "The run was cancelled.")
    service.runs_changed.ring()
    return _run_view(service, id)


@reads.get("/runs")
def list_runs(
    session: Reading, project: str | None = None, before: OptionalId = None, limit: Limit = 50
) -> list[RunSummary]:
    return [reports.run_summary(session, run) for run in _page(session, RunRow, before, limit, project=project)]


@reads.get("/runs/{id}")
async def get_a_run(
    id: Id, service: TheService, brief: bool = False, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> RunView:
    """With `wait`, an unfinished run is answered after the next change, or that many seconds."""

    def is_running() -> bool:
        with service.database.reading() as session:
            return reports.find(session, RunRow, id).state == "running"

    with service.runs_changed.listening() as rung:
        if wait and await run_in_threadpool(is_running):
            await until(rung, wait)
    return await run_in_threadpool(_run_view, service, id, brief)


@reads.get("/searches/{id}")
def get_a_search(id: Id, session: Reading) -> SearchView:
    return reports.search_view(reports.find(session, SearchRow, id))


@reads.get("/jobs")
def list_jobs(
    session: Reading,
    run: OptionalId = None,
    state: Literal["queued", "running", "done"] | None = None,
    before: OptionalId = None,
    limit: Limit = 50,
) -> list[JobSummary]:
    return [reports.job_summary(job) for job in _page(session, JobRow, before, limit, run_id=run, state=state)]


@reads.get("/jobs/{id}")
def get_a_job(id: Id, session: Reading) -> JobView:
    return reports.job_view(session, reports.find(session, JobRow, id))


@reads.get("/jobs/{id}/log", response_class=PlainTextResponse)
def get_a_log(id: Id, session: Reading) -> str:
    return reports.job_log(reports.find(session, JobRow, id))


@reads.get("/regressions")
def list_regressions(
    session: Reading,
    project: str | None = None,
    state: Literal["open", "fixed", "retired"] | None = None,
    before: OptionalId = None,
    limit: Limit = 50,
) -> list[RegressionView]:
    found: list[RegressionView] = []
    while len(found) < limit and (rows := _page(session, RegressionRow, before, limit, project=project, state=state)):
        found += reports.regression_views(session, rows)
        before = rows[-1].id
    return found[:limit]


@reads.get("/history")
def get_a_history(
    session: Reading,
    test: Annotated[str, Query(min_length=1, max_length=2000)],
    project: str | None = None,
    limit: Limit = 50,
) -> list[HistoryEntry]:
    return list(itertools.islice(history.test_history(session, project, test), limit))


@reads.get("/workers")
def list_workers(session: Reading) -> list[WorkerView]:
    return fleet_reports.worker_views(session)
