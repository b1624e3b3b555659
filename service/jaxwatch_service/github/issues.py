"""Keeps each cause's issue, pull request and comment in step with its regressions, and notifies of each change.

A cause is a package with its first bad release, such as "jax 0.6.0", or a commit of the project's own. It is announced
as soon as its run has its culprits, and again when its remedy is proved.
"""

import json
from collections.abc import Iterable, Sequence

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from jaxwatch_core.github.messages.culprits import WITHDRAWN, culprit_comment, issue_body, issue_title, notification
from jaxwatch_core.github.messages.remedies import SEEKING
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import is_a_fix
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_core.model.upstreams import repository_of
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.ending_groups import EndingGroup, least_resolved
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import RegressionView
from jaxwatch_service.context import Service
from jaxwatch_service.github import outbox
from jaxwatch_service.github.fixes.wanted import PullRequests
from jaxwatch_service.github.issue_numbers import ANNOUNCEMENTS, issue_key
from jaxwatch_service.queries.regression_views import load_regressions, regression_views
from jaxwatch_service.queries.remedy_views import running_fix_search
from jaxwatch_service.runs.lifecycle import time_of_last_findings
from jaxwatch_service.store.cursors import lock_cursor, time_of_cursor
from jaxwatch_service.store.states import OutboxKind, SearchStatus
from jaxwatch_service.store.tables import CursorRow, HeadRow, RegressionRow, RunRow

_UNRESOLVED = (RegressionState.OPEN, RegressionState.CAPPED)  # their issue is open
_Announced = dict[str, list[int]]  # for each cause whose issue may still change, the ids of its regressions


def announce_causes(service: Service) -> None:
    """Updates the issues, pull requests, comments and notifications of each project."""
    projects = service.server_config.projects.values()
    with service.database.reading() as session:
        unresolved = select(RegressionRow.project).filter_by(ref=OWN_REF).where(RegressionRow.state.in_(_UNRESOLVED))
        broken = set(session.scalars(unresolved.distinct()))
        announcing = select(CursorRow.name).where(CursorRow.name.startswith(ANNOUNCEMENTS), CursorRow.detail != "{}")
        in_progress = set(session.scalars(announcing))
        # Most projects ask for nothing and have nothing to be told, so they are spared a transaction on each tick.
        due = [
            project
            for project in projects
            if _asks_for_announcements(project)
            or ((project.name in broken or _cursor_name(project) in in_progress) and _has_news(session, project))
        ]
    for project in due:
        with (
            service.logging_failure(f"Announcing the regressions of {project.name}"),
            service.database.writing() as session,
        ):
            _announce_project(session, service, project)


def _asks_for_announcements(project: ProjectEntry) -> bool:
    """Whether a project has any key that announces a cause. Without one, it gets only comments on its own commits."""
    return bool(project.github.issues or project.github.fix_pull_requests or project.notify)


def _cursor_name(project: ProjectEntry) -> str:
    """Returns a name that changes when a project begins to ask, so that its open causes are announced at once."""
    return f"{ANNOUNCEMENTS}{'' if _asks_for_announcements(project) else 'the commits of '}{project.name}"


def _has_news(session: Session, project: ProjectEntry) -> bool:
    return time_of_last_findings(session, project.name) != time_of_cursor(session, _cursor_name(project))


def announced_regressions(session: Session) -> set[int]:
    """Returns the ids of the regressions that the next change to an issue will need."""
    details = session.scalars(select(CursorRow.detail).where(CursorRow.name.startswith(ANNOUNCEMENTS)))
    return {id for detail in details for ids in json.loads(detail or "{}").values() for id in ids}


def _causes_of(regression: RegressionView) -> dict[str, Culprit]:
    return {culprit.cause_name: culprit for culprit in regression.culprits}


def _is_to_announce(project: ProjectEntry, culprit: Culprit) -> bool:
    if not _asks_for_announcements(project):
        return culprit.kind == "project" and culprit.commit is not None
    # In a folder, a change with no commit is somebody's work in progress.
    return culprit.kind == "package" or culprit.commit is not None or project.source.kind == "git"


