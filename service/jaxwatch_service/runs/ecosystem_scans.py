"""Starts a scan of every project in the matrix."""

from contextlib import suppress

from jaxwatch_core.model.runs import RunState
from jaxwatch_core.views.ecosystem import EcosystemRequest, against_text
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries.ecosystem_views import latest_scan_runs
from jaxwatch_service.runs.opening import open_run, prepare_run
from jaxwatch_service.store.database import serialize


def start_scans(service: Service, request: EcosystemRequest) -> None:
    """Opens a scan of each project that has cells, unless the same scan is running. A refusal opens none."""
    scans = []
    for project in service.server_config.projects:
        with suppress(NoCells):
            scans.append(prepare_run(service, ScanRequest(project=project, against=request.against)))
    if not scans:
        raise NoCells("There are no projects to scan.")
    with service.database.writing() as session:
        serialize(session, "scans of the ecosystem")
        latest = latest_scan_runs(session).get(against_text(request.against), {})
        running = {project for project, run in latest.items() if run.state == RunState.RUNNING}
        for scan in scans:
            if scan.request.project not in running:
                open_run(session, service, scan)
    service.jobs_queued.notify()
