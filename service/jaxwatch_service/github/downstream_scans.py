"""The scans that go ahead of the tests on an upstream's pull request, one for each project that a command takes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.orm import Session

from jaxwatch_core.model.choices import GIT
from jaxwatch_core.model.runs import RunScope, RunState
from jaxwatch_core.reports.ecosystem import ProjectScan
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.github import commits
from jaxwatch_service.queries.ecosystem_views import scans_of
from jaxwatch_service.runs.opening import NewRun, prepare_run
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow, RunRow


def prepare_scans(
    service: Service, projects: Iterable[str], scope: RunScope, sha: str, base: str, is_fork: bool
) -> list[NewRun]:
    """Returns each project's scan against a commit and its merge base. Call it outside any transaction."""
    scans = []
    for project in projects:
        request = ScanRequest(project=project, against={scope.upstream: f"{GIT}{sha}"}, base=f"{GIT}{base}")
        with suppress(NoCells):
            scan = prepare_run(service, request)
            # The scan builds and imports the commit, so a fork's gets the same sandbox as its tests.
            source = scan.source_task.source.but(distrusted=is_fork)
            scans.append(replace(scan, scope=scope, source_task=scan.source_task.but(source=source)))
    return scans


def _latest_runs(commit: CommitRow) -> dict[str, RunRow]:
    return {link.run.project: link.run for link in commit.links if link.role == CommitRole.SCAN}


def start_scans(session: Session, service: Service, commit: CommitRow, scans: Iterable[NewRun]) -> None:
    """Opens the scans of those projects that are not being scanned against the commit now."""
    running = {project for project, run in _latest_runs(commit).items() if run.state == RunState.RUNNING}
    for scan in scans:
        if scan.request.project not in running:
            commits.open_linked_run(session, service, commit, CommitRole.SCAN, scan)


def latest_scans(session: Session, commit: CommitRow) -> list[ProjectScan]:
    """Returns each project's latest scan against the commit."""
    return scans_of(session, list(_latest_runs(commit).values()))
