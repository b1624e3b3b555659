"""Reads the searches for remedies that belong to a culprit, and the diffs that they have proved."""

from collections.abc import Iterator

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from jaxwatch_core.fix.spec import FindFix, FixReport
from jaxwatch_core.model.base import digest
from jaxwatch_service.context import NotFound
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import RegressionOccurrenceRow, SearchRow


def fix_searches_for(session: Session, search: SearchRow, *states: SearchStatus) -> Iterator[SearchRow]:
    """Yields, newest first, the searches in these states whose remedies go to the culprits of `search`."""
    causes = {culprit.cause for culprit in search.findings.culprits}
    if not causes:
        return
    explained = select(RegressionOccurrenceRow.run_id).where(RegressionOccurrenceRow.search_id == search.id)
    later = select(SearchRow).where(
        SearchRow.id > search.id,
        SearchRow.state.in_(states),
        or_(SearchRow.run_id == search.run_id, SearchRow.run_id.in_(explained)),
    )
    for row in session.scalars(later.order_by(SearchRow.id.desc())).all():
        if isinstance(row.findings, FixReport) and (row.run_id == search.run_id or not row.run.is_side_run):
            assert isinstance(row.question, FindFix)
            if any(culprit.cause in causes for subject in row.question.subjects for culprit in subject.culprits):
                yield row


def running_fix_search(session: Session, search: SearchRow | None) -> int | None:
    """Returns the id of the search that is looking for remedies for the culprits of `search`, if one is."""
    return next((row.id for row in fix_searches_for(session, search, SearchStatus.RUNNING)), None) if search else None


def proved_diff(session: Session, search_id: int, wanted_digest: str | None) -> str:
    """Returns the diff of all that a search has proved, or that of its remedy whose diff has this digest."""
    fix = lookups.search_view(lookups.find(session, SearchRow, search_id)).fix
    for diff in (fix.diff, *(remedy.diff for remedy in fix.remedies)) if fix else ():
        if diff and wanted_digest in (None, digest(diff)):
            return diff
    raise NotFound(f"Search {search_id} has proved no {'such ' if wanted_digest else ''}diff.")
