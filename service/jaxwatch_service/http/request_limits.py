"""What every request meets first: the host check and the limits on its body, before any of it is read."""

import re
from collections import Counter
from dataclasses import dataclass

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access, admit_user
from jaxwatch_service.http.errors import WRONG_TOKEN, error_response
from jaxwatch_service.http.web.rendering import path_of
from jaxwatch_service.queue import job_queue


@dataclass(frozen=True)
class BodyLimit:
    """The most bytes that the bodies of one kind of request may have."""

    per_request: int
    per_process: int  # for all the large bodies of this kind that are held at once


RESULTS = BodyLimit(256_000_000, 512_000_000)
HEARTBEATS = BodyLimit(16_000_000, 256_000_000)  # a whole log, with every character escaped
WEBHOOKS = BodyLimit(25 * 2**20, 100 * 2**20)  # GitHub sends no received
SEARCHES = BodyLimit(32_000_000, 64_000_000)  # with the text of three environment files
OTHERS = BodyLimit(1_000_000, 16_000_000)
_SMALL_BYTES = 65_536  # never turned away, however many large bodies are on their way
_ATTEMPT = re.compile(r"/api/v1/attempts/([0-9]{1,15})/(complete|heartbeat)")
_SEARCHES = "/api/v1/searches"
_SAFETY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}


def _limit_for(path: str) -> BodyLimit:
    if attempt := _ATTEMPT.fullmatch(path):
        return RESULTS if attempt[2] == "complete" else HEARTBEATS
    if path == _SEARCHES:
        return SEARCHES
    return WEBHOOKS if path.startswith("/webhooks/") else OTHERS


def _caching_for(path: str) -> str:
    # With no-cache, a browser still keeps an answer, and shows it on Back to whoever comes after a sign-out.
    return "no-cache" if path.startswith("/static/") else "no-store"


def _with_root_path(root: str, scope: Scope) -> Scope:
    """Makes a request's path start with `root`, the path under which a proxy shows the service.

    Some proxies strip that path from the requests that they forward, and some do not.
    """
    if not root:
        return scope
    includes_root = f"{scope['path']}/".startswith(f"{root}/")
    path = scope["path"].removeprefix(root) if includes_root else scope["path"]
    return {**scope, "root_path": root, "path": root + (path or "/")}


def _token_of(request: Request) -> str:
    return request.headers.get("authorization", "").partition(" ")[2]


def _check_attempt(service: Service, id: int, request: Request) -> None:
    with service.database.reading() as session:
        job_queue.authenticate_attempt(session, id, _token_of(request))


class RequestLimitsMiddleware:
    """Refuses a request for an unknown host or with too large a body, and adds safety headers to every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._held: Counter[BodyLimit] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope = _with_root_path(self._access.root, scope)
        request = Request(scope)
        held = 0
        limit = _limit_for(path_of(request))
        size = int(request.headers.get("content-length", 0))

        async def receive_counting() -> Message:
            # Counts the bytes that have arrived, and not those promised, so that a sender that stalls takes up no room.
            nonlocal held
            message = await receive()
            received = len(message.get("body", b""))
            held += received
            self._held[limit] += received
            if self._held[limit] > limit.per_process:
                raise HTTPException(503, "Too many large requests are on their way. Try again.", {"Retry-After": "5"})
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # No browser may take a log or an export for a page, or run anything in one.
                for name, value in _SAFETY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                MutableHeaders(scope=message).setdefault("Cache-Control", _caching_for(path_of(request)))
            await send(message)

        app = await self._refusal(request, size, limit) or self._app
        try:
            await app(scope, receive_counting if size > _SMALL_BYTES else receive, send_with_headers)
        finally:
            self._held[limit] -= held

    async def _refusal(self, request: Request, size: int, limit: BodyLimit) -> Response | None:
        """Returns the error with which to answer before the body is read, or None to let the request in."""
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._access.admits_host(name):
            return error_response(
                400, "This server does not answer to that host name. Add it to JAXWATCH_ALLOWED_HOSTS."
            )
        if "transfer-encoding" in request.headers:
            return error_response(411, "Send the request with a Content-Length.")
        if size > limit.per_request:
            return error_response(413, f"The request is larger than the limit of {limit.per_request:,} bytes.")
        if size > _SMALL_BYTES and (attempt := _ATTEMPT.fullmatch(path_of(request))):
            # The route asks for the token only after the whole body has been parsed.
            try:
                await run_in_threadpool(_check_attempt, request.app.state.service, int(attempt[1]), request)
            except job_queue.WrongToken:
                return error_response(*WRONG_TOKEN)
        if size > OTHERS.per_request and limit is SEARCHES:
            try:
                await run_in_threadpool(admit_user, request, request.app.state.service, _token_of(request))
            except HTTPException as error:
                return error_response(error.status_code, error.detail, error.headers)
        return None
