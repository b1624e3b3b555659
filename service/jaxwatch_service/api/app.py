"""The application: routes, guards and one shape for errors."""

from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from jaxwatch_core.base import JaxwatchError, UsageError
from jaxwatch_service.api import user_routes, worker_routes
from jaxwatch_service.api.access import Access, TheService
from jaxwatch_service.context import NoCells, NotFound, Service
from jaxwatch_service.queue import Fenced, WrongToken
from jaxwatch_service.store.database import now
from jaxwatch_service.web import pages

MAX_REQUEST_BYTES = 1_000_000
MAX_RESULT_BYTES = 256_000_000
_STATUSES: dict[type[Exception], int] = {NotFound: 404, Fenced: 409, NoCells: 409, UsageError: 400, JaxwatchError: 503}


def _error(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": {"status": status, "message": message}}, status, headers)


def _explain(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return _error(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, one['loc'][1:] or one['loc']))}: {one['msg']}" for one in error.errors()[:10])
        return _error(422, "; ".join(problems).encode(errors="replace").decode())
    if isinstance(error, WrongToken):
        return _error(401, "This needs the attempt's own token.", {"WWW-Authenticate": "Bearer"})
    return _error(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error))


class _Gate:
    """Refuses, before reading it, a request for another host or of an unstated or excessive size."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> JSONResponse | None:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._access.admits_host(name):
            return _error(400, "This server does not answer to that host name. Add it to JAXWATCH_ALLOWED_HOSTS.")
        if "transfer-encoding" in request.headers:
            return _error(411, "Send the request with a Content-Length.")
        limit = MAX_RESULT_BYTES if request.url.path.startswith("/api/v1/attempts/") else MAX_REQUEST_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            return _error(413, f"The request is larger than the limit of {limit:,} bytes.")
        return None


def create_app(service: Service, access: Access) -> FastAPI:
    # The interactive API pages would load scripts from a CDN.
    app = FastAPI(title="jaxwatch", version=version("jaxwatch"), docs_url=None, redoc_url=None)
    app.state.service, app.state.access = service, access
    app.add_middleware(_Gate, access=access)
    for kind in (HTTPException, RequestValidationError, WrongToken, *_STATUSES):
        app.add_exception_handler(kind, _explain)
    for router in (user_routes.reads, user_routes.writes, worker_routes.router):
        app.include_router(router, prefix="/api/v1")
    app.include_router(pages.router)

    @app.get("/healthz")
    def check_health(service: TheService) -> dict[str, str]:
        with service.database.reading() as session:
            now(session)
        return {"status": "ok"}

    return app
