"""One issue and one notification for each upstream cause, opened with the culprit and closed with the fix."""

import json

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.base import digest
from jaxwatch_core.github.events import repository_of
from jaxwatch_core.github.messages import issue_body, issue_title, notification
from jaxwatch_core.matrix.config import ProjectConfig
from jaxwatch_core.search.merging import merged
from jaxwatch_core.search.question import Culprit
from jaxwatch_service.context import Service
from jaxwatch_service.github import outbox
from jaxwatch_service.reading import planned
from jaxwatch_service.regressions import culprits_of
from jaxwatch_service.store.github_tables import MarkRow
from jaxwatch_service.store.marks import take_mark
from jaxwatch_service.store.tables import RegressionRow, RunRow

_MARK = "announcements of "
Sighted = list[tuple[RegressionRow, Culprit]]


def announce_causes(service: Service) -> None:
    for name, project in (service.config.projects if service.config else {}).items():
        if project.options.github.issues or project.options.notify:
            with (
                service.logging_failure(f"Announcing the regressions of {name}"),
                service.database.writing() as session,
            ):
                _announce(session, service, name, project)


def announced_regressions(session: Session) -> set[int]:
    """Those that closing an issue will need."""
    details = session.scalars(select(MarkRow.detail).where(MarkRow.name.startswith(_MARK)))
    return {id for detail in details for ids in json.loads(detail or "{}").values() for id in ids}


def _by_cause(rows: list[RegressionRow]) -> dict[str, Sighted]:
    causes: dict[str, Sighted] = {}
    for row in rows:
        for culprit in culprits_of(row, row.search):
            if culprit.kind == "package":
                causes.setdefault(f"{culprit.package} {culprit.first_bad}", []).append((row, culprit))
    return causes


def _announce(session: Session, service: Service, name: str, project: ProjectConfig) -> None:
    mark = take_mark(session, f"{_MARK}{name}")
    last_end = session.scalar(select(func.max(RunRow.finished)).where(RunRow.project == name, RunRow.ref == "")) or 0
    if last_end == mark.at:
        return
    announced: dict[str, list[int]] = json.loads(mark.detail or "{}")  # each open cause's regressions
    rows = list(
        session.scalars(select(RegressionRow).filter_by(project=name, ref="", state="open").order_by(RegressionRow.id))
    )
    standing = _by_cause(rows)
    for cause, sighted in standing.items():
        announced[cause] = sorted({*announced.get(cause, ()), *(row.id for row, _ in sighted)})
        _tell(session, service, project, cause, sighted, announced[cause][0], None)
    for cause in announced.keys() - standing.keys():
        earlier = [session.get_one(RegressionRow, id) for id in announced[cause]]
        # A search under way may name the cause again, or the release that fixed it.
        if not any(row.search and row.search.state == "running" for row in (*rows, *earlier)):
            _close(session, service, project, cause, earlier)
            del announced[cause]
    mark.at, mark.detail = last_end, json.dumps(announced)


def _close(
    session: Session, service: Service, project: ProjectConfig, cause: str, earlier: list[RegressionRow]
) -> None:
    sighted = _by_cause(earlier).get(cause)
    if sighted is None:
        # A later search blamed something else, so there is nothing left to describe this cause with.
        outbox.amend(session, _issue_key(earlier[0].project, cause), {"state": "closed", "reason": "not_planned"})
        return
    is_fixed = any(row.state == "fixed" for row in earlier)
    _tell(
        session,
        service,
        project,
        cause,
        sighted,
        earlier[0].id,
        "Fixed: the tests pass again." if is_fixed else _RETIRED,
    )


_RETIRED = "Closed: the matrix no longer has the cells that failed."


def _issue_key(project: str, cause: str) -> str:
    return f"issue {digest(project, cause)}"


def _tell(
    session: Session,
    service: Service,
    project: ProjectConfig,
    cause: str,
    sighted: Sighted,
    first: int,
    ending: str | None,
) -> None:
    culprit, url = merged([culprit for _, culprit in sighted])[0], service.policy.regression_url(first)
    options = project.options
    if options.github.issues and (repository := options.github.repository or repository_of(project.source.location)):
        cells = list(dict.fromkeys(planned(session, row.cell).title for row, _ in sighted))
        reason = "reopened" if not ending else "not_planned" if ending == _RETIRED else "completed"
        issue = {
            "title": issue_title(culprit),
            "body": issue_body(culprit, cells, ending, url),
            "state": "closed" if ending else "open",
            "reason": reason,
        }
        outbox.want(session, _issue_key(culprit.project, cause), "issue", repository, issue)
    key = f"notification {digest(culprit.project, cause, first, bool(ending))}"
    if options.notify and not outbox.is_wanted(session, key):
        outbox.want(session, key, "notification", culprit.project, {"text": notification(culprit, ending, url)})
