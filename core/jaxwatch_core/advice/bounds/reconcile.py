"""Brings the results of an earlier `jaxwatch advise` up to date with a later run's cells."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from jaxwatch_core.advice.bounds.open_culprits import OpenCulprit, latest_for_each_release
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.probe_results import PackageResults, TriedRelease
from jaxwatch_core.model.releases import parse_version


def update_results(
    earlier: PackageResults,
    cells: Sequence[CellResultWithJob],
    open_culprits: Sequence[OpenCulprit],
    releases: Sequence[str],
    outdated_run: int | None,
) -> PackageResults:
    """Returns an earlier run's results, overruled by this run's cells wherever a cell has one of the releases.

    `releases` are those that the index lists now. `outdated_run` is the earlier run, if the source has changed since.
    """
    package = earlier.package
    releases = releases or earlier.releases
    row_cells = [cell for cell in cells if cell.row_title == earlier.row and cell.releases.get(package) in releases]
    passes = _by_release(package, [cell for cell in row_cells if cell.result.status.is_green])
    unexplained = _by_release(package, _unexplained_failures(row_cells, open_culprits, earlier.always_failing))

    kept = [tried.but(outdated_run=outdated_run) for tried in earlier.tried]
    kept = _without_fixed_failures(kept, passes)
    kept = [tried for tried in kept if not (tried.passes and tried.version in unexplained)]
    return earlier.but(
        releases=tuple(releases),
        tried=latest_for_each_release([*kept, *passes.values()]),
        unexplained=tuple(tried for version, tried in unexplained.items() if version not in passes),
        # Which releases the requirements rule out depends on the source.
        untestable=() if outdated_run else earlier.untestable,
        always_failing=() if passes else earlier.always_failing,
    )


def _by_release(package: str, cells: Iterable[CellResultWithJob]) -> dict[str, TriedRelease]:
    results = {}
    for cell in cells:
        version = cell.releases[package]
        results[version] = TriedRelease(version=version, passes=cell.result.status.is_green, job=cell.job)
    return results


def _unexplained_failures(
    cells: Sequence[CellResultWithJob], open_culprits: Sequence[OpenCulprit], always_failing: Collection[str]
) -> list[CellResultWithJob]:
    """Returns the red cells for which no search has blamed a package, unless they fail only tests that always fail."""
    explained = {blamed.cell.cell.key for blamed in open_culprits if blamed.culprit.kind == "package"}
    red = [cell for cell in cells if cell.result.status.is_red and cell.cell.key not in explained]
    return [cell for cell in red if any(failure.test not in always_failing for failure in cell.result.failing)]


def _without_fixed_failures(results: Sequence[TriedRelease], passing_now: Collection[str]) -> list[TriedRelease]:
    """Drops each series of failures on an earlier source, if a release inside that series passes now.

    Suppose that 0.6.0, 0.6.1 and 0.6.2 failed, the project has changed since, and a cell now passes on 0.6.2. The
    change probably fixed the one cause of all three, so none of those failures counts any more.
    """
    kept: list[TriedRelease] = []
    for passes, group in groupby(results, key=lambda tried: tried.passes):
        series = list(group)
        oldest, newest = parse_version(series[0].version), parse_version(series[-1].version)
        holds_a_pass = any(oldest <= parse_version(version) <= newest for version in passing_now)
        is_fixed = not passes and holds_a_pass and series[0].outdated_run is not None
        if not is_fixed:
            kept += series
    return kept
