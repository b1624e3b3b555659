"""Projects as configured, and runs: start, list, read, cancel and repeat."""

import time
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunState, RunTrigger
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_core.views.runs import FailureGroup, ProjectView, RunSummary, RunView
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service import reruns
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import READS, WRITES, IsStillAllowed, TheService, Token, refusal_of
from jaxwatch_service.http.api.long_poll import POLL_SECONDS, wait_for_event
from jaxwatch_service.http.parameters import NEXT_LINK, Id, Limit, OptionalId, OptionalText, Pager, Reading
from jaxwatch_service.queries import failure_views, lookups
from jaxwatch_service.queries.run_views import run_view
from jaxwatch_service.runs import lifecycle, opening
from jaxwatch_service.store.tables import RunRow

router = APIRouter(tags=["runs"])


def read_run(service: Service, id: int, brief: bool = False) -> RunView:
    with service.database.reading() as session:
        return run_view(session, lookups.find(session, RunRow, id), brief)


@router.get("/projects", dependencies=READS)
def list_projects(service: TheService) -> list[ProjectView]:
    """Lists the projects in this server's matrix.yaml."""
    configs = service.project_configs
    return [
        ProjectView(
            name=name,
            source=entry.source.location,
            suites=config.tags,
            config=config.repository_file.path if config.repository_file else None,
        )
        for name, entry in service.server_config.projects.items()
        if (config := configs.get(name))  # the file may be reloaded between the two reads
    ]


@router.post("/runs", status_code=201, dependencies=WRITES)
def start_a_run(request: RunRequest, service: TheService) -> RunView:
    return read_run(service, opening.start_run(service, request), brief=True)


@router.post("/searches", status_code=201, dependencies=WRITES)
def start_a_search(request: SearchRequest, service: TheService) -> RunView:
    """Starts a search, and returns the run that holds it. That run has no cells. Read it to follow the search."""
    return read_run(service, opening.start_run(service, request), brief=True)


@router.post("/scans", status_code=201, dependencies=WRITES)
def start_a_scan(request: ScanRequest, service: TheService) -> RunView:
    """Starts a scan, and returns the run that holds it. Once the run has finished, its search has the key `scan`."""
    return read_run(service, opening.start_run(service, request), brief=True)


@router.post("/runs/{id}/rerun", status_code=201, dependencies=WRITES)
def repeat_a_run(id: Id, service: TheService, fresh: bool = False) -> RunView:
    """Makes the same request of today's source and releases, or repeats a pull request's cells at the same commit.

    Passes that still apply are reused, unless `fresh` is set.
    """
    return read_run(service, reruns.repeat_run(service, id, fresh), brief=True)


@router.post("/runs/{id}/cancel", dependencies=WRITES)
def cancel_a_run(id: Id, service: TheService) -> RunView:
    with service.database.writing() as session:
        lifecycle.stop_run(session, lookups.find(session, RunRow, id), Status.CANCELLED, "The run was cancelled.")
    service.runs_changed.notify()
    return read_run(service, id)


@router.get("/runs", dependencies=READS, responses=NEXT_LINK)
def list_runs(
    session: Reading,
    pager: Pager,
    project: OptionalText = None,
    ref: OptionalText = None,
    trigger: OptionalText = None,
    state: RunState | None = None,
    before: OptionalId = None,
    limit: Limit = 50,
) -> list[RunSummary]:
    if trigger is not None and trigger not in list(RunTrigger):
        return []
    query = lookups.newest_first(RunRow, before, project=project, ref=ref, trigger=trigger, state=state)
    return lookups.run_summaries(session, pager.page(session.scalars(query.limit(limit + 1)).all(), limit))


@router.get("/runs/{id}", dependencies=READS)
async def get_a_run(
    id: Id,
    service: TheService,
    token: Token,
    is_still_allowed: IsStillAllowed,
    brief: bool = False,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
    for_end: bool = False,
) -> RunView:
    """Returns a run with its cells, searches and culprits.

    With `wait`, the answer about an unfinished run is held back until the next change, for at most that many seconds.
    With `for_end` too, it is held back until the run ends.
    """

    def is_running() -> bool:
        with service.database.reading() as session:
            return lookups.find(session, RunRow, id).state == RunState.RUNNING

    deadline = time.monotonic() + wait
    with service.runs_changed.listening() as notified:
        while time.monotonic() < deadline and not service.closing.is_set() and await run_in_threadpool(is_running):
            has_changed = await wait_for_event(notified, min(POLL_SECONDS, deadline - time.monotonic()))
            if not await run_in_threadpool(is_still_allowed):
                raise refusal_of(token)
            if has_changed and not for_end:
                break
    return await run_in_threadpool(read_run, service, id, brief)


@router.get("/runs/{id}/failures", dependencies=READS)
def group_a_runs_failures(id: Id, session: Reading) -> list[FailureGroup]:
    """Groups the failures of all a run's cells by signature."""
    return failure_views.run_failures(session, lookups.find(session, RunRow, id))
