"""Stores webhook deliveries, for `github.deliveries` to handle in the background."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import Event
from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.states import DeliveryState
from jaxwatch_service.store.tables import DeliveryRow


def add_delivery(session: Session, guid: str, digest: str, event: Event) -> None:
    """Stores a delivery as pending, unless there is one with this digest."""
    # Only the fields in use are kept, under the names that tell the event's kind.
    payload = event.model_dump(mode="json", exclude_none=True)
    fields = {"guid": guid, "digest": digest, "payload": payload, "received": now(session)}
    session.execute(insert_if_absent(session, DeliveryRow).values(state=DeliveryState.PENDING, **fields))


def save_delivery(session: Session, guid: str, digest: str, event: Event) -> None:
    """Stores a delivery as pending. One that was delivered before is tried afresh, unless it has been handled."""
    add_delivery(session, guid, digest, event)
    unhandled = update(DeliveryRow).where(DeliveryRow.digest == digest, DeliveryRow.state != DeliveryState.DONE)
    session.execute(unhandled.values(state=DeliveryState.PENDING, tries=0, not_before=0))


def has_delivery(session: Session, digest: str) -> bool:
    return session.scalar(select(DeliveryRow.id).where(DeliveryRow.digest == digest)) is not None
