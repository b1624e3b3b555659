"""Handles each stored webhook delivery exactly once."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import Event, parse_event
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.handlers import effect_of
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import DeliveryState
from jaxwatch_service.store.tables import DeliveryRow

logger = logging.getLogger(__name__)
_MOST_TRIES = 12
_MOST_LOOKED_AT = 1000


def _next_due(session: Session) -> tuple[int, Event | None] | None:
    """One that waits for another try holds back those of its own pull request: a cancel must not overtake it."""
    pending = select(DeliveryRow.id, DeliveryRow.payload, DeliveryRow.not_before).where(
        DeliveryRow.state == DeliveryState.PENDING
    )
    time, held = now(session), set()
    for delivery_id, payload, not_before in session.execute(pending.order_by(DeliveryRow.id).limit(_MOST_LOOKED_AT)):
        number = (payload.get("issue") or payload.get("pull_request") or {}).get("number")
        subject = (payload["repository"]["full_name"], number or f"delivery {delivery_id}")
        if not_before <= time and subject not in held:
            return delivery_id, parse_event(payload)
        held.add(subject)
    return None


def handle_next(service: Service, github: GitHub) -> bool:
    with service.database.reading() as session:
        if not (due := _next_due(session)):
            return False
    delivery_id, event = due
    try:
        effect = effect_of(service, github, event)  # only reads, so it may be repeated
        with service.database.writing() as session:
            if (row := session.get_one(DeliveryRow, delivery_id, with_for_update=True)).state == DeliveryState.PENDING:
                effect(session)
                row.state, row.problem = DeliveryState.DONE, ""
    except Exception as error:
        logger.warning(
            "Delivery %s was not handled: %s",
            delivery_id,
            error,
            exc_info=not isinstance(error, JaxwatchError),
            extra={"action": "delivery.failed", "delivery": delivery_id},
        )
        wait = error.wait if isinstance(error, GitHubError) else None
        with service.database.writing() as session:
            if (row := session.get_one(DeliveryRow, delivery_id, with_for_update=True)).state == DeliveryState.PENDING:
                row.tries, row.problem = row.tries + (wait is None), str(error)
                row.not_before = now(session) + (wait or 2 ** (row.tries - 1))
                row.state = DeliveryState.FAILED if row.tries >= _MOST_TRIES else DeliveryState.PENDING
    service.jobs_queued.ring()
    return True
