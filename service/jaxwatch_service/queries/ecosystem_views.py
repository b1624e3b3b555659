"""Reads the latest scan of each project."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.names import Skipped
from jaxwatch_core.model.runs import OWN_REF, RunState, RunTrigger
from jaxwatch_core.reports.ecosystem import ProjectScan, ecosystem_of
from jaxwatch_core.scan.findings import Scan, ScanReport
from jaxwatch_core.views.ecosystem import Ecosystem, against_text
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service.context import Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.tables import RunRow, SearchRow

_MOST_SCANS_READ = 1000


def latest_scan_runs(session: Session) -> dict[str, dict[str, RunRow]]:
    """Returns the latest scan of each project's own ref, by what it is against and then by project, newest first."""
    recent = select(RunRow).filter_by(trigger=RunTrigger.SCAN, ref=OWN_REF).order_by(RunRow.id.desc())
    latest: dict[str, dict[str, RunRow]] = {}
    for run in session.scalars(recent.limit(_MOST_SCANS_READ)):
        if isinstance(run.request, ScanRequest) and not run.request.base:
            latest.setdefault(against_text(run.request.against), {}).setdefault(run.project, run)
    return latest


def scans_of(session: Session, runs: Sequence[RunRow]) -> list[ProjectScan]:
    """Returns what each run's scan found. One that was stopped gives only the reason."""
    searches = select(SearchRow.run_id, SearchRow.findings).where(SearchRow.run_id.in_([run.id for run in runs]))
    found = {run_id: report.scan for run_id, report in session.execute(searches) if isinstance(report, ScanReport)}
    for run in runs:
        if run.id not in found and run.state != RunState.RUNNING:
            reason = run.problem or "The scan did not come to its end."
            found[run.id] = Scan(skipped=(Skipped(kind="file", name="the source", reason=reason),))
    return [ProjectScan(summary, found.get(summary.id)) for summary in lookups.run_summaries(session, runs)]


def ecosystem(session: Session, service: Service, against: str = "") -> Ecosystem:
    """Returns the ecosystem against some choices, which are by default those of the newest scan."""
    latest = latest_scan_runs(session)
    against = against or next(iter(latest), "")
    scans = scans_of(session, list(latest.get(against, {}).values()))
    return ecosystem_of(against, latest, scans, service.server_config.projects)