def _announce_project(session: Session, service: Service, project: ProjectEntry) -> None:
    """Brings a project's issues, pull requests and notifications up to date, if there is news since the last call."""
    cursor = lock_cursor(session, _cursor_name(project))
    announcer = _Announcer(session, service, project)
    last_findings = time_of_last_findings(session, project.name)
    if not announcer.note_pull_request_outcomes() and last_findings == cursor.at:
        return
    if last_findings != cursor.at:
        announcer.pull_requests.try_refused_again()
    announced: _Announced = json.loads(cursor.detail or "{}")
    rows = _unresolved_or_announced(session, project.name, announced)
    regressions = regression_views(session, rows)
    _add_unresolved_causes(announced, project, regressions)
    is_searching = any(row.search and row.search.state == SearchStatus.RUNNING for row in rows)
    for cause, ids in list(announced.items()):
        caused = [regression for regression in regressions if regression.id in ids and cause in _causes_of(regression)]
        if is_searching and all(regression.state is not RegressionState.OPEN for regression in caused):
            continue  # the search may name the cause again, or the release that fixed it
        if not caused:
            announcer.withdraw(cause)
        elif not _awaits_a_trial(session, group := least_resolved(caused)):
            announcer.announce(cause, group, ids[0], [row for row in rows if row.id in ids])
        if not _may_change(caused):
            del announced[cause]
    cursor.at, cursor.detail = last_findings, json.dumps(announced)


def _awaits_a_trial(session: Session, group: EndingGroup) -> bool:
    """Whether the run that capped some regressions has yet to find out if the cap is needed."""
    if group.state is not RegressionState.CAPPED:
        return False
    runs = (session.get(RunRow, regression.closed_in) for regression in group.regressions if regression.closed_in)
    return any(run and run.state == RunState.RUNNING for run in runs)


def _unresolved_or_announced(session: Session, project: str, announced: _Announced) -> Sequence[RegressionRow]:
    announced_ids = {id for ids in announced.values() for id in ids}
    of_interest = or_(RegressionRow.state.in_(_UNRESOLVED), RegressionRow.id.in_(announced_ids))
    query = select(RegressionRow).filter_by(project=project, ref=OWN_REF).where(of_interest)
    return load_regressions(session, query.order_by(RegressionRow.id))


def _add_unresolved_causes(announced: _Announced, project: ProjectEntry, regressions: Iterable[RegressionView]) -> None:
    for regression in regressions:
        if regression.state in _UNRESOLVED:
            for cause, culprit in _causes_of(regression).items():
                if _is_to_announce(project, culprit):
                    announced[cause] = sorted({*announced.get(cause, ()), regression.id})


def _may_change(regressions: Iterable[RegressionView]) -> bool:
    return any(
        regression.state is RegressionState.OPEN or (regression.ending and regression.ending.may_come_back)
        for regression in regressions
    )


def _comment_key(project: str, cause: str) -> str:
    return f"culprit comment {digest(project, cause)}"


def _issue_state(state: RegressionState) -> dict[str, str]:
    if state in _UNRESOLVED:
        return {"state": "open", "reason": "reopened"}
    return {"state": "closed", "reason": "completed" if state is RegressionState.FIXED else "not_planned"}


def _notification_identity(group: EndingGroup, times_reopened: int) -> Sequence[object]:
    """Returns values that are equal for notifications that would say the same."""
    if group.state is not RegressionState.OPEN:
        return [group.state, group.cap_can_go, times_reopened]
    return [group.state, times_reopened] if times_reopened else [False]  # as stored keys have it


