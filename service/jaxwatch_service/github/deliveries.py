"""Webhook deliveries: checked, stored and answered at once, and then handled exactly once."""

import hashlib
import hmac
import json
import logging
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from jaxwatch_core.base import JaxwatchError
from jaxwatch_core.github.events import Event, parse_event
from jaxwatch_service.api.access import TheService
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.handlers import effect_of
from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.github_tables import DeliveryRow

logger = logging.getLogger(__name__)
router = APIRouter(include_in_schema=False)
_MOST_TRIES = 12
_MOST_LOOKED_AT = 1000


def _event_in(body: bytes) -> Event | None:
    try:
        payload = json.loads(parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body)
        return parse_event(payload)
    except ValidationError as error:
        raise HTTPException(400, f"The payload lacks a valid {'.'.join(map(str, error.errors()[0]['loc']))}.") from None
    except (ValueError, KeyError, RecursionError):
        raise HTTPException(400, "The body is not a webhook payload.") from None


@router.post("/webhooks/github", status_code=202)
async def take_a_delivery(request: Request, service: TheService) -> dict[str, str]:
    if not (secret := service.policy.github.webhook_secret):
        raise HTTPException(403, "Webhooks are refused until JAXWATCH_GITHUB_WEBHOOK_SECRET is set.")
    body = await request.body()
    signature = f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    if not hmac.compare_digest(signature.encode(), request.headers.get("x-hub-signature-256", "").encode()):
        raise HTTPException(401, "The signature does not match.")

    def store() -> str:
        if (event := _event_in(body)) is None:
            return "ignored"
        digest, guid = hashlib.sha256(body).hexdigest(), request.headers.get("x-github-delivery", "")[:100]
        with service.database.writing() as session:
            # Only the fields in use are kept, under the names that tell the event's kind.
            fields = {
                "guid": guid,
                "payload": event.model_dump(mode="json", exclude_none=True),
                "received": now(session),
            }
            session.execute(insert_if_absent(session, DeliveryRow).values(digest=digest, state="pending", **fields))
            again = update(DeliveryRow).where(DeliveryRow.digest == digest, DeliveryRow.state != "done")
            session.execute(again.values(state="pending", tries=0, not_before=0))
        service.deliveries.set()
        return "stored"

    return {"status": await run_in_threadpool(store)}


def _next_due(session: Session) -> tuple[int, Event | None] | None:
    """One that waits for another try holds back those of its own pull request: a cancel must not overtake it."""
    pending = select(DeliveryRow.id, DeliveryRow.payload, DeliveryRow.not_before).where(DeliveryRow.state == "pending")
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
            if (row := session.get_one(DeliveryRow, delivery_id, with_for_update=True)).state == "pending":
                effect(session)
                row.state, row.problem = "done", ""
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
            if (row := session.get_one(DeliveryRow, delivery_id, with_for_update=True)).state == "pending":
                row.tries, row.problem = row.tries + (wait is None), str(error)
                row.not_before = now(session) + (wait or 2 ** (row.tries - 1))
                row.state = "failed" if row.tries >= _MOST_TRIES else "pending"
    service.jobs_queued.ring()
    return True
