"""The first step of a run: checks its request, stores it, and queues the task that fetches its source.

A run's cells are decided only after the fetch, by `planning`. They are also previewed here, so that a request that
cannot run is refused at once, and so that people and GitHub see which cells to expect. A run that is stopped before
it is planned gives its status to those expected cells.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.matrix.plan import Plan, PlanInputs, selected_projects
from jaxwatch_core.matrix.published import declared_repository
from jaxwatch_core.model.base import UsageError, digest
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunScope, RunState, RunTrigger, ScopeKind
from jaxwatch_core.model.text import suggest
from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_core.views.request_to_spec import check_ends, with_overrides
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_core.views.scans import ScanRequest, check_scan
from jaxwatch_service.context import Forbidden, NoCells, NotFound, Service
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import partial_runs
from jaxwatch_service.runs.lifecycle import stop_run
from jaxwatch_service.runs.planning import check_search, planner_for
from jaxwatch_service.store.database import moment, now, serialize
from jaxwatch_service.store.tables import CellRow, RunRow

_UNATTENDED = (RunTrigger.SCHEDULE, RunTrigger.RELEASE)
_SUPERSEDING = (RunTrigger.PUSH, RunTrigger.PULL_REQUEST)
_MOST_REASONS_SHOWN = 5


@dataclass(frozen=True)
class NewRun:
    """A run that has been checked, and is ready to be stored."""

    request: RunRequest
    trigger: RunTrigger
    scope: RunScope
    source_task: SourceTask
    expected_cells: Sequence[Cell]  # none for a search
    # None: the run has exactly the expected cells, as when it repeats some cells of another run.
    plan_inputs: PlanInputs | None = None
    dropped: Sequence[str] = ()

    @classmethod
    def from_preview(cls, request: RunRequest, trigger: RunTrigger, scope: RunScope, preview: Plan) -> "NewRun":
        """Returns a run that will be planned from the project's configuration once its source is fetched."""
        inputs = preview.inputs
        # Suites that do not run are left out, so that the store holds no command or variable that it does not need.
        project = inputs.project.with_only({cell.recipe.suite for cell in preview.cells})
        source_task = source_task_for(inputs)
        return cls(request, trigger, scope, source_task, preview.cells, inputs.but(project=project), preview.dropped)


def source_task_for(inputs: PlanInputs) -> SourceTask:
    """Returns the task that fetches the source from which a run will be planned."""
    own_file = inputs.project.repository_file
    return SourceTask(
        source=inputs.source,
        indexes=inputs.indexes,
        upstream=declared_repository(inputs.source, inputs.upstreams),
        matrix_file=own_file.path if own_file else None,
    )


def preview_cells(service: Service, request: RunRequest) -> Plan:
    """Returns the cells that a request takes from the configuration that this service has now, or refuses it.

    A project with a file of its own may have any cells at the revision, so its preview can be empty.
    It may read the index, so call it outside any transaction.
    """
    if isinstance(request, SearchRequest) and request.overrides and not service.is_embedded:
        raise Forbidden(
            "A server runs suites only as its matrix.yaml gives them, and this search changes its suite. "
            "Run it with `jaxwatch bisect`."
        )
    server, projects = service.server_config, service.project_configs
    if request.project not in projects or request.project not in server.projects:
        hint = suggest(request.project, projects) if projects else "This server has no matrix.yaml."
        raise NotFound(f"There is no project '{request.project}'. {hint}")
    selected_projects(projects, (request.project,), request.selection)  # refuses unknown suites and tags
    project = projects[request.project]
    if isinstance(request, SearchRequest) and not project.repository_file:
        project = with_overrides(project, request)
    with service.database.reading() as session:
        time = moment(now(session))
    planner = planner_for(server, time)
    if project.repository_file:
        with suppress(UsageError):
            return replace(planner.plan(project, request.selection), dropped=[])
        return Plan([], [], planner.inputs_for(project, request.ref))
    preview = planner.plan(project, request.selection)
    if not preview.cells:
        reasons = [f"{reason}." for reason in preview.dropped[:_MOST_REASONS_SHOWN]]
        raise NoCells(" ".join([f"Project '{request.project}' has no cells to run.", *reasons]))
    return preview


