"""The second step of a run: once its revision is fixed, decides its cells, stores them and queues their jobs.

Planning may read the index, so it has a thread of its own, and holds no transaction while it plans.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from jaxwatch_core.matrix.plan import Expander, Plan, PlanInputs, Planner, check_selection
from jaxwatch_core.matrix.published import python_for_release
from jaxwatch_core.matrix.repository_file import project_in_file
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.model.base import JaxwatchError, Outage
from jaxwatch_core.model.recipe import Cell, Indexes, Revision
from jaxwatch_core.model.releases import Listing, Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_core.protocol.results import SourceResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.redaction.credentials import Credentials
from jaxwatch_core.regressions.cell_result import resolve_request_for
from jaxwatch_core.search_kinds.stored import AnySpec
from jaxwatch_core.suite_status.partial import shards_for
from jaxwatch_core.views.request_to_spec import check_files_differ, check_one_suite, search_spec_for, with_overrides
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_core.views.scans import ScanRequest, scan_spec_for
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import partial_runs, published, searches
from jaxwatch_service.runs.lifecycle import fetched_source, stop_run, unsettled_cells
from jaxwatch_service.runs.ordering import LastResults
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.repositories import save_matrix_file
from jaxwatch_service.store.tables import CellRow, RunRow

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex


def _listing(indexes: Indexes, credentials: Credentials) -> Listing:
    @cache
    def package_index() -> "PackageIndex":
        from jaxwatch_clients.package_index import PackageIndex  # slow to import, and only ranges need it

        return PackageIndex(indexes, credentials)

    def releases_of(name: str) -> Sequence[Release]:
        return package_index().releases(name)

    return releases_of


def planner_for(server: ServerConfig, time: datetime) -> Planner:
    """Returns a planner that reads the server's index. A matrix that names no Python gets the one that runs this."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return Planner(server, _listing(server.indexes, server.credentials), python, time)


@dataclass(frozen=True)
class Fetched:
    """A run whose source has been fetched, with the suites that its project has there."""

    run_id: int
    request: RunRequest
    source: SourceResult
    expander: Expander


@dataclass(frozen=True)
class Decision:
    """The cells that a run gets, and whatever else must be stored with them. With no cells, the run is over."""

    plan: Plan
    record: Callable[[Session, RunRow], None] = lambda session, run: None


def as_requested(service: Service, fetched: Fetched) -> Decision:
    """Gives a run the cells that its request takes."""
    request, expander = fetched.request, fetched.expander
    if expander.inputs.project.repository_file:
        check_selection(expander.inputs.project.tags.items(), request.selection)
        if isinstance(request, SearchRequest):
            expander.inputs = expander.inputs.but(project=with_overrides(expander.inputs.project, request))
    plan = expander.plan_of(expander.cells(request.selection))
    if not plan.cells and not (request.trigger and plan.inputs.project.repository_file):
        raise NoCells(f"Project '{request.project}' has no cells to run at this revision.")
    if isinstance(request, SearchRequest):
        check_search(request, plan.cells)
    return Decision(plan)


def check_search(request: SearchRequest, cells: Sequence[Cell]) -> None:
    """Refuses a search that these cells cannot serve."""
    check_one_suite(cells)
    check_files_differ(request, cells[0].recipe.accelerator)


def plan_run(service: Service, run_id: int, decide: Callable[[Service, Fetched], Decision] = as_requested) -> None:
    """Plans a run that awaits its plan, and queues its jobs or opens its search. Safe to repeat.

    A run that cannot be planned is stopped with the status `error`. During an outage of the index this raises Outage
    instead, so that the caller tries again, until the run is older than the service's patience with outages.
    """
    with service.database.reading() as session:
        run = session.get_one(RunRow, run_id)
        if not run.awaits_plan:
            return
        inputs, source = run.plan_inputs, fetched_source(session, run)
        may_wait = now(session) - run.started < service.policy.outage_seconds
    assert isinstance(source, SourceResult)
    try:
        decision = None
        if inputs:
            decision = decide(service, Fetched(run_id, run.request, source, _expander_at(service, inputs, source)))
        with service.database.writing() as session:
            if unplanned := _lock_if_unplanned(session, run_id):
                _remember_matrix_file(session, unplanned, source)
                _start_testing(session, service, unplanned, decision.plan if decision else None)
                if decision:
                    decision.record(session, unplanned)
    except JaxwatchError as error:
        if isinstance(error, Outage) and may_wait:
            raise
        with service.database.writing() as session:
            if unplanned := _lock_if_unplanned(session, run_id):
                stop_run(session, unplanned, Status.ERROR, str(error))
    service.learn_of_repositories()


