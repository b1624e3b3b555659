"""The repositories that are polled for missed webhooks, and how far each has been read.

A repository is followed from its first webhook on. So nothing that happened before jaxwatch was installed is acted on,
and a repository that a project only reads, and that sends no webhooks, is left alone.
"""

from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import CommentEvent, Event, PullRequestEvent, PushEvent, Repository
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.model.base import Model
from jaxwatch_service.github import commits
from jaxwatch_service.store.cursors import has_cursor, lock_cursor
from jaxwatch_service.store.database import now
from jaxwatch_service.store.tables import CursorRow

_PREFIX = "catching up on "


class Position(Model):
    """How far one of GitHub's listings has been read."""

    newest: datetime  # the time of its newest item, by GitHub's clock
    etag: str | None = None


class Followed(Model):
    """A followed repository. It is stored in a cursor, whose time is that of the last attempt to poll it."""

    repository: Repository
    since: datetime  # of its first webhook, by GitHub's clock
    polled: float  # when a poll last succeeded
    positions: dict[str, Position] = {}  # by the listing's path


def _cursor_name(repository: Repository) -> str:
    return f"{_PREFIX}{repository.full_name.lower()}"


def is_of_interest(server: ServerConfig, repository: Repository) -> bool:
    """Whether a repository holds a project or an upstream, or may join by itself."""
    is_an_upstream = any(repository.is_at(upstream.repo) for upstream in server.upstreams.values())
    may_join = server.admission_of(repository.full_name) is not None
    return is_an_upstream or may_join or bool(commits.projects_in(server, repository))


def _time_of(event: Event) -> datetime | None:
    match event:
        case PushEvent():
            return event.repository.pushed_at
        case PullRequestEvent():
            return event.pull_request.updated_at
        case CommentEvent():
            return event.comment.created_at
    return None


def follow(session: Session, server: ServerConfig, event: Event) -> None:
    """Starts to follow an event's repository, unless it is followed already or is of no interest."""
    since, name = _time_of(event), _cursor_name(event.repository)
    if since and not has_cursor(session, name) and is_of_interest(server, event.repository):
        time = now(session)
        followed = Followed(repository=event.repository, since=since, polled=time)
        lock_cursor(session, name, first=time).detail = followed.model_dump_json()


def longest_unpolled_first(session: Session) -> list[Followed]:
    details = select(CursorRow.detail).where(CursorRow.name.startswith(_PREFIX)).order_by(CursorRow.at)
    return [Followed.model_validate_json(detail) for detail in session.scalars(details)]


def record_poll(session: Session, followed: Followed) -> None:
    cursor = lock_cursor(session, _cursor_name(followed.repository))
    cursor.at, cursor.detail = now(session), followed.model_dump_json()


def unfollow(session: Session, followed: Followed) -> None:
    session.execute(delete(CursorRow).where(CursorRow.name == _cursor_name(followed.repository)))
