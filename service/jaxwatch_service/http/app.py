"""The application: its routes and its guards."""

from importlib.metadata import version

from fastapi import FastAPI

from jaxwatch_service.context import Service
from jaxwatch_service.http import errors
from jaxwatch_service.http.access.auth import Access, TheService
from jaxwatch_service.http.access.rate_limits import Rates
from jaxwatch_service.http.api import advice_routes, job_routes, regression_routes, run_routes, worker_routes
from jaxwatch_service.http.api.idle_workers import IdleWorkers
from jaxwatch_service.http.request_limits import RequestLimitsMiddleware
from jaxwatch_service.store.database import now

_DESCRIPTION = (
    "Lists are newest first, and a `Link` header leads to the next page. Writes need `Authorization: Bearer TOKEN`, "
    "and so do reads, unless the server is public."
)


def _add_dashboard(app: FastAPI) -> None:
    # Imported here, so that an embedded service starts without them.
    from jaxwatch_service.http.api import dashboard_routes, ecosystem_routes, metrics, session_routes, stream_routes
    from jaxwatch_service.http.web import badges, pages

    for router in (dashboard_routes.router, ecosystem_routes.router, stream_routes.router, session_routes.router):
        app.include_router(router, prefix="/api/v1")
    for router in (metrics.router, badges.router, pages.router, session_routes.link_router):
        app.include_router(router)
    app.mount("/static", pages.static_files)


def create_app(service: Service, access: Access) -> FastAPI:
    """Builds the HTTP application. An embedded service gets only the routes that its command and workers use."""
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
    app.state.service = service
    app.state.access = access
    app.state.idle_workers = IdleWorkers()
    app.state.rates = Rates()
    app.add_middleware(RequestLimitsMiddleware, access=access)
    errors.explain_errors(app)
    for routes in (run_routes, job_routes, regression_routes, advice_routes, worker_routes):
        app.include_router(routes.router, prefix="/api/v1")
    if not access.private:
        _add_dashboard(app)

    @app.get("/healthz", tags=["operations"])
    def check_health(service: TheService) -> dict[str, str]:
        with service.database.reading() as session:
            now(session)
        return {"status": "ok"}

    return app
