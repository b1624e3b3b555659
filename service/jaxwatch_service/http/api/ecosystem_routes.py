"""The scans of all projects together: who would break against a release."""

from fastapi import APIRouter

from jaxwatch_core.views.ecosystem import Ecosystem, EcosystemRequest, against_text
from jaxwatch_service.http.access.auth import READS, WRITES, TheService
from jaxwatch_service.http.parameters import Reading, Text
from jaxwatch_service.queries import ecosystem_views
from jaxwatch_service.runs import ecosystem_scans

router = APIRouter(tags=["dashboard"])


@router.get("/ecosystem", dependencies=READS)
def get_the_ecosystem(session: Reading, service: TheService, against: Text = "") -> Ecosystem:
    """Returns each project's latest scan against choices such as `jax==nightly`, and their findings by name.

    By default, the choices are those of the newest scan.
    """
    return ecosystem_views.ecosystem(session, service, against)


@router.post("/ecosystem/scans", status_code=201, dependencies=WRITES)
def scan_every_project(request: EcosystemRequest, service: TheService) -> Ecosystem:
    """Starts a scan of each project in the matrix, unless the same scan of it is running."""
    ecosystem_scans.start_scans(service, request)
    with service.database.reading() as session:
        return ecosystem_views.ecosystem(session, service, against_text(request.against))
