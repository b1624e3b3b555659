"""Writes to the outside, recorded as the state that is wanted there, so that a lost or repeated try does no harm."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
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
URGENT, LATER = 0, 1
# It also allows 500 in any hour: a steady pace, and a burst. Part of the burst is kept for what people wait on.
_CREATIONS_PER_HOUR = 300
_BURST = {URGENT: 190, LATER: 140}


@dataclass(frozen=True)
class Letter:
    kind: OutboxKind
    target: str
    nonce: str
    wanted: dict[str, Any]
    sent: dict[str, Any] | None
    remote_id: int | None
    in_doubt: bool


def want(session: Session, key: str, kind: OutboxKind, target: str, state: dict[str, Any], rank: int = URGENT) -> None:
    existing = select(OutboxRow).where(OutboxRow.key == key).with_for_update().execution_options(populate_existing=True)
    if (row := session.scalar(existing)) is None:
        fields = {"key": key, "kind": kind, "target": target, "rank": rank, "wanted": state, "due": 0}
        session.execute(insert_if_absent(session, OutboxRow).values(nonce=secrets.token_hex(8), **fields))
    elif row.wanted != state:
        # A row that is being sent, or is waiting to be tried again, keeps its time.
        row.wanted, row.due = state, row.due or 0


def is_wanted(session: Session, key: str) -> bool:
    return session.scalar(select(OutboxRow.id).where(OutboxRow.key == key)) is not None


def _is_free(row: OutboxRow) -> bool:
    """An edit creates nothing, and a notification does not go to GitHub."""
    return row.remote_id is not None or row.kind == OutboxKind.NOTIFICATION


def _pay_for_creating(session: Session, row: OutboxRow, time: float) -> bool:
    """Each owner has an installation, and so a limit, of its own. If it cannot be paid for yet, the row is put off."""
    paid, cost = lock_cursor(session, f"creations for {row.target.partition('/')[0]}"), 3600 / _CREATIONS_PER_HOUR
    if (soonest := paid.at - _BURST[row.rank] * cost) > time:
        row.due = soonest
        return False
    paid.at = max(paid.at, time) + cost
    return True


def _take(session: Session, service: Service, kinds: list[str]) -> tuple[int, Letter] | None:
    time = now(session)
    due = (
        select(OutboxRow).where(OutboxRow.due <= time, OutboxRow.kind.in_(kinds)).order_by(OutboxRow.rank, OutboxRow.id)
    )
    if not session.scalar(due.with_only_columns(OutboxRow.id).limit(1)):
        return None
    # The mark is the time by which the writes so far are paid for. It is shared by replicas, and outlives restarts.
    pace = lock_cursor(session, "outbox")
    rows = (
        ()
        if pace.at > time + 60
        else session.scalars(due.limit(_MOST_LOOKED_AT).with_for_update(skip_locked=True)).all()
    )
    if not (row := next((row for row in rows if _is_free(row) or _pay_for_creating(session, row, time)), None)):
        return None
    pace.at = max(pace.at, time) + 60 / _WRITES_PER_MINUTE
    letter = Letter(row.kind, row.target, row.nonce, row.wanted, row.sent, row.remote_id, row.in_doubt)
    row.in_doubt, row.due = True, time + service.policy.lease_seconds
    return row.id, letter


def send_next(service: Service, senders: dict[str, Callable[[Letter], int | None]]) -> bool:
    with service.database.writing() as session:
        if not (taken := _take(session, service, list(senders))):
            return False
    row_id, letter = taken
    failure = remote_id = None
    try:
        remote_id = senders[letter.kind](letter)
    except GitHubError as error:
        failure = error
    with service.database.writing() as session:
        time, pace = now(session), lock_cursor(session, "outbox")
        row = session.get_one(OutboxRow, row_id, with_for_update=True)
        if failure is None:
            row.remote_id, row.sent, row.in_doubt, row.tries, row.problem = remote_id, letter.wanted, False, 0, ""
            row.due = None if row.wanted == letter.wanted else 0
            return True
        fields = {"action": "outbox.failed", "kind": letter.kind, "target": letter.target}
        logger.warning("A %s for %s was not written: %s", letter.kind, letter.target, failure, extra=fields)
        row.tries, row.problem = row.tries + (failure.wait is None), str(failure)
        row.due = time + (failure.wait or min(2 ** (row.tries - 1), _LONGEST_PAUSE_SECONDS))
        if failure.wait:
            pace.at = max(pace.at, time + 60 + failure.wait)
        if failure.is_refusal and row.tries >= _MOST_REFUSALS:
            row.due, row.tries = None, 0  # until something else is wanted
    return True


def amend(session: Session, key: str, changes: dict[str, Any]) -> None:
    if row := session.scalar(select(OutboxRow).where(OutboxRow.key == key)):
        want(session, key, row.kind, row.target, row.wanted | changes)
