"""Reads regressions into the API's documents."""

from collections.abc import Sequence

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, selectinload

from jaxwatch_core.regressions.ending_wording import NOT_FOLLOWED, explain_ending
from jaxwatch_core.regressions.states import RegressionKind, RegressionState
from jaxwatch_core.reports.causes import unexplained_tests
from jaxwatch_core.views.runs import FailureView, RegressionDetail, RegressionView
from jaxwatch_service.context import NotFound
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import culprits_to_report, last_occurrence
from jaxwatch_service.queries.remedy_views import running_fix_search
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.tables import CellRow, FailureRow, RegressionRow

_MOST_SIBLINGS = 50


def load_regressions(session: Session, query: Select[RegressionRow]) -> Sequence[RegressionRow]:
    """Runs a query for regressions, and loads with them all that their views need."""
    parts = (selectinload(CellRow.run), selectinload(CellRow.result), selectinload(CellRow.jobs))
    loaded = (selectinload(RegressionRow.search), selectinload(RegressionRow.cell).options(*parts))
    return session.scalars(query.options(*loaded)).all()


def summary_of(row: RegressionRow) -> str:
    """Returns a sentence on how a regression ended. It is empty if the regression has not ended."""
    if row.ending:
        return explain_ending(row.ending, is_slowdown=row.kind is RegressionKind.SLOWDOWN)
    return NOT_FOLLOWED if row.state == RegressionState.RETIRED and row.closed_in else ""


def regression_views(session: Session, rows: Sequence[RegressionRow]) -> tuple[RegressionView, ...]:
    """Returns a view of each regression, but for those whose tests never passed and that have no culprit yet."""
    return tuple(
        RegressionView(
            id=row.id,
            cell=lookups.planned_cell(session, row.cell),
            state=row.state,
            ending=row.ending,
            summary=summary_of(row),
            signature=row.signature,
            error=row.error,
            tests=tuple(row.tests),
            ref=row.ref,
            job=lookups.representative_job(row.cell),
            opened=moment(row.cell.run.started),
            opened_in=row.cell.run_id,
            closed_in=row.closed_in,
            changes=row.changes,
            search=row.search_id,
            stage=row.search.findings.stage if row.search else "",
            culprits=tuple(culprits),
        )
        for row in rows
        if (culprits := culprits_to_report(row, row.search)) or row.has_passed
    )


def list_regressions(session: Session, before: int | None, limit: int, **equal: object) -> list[RegressionView]:
    """Returns sibling page of regressions, newest first. It reads on past those that have no view."""
    found: list[RegressionView] = []
    while len(found) < limit:
        rows = load_regressions(session, lookups.newest_first(RegressionRow, before, **equal).limit(limit))
        found += regression_views(session, rows)
        if len(rows) < limit:
            break
        before = rows[-1].id
    return found[:limit]


def regression_detail(session: Session, id: int) -> RegressionDetail:
    """Returns a regression with its first failure, its search, and the others that the same search serves."""
    row = lookups.find(session, RegressionRow, id)
    if not (views := regression_views(session, [row])):
        raise NotFound(f"There is no regression {id}.")
    first = select(FailureRow.failure).where(
        FailureRow.result_id == row.cell.result_id,
        FailureRow.signature + "" == row.signature,  # keeps SQLite off the index of signatures, which grows with time
    )
    failure = session.scalar(first.order_by(FailureRow.id).limit(1))
    last_seen = last_occurrence(session, row)
    served = list_regressions(session, None, _MOST_SIBLINGS, search_id=row.search_id) if row.search else []
    return RegressionDetail(
        **dict(views[0]),
        last_seen_in=last_seen or row.cell.run_id,
        failure=FailureView.of(failure) if failure else None,
        unexplained=unexplained_tests(views[0]),
        findings=lookups.search_view(row.search) if row.search else None,
        seeking_remedy_in=running_fix_search(session, row.search),
        siblings=tuple(sibling for sibling in served if sibling.id != id),
    )
