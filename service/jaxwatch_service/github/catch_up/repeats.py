"""Tells when the report of a push comes too late to act on.

Polling and a webhook may both report it. Their payloads differ, so their digests cannot tell, but whichever is handled
second finds its commit already recorded. And a command may have dealt with the commit before either.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.approval import Head
from jaxwatch_core.github.events import Event, PullRequestEvent, PushEvent
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.runs import RunState
from jaxwatch_service.github import commits
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.tables import DeliveryRow


def newest_head(session: Session, repository: str, subject: str) -> Head | None:
    """Returns the newest head of a branch or a pull request, among those whose time is known."""
    rows = commits.heads_of(session, repository, subject)
    dated = [(row.at, row.id, Head(row.sha, moment(row.at), row.is_first)) for row in rows if row.at is not None]
    return max(dated)[2] if dated else None


def _new_head(event: Event) -> tuple[str, str] | None:
    """Returns the subject and the commit of an event that only says where a branch or a pull request has moved."""
    match event:
        case PushEvent():
            return event.ref, event.sha
        case PullRequestEvent(action="opened" | "synchronize", pull_request=pull) if pull.updated_at:
            return commits.pull_subject(pull.number), pull.head.sha
    return None


def polled_guid(event: Event) -> str:
    """Returns what stands in for GitHub's id of the delivery, for an event that polling found."""
    return f"polled {digest(event.repository.full_name, _new_head(event))}"


def is_repeat(session: Session, event: Event) -> bool:
    """Whether an event has been handled in its other form. The caller has locked the repository."""
    if (moved := _new_head(event)) is None:
        return False
    subject, sha = moved
    known = newest_head(session, event.repository.full_name, subject)
    if known is None or known.sha != sha:
        return False
    return session.scalar(select(DeliveryRow.id).filter_by(guid=polled_guid(event)).limit(1)) is not None


def is_cancelled_already(session: Session, event: PullRequestEvent) -> bool:
    """Whether this is the first report of a commit whose runs a person has meanwhile started, and then cancelled."""
    if (moved := _new_head(event)) is None or event.pull_request.is_from_a_fork(event.repository):
        return False
    (subject, sha), repository = moved, event.repository.full_name
    if any(head.sha == sha for head in commits.heads_of(session, repository, subject)):
        return False
    known = (commit for commit in commits.commits_of(session, repository, subject) if commit.sha == sha)
    return any(link.run.state == RunState.CANCELLED for commit in known for link in commit.links)
