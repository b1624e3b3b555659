"""Keeps one issue for each upstream cause in step with its regressions, and sends a notification at each change.

A cause is a package with its first bad release, such as "jax 0.6.0".
"""

import json
from collections.abc import Iterable, Sequence

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from jaxwatch_core.github.messages.culprits import issue_body, issue_title, notification
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.model.upstreams import repository_of
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.ending_groups import EndingGroup, least_resolved
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import RegressionView
from jaxwatch_service.context import Service
from jaxwatch_service.github import outbox
from jaxwatch_service.queries.regression_views import load_regressions, regression_views
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.states import OutboxKind, SearchStatus
from jaxwatch_service.store.tables import CursorRow, RegressionRow, RunRow

_CURSOR_PREFIX = "announcements of "
_UNRESOLVED = (RegressionState.OPEN, RegressionState.CAPPED)  # their issue is open
_Announced = dict[str, list[int]]  # for each cause whose issue may still change, the ids of its regressions


def announce_causes(service: Service) -> None:
    """Updates the issues and notifications of each project that asks for them, if one of its runs has ended."""
    for name, project in service.server_config.projects.items():
        if project.github.issues or project.notify:
            with (
                service.logging_failure(f"Announcing the regressions of {name}"),
                service.database.writing() as session,
            ):
                _announce_project(session, service, project)


def announced_regressions(session: Session) -> set[int]:
    """Returns the ids of the regressions that the next change to an issue will need."""
    details = session.scalars(select(CursorRow.detail).where(CursorRow.name.startswith(_CURSOR_PREFIX)))
    return {id for detail in details for ids in json.loads(detail or "{}").values() for id in ids}


def _causes_of(regression: RegressionView) -> dict[str, Culprit]:
    upstream = (culprit for culprit in regression.culprits if culprit.kind == "package")
    return {f"{culprit.package} {culprit.first_bad}": culprit for culprit in upstream}


def _announce_project(session: Session, service: Service, project: ProjectEntry) -> None:
    """Brings a project's issues and notifications up to date, if one of its runs has ended since the last call."""
    cursor = lock_cursor(session, f"{_CURSOR_PREFIX}{project.name}")
    ends = select(func.max(RunRow.finished)).where(RunRow.project == project.name, RunRow.ref == OWN_REF)
    last_end = session.scalar(ends) or 0
    if last_end == cursor.at:
        return
    announced: _Announced = json.loads(cursor.detail or "{}")
    rows = _unresolved_or_announced(session, project.name, announced)
    regressions = regression_views(session, rows)
    _add_unresolved_causes(announced, regressions)
    is_searching = any(row.search and row.search.state == SearchStatus.RUNNING for row in rows)
    for cause, ids in list(announced.items()):
        caused = [regression for regression in regressions if regression.id in ids and cause in _causes_of(regression)]
        if is_searching and all(regression.state is not RegressionState.OPEN for regression in caused):
            continue  # the search may name the cause again, or the release that fixed it
        if caused:
            times_reopened = sum(row.times_reopened for row in rows if row.id in ids)
            _announce_cause(session, service, project, cause, least_resolved(caused), ids[0], times_reopened)
        else:
            # A later search blamed something else, so there is nothing left to describe this cause with.
            outbox.amend(session, _issue_key(project.name, cause), {"state": "closed", "reason": "not_planned"})
        if not _may_change(caused):
            del announced[cause]
    cursor.at, cursor.detail = last_end, json.dumps(announced)


def _unresolved_or_announced(session: Session, project: str, announced: _Announced) -> Sequence[RegressionRow]:
    announced_ids = {id for ids in announced.values() for id in ids}
    of_interest = or_(RegressionRow.state.in_(_UNRESOLVED), RegressionRow.id.in_(announced_ids))
    query = select(RegressionRow).filter_by(project=project, ref=OWN_REF).where(of_interest)
    return load_regressions(session, query.order_by(RegressionRow.id))


def _add_unresolved_causes(announced: _Announced, regressions: Iterable[RegressionView]) -> None:
    for regression in regressions:
        if regression.state in _UNRESOLVED:
            for cause in _causes_of(regression):
                announced[cause] = sorted({*announced.get(cause, ()), regression.id})


def _may_change(regressions: Iterable[RegressionView]) -> bool:
    return any(
        regression.state is RegressionState.OPEN or (regression.ending and regression.ending.may_come_back)
        for regression in regressions
    )


def _issue_key(project: str, cause: str) -> str:
    return f"issue {digest(project, cause)}"


def _issue_state(state: RegressionState) -> dict[str, str]:
    if state in _UNRESOLVED:
        return {"state": "open", "reason": "reopened"}
    return {"state": "closed", "reason": "completed" if state is RegressionState.FIXED else "not_planned"}


def _notification_identity(group: EndingGroup, times_reopened: int) -> Sequence[object]:
    """Returns values that are equal for notifications that would say the same."""
    if group.state is not RegressionState.OPEN:
        return [group.state, group.cap_can_go, times_reopened]
    return [group.state, times_reopened] if times_reopened else [False]  # as stored keys have it


def _announce_cause(
    session: Session,
    service: Service,
    project: ProjectEntry,
    cause: str,
    group: EndingGroup,
    first_regression: int,
    times_reopened: int,
) -> None:
    """Puts a cause's issue in the outbox, and a notification if none has said the same."""
    culprit = merged([_causes_of(regression)[cause] for regression in group.regressions])[0]
    url = service.policy.regression_url(first_regression)
    ending = None if group.state is RegressionState.OPEN else group
    repository = project.github.repository or repository_of(project.source.location)
    if project.github.issues and repository:
        cells = [regression.cell.title for regression in group.regressions]
        issue = {"title": issue_title(culprit), "body": issue_body(culprit, cells, ending, url)}
        outbox.want(
            session, _issue_key(culprit.project, cause), OutboxKind.ISSUE, repository, issue | _issue_state(group.state)
        )
    identity = digest(culprit.project, cause, first_regression, *_notification_identity(group, times_reopened))
    key = f"notification {identity}"
    if project.notify and not outbox.is_wanted(session, key):
        outbox.want(
            session, key, OutboxKind.NOTIFICATION, culprit.project, {"text": notification(culprit, ending, url)}
        )
