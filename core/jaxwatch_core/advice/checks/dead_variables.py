"""Findings about variables that the matrix sets, and that a package does not read."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.first_releases import cells_with_the_change, describe_release, first_release_of
from jaxwatch_core.advice.findings import Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange


def dead_variables(cells: Sequence[CellResultWithJob], first_releases: Sequence[FirstRelease]) -> Iterator[Finding]:
    """Yields a finding for each variable that a cell's release ignores, or that a probe saw a later one ignore."""
    still_true = [
        first for first in first_releases if first.what is UpstreamChange.UNREAD and _is_still_unread(first, cells)
    ]
    packages = {variable: package for cell in cells for variable, package in cell.observations.unread.items()}
    packages |= {first.subject: first.package for first in still_true if first.last_without}
    for variable, package in sorted(packages.items()):
        yield _dead_variable(variable, package, cells, first_release_of(still_true, UpstreamChange.UNREAD, variable))


def _cells_that_set(cells: Sequence[CellResultWithJob], variable: str) -> list[CellResultWithJob]:
    return [cell for cell in cells if cell.cell.recipe.env.get(variable) is not None]


def _reads(cell: CellResultWithJob, variable: str, package: str) -> bool:
    """Whether a cell found the variable's name in the package's files.

    A cell looks only in the packages that it chooses and in known upstreams, and only if its tests start.
    """
    is_watched = package in cell.cell.choices or bool(cell.cell.recipe.upstream(package))
    has_looked = is_watched and package in cell.labels and bool(cell.result.report.outcomes)
    return has_looked and variable not in cell.observations.unread


def _is_still_unread(first: FirstRelease, cells: Sequence[CellResultWithJob]) -> bool:
    """Whether an earlier run's result holds: the matrix still sets the variable, and no later release reads it."""
    setting_cells = _cells_that_set(cells, first.subject)
    is_read_again = any(
        _reads(cell, first.subject, first.package) for cell in cells_with_the_change(first, setting_cells)
    )
    return bool(setting_cells) and not is_read_again


def _dead_variable(
    variable: str, package: str, cells: Sequence[CellResultWithJob], first: FirstRelease | None
) -> Finding:
    """Returns the finding that a suite sets a variable which its package does not read."""
    oldest_first = sorted(_cells_that_set(cells, variable), key=lambda cell: cell.version(package))
    ignoring = [cell for cell in oldest_first if variable in cell.observations.unread]
    reading = [cell for cell in oldest_first if _reads(cell, variable, package)]
    evidence = list(first.evidence) if first else []
    evidence += [cell.evidence("set, and not read") for cell in ignoring]
    releases = ", ".join(dict.fromkeys(cell.labels[package] for cell in ignoring))
    severity, since = Severity.WARNING, None
    if first and first.last_without:
        since = first.release
        title = f"{variable} is dead from {describe_release(first)}, which no longer reads it"
    elif reading and ignoring and reading[0].version(package) < ignoring[-1].version(package):
        title = f"{variable} is dead on {package} {releases}, which no longer reads it"
        evidence.append(reading[0].evidence("read"))
    elif reading and ignoring:
        severity = Severity.NOTE
        title = f"{variable} has no effect on {package} {releases}, which is older than the variable"
    else:
        if first and not releases:
            releases = first.release
        title = f"{variable} is dead on {package} {releases}, which does not read it"
    return Finding(
        kind=FindingKind.DEAD_VARIABLE,
        severity=severity,
        subject=variable,
        title=title,
        details=(
            f"No file of {package} holds the variable's name. "
            "Unless something else reads the variable, cells that differ only in its value test the same thing.",
        ),
        package=package,
        since=since,
        evidence=trim_evidence(evidence),
    )
