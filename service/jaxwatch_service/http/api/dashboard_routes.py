"""The routes that sum up many runs. The pages call these same functions."""

from fastapi import APIRouter

from jaxwatch_core.reports.grid import lay_out
from jaxwatch_core.views.dashboard import Comparison, Grid, Overview, TestView, Timeline
from jaxwatch_service.context import NotFound
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import (
    CellFilterQuery,
    Name,
    OptionalId,
    QueryId,
    Reading,
    Ref,
    RunCount,
    TestId,
    Text,
)
from jaxwatch_service.queries import lookups, project_views, run_comparison, test_history, timelines
from jaxwatch_service.store.tables import RunRow

router = APIRouter(tags=["dashboard"], dependencies=READS)


@router.get("/overview")
def get_the_overview(session: Reading, service: TheService) -> Overview:
    """Returns the open regressions by cause, and each project's health."""
    return project_views.overview(session, service)


@router.get("/projects/{name}")
def get_a_project(name: Name, session: Reading, service: TheService, ref: Ref = "") -> Overview:
    """Returns the overview of one project."""
    return project_views.overview(session, service, name, ref)


@router.get("/projects/{name}/grid")
def get_a_grid(
    name: Name,
    session: Reading,
    service: TheService,
    wanted: CellFilterQuery,
    ref: Ref = "",
    run: OptionalId = None,
    x: Text = "",
    y: Text = "",
    problems: bool = False,
) -> Grid:
    """Lays out each cell's newest result, or one run's, on two axes. `problems` leaves out the cells that passed."""
    project_views.require_project(session, service, name)
    if run is None:
        cells = [latest.view for latest in project_views.latest_results(session, name, ref)]
    elif (row := lookups.find(session, RunRow, run)).project == name:
        cells = [lookups.cell_view(session, cell) for cell in lookups.cells_of(session, [row], attempts=True)]
    else:
        raise NotFound(f"Project '{name}' has no run {run}.")
    return lay_out(cells, wanted, x, y, problems)


@router.get("/projects/{name}/timeline")
def get_a_timeline(
    name: Name,
    session: Reading,
    service: TheService,
    wanted: CellFilterQuery,
    ref: Ref = "",
    before: OptionalId = None,
    tests: timelines.Which = "troubled",
    q: Text = "",
    after: Text = "",
) -> Timeline:
    """Returns a table of tests against runs.

    It has the tests that failed or were flaky, worst first, or with `tests=all` every test by name. `q` keeps the tests
    whose id contains it.
    """
    project_views.require_project(session, service, name)
    return timelines.timeline(session, name, ref=ref, wanted=wanted, before=before, which=tests, text=q, after=after)


@router.get("/projects/{name}/test")
def get_a_test(
    name: Name, id: TestId, session: Reading, ref: Ref = "", before: OptionalId = None, runs: RunCount = timelines.RUNS
) -> TestView:
    """Returns one test's results, flake rate and duration."""
    return test_history.test_view(session, name, id, ref=ref, before=before, runs=runs)


@router.get("/comparison")
def compare_two_runs(base: QueryId, head: QueryId, session: Reading) -> Comparison:
    """Pairs the cells of two runs, and lists the tests and packages that differ."""
    return run_comparison.compare_runs(session, base, head)
