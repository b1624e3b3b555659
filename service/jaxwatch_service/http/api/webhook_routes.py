"""The route that takes GitHub's webhook deliveries: it checks and stores each one, and answers at once."""

import hashlib
import hmac
import json
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from jaxwatch_core.github.events import Event, parse_event
from jaxwatch_service.http.access.auth import TheService
from jaxwatch_service.store.deliveries import save_delivery

router = APIRouter(include_in_schema=False)


def _event_in(body: bytes) -> Event | None:
    try:
        if body.startswith(b"payload="):  # the webhook's content type is a form, and not JSON
            return parse_event(json.loads(parse_qs(body.decode())["payload"][0]))
        return parse_event(json.loads(body))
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
        if (event := _event_in(body)) is None:
            return "ignored"
        digest = hashlib.sha256(body).hexdigest()
        guid = request.headers.get("x-github-delivery", "")[:100]
        # Only the fields in use are kept, under the names that tell the event's kind.
        payload = event.model_dump(mode="json", exclude_none=True)
        with service.database.writing() as session:
            save_delivery(session, guid, digest, payload)
        service.wake_delivery_handler.set()
        return "stored"

    return {"status": await run_in_threadpool(store)}
