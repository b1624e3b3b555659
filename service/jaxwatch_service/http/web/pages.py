"""The dashboard's pages. Each shows documents that /api/v1 also gives."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from jaxwatch_core.model.runs import RunScope, RunState
from jaxwatch_core.model.text import clip
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.grid import in_version_order, lay_out
from jaxwatch_core.search.reproduction.steps import reproduce_job
from jaxwatch_core.views.dashboard import CellFilter, Comparison, Grid, Overview, TestView, Timeline
from jaxwatch_core.views.ecosystem import Ecosystem, against_text
from jaxwatch_core.views.fleet import WaitingJob, WorkerView
from jaxwatch_core.views.runs import (
    FailureGroup,
    HistoryEntry,
    JobView,
    RegressionDetail,
    RegressionView,
    RunSummary,
)
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.api import dashboard_routes, ecosystem_routes, job_routes, regression_routes, run_routes
from jaxwatch_service.http.parameters import Id, OptionalId, Pager, Reading, Ref, Text
from jaxwatch_service.http.web.rendering import STATIC, render
from jaxwatch_service.http.web.status_styles import rank
from jaxwatch_service.queries import advice_views, failure_views, lookups, project_views, regression_views
from jaxwatch_service.queries.run_views import run_view
from jaxwatch_service.store.tables import RunRow, SearchRow

router = APIRouter(dependencies=READS, include_in_schema=False)
static_files = StaticFiles(directory=STATIC)
_ROWS = 30
_MOST_CELLS_LISTED = 100
_MOST_LOG_SHOWN = 200_000


@router.get("/")
def home(request: Request, overview: Annotated[Overview, Depends(dashboard_routes.get_the_overview)]) -> HTMLResponse:
    return render(request, "home.html", overview=overview)


@router.get("/projects/{name}")
def project(
    request: Request,
    session: Reading,
    overview: Annotated[Overview, Depends(dashboard_routes.get_a_project)],
    grid: Annotated[Grid, Depends(dashboard_routes.get_a_grid)],
    timeline: Annotated[Timeline, Depends(dashboard_routes.get_a_timeline)],
    ref: Ref = "",
) -> HTMLResponse:
    advice = advice_views.advice_of_project(session, overview.projects[0].name, ref)
    return render(
        request,
        "project.html",
        overview=overview,
        project=overview.projects[0],
        grid=grid,
        timeline=timeline,
        advice=advice,
        # A pull request or a push has no branch of the project's that a button could run.
        can_start_runs=bool(overview.projects[0].source) and RunScope.parse(ref).tracks_regressions,
    )


@router.get("/projects/{name}/test")
def test(request: Request, view: Annotated[TestView, Depends(dashboard_routes.get_a_test)]) -> HTMLResponse:
    return render(request, "test.html", view=view, rows=_by_cell(view.results))


def _by_cell(entries: Sequence[HistoryEntry]) -> list[tuple[str, dict[int, HistoryEntry]]]:
    """Returns the rows of a test's history, worst first: the words that set a cell apart, and its results by run."""
    cells: dict[tuple[str, ...], dict[int, HistoryEntry]] = {}
    for entry in entries:
        cell = entry.cell
        # By choice and not by version, so that `latest` stays one row.
        words = (cell.suite, *(f"{name} {choice}" for name, choice in cell.choices.items()), *cell.setting)
        cells.setdefault(words, {})[entry.run] = entry
    shared = set.intersection(*map(set, cells)) if len(cells) > 1 else set()
    rows = {}
    for words, by_run in cells.items():
        label = " · ".join(word for word in words if word not in shared) or "–"
        rows[label] = by_run
    labels = sorted(
        in_version_order(rows), key=lambda label: min(rank(entry.outcome) for entry in rows[label].values())
    )
    return [(label, rows[label]) for label in labels]


@router.get("/ecosystem")
def ecosystem(
    request: Request, view: Annotated[Ecosystem, Depends(ecosystem_routes.get_the_ecosystem)]
) -> HTMLResponse:
    return render(request, "ecosystem.html", view=view)


@router.get("/runs")
def runs(
    request: Request,
    session: Reading,
    service: TheService,
    pager: Pager,
    project: Text = "",
    state: RunState | Literal[""] = "",
    before: OptionalId = None,
) -> HTMLResponse:
    found = run_routes.list_runs(session, pager, project or None, state=state or None, before=before, limit=_ROWS + 1)
    return _listing(request, "runs.html", found, project_views.project_names(session, service))


@router.get("/regressions")
def regressions(
    request: Request,
    session: Reading,
    service: TheService,
    project: Text = "",
    state: RegressionState | Literal[""] = "",
    before: OptionalId = None,
) -> HTMLResponse:
    found = regression_views.list_regressions(session, before, _ROWS + 1, project=project or None, state=state or None)
    return _listing(request, "regressions.html", found, project_views.project_names(session, service))


def _listing(
    request: Request, template: str, found: list[RunSummary] | list[RegressionView], projects: list[str]
) -> HTMLResponse:
    """Renders one page of a list. `found` has one row too many if there is an older page."""
    older = found[_ROWS - 1].id if len(found) > _ROWS else None
    return render(request, template, rows=found[:_ROWS], older=older, projects=projects)


@router.get("/runs/{id}")
def run(request: Request, id: Id, session: Reading, cells: Literal["worst", "all"] = "worst") -> HTMLResponse:
    row = lookups.find(session, RunRow, id)
    view = run_view(session, row, brief=True)
    worst_first = sorted(view.cells, key=lambda cell: rank(cell.status))
    return render(
        request,
        "run.html",
        run=view,
        against=against_text(row.request.against) if isinstance(row.request, ScanRequest) else None,
        grid=lay_out(view.cells, CellFilter()),
        cells=worst_first if cells == "all" else worst_first[:_MOST_CELLS_LISTED],
        groups=failure_views.run_failures(session, row),
    )


@router.get("/jobs/{id}")
def job(
    request: Request,
    view: Annotated[JobView, Depends(job_routes.get_a_job)],
    groups: Annotated[list[FailureGroup], Depends(job_routes.group_a_jobs_failures)],
    log: Annotated[str, Depends(job_routes.get_a_log)],
) -> HTMLResponse:
    reproduction = reproduce_job(view.task, view.lock) if isinstance(view.task, SuiteTask) and view.lock else None
    log = clip(log, _MOST_LOG_SHOWN)
    return render(request, "job.html", job=view, groups=groups, log=log, reproduction=reproduction)


@router.get("/regressions/{id}")
def regression(
    request: Request, view: Annotated[RegressionDetail, Depends(regression_routes.get_a_regression)]
) -> HTMLResponse:
    return render(request, "regression.html", regression=view)


@router.get("/searches/{id}")
def search(request: Request, id: Id, session: Reading) -> HTMLResponse:
    row = lookups.find(session, SearchRow, id)
    return render(request, "search.html", search=lookups.search_view(row), project=row.run.project)


@router.get("/compare")
def compare(request: Request, session: Reading, base: OptionalId = None, head: OptionalId = None) -> HTMLResponse:
    comparison: Comparison | None = dashboard_routes.compare_two_runs(base, head, session) if base and head else None
    return render(request, "compare.html", comparison=comparison)


@router.get("/workers")
def workers(
    request: Request,
    pager: Pager,
    workers: Annotated[list[WorkerView], Depends(job_routes.list_workers)],
    waiting: Annotated[list[WaitingJob], Depends(job_routes.list_waiting_jobs)],
) -> HTMLResponse:
    return render(request, "workers.html", workers=workers, waiting=waiting, has_more="Link" in pager.response.headers)
