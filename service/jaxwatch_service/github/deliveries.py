"""Handles each stored webhook delivery exactly once."""

import logging
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import Event, PullRequestEvent, parse_event
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.github.catch_up.followed import follow
from jaxwatch_service.github.catch_up.repeats import is_cancelled_already, is_repeat
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.handlers import effect_of
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import DeliveryState
from jaxwatch_service.store.tables import DeliveryRow

logger = logging.getLogger(__name__)
_MOST_TRIES = 12
_MOST_LOOKED_AT = 1000


def _next_due(session: Session) -> tuple[int, Event | None] | None:
    """Returns the id and the event of the oldest delivery that may be handled now.

    A delivery that waits for another try holds back the later ones of its pull request: a cancel must not overtake it.
    """
    pending = select(DeliveryRow.id, DeliveryRow.payload, DeliveryRow.not_before).where(
        DeliveryRow.state == DeliveryState.PENDING
    )
    time, held_back = now(session), set()
    for delivery_id, payload, not_before in session.execute(pending.order_by(DeliveryRow.id).limit(_MOST_LOOKED_AT)):
        number = (payload.get("issue") or payload.get("pull_request") or {}).get("number")
        subject = (payload["repository"]["full_name"], number or f"delivery {delivery_id}")
        if not_before <= time and subject not in held_back:
            return delivery_id, parse_event(payload)
        held_back.add(subject)
    return None


def handle_next(service: Service, github: GitHub) -> bool:
    """Handles one delivery, or records that it failed. Returns False if none was due."""
    with service.database.reading() as session:
        due = _next_due(session)
    if due is None:
        return False
    delivery_id, event = due
    try:
        effect = effect_of(service, github, event)
        with service.database.writing() as session:
            if delivery := _lock_if_pending(session, delivery_id):
                if event:
                    _take_effect(session, service, event, effect)
                delivery.state, delivery.problem = DeliveryState.DONE, ""
    except Exception as error:
        logger.warning(
            "Delivery %s was not handled: %s",
            delivery_id,
            error,
            exc_info=not isinstance(error, JaxwatchError),
            extra={"action": "delivery.failed", "delivery": delivery_id},
        )
        with service.database.writing() as session:
            if delivery := _lock_if_pending(session, delivery_id):
                _record_failure(delivery, error, now(session))
    service.jobs_queued.notify()
    return True


def _take_effect(session: Session, service: Service, event: Event, effect: Callable[[Session], None]) -> None:
    commits.lock_repository(session, event.repository.full_name)
    if isinstance(event, PullRequestEvent) and is_cancelled_already(session, event):
        pull = event.pull_request
        subject = commits.pull_subject(pull.number)
        commits.record_head(session, event.repository.full_name, subject, pull.head.sha, pull.updated_at)
    elif not is_repeat(session, event):
        effect(session)
    follow(session, service.server_config, event)


def _lock_if_pending(session: Session, delivery_id: int) -> DeliveryRow | None:
    """Returns the delivery, unless another replica has handled it meanwhile."""
    delivery = session.get_one(DeliveryRow, delivery_id, with_for_update=True)
    return delivery if delivery.state == DeliveryState.PENDING else None


def _record_failure(delivery: DeliveryRow, error: Exception, time: float) -> None:
    """Schedules the next try, or gives up. Meeting GitHub's rate limit does not count as a try."""
    rate_limit_wait = error.wait if isinstance(error, GitHubError) else None
    if rate_limit_wait is None:
        delivery.tries += 1
    delivery.problem = str(error)
    delivery.not_before = time + (rate_limit_wait or 2 ** (delivery.tries - 1))
    if delivery.tries >= _MOST_TRIES:
        delivery.state = DeliveryState.FAILED
