"""Reads the health of each project, and the causes of what is broken across all of them."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.held_back import distinct
from jaxwatch_core.model.runs import OWN_REF, WITHOUT_CELLS, RunState, RunTrigger
from jaxwatch_core.model.text import suggest
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.causes import group_by_cause
from jaxwatch_core.reports.grid import in_version_order
from jaxwatch_core.reports.health import LatestResult, by_version, health_of, is_stale, latest_per_cell
from jaxwatch_core.reports.statuses import tally_key
from jaxwatch_core.views.dashboard import Cause, Health, Overview, ProjectHealth
from jaxwatch_core.views.runs import RegressionView, RunSummary
from jaxwatch_service.context import NotFound, Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.regression_views import list_regressions, load_regressions, regression_views
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.tables import RegressionRow, RunRow

_RUNS_CONSULTED = 30
_RUNS_SHOWN = 10
_SEARCHES_SHOWN = 5
_MOST_REGRESSIONS = 1000


def project_names(session: Session, service: Service) -> list[str]:
    """Returns the projects in matrix.yaml, and then those that only have stored runs."""
    configured = service.server_config.projects
    return list(dict.fromkeys([*configured, *lookups.distinct_values(session, RunRow.project)]))


def require_project(session: Session, service: Service, name: str) -> None:
    """Raises NotFound unless the project is in matrix.yaml or has a stored run."""
    configured = name in service.server_config.projects
    if not configured and not session.scalar(select(RunRow.id).where(RunRow.project == name).limit(1)):
        raise NotFound(f"There is no project '{name}'. {suggest(name, project_names(session, service))}".strip())


def _recent_runs(session: Session, project: str, ref: str) -> Sequence[RunRow]:
    return session.scalars(lookups.matrix_runs(project, ref).limit(_RUNS_CONSULTED)).all()


def _with_last_of_each_trigger(session: Session, recent: Sequence[RunRow]) -> list[RunRow]:
    """Returns the recent runs, and after them the newest older run of each trigger.

    So last night's cells still count, however many pushes have come since.
    """
    if len(recent) < _RUNS_CONSULTED:
        return list(recent)
    project, ref = recent[-1].project, recent[-1].ref
    older = lookups.matrix_runs(project, ref, before=recent[-1].id).where(RunRow.state != RunState.CANCELLED)
    last_runs: list[RunRow] = []
    for trigger in lookups.distinct_values(session, RunRow.trigger, RunRow.project == project, RunRow.ref == ref):
        if trigger not in WITHOUT_CELLS:
            last_runs += session.scalars(older.where(RunRow.trigger == trigger).limit(1))
    return [*recent, *sorted(last_runs, key=lambda run: -run.id)]


def runs_behind_health(session: Session, project: str) -> list[RunRow]:
    """Returns the runs from which a project's health is read. Retention keeps these."""
    return _with_last_of_each_trigger(session, _recent_runs(session, project, OWN_REF))


def _latest_results_in(session: Session, recent: Sequence[RunRow]) -> list[LatestResult]:
    """Returns each cell's newest result, leaving out re-runs of older commits."""

    def cells(run: RunRow) -> list[LatestResult]:
        rows = lookups.cells_of(session, [run], attempts=True)
        return [LatestResult(row.cell, lookups.cell_view(session, row), moment(run.started)) for row in rows]

    consulted = _with_last_of_each_trigger(session, recent)
    head = next((run.revision for run in consulted if run.revision and not run.is_repeat), None)

    def repeats_an_older_commit(run: RunRow) -> bool:
        if not run.is_repeat or head is None:
            return False
        return run.revision is None or run.revision.content != head.content

    return latest_per_cell(
        (run.selection, partial(cells, run)) for run in consulted if not repeats_an_older_commit(run)
    )


def latest_results(session: Session, project: str, ref: str = OWN_REF) -> list[LatestResult]:
    """Returns the latest result of each of a project's cells, whichever run it is from."""
    return _latest_results_in(session, _recent_runs(session, project, ref))


def _open_regressions(
    session: Session, project: str | None, ref: str
) -> tuple[Sequence[RegressionView], tuple[Cause, ...], int]:
    """Returns the newest open regressions, their causes, and how many older ones were left out."""
    query = lookups.newest_first(RegressionRow, None, state=RegressionState.OPEN, project=project, ref=ref)
    rows = load_regressions(session, query.limit(_MOST_REGRESSIONS))
    views = regression_views(session, rows)
    searches = {search.id: lookups.search_view(search) for search in {row.search for row in rows} if search}
    total = session.scalar(query.with_only_columns(func.count()).select_from(RegressionRow).order_by(None)) or 0
    return views, group_by_cause(views, searches), max(total - _MOST_REGRESSIONS, 0)


def _health(
    session: Session, service: Service, name: str, ref: str, regressions: Sequence[RegressionView]
) -> ProjectHealth:
    """Sums up where one project stands, overall and for each version of jax."""
    entry, config = service.server_config.projects.get(name), service.project_configs.get(name)
    schedule = entry.schedule if entry else None
    time = moment(now(session))
    recent = _recent_runs(session, name, ref)
    results = _latest_results_in(session, recent)

    def health_over(some: Sequence[LatestResult], regressed: bool = False) -> Health:
        return health_of([result.view for result in some], stale=is_stale(some, schedule, time), regressed=regressed)

    by_jax = by_version(results, "jax")
    return ProjectHealth(
        name=name,
        source=entry.source.location if entry else None,
        suites=tuple(config.suites) if config else (),
        schedule=schedule,
        health=health_over(results, regressed=any(not regression.cell.allow_failure for regression in regressions)),
        stale=is_stale(results, schedule, time),
        tested=max((result.started for result in results if result.is_settled), default=None),
        statuses=Counter(tally_key(result.view.status, bool(result.view.outside_bounds)) for result in results),
        open_regressions=len(regressions),
        jax={version: health_over(by_jax[version]) for version in in_version_order(by_jax)},
        runs=tuple(lookups.run_summaries(session, recent[:_RUNS_SHOWN])),
        held_back=distinct(held for result in results for held in result.view.held_back),
    )


def _latest_bisects(session: Session) -> list[RunSummary]:
    query = lookups.newest_first(RunRow, None, trigger=RunTrigger.BISECT).limit(_SEARCHES_SHOWN)
    return lookups.run_summaries(session, session.scalars(query).all())


def overview(session: Session, service: Service, project: str | None = None, ref: str = OWN_REF) -> Overview:
    """Returns the causes and the health of one project, or of all that are configured or have results, worst first."""
    if project is not None:
        require_project(session, service, project)
    regressions, causes, left_out = _open_regressions(session, project, ref)
    projects = []
    for name in [project] if project else project_names(session, service):
        own_regressions = [regression for regression in regressions if regression.cell.project == name]
        summary = _health(session, service, name, ref, own_regressions)
        if project or summary.source or summary.runs:
            projects.append(summary)
    projects.sort(key=lambda summary: (get_args(Health).index(summary.health), summary.name))
    capped = list_regressions(session, None, _MOST_REGRESSIONS, state=RegressionState.CAPPED, project=project, ref=ref)
    searches = [] if project else _latest_bisects(session)
    return Overview(
        causes=causes, left_out=left_out, projects=tuple(projects), capped=tuple(capped), searches=tuple(searches)
    )
