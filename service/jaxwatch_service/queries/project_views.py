"""Where each project stands, and what is broken across all of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import OWN_REF, RunState, RunTrigger
from jaxwatch_core.model.text import suggest
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.causes import group_by_cause
from jaxwatch_core.reports.grid import in_version_order
from jaxwatch_core.reports.health import LatestResult, by_version, health_of, is_stale, latest_per_cell
from jaxwatch_core.views.dashboard import Cause, Health, Overview, ProjectHealth
from jaxwatch_core.views.runs import RegressionView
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
    """Those in matrix.yaml, and those that only have stored runs."""
    return list(
        dict.fromkeys(
            [*(service.config.projects if service.config else ()), *lookups.distinct_values(session, RunRow.project)]
        )
    )


def require_project(session: Session, service: Service, name: str) -> None:
    configured = service.config and name in service.config.projects
    if not configured and not session.scalar(select(RunRow.id).where(RunRow.project == name).limit(1)):
        raise NotFound(f"There is no project '{name}'. {suggest(name, project_names(session, service))}".strip())


def _recent_runs(session: Session, project: str, ref: str) -> Sequence[RunRow]:
    return session.scalars(lookups.matrix_runs(project, ref).limit(_RUNS_CONSULTED)).all()


def _with_older(session: Session, recent: Sequence[RunRow]) -> Iterator[RunRow]:
    yield from recent
    if len(recent) == _RUNS_CONSULTED:
        # However many pushes have come since, last night's cells still count.
        last = recent[-1]
        older = lookups.matrix_runs(last.project, last.ref, before=last.id)
        triggers = lookups.distinct_values(
            session, RunRow.trigger, RunRow.project == last.project, RunRow.ref == last.ref
        )
        newest = (
            session.scalar(older.where(RunRow.trigger == one, RunRow.state != RunState.CANCELLED).limit(1))
            for one in triggers
            if one != RunTrigger.BISECT
        )
        yield from sorted(filter(None, newest), key=lambda run: -run.id)


def runs_behind_health(session: Session, project: str) -> list[RunRow]:
    return list(_with_older(session, _recent_runs(session, project, "")))


def _standing(session: Session, recent: Sequence[RunRow]) -> list[LatestResult]:
    def cells(run: RunRow) -> list[LatestResult]:
        rows = lookups.cells_of(session, [run], attempts=True)
        return [LatestResult(row.cell, lookups.cell_view(session, row), moment(run.started)) for row in rows]

    consulted = list(_with_older(session, recent))
    head = next((run.revision for run in consulted if run.revision and not run.is_repeat), None)
    return latest_per_cell(
        (run.selection, partial(cells, run))
        for run in consulted
        # An older commit that is run again is no news of the newest.
        if not run.is_repeat or head is None or (run.revision and run.revision.content == head.content)
    )


def latest_results(session: Session, project: str, ref: str = OWN_REF) -> list[LatestResult]:
    return _standing(session, _recent_runs(session, project, ref))


def _open_regressions(
    session: Session, project: str | None, ref: str
) -> tuple[Sequence[RegressionView], tuple[Cause, ...], int]:
    query = lookups.newest_first(RegressionRow, None, state=RegressionState.OPEN, project=project, ref=ref)
    rows = load_regressions(session, query.limit(_MOST_REGRESSIONS))
    views = regression_views(session, rows)
    searches = {search.id: lookups.search_view(search) for search in {row.search for row in rows} if search}
    total = session.scalar(query.with_only_columns(func.count()).select_from(RegressionRow).order_by(None)) or 0
    return views, group_by_cause(views, searches), max(total - _MOST_REGRESSIONS, 0)


def _health(
    session: Session, service: Service, name: str, ref: str, regressions: Sequence[RegressionView]
) -> ProjectHealth:
    config = service.config.projects.get(name) if service.config else None
    schedule, time = config.options.schedule if config else None, moment(now(session))
    recent = _recent_runs(session, name, ref)
    cells = _standing(session, recent)

    def judged(some: Sequence[LatestResult], regressed: bool = False) -> Health:
        return health_of([one.view for one in some], stale=is_stale(some, schedule, time), regressed=regressed)

    by_jax = by_version(cells, "jax")
    return ProjectHealth(
        name=name,
        source=config.source.location if config else None,
        suites=tuple(config.suites) if config else (),
        schedule=schedule,
        health=judged(cells, any(not one.cell.allow_failure for one in regressions)),
        stale=is_stale(cells, schedule, time),
        tested=max((one.started for one in cells if one.is_settled), default=None),
        statuses=Counter(str(one.view.status or "running") for one in cells),
        open_regressions=len(regressions),
        jax={version: judged(by_jax[version]) for version in in_version_order(by_jax)},
        runs=tuple(lookups.run_summaries(session, recent[:_RUNS_SHOWN])),
    )


def overview(session: Session, service: Service, project: str | None = None, ref: str = OWN_REF) -> Overview:
    """Of one project, or of all that are configured or have results. Worst first."""
    if project is not None:
        require_project(session, service, project)
    regressions, causes, left_out = _open_regressions(session, project, ref)
    projects = [
        _health(session, service, name, ref, [one for one in regressions if one.cell.project == name])
        for name in ([project] if project else project_names(session, service))
    ]
    shown = (one for one in projects if project or one.source or one.runs)
    worst_first = sorted(shown, key=lambda one: (get_args(Health).index(one.health), one.name))
    by_hand = lookups.newest_first(RunRow, None, trigger=RunTrigger.BISECT).limit(_SEARCHES_SHOWN)
    searches = [] if project else lookups.run_summaries(session, session.scalars(by_hand).all())
    capped = list_regressions(session, None, _MOST_REGRESSIONS, state=RegressionState.CAPPED, project=project, ref=ref)
    return Overview(
        causes=causes, left_out=left_out, projects=tuple(worst_first), capped=tuple(capped), searches=tuple(searches)
    )
