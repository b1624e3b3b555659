"""Keeps the issues of a repository that uses the GitHub Action, and so has no server.

`issues` decides what each issue should say, and `senders` write it, as on a server. But the store lives in a cache
that may be evicted, or be a run behind, so it cannot be trusted to know what was written. Each issue's hidden first
line holds that instead: its project, its cause, and the state that jaxwatch last gave it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from sqlalchemy import select
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from jaxwatch_core.github.markdown import MARKER, code
from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.runs import OWN_REF, RunTrigger
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.github.outbox import PendingWrite
from jaxwatch_service.github.senders import Senders
from jaxwatch_service.queries import lookups
from jaxwatch_service.runs.opening import preview_cells
from jaxwatch_service.store.states import OutboxKind
from jaxwatch_service.store.tables import OutboxRow

# Anyone can copy a hidden line into an issue of their own, so only the issues of the workflow's token count.
_AUTHOR = "github-actions[bot]"
_HIDDEN_LINE = re.compile(rf"{MARKER} (?P<project>\w+) (?P<cause>\w+) (?P<state>open|closed) (?P<reason>\w+) -->\r?\n")
_TRIES = 4
_UNATTENDED = {RunTrigger.SCHEDULE, RunTrigger.PUSH}


@dataclass(frozen=True)
class _Issue:
    """An issue that an earlier job wrote."""

    number: int
    project: str  # a digest
    is_open: bool  # a person may have changed that
    written: dict[str, Any]  # in the form of a wanted state


def keep_issues(service: Service, repository: str) -> list[int]:
    """Brings a repository's issues in step with the regressions of every project. Returns those that it wrote."""
    announce_causes(_with_issues_in(service, repository))
    github = GitHub(service.policy.github)
    # Each try starts by listing the issues, and so finds any whose creation went through without an answer.
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, GitHubError) and not (error.is_refusal or error.wait)),
        wait=wait_exponential(2),
        stop=stop_after_attempt(_TRIES),
        reraise=True,
    )
    try:
        return retrying(lambda: list(_write_issues(service, github, repository)))
    except GitHubError as error:
        if error.is_refusal and error.status == HTTPStatus.FORBIDDEN:
            raise JaxwatchError(f"{error}\nGive the job the permission `issues: write`.") from None
        raise


def _with_issues_in(service: Service, repository: str) -> Service:
    """Returns a service whose projects ask for issues in this repository, and for nothing else that a server sends."""
    assert service.config
    asked = {"repository": repository, "issues": True, "fix_pull_requests": False}
    projects = {
        name: replace(project, github=project.github.model_copy(update=asked), notify=None)
        for name, project in service.server_config.projects.items()
    }
    return replace(service, config=replace(service.config, server=replace(service.server_config, projects=projects)))


def _issues_by_cause(github: GitHub, repository: str) -> dict[str, _Issue]:
    """Returns the issues that the action has written, open or closed. Of two for one cause, the older counts."""
    issues = {}
    listed = github.paginate(repository, f"/issues?state=all&creator={quote(_AUTHOR)}")
    for issue in sorted(listed, key=lambda issue: -issue["number"]):
        hidden = _HIDDEN_LINE.match(issue.get("body") or "")
        if hidden and (issue.get("user") or {}).get("login") == _AUTHOR and "pull_request" not in issue:
            text = {"title": issue["title"], "body": issue["body"][hidden.end() :]}
            written = text | {"state": hidden["state"], "reason": hidden["reason"]}
            issues[hidden["cause"]] = _Issue(issue["number"], hidden["project"], issue["state"] == "open", written)
    return issues


def _write_issues(service: Service, github: GitHub, repository: str) -> Iterator[int]:
    """Writes each issue that differs from what is wanted, and yields its number."""
    with service.database.reading() as session:
        query = select(OutboxRow).filter_by(kind=OutboxKind.ISSUE).order_by(OutboxRow.id)
        rows = {digest(row.key): row for row in session.scalars(query)}
    wanted = {cause: row.wanted for cause, row in rows.items()}
    issues = _issues_by_cause(github, repository)
    wanted |= _closings_of_forgotten(service, {cause: issues[cause] for cause in issues.keys() - wanted.keys()})
    send = Senders(service, github).by_kind()[OutboxKind.ISSUE]
    for cause, state in wanted.items():
        issue = issues.get(cause)
        sent, number = (issue.written, issue.number) if issue else (None, None)
        if sent is None or not sent.items() <= state.items():
            hidden = f"{digest(state['project'])} {cause} {state['state']} {state['reason']}"
            if number := send(PendingWrite(OutboxKind.ISSUE, repository, hidden, state, sent, number, in_doubt=False)):
                yield number
        if cause in rows:
            with service.database.writing() as session:  # so that a pull request's summary can name the issue
                session.get_one(OutboxRow, rows[cause].id).remote_id = number


def _closings_of_forgotten(service: Service, forgotten: dict[str, _Issue]) -> dict[str, dict[str, Any]]:
    """Returns a closed state for each open issue that the store knows nothing of, if its project now passes."""
    closings = {}
    for project in service.server_config.projects:
        still_open = {
            cause: issue
            for cause, issue in forgotten.items()
            if issue.project == digest(project) and issue.is_open and issue.written["state"] == "open"
        }
        if still_open and (revision := _passing_revision(service, project)):
            why = f"**Every cell passes** at {code(revision)}. The history was lost, so what ended this is not known."
            for cause, issue in still_open.items():
                closed = {"state": "closed", "reason": "completed", "body": f"{why}\n\n{issue.written['body']}"}
                closings[cause] = issue.written | closed | {"project": project}
    return closings


def _passing_revision(service: Service, project: str) -> str | None:
    """Returns the revision of a project's last run, if that passed every cell of the nights and the pushes."""
    planned = preview_cells(service, RunRequest(project=project)).cells
    required = {cell.key for cell in planned if cell.triggers is None or _UNATTENDED.intersection(cell.triggers)}
    with service.database.reading() as session:
        run = session.scalar(lookups.matrix_runs(project, OWN_REF).limit(1))
        cells = lookups.bare_cells_of(session, [run.id]) if run else ()
        is_green = all(cell.result and cell.result.status.is_green for cell in cells)
        return str(run.revision) if run and is_green and required <= {cell.key for cell in cells} else None
