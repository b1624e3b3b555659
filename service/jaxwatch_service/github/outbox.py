"""The queue of writes to GitHub and to notification webhooks.

Each row holds the state that is wanted there, not a step towards it, so a lost or repeated try does no harm.
"""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHubError
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.states import OutboxKind
from jaxwatch_service.store.tables import OutboxRow

logger = logging.getLogger(__name__)
_MOST_REFUSALS = 100  # about a day, in which a permission may yet be granted
_LONGEST_PAUSE_SECONDS = 900
_MOST_LOOKED_AT = 50
# GitHub allows 80 creations in any minute. A minute's worth may go out at once, so the steady pace is half of that.
_WRITES_PER_MINUTE = 35
_WRITES_FOR_A_PULL_REQUEST = 4  # its tree, its commit, its branch and itself
URGENT, LATER = 0, 1  # the ranks of writes
# It also allows 500 in any hour: a steady pace, and a burst. Part of the burst is kept for what people wait on.
_CREATIONS_PER_HOUR = 300
_BURST = {URGENT: 190, LATER: 140}


@dataclass(frozen=True)
class PendingWrite:
    """A copy of one row of the outbox, for a sender to work from outside any transaction."""

    kind: OutboxKind
    target: str  # a repository, or for a notification the project
    nonce: str  # marks what was created, so that it can be found again
    wanted: dict[str, Any]
    sent: dict[str, Any] | None  # the state that was last written
    remote_id: int | None
    in_doubt: bool  # an earlier try may have gone through without its answer being recorded


# Brings something to its wanted state, and returns its id on GitHub if it can be edited later.
Sender = Callable[[PendingWrite], int | None]


def want(session: Session, key: str, kind: OutboxKind, target: str, state: dict[str, Any], rank: int = URGENT) -> None:
    """Records the state that the thing with this key should have. Wanting the same state again writes nothing."""
    existing = select(OutboxRow).where(OutboxRow.key == key).with_for_update().execution_options(populate_existing=True)
    if (row := session.scalar(existing)) is None:
        fields = {"key": key, "kind": kind, "target": target, "rank": rank, "wanted": state, "due": 0}
        session.execute(insert_if_absent(session, OutboxRow).values(nonce=secrets.token_hex(8), **fields))
    elif row.wanted != state:
        # A row that is being sent, or is waiting to be tried again, keeps its time.
        row.wanted, row.due = state, row.due or 0


def is_wanted(session: Session, key: str) -> bool:
    """Returns whether any state has ever been wanted for this key."""
    return session.scalar(select(OutboxRow.id).where(OutboxRow.key == key)) is not None


@dataclass(frozen=True)
class Outcome:
    """What has come of the writes for one key."""

    remote_id: int | None
    problem: str  # with the last write, if it failed


def outcomes(session: Session, prefix: str) -> dict[str, Outcome]:
    """Returns the outcome for each key that starts with this prefix."""
    rows = select(OutboxRow.key, OutboxRow.remote_id, OutboxRow.problem).order_by(OutboxRow.key)
    found = session.execute(rows.where(OutboxRow.key.startswith(prefix, autoescape=True)))
    return {key: Outcome(remote_id, problem) for key, remote_id, problem in found}


def try_again(session: Session, key: str) -> None:
    """Makes one more try at a write that has been given up."""
    given_up = (OutboxRow.key == key, OutboxRow.due.is_(None), OutboxRow.problem != "")
    session.execute(update(OutboxRow).where(*given_up).values(due=0))


def amend(session: Session, key: str, changes: dict[str, Any]) -> None:
    """Changes some fields of a wanted state, if there is one."""
    if row := session.scalar(select(OutboxRow).where(OutboxRow.key == key)):
        want(session, key, row.kind, row.target, row.wanted | changes)


def _creates_on_github(row: OutboxRow) -> bool:
    """Returns False for an edit, and for a notification, which does not go to GitHub."""
    return row.remote_id is None and row.kind != OutboxKind.NOTIFICATION