class _Announcer:
    """Puts in the outbox all that one project wants to be told of a cause."""

    def __init__(self, session: Session, service: Service, project: ProjectEntry) -> None:
        self._session, self._policy, self._project = session, service.policy, project
        self._repository = project.github.repository or repository_of(project.source.location)
        self.pull_requests = PullRequests(session, project, self._repository)

    def note_pull_request_outcomes(self) -> bool:
        """Returns whether a pull request has been opened or refused since the last call. Its issue must say so."""
        if not self.pull_requests.outcomes:
            return False
        cursor = lock_cursor(self._session, f"pull requests of {self._project.name}")
        noted, cursor.detail = cursor.detail, digest(self.pull_requests.outcomes)
        return cursor.detail != noted

    def withdraw(self, cause: str) -> None:
        """Closes what was opened for a cause that no search blames any more. Nothing is left to describe it with."""
        outbox.amend(self._session, _comment_key(self._project.name, cause), {"state": "closed", "body": WITHDRAWN})
        outbox.amend(self._session, issue_key(self._project.name, cause), {"state": "closed", "reason": "not_planned"})
        self.pull_requests.close(cause, "A later search blamed something else.")

    def announce(self, cause: str, group: EndingGroup, first_regression: int, rows: Sequence[RegressionRow]) -> None:
        """Announces a cause. `rows` are all its regressions, and `group` those that decide its state."""
        session, key = self._session, issue_key(self._project.name, cause)
        culprit = merged([_causes_of(regression)[cause] for regression in group.regressions])[0]
        url = self._policy.regression_url(first_regression)
        ending = None if group.state is RegressionState.OPEN else group
        is_seeking = any(running_fix_search(session, search) for search in {row.search for row in rows})
        is_searching = any(row.search and row.search.state == SearchStatus.RUNNING for row in rows)
        cells = [regression.cell.title for regression in group.regressions]
        if self._project.github.issues and self._repository:
            notes = self.pull_requests.notes_for_issue(cause)
            if is_seeking and not (ending or culprit.remedies):
                notes.append(SEEKING)
            body = issue_body(culprit, cells, ending, url, notes, self._policy.url)
            suites = sorted({regression.cell.suite for regression in group.regressions})
            state = {"title": issue_title(culprit), "body": body, "project": culprit.project, "suites": suites}
            state |= _issue_state(group.state)
            outbox.want(session, key, OutboxKind.ISSUE, self._repository, state)
        if culprit.kind == "project" and culprit.commit and self._repository and self._may_comment(self._repository):
            body = culprit_comment(culprit, cells, ending, url, self._project.source.ref)
            comment = {
                "commit": culprit.commit.sha,
                "body": body,
                "issue": key,
                "state": "closed" if ending else "open",
            }
            comment_key = _comment_key(self._project.name, cause)
            outbox.want(session, comment_key, OutboxKind.CULPRIT_COMMENT, self._repository, comment)
        if ending or culprit.remedies or not (is_seeking or is_searching):
            issue = outbox.outcomes(session, key).get(key)
            self.pull_requests.update(cause, culprit, ending, url, issue.remote_id if issue else None)
        if self._project.notify:
            times_reopened = sum(row.times_reopened for row in rows)
            identity = digest(culprit.project, cause, first_regression, *_notification_identity(group, times_reopened))
            text = notification(culprit, ending, url, self._policy.url)
            self._notify(f"notification {identity}", text, has_a_fix=not ending and is_a_fix(culprit.remedies))

    def _may_comment(self, repository: str) -> bool:
        """Whether a repository has asked to hear from jaxwatch. A project may only be watching somebody else's."""
        sent_a_webhook = select(HeadRow.id).where(func.lower(HeadRow.repository) == repository.lower()).limit(1)
        has_asked = self._project.github.issues or self._session.scalar(sent_a_webhook) is not None
        return has_asked and self._policy.github.can_write

    def _notify(self, key: str, text: str, has_a_fix: bool) -> None:
        """Sends a notification unless one has said the same. A fix is worth a second one, and a cap is not."""
        key_with_fix = f"{key} with a fix"
        said_already = [key_with_fix] if has_a_fix else [key_with_fix, key]
        if not any(outbox.is_wanted(self._session, said) for said in said_already):
            outbox.want(self._session, said_already[-1], OutboxKind.NOTIFICATION, self._project.name, {"text": text})
