"""Reads a whole run: its cells, the searches that explain it, and the regressions that it ended."""

from collections.abc import Sequence

from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session

from jaxwatch_core.fix.spec import with_remedies
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.held_back import distinct
from jaxwatch_core.model.runs import OWN_REF, WITHOUT_CELLS, RunState
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import RegressionView, RunView
from jaxwatch_service.queries import failure_views, lookups
from jaxwatch_service.queries.advice_views import advice_of_run
from jaxwatch_service.queries.job_progress import jobs_in_progress
from jaxwatch_service.queries.past_results import culprits_to_report, occurrences_in
from jaxwatch_service.queries.regression_views import regression_views
from jaxwatch_service.store.tables import RegressionRow, RunRow

_MOST_ERRORS = 50


def run_view(session: Session, run: RunRow, brief: bool = False) -> RunView:
    """Returns all that is known of a run. For those who poll, `brief` leaves out failures and notes until it ends."""
    brief = brief and run.state == RunState.RUNNING
    is_only_a_search = run.trigger in WITHOUT_CELLS
    occurrences = occurrences_in(session, run.id)
    own_searches, fix_search = lookups.searches_of(session, run)
    fix_view = lookups.search_view(fix_search) if fix_search else None
    # A regression may be explained by a search from an earlier run.
    searches = dict.fromkeys([*own_searches, *(occurrence.search for occurrence in occurrences if occurrence.search)])

    culprits: list[Culprit] = []
    shown_regressions = []
    for occurrence in occurrences:
        found = culprits_to_report(occurrence.regression, occurrence.search)
        culprits += found
        if found or occurrence.regression.has_passed:
            shown_regressions.append(occurrence.regression_id)
    if is_only_a_search:
        culprits += [culprit for search in own_searches for culprit in search.findings.culprits]

    ended = () if is_only_a_search else _ended(session, run)
    cells = lookups.cells_of(session, [run], attempts=True)
    errors = [] if brief else failure_views.run_errors(session, cells)
    cell_views = tuple(lookups.cell_view(session, row, brief) for row in cells)
    return RunView(
        **dict(lookups.linked_run(session, run, cells)),
        cells=cell_views,
        held_back=distinct(held for cell in cell_views for held in cell.held_back),
        dropped=tuple(run.dropped),
        searches=tuple(map(lookups.search_view, searches)),
        fix_search=fix_view,
        culprits=with_remedies(merged(culprits), fix_view.fix.culprits if fix_view and fix_view.fix else ()),
        fixed=_in_state(ended, RegressionState.FIXED),
        capped=_in_state(ended, RegressionState.CAPPED),
        known=_in_state(ended, RegressionState.KNOWN),
        no_longer_run=_in_state(ended, RegressionState.NO_LONGER_RUN),
        errors=tuple(errors[:_MOST_ERRORS]),
        error_count=len(errors),
        problem=run.problem,
        regressions=tuple(shown_regressions),
        advice=advice_of_run(session, run.id) if run.finished else None,
        previous=None if is_only_a_search or run.scope.is_partial else _previous(session, run),
        in_progress=jobs_in_progress(session, run),
    )


def _ended(session: Session, run: RunRow) -> tuple[RegressionView, ...]:
    """Returns the regressions that ended in the run, and those that have been capped since before it."""
    still_capped = and_(
        RegressionRow.project == run.project,
        RegressionRow.state == RegressionState.CAPPED,
        RegressionRow.ref == run.ref,
        RegressionRow.closed_in < run.id,
    )
    ended = select(RegressionRow).where(or_(RegressionRow.closed_in == run.id, still_capped))
    return regression_views(session, session.scalars(ended.order_by(RegressionRow.id)).all())


def _in_state(regressions: Sequence[RegressionView], state: RegressionState) -> tuple[RegressionView, ...]:
    return tuple(regression for regression in regressions if regression.state is state)


def _previous(session: Session, run: RunRow) -> int | None:
    """Returns the run to compare with: the last finished one of the project's own branch, whatever this run's ref."""
    earlier = lookups.matrix_runs(run.project, OWN_REF, before=run.id).where(RunRow.state == RunState.FINISHED)
    return session.scalar(earlier.with_only_columns(RunRow.id).limit(1))
