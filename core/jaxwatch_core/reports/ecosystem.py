"""Sums up the scans of many projects, for the maintainer of a package that they use."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxwatch_core.model.names import Skipped
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.scan_report import describe, place_of, releases_scanned, removed_names
from jaxwatch_core.scan.findings import FindingKind, Scan, ScanFinding
from jaxwatch_core.views.ecosystem import Ecosystem, NameUser, ScannedProject, ScanOutcome, SharedFinding
from jaxwatch_core.views.runs import RunSummary


class ProjectScan(NamedTuple):
    """A scan's run, and what it found."""

    run: RunSummary
    scan: Scan | None  # None while it runs


def _has_gaps(skipped: Iterable[Skipped]) -> bool:
    """Whether a scan left out more than the packages that it was not asked about."""
    return any(left_out.kind != "package" for left_out in skipped)


def outcome_of(scan: Scan | None) -> ScanOutcome:
    if scan is None:
        return ScanOutcome.RUNNING
    if scan.has_removed_names:
        return ScanOutcome.USES_REMOVED_NAMES
    if _has_gaps(scan.skipped):
        return ScanOutcome.INCOMPLETE
    if any(release.names for release in scan.against):
        return ScanOutcome.NO_REMOVED_NAME
    return ScanOutcome.USES_NO_NAME


def shared_findings(scans: Iterable[ProjectScan]) -> list[SharedFinding]:
    """Groups findings by kind and name. Within a kind, the names that most projects use come first."""
    grouped: dict[tuple[FindingKind, str], dict[tuple[str, int], list[ScanFinding]]] = {}
    for run, scan in scans:
        for finding in scan.findings if scan else ():
            by_project = grouped.setdefault((finding.kind, finding.name), {})
            by_project.setdefault((run.project, run.id), []).append(finding)
    shared = []
    for (kind, name), by_project in grouped.items():
        users = tuple(
            NameUser(project=project, run=run_id, message=describe(found[0]), places=tuple(map(_place, found)))
            for (project, run_id), found in sorted(by_project.items())
        )
        is_agreed = len({user.message for user in users}) == 1
        shared.append(
            SharedFinding(kind=kind, name=name, message=users[0].message if is_agreed else "", projects=users)
        )
    kinds = list(FindingKind)
    return sorted(shared, key=lambda finding: (kinds.index(finding.kind), -len(finding.projects), finding.name))


def _place(finding: ScanFinding) -> str:
    return f"{finding.dependency}: {place_of(finding)}" if finding.dependency else place_of(finding)


def _scanned_project(run: RunSummary, scan: Scan | None) -> ScannedProject:
    found = scan or Scan()
    return ScannedProject(
        project=run.project,
        outcome=outcome_of(scan),
        run=run,
        releases=releases_scanned(found),
        removed=tuple(removed_names(found)),
        requirements=found.requirements,
        skipped=found.skipped,
        notes=found.notes,
    )


def _headline(projects: Sequence[ScannedProject]) -> str:
    """Counts the projects that use removed names, and those of which that is not known."""
    outcomes = Counter(project.outcome for project in projects)
    ended = len(projects) - outcomes[ScanOutcome.RUNNING] - outcomes[ScanOutcome.NOT_SCANNED]
    sentences = []
    if ended:
        broken = outcomes[ScanOutcome.USES_REMOVED_NAMES] or "none"
        sentences.append(f"Removed names were found in {broken} of {count(ended, 'scanned project')}.")
    for number, words in (
        (sum(_has_gaps(project.skipped) for project in projects), "could not be fully checked"),
        (outcomes[ScanOutcome.RUNNING], "still being scanned"),
        (outcomes[ScanOutcome.NOT_SCANNED], "not scanned"),
    ):
        if number:
            sentences.append(f"{count(number, 'project')} {words}.")
    return " ".join(sentences)


def ecosystem_of(
    against: str, scanned_against: Iterable[str], scans: Sequence[ProjectScan], configured: Iterable[str]
) -> Ecosystem:
    """Puts together the latest scan of each project. A `configured` project that has none is listed as not scanned."""
    by_name = {name: ScannedProject(project=name, outcome=ScanOutcome.NOT_SCANNED) for name in configured}
    by_name |= {run.project: _scanned_project(run, scan) for run, scan in scans}
    worst_first = list(ScanOutcome)
    projects = sorted(by_name.values(), key=lambda project: (worst_first.index(project.outcome), project.project))
    return Ecosystem(
        against=against,
        scanned_against=tuple(scanned_against),
        headline=_headline(projects),
        projects=tuple(projects),
        names=tuple(shared_findings(scans)),
    )