def prepare_run(service: Service, request: RunRequest) -> NewRun:
    """Checks a request, and returns the run to open for it. Call it outside any transaction."""
    if request.fix and request.fix.fixer and not service.is_embedded:
        raise Forbidden("A server runs no fixer. Unset JAXWATCH_SERVER to run it on this machine.")
    if request.is_partial:
        return _prepare_partial_run(service, request)
    preview = preview_cells(service, request)
    scope = RunScope.parse(request.ref or OWN_REF)
    if isinstance(request, SearchRequest):
        check_ends(request)
        if not preview.inputs.project.repository_file:
            check_search(request, preview.cells)
        search = NewRun.from_preview(request, RunTrigger.BISECT, scope, preview)
        return replace(search, expected_cells=(), dropped=())
    if isinstance(request, ScanRequest):
        if preview.cells:
            check_scan(request, preview.cells)
        scan = NewRun.from_preview(request, RunTrigger.SCAN, scope, preview)
        source_task = scan.source_task.but(source=scan.source_task.source.but(as_published=True))
        return replace(scan, source_task=source_task, expected_cells=(), dropped=())
    trigger = RunTrigger(request.trigger or RunTrigger.MANUAL)
    entry = service.server_config.projects.get(request.project)
    if trigger in _UNATTENDED and entry and entry.advise:
        request = request.but(advise=True)
    return NewRun.from_preview(request, trigger, scope, preview)


def _prepare_partial_run(service: Service, request: RunRequest) -> NewRun:
    """Returns a run of only some tests. It has a history of its own, so that nothing takes it for a whole run."""
    if isinstance(request, SearchRequest | ScanRequest) or request.advise or request.fix:
        raise UsageError("A search, a fix and advice need the whole suite. Leave out `failed` and `pytest`.")
    if request.pytest and not service.is_embedded:
        raise Forbidden(
            "A server runs suites only as its matrix.yaml gives them, and takes no arguments for pytest. "
            "Use --failed, or unset JAXWATCH_SERVER to run them on this machine."
        )
    scope = RunScope.partial(request.ref or OWN_REF)
    if not request.failed:
        return NewRun.from_preview(request, RunTrigger.MANUAL, scope, preview_cells(service, request))
    with service.database.reading() as session:
        as_last_time = partial_runs.with_last_versions(session, request)
    for candidate in filter(None, (as_last_time, request)):
        try:
            preview = preview_cells(service, candidate)
        except NoCells:
            continue
        with service.database.reading() as session:
            cells = partial_runs.failed_cells(session, candidate, preview.cells)
        if cells:
            new = NewRun.from_preview(candidate, RunTrigger.MANUAL, scope, preview)
            return replace(new, expected_cells=cells, plan_inputs=None, dropped=())
    raise NoCells(f"No cell of project '{request.project}' failed last time.")


def open_run(session: Session, service: Service, new: NewRun, series: str | None = None) -> RunRow:
    """Stores a run with the cells that it expects, and queues its source task."""
    request, time = new.request, now(session)
    remedies = service.policy.remedies if request.remedies is None else request.remedies
    if new.scope.kind is ScopeKind.UPSTREAM_PULL_REQUEST:
        remedies = False  # no release has the change yet, and an upstream's comment shows no project's code
    run = RunRow(
        project=request.project,
        trigger=new.trigger,
        series=series,
        ref=new.scope.ref,
        owner=service.owner,
        request=request.but(depth=request.depth or service.policy.depth, remedies=remedies),
        plan_inputs=new.plan_inputs,
        dropped=list(new.dropped),
        started=time,
        tended=time,
    )
    session.add(run)
    session.flush()
    session.add_all(CellRow(run_id=run.id, key=cell.key, row=cell.row, cell=cell) for cell in new.expected_cells)
    job_queue.enqueue_job(session, run, new.source_task, time)
    return run


def start_run(service: Service, request: RunRequest) -> int:
    """Checks a request, opens its run and returns the run's id.

    A run for a push or a pull request cancels the unfinished runs that made the same selection.
    """
    new = prepare_run(service, request)
    series = digest(request.project, request.selection) if new.trigger in _SUPERSEDING else None
    with service.database.writing() as session:
        if series:
            _supersede(session, service, series)
        run = open_run(session, service, new, series)
    service.jobs_queued.notify()
    return run.id


def _supersede(session: Session, service: Service, series: str) -> None:
    serialize(session, series)
    unfinished = select(RunRow).filter_by(state=RunState.RUNNING, owner=service.owner, series=series)
    for older in session.scalars(unfinished).all():
        stop_run(session, older, Status.CANCELLED, "A newer run superseded this one.")
