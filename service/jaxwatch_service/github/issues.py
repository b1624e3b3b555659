"""One issue for each upstream cause, kept in step with its regressions, and a notification at each change."""

import json
from collections.abc import Iterable, Sequence

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from jaxwatch_core.github.messages import issue_body, issue_title, notification
from jaxwatch_core.matrix.config import ProjectConfig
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

_MARK = "announcements of "
_UNRESOLVED = (RegressionState.OPEN, RegressionState.CAPPED)  # their issue is open


def announce_causes(service: Service) -> None:
    for name, project in (service.config.projects if service.config else {}).items():
        if project.options.github.issues or project.options.notify:
            with (
                service.logging_failure(f"Announcing the regressions of {name}"),
                service.database.writing() as session,
            ):
                _announce(session, service, name, project)


def announced_regressions(session: Session) -> set[int]:
    """Those that the next change to an issue will need."""
    details = session.scalars(select(CursorRow.detail).where(CursorRow.name.startswith(_MARK)))
    return {id for detail in details for ids in json.loads(detail or "{}").values() for id in ids}


def _causes_of(regression: RegressionView) -> dict[str, Culprit]:
    upstream = (culprit for culprit in regression.culprits if culprit.kind == "package")
    return {f"{culprit.package} {culprit.first_bad}": culprit for culprit in upstream}


def _announce(session: Session, service: Service, name: str, project: ProjectConfig) -> None:
    mark = lock_cursor(session, f"{_MARK}{name}")
    last_end = (
        session.scalar(select(func.max(RunRow.finished)).where(RunRow.project == name, RunRow.ref == OWN_REF)) or 0
    )
    if last_end == mark.at:
        return
    announced: dict[str, list[int]] = json.loads(mark.detail or "{}")  # the regressions of each cause that may change
    of_interest = or_(RegressionRow.state.in_(_UNRESOLVED), RegressionRow.id.in_(set().union(*announced.values())))
    query = select(RegressionRow).filter_by(project=name, ref=OWN_REF).where(of_interest)
    rows = load_regressions(session, query.order_by(RegressionRow.id))
    regressions = regression_views(session, rows)
    for regression in regressions:
        for cause in _causes_of(regression) if regression.state in _UNRESOLVED else ():
            announced[cause] = sorted({*announced.get(cause, ()), regression.id})
    # A search under way may name the cause again, or the release that fixed it.
    is_searching = any(row.search and row.search.state == SearchStatus.RUNNING for row in rows)
    for cause, ids in list(announced.items()):
        own = [regression for regression in regressions if regression.id in ids and cause in _causes_of(regression)]
        if is_searching and all(regression.state is not RegressionState.OPEN for regression in own):
            continue
        if own:
            times_reopened = sum(row.times_reopened for row in rows if row.id in ids)
            _tell(session, service, project, cause, least_resolved(own), ids[0], times_reopened)
        else:
            # A later search blamed something else, so there is nothing left to describe this cause with.
            outbox.amend(session, _issue_key(name, cause), {"state": "closed", "reason": "not_planned"})
        if not _may_change(own):
            del announced[cause]
    mark.at, mark.detail = last_end, json.dumps(announced)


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


def _news(group: EndingGroup, times_reopened: int) -> Sequence[object]:
    """Equal for notifications that would say the same."""
    if group.state is not RegressionState.OPEN:
        return [group.state, group.cap_can_go, times_reopened]
    return [group.state, times_reopened] if times_reopened else [False]  # as stored keys have it


def _tell(
    session: Session,
    service: Service,
    project: ProjectConfig,
    cause: str,
    group: EndingGroup,
    first: int,
    times_reopened: int,
) -> None:
    culprit = merged([_causes_of(regression)[cause] for regression in group.regressions])[0]
    options, url = project.options, service.policy.regression_url(first)
    ending = None if group.state is RegressionState.OPEN else group
    if options.github.issues and (repository := options.github.repository or repository_of(project.source.location)):
        cells = [regression.cell.title for regression in group.regressions]
        issue = {"title": issue_title(culprit), "body": issue_body(culprit, cells, ending, url)}
        outbox.want(
            session, _issue_key(culprit.project, cause), OutboxKind.ISSUE, repository, issue | _issue_state(group.state)
        )
    key = f"notification {digest(culprit.project, cause, first, *_news(group, times_reopened))}"
    if options.notify and not outbox.is_wanted(session, key):
        outbox.want(
            session, key, OutboxKind.NOTIFICATION, culprit.project, {"text": notification(culprit, ending, url)}
        )
