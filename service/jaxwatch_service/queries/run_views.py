"""Reads a whole run: its cells, the searches that explain it, and the regressions that it ended."""

from collections.abc import Sequence

from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session, selectinload

from jaxwatch_core.model.runs import RunState, RunTrigger
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import RegressionView, RunView
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.advice_views import advice_of_run
from jaxwatch_service.queries.past_results import culprits_of
from jaxwatch_service.queries.regression_views import regression_views
from jaxwatch_service.store.tables import RegressionOccurrenceRow, RegressionRow, RunRow, SearchRow

_MOST_ERRORS = 50


def run_view(session: Session, run: RunRow, brief: bool = False) -> RunView:
    """`brief` leaves out failures and notes while the run is going, for those who poll."""
    brief = brief and run.state == RunState.RUNNING
    seen = (
        select(RegressionOccurrenceRow)
        .where(RegressionOccurrenceRow.run_id == run.id)
        .order_by(RegressionOccurrenceRow.id)
    )
    sightings = session.scalars(seen.options(selectinload(RegressionOccurrenceRow.regression))).all()
    own = session.scalars(select(SearchRow).where(SearchRow.run_id == run.id).order_by(SearchRow.id)).all()
    searches = {one.id: one for one in (*own, *(sighting.search for sighting in sightings)) if one}
    blamed = [(one.regression, culprits_of(one.regression, one.search)) for one in sightings]
    culprits = [one for _, found in blamed for one in found]
    is_search = run.trigger == RunTrigger.BISECT
    culprits += [one for search in own if is_search for one in search.findings.culprits]
    ended = () if is_search else _ended(session, run)
    cells = lookups.cells_of(session, [run], attempts=True)
    errors = [] if brief else lookups.run_errors(session, cells)
    return RunView(
        **dict(lookups.linked_run(session, run, cells)),
        cells=tuple(lookups.cell_view(session, row, brief) for row in cells),
        dropped=tuple(run.dropped),
        searches=tuple(map(lookups.search_view, searches.values())),
        culprits=merged(culprits),
        fixed=_in_state(ended, RegressionState.FIXED),
        capped=_in_state(ended, RegressionState.CAPPED),
        known=_in_state(ended, RegressionState.KNOWN),
        no_longer_run=_in_state(ended, RegressionState.NO_LONGER_RUN),
        errors=tuple(errors[:_MOST_ERRORS]),
        error_count=len(errors),
        problem=run.problem,
        regressions=tuple(regression.id for regression, found in blamed if found or regression.has_passed),
        advice=advice_of_run(session, run.id) if run.finished else None,
        previous=None if is_search else _previous(session, run),
    )


def _ended(session: Session, run: RunRow) -> tuple[RegressionView, ...]:
    """The regressions that ended in the run, and those that have been capped since before it."""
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
    """A branch or a pull request is compared with the project's own ref."""
    earlier = lookups.matrix_runs(run.project, "", before=run.id).where(RunRow.state == RunState.FINISHED)
    return session.scalar(earlier.with_only_columns(RunRow.id).limit(1))