def _reserve_creation(session: Session, row: OutboxRow, time: float) -> bool:
    """Counts a creation against the hourly limit. If the limit has no room, it postpones the row and returns False.

    Each owner of repositories has an installation, and so a limit, of its own. The cursor holds the time by which
    the creations so far would all have been made at the steady pace.
    """
    cursor = lock_cursor(session, f"creations for {row.target.partition('/')[0]}")
    interval = 3600 / _CREATIONS_PER_HOUR
    soonest = cursor.at - _BURST[row.rank] * interval
    if soonest > time:
        row.due = soonest
        return False
    cursor.at = max(cursor.at, time) + interval
    return True


def _take_next(session: Session, service: Service, kinds: list[OutboxKind]) -> tuple[int, PendingWrite] | None:
    """Leases the most urgent row that is due and that the rate limits allow. Returns its id and a copy."""
    time = now(session)
    due = (
        select(OutboxRow).where(OutboxRow.due <= time, OutboxRow.kind.in_(kinds)).order_by(OutboxRow.rank, OutboxRow.id)
    )
    if not session.scalar(due.with_only_columns(OutboxRow.id).limit(1)):
        return None
    # The time by which the writes so far would all have been made at the steady pace. Replicas and restarts share it.
    pace = lock_cursor(session, "outbox")
    if pace.at > time + 60:
        return None
    for row in session.scalars(due.limit(_MOST_LOOKED_AT).with_for_update(skip_locked=True)).all():
        if _creates_on_github(row) and not _reserve_creation(session, row, time):
            continue
        writes = _WRITES_FOR_A_PULL_REQUEST if row.kind == OutboxKind.PULL_REQUEST else 1
        pace.at = max(pace.at, time) + writes * 60 / _WRITES_PER_MINUTE
        write = PendingWrite(row.kind, row.target, row.nonce, row.wanted, row.sent, row.remote_id, row.in_doubt)
        row.in_doubt, row.due = True, time + service.policy.lease_seconds
        return row.id, write
    return None


def send_next(service: Service, senders: dict[OutboxKind, Sender]) -> bool:
    """Makes one write, and records how it went. Returns False if none may be made now."""
    with service.database.writing() as session:
        taken = _take_next(session, service, list(senders))
    if taken is None:
        return False
    row_id, write = taken
    failure = remote_id = None
    try:
        remote_id = senders[write.kind](write)
    except GitHubError as error:
        failure = error
    with service.database.writing() as session:
        time, pace = now(session), lock_cursor(session, "outbox")
        row = session.get_one(OutboxRow, row_id, with_for_update=True)
        if failure is None:
            _record_success(row, write, remote_id)
        else:
            _record_failure(row, write, failure, time)
            if failure.wait:
                pace.at = max(pace.at, time + 60 + failure.wait)
    return True


def _record_success(row: OutboxRow, write: PendingWrite, remote_id: int | None) -> None:
    row.remote_id, row.sent = remote_id, write.wanted
    row.in_doubt, row.tries, row.problem = False, 0, ""
    row.due = None if row.wanted == write.wanted else 0  # another state may have been wanted meanwhile


def _record_failure(row: OutboxRow, write: PendingWrite, failure: GitHubError, time: float) -> None:
    """Schedules the next try. Meeting a rate limit does not count as a try."""
    fields = {"action": "outbox.failed", "kind": row.kind, "target": row.target}
    logger.warning("A %s for %s was not written: %s", row.kind, row.target, failure, extra=fields)
    if failure.wait is None:
        row.tries += 1
    row.problem = str(failure)
    row.due = time + (failure.wait or min(2 ** (row.tries - 1), _LONGEST_PAUSE_SECONDS))
    # Each try at a pull request takes many calls, so a refused one waits for the project's next run.
    has_had_its_tries = row.tries >= _MOST_REFUSALS or row.kind == OutboxKind.PULL_REQUEST
    if failure.is_refusal and has_had_its_tries and row.wanted == write.wanted:
        row.due, row.tries = None, 0  # until another state is wanted
