"""Brings open pull requests up to date when a project's own branch breaks, or is mended."""

from collections.abc import Collection

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_service.context import Service
from jaxwatch_service.github import commit_runs, commits
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CommitRow, CursorRow, OutboxRow, RegressionRow, SearchRow

_CURSOR = "refresh of pull requests"


class _Breakages(Model):
    """What open pull requests have been brought up to date with."""

    open: frozenset[int] = frozenset()  # the ids of the regressions on the projects' own branches
    explained: frozenset[int] = frozenset()  # those among them whose search has ended
    issues: int = 0  # how many have been opened


def _breakages(session: Session) -> _Breakages:
    is_open = (RegressionRow.state == RegressionState.OPEN, RegressionRow.ref == OWN_REF)
    regressions = session.execute(select(RegressionRow.id, SearchRow.state).outerjoin(SearchRow).where(*is_open)).all()
    issues = select(func.count()).where(OutboxRow.key.between("issue ", "issue!"), OutboxRow.remote_id.is_not(None))
    return _Breakages(
        open=frozenset(id for id, _ in regressions),
        explained=frozenset(id for id, search in regressions if search == SearchStatus.DONE),
        issues=session.scalar(issues) or 0,
    )


def refresh_open_pulls(service: Service) -> None:
    """Writes the reports of failing pull requests again, and repeats their cells whose regression has ended."""
    with service.database.reading() as session:
        known = session.scalar(select(CursorRow.detail).where(CursorRow.name == _CURSOR))
        if _breakages(session) == _Breakages.model_validate_json(known or "{}"):
            return
    with service.logging_failure("Refreshing pull requests"), service.database.writing() as session:
        cursor, now = lock_cursor(session, _CURSOR), _breakages(session)
        ended = _Breakages.model_validate_json(cursor.detail or "{}").open - now.open
        regressions = filter(None, (session.get(RegressionRow, id) for id in ended))
        mended = {regression.cell.key for regression in regressions}
        open_commits = select(CommitRow).where(CommitRow.is_open, CommitRow.number.is_not(None))
        for commit in session.scalars(open_commits.order_by(CommitRow.repository)).all():
            _refresh(session, service, commit, mended)
        cursor.detail = now.model_dump_json()
    service.jobs_queued.notify()


def _refresh(session: Session, service: Service, commit: CommitRow, mended: Collection[str]) -> None:
    cells = commits.present_cells(session, commit)
    failed = [(link, row) for link, row in cells if row.result and not row.result.status.is_green]
    if not failed:
        return
    commits.lock_repository(session, commit.repository)
    session.refresh(commit)
    commits.publish_again(commit)
    if commit.is_open and (again := [(link, row) for link, row in failed if row.key in mended]):
        commit_runs.run_again(session, service, commit, again, bisect=False)
