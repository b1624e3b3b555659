"""The route that takes GitHub's webhook deliveries: it checks and stores each one, and answers at once."""

import hashlib
import hmac
import json
from typing import Any
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from jaxwatch_core.github.delivery_digest import delivery_digest
from jaxwatch_core.github.events import Event, PushEvent, parse_event
from jaxwatch_core.github.missed import merge_group_for
from jaxwatch_service.http.access.auth import TheService
from jaxwatch_service.store.deliveries import has_delivery, save_delivery

router = APIRouter(include_in_schema=False)


def _read(body: bytes, is_app: bool) -> tuple[dict[str, Any], Event | None]:
    """Returns a body's payload, and its event if jaxwatch acts on it."""
    try:
        is_a_form = body.startswith(b"payload=")  # the webhook's content type may be either a form or JSON
        payload = json.loads(parse_qs(body.decode())["payload"][0] if is_a_form else body)
        event = parse_event(payload)
        # Only an App is told of merge groups. A repository's own webhook is told of the pushes to their branches.
        if not is_app and isinstance(event, PushEvent) and (merge_group := merge_group_for(payload)):
            payload = {"repository": payload["repository"]} | merge_group
            event = parse_event(payload)
        return payload, event
    except ValidationError as error:
        raise HTTPException(400, f"The payload lacks a valid {'.'.join(map(str, error.errors()[0]['loc']))}.") from None
    except (ValueError, KeyError, RecursionError):
        raise HTTPException(400, "The body is not a webhook payload.") from None


@router.post("/webhooks/github", status_code=202)
async def take_a_delivery(request: Request, service: TheService) -> dict[str, str]:
    """Stores a signed delivery for the background loop. A body that was already handled is not handled again."""
    if not (secret := service.policy.github.webhook_secret):
        raise HTTPException(403, "Webhooks are refused until JAXWATCH_GITHUB_WEBHOOK_SECRET is set.")
    body = await request.body()
    signature = f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    if not hmac.compare_digest(signature.encode(), request.headers.get("x-hub-signature-256", "").encode()):
        raise HTTPException(401, "The signature does not match.")

    def store() -> str:
        payload, event = _read(body, is_app=bool(service.policy.github.app_id))
        if event is None:
            return "ignored"
        guid = request.headers.get("x-github-delivery", "")[:100]
        body_digest = hashlib.sha256(body).hexdigest()  # by which earlier releases stored a delivery
        with service.database.writing() as session:
            digest = body_digest if has_delivery(session, body_digest) else delivery_digest(payload)
            save_delivery(session, guid, digest, event)
        service.wake_delivery_handler.set()
        return "stored"

    return {"status": await run_in_threadpool(store)}
