"""The application: its routes and its guards."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxwatch_service.api import errors, job_routes, regression_routes, run_routes, worker_routes
from jaxwatch_service.api.access import Access, TheService
from jaxwatch_service.api.errors import error_response
from jaxwatch_service.api.lobby import Lobby
from jaxwatch_service.context import Service
from jaxwatch_service.store.database import now

MAX_REQUEST_BYTES = 1_000_000
MAX_RESULT_BYTES = 256_000_000
_LARGER_BODIES = {"/api/v1/attempts/": MAX_RESULT_BYTES, "/webhooks/": 25 * 2**20}  # GitHub sends no more
_SAFETY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache, private",
}
_DESCRIPTION = (
    "Lists are newest first, and a `Link` header leads to the next page. Writes need `Authorization: Bearer TOKEN`, "
    "and so do reads off loopback, unless the server is public."
)


class _Gate:
    """Refuses, before reading it, a request for another host or of an unstated or excessive size."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # No browser may take a log or an export for a page, or run anything in one.
                for name, value in _SAFETY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._access.admits_host(name):
            return error_response(
                400, "This server does not answer to that host name. Add it to JAXWATCH_ALLOWED_HOSTS."
            )
        if "transfer-encoding" in request.headers:
            return error_response(411, "Send the request with a Content-Length.")
        larger = (limit for path, limit in _LARGER_BODIES.items() if request.url.path.startswith(path))
        limit = next(larger, MAX_REQUEST_BYTES)
        if int(request.headers.get("content-length", 0)) > limit:
            return error_response(413, f"The request is larger than the limit of {limit:,} bytes.")
        return None


def _add_dashboard(app: FastAPI) -> None:
    # Imported here, so that an embedded service starts without them.
    from jaxwatch_service.api import dashboard_routes, metrics, session_routes, stream_routes
    from jaxwatch_service.web import badges, pages

    for router in (dashboard_routes.router, stream_routes.router, session_routes.router):
        app.include_router(router, prefix="/api/v1")
    for router in (metrics.router, badges.router, pages.router):
        app.include_router(router)
    app.mount("/static", pages.static_files)


def create_app(service: Service, access: Access) -> FastAPI:
    app = FastAPI(
        title="jaxwatch",
        version=version("jaxwatch"),
        description=_DESCRIPTION,
        responses=errors.DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
        # The interactive API pages would load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service, app.state.access, app.state.lobby = service, access, Lobby()
    app.add_middleware(_Gate, access=access)
    errors.explain_errors(app)
    for router in (run_routes.router, job_routes.router, regression_routes.router, worker_routes.router):
        app.include_router(router, prefix="/api/v1")
    if not access.private:
        _add_dashboard(app)

    @app.get("/healthz", tags=["operations"])
    def check_health(service: TheService) -> dict[str, str]:
        with service.database.reading() as session:
            now(session)
        return {"status": "ok"}

    return app