def _expander_at(service: Service, inputs: PlanInputs, source: SourceResult) -> Expander:
    """Returns what plans the project as it is at the fetched revision."""
    inputs = inputs.but(default_python=python_for_release(source.revision, inputs.default_python))
    if terms := inputs.project.repository_file:
        inputs = inputs.but(
            project=project_in_file(inputs.project.name, inputs.source.location, terms, source.matrix_file)
        )
    return Expander(inputs, _listing(inputs.indexes, service.server_config.credentials))


def _remember_matrix_file(session: Session, run: RunRow, source: SourceResult) -> None:
    """Stores the file of the project's own ref, for previews. Until that has run, a pull request's base serves."""
    if source.matrix_file and not (run.is_side_run or run.is_repeat) and run.ref == OWN_REF:
        save_matrix_file(session, run.project, source.matrix_file, run.id)
    elif source.base_matrix_file:
        save_matrix_file(session, run.project, source.base_matrix_file, 0)


def _lock_if_unplanned(session: Session, run_id: int) -> RunRow | None:
    """Returns the run, unless someone has stopped it or another replica has planned it meanwhile."""
    run = session.get_one(RunRow, run_id)
    job_queue.lock_rows(session, run)
    return run if run.state == RunState.RUNNING and run.awaits_plan else None


def _start_testing(session: Session, service: Service, run: RunRow, plan: Plan | None) -> None:
    """Acts on a run's plan. With no plan, the run keeps the cells with which it was opened."""
    assert run.revision
    run.awaits_plan = False
    if plan and not plan.cells:
        _store_cells(session, run, plan)
        run.state, run.finished, run.compared = RunState.FINISHED, now(session), True
        return
    if run.revision.release:
        plan = _fit_to_release(session, service, run, plan)
    if isinstance(run.request, SearchRequest):
        _open_search(session, run, run.request, run.revision, plan)
        return
    if isinstance(run.request, ScanRequest):
        assert plan
        _start_only_search(session, run, scan_spec_for(run.request, plan.cells, run.revision, moment(run.started)))
        return
    if plan:
        _store_cells(session, run, plan)
    _queue_cells(session, run, run.revision)


def _fit_to_release(session: Session, service: Service, run: RunRow, plan: Plan | None) -> Plan | None:
    """Fits the planned cells, or else the expected ones, to the published release that the run has fetched."""
    rows = [] if plan else unsettled_cells(session, run)
    published.check_tests_are_not_lost(session, run, plan.cells if plan else [row.cell for row in rows])
    for row in rows:
        row.cell = published.fitted_cell(service, run, row.cell)
    return plan and replace(plan, cells=[published.fitted_cell(service, run, cell) for cell in plan.cells])


def _open_search(session: Session, run: RunRow, request: SearchRequest, revision: Revision, plan: Plan | None) -> None:
    if plan:
        cells = plan.cells
    else:
        # Under schema 0005, a search stored its suite as a cell until the source was fetched.
        (row,) = unsettled_cells(session, run)
        cells = [row.cell]
        session.delete(row)
    _start_only_search(session, run, search_spec_for(request, cells, revision, moment(run.started)))


def _start_only_search(session: Session, run: RunRow, spec: AnySpec) -> None:
    searches.open_search(session, run, spec)
    run.compared = True  # it has no cells to compare
    run.has_news = True  # so that the reconciler takes the search's first step


def _store_cells(session: Session, run: RunRow, plan: Plan) -> None:
    """Puts the planned cells in place of the expected ones. A cell that was expected keeps its id."""
    expected = {row.key: row for row in unsettled_cells(session, run)}
    for cell in plan.cells:
        if cell.key in expected:
            expected.pop(cell.key).cell = cell
        else:
            session.add(CellRow(run_id=run.id, key=cell.key, row=cell.row, cell=cell))
    for row in expected.values():
        session.delete(row)
    run.plan_inputs = plan.inputs
    run.dropped = list(dict.fromkeys([*run.dropped, *plan.dropped]))
    session.flush()


def _queue_cells(session: Session, run: RunRow, revision: Revision) -> None:
    """Queues one job for each cell, or for each of its shards."""
    last_results, time = LastResults(session, run), now(session)
    for row in last_results.in_queue_order(unsettled_cells(session, run)):
        task = SuiteTask(
            recipe=row.cell.recipe,
            revision=revision,
            environment=resolve_request_for(row.cell, moment(run.started)),
            placement=last_results.placement(row),
            may_reuse=not run.request.fresh,
        )
        if part := partial_runs.part_for(session, run.request, row.cell):
            recipe = task.recipe.but(shards=shards_for(part, task.recipe.shards))
            task = task.but(part=part, recipe=recipe, placement={})
        shards = task.recipe.shards
        for shard in range(shards) if shards > 1 else [None]:
            job_queue.enqueue_job(session, run, task.but(shard=shard), time, cell_id=row.id)
