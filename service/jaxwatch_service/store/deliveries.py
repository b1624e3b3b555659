"""Stores webhook deliveries, for `github.deliveries` to handle in the background."""

from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.states import DeliveryState
from jaxwatch_service.store.tables import DeliveryRow


def save_delivery(session: Session, guid: str, digest: str, payload: dict[str, Any]) -> None:
    """Stores a delivery as pending. A body that was delivered before is tried afresh, unless it has been handled."""
    fields = {"guid": guid, "digest": digest, "payload": payload, "received": now(session)}
    session.execute(insert_if_absent(session, DeliveryRow).values(state=DeliveryState.PENDING, **fields))
    unhandled = update(DeliveryRow).where(DeliveryRow.digest == digest, DeliveryRow.state != DeliveryState.DONE)
    session.execute(unhandled.values(state=DeliveryState.PENDING, tries=0, not_before=0))
