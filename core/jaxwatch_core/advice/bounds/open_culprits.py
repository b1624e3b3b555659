"""Turns a culprit into passes and failures of its package's releases, so that any run can find a missing cap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxwatch_core.advice.bounds.recommend import may_fail
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence
from jaxwatch_core.advice.probe_results import PackageResults, TriedRelease
from jaxwatch_core.model.culprit import Culprit, Effect
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import as_requirement
from jaxwatch_core.model.specifiers import allowed, exclusions_in, is_version
from jaxwatch_core.regressions.detect import still_applies


@dataclass(frozen=True)
class OpenCulprit:
    """A culprit that still breaks the project, with a cell that failed because of it."""

    culprit: Culprit
    cell: CellResultWithJob
    outdated_proof: int | None = None  # the run that proved the culprit, if the source has changed since
    outdated_cell: int | None = None  # the cell's run, if the source has changed since

    @property
    def can_be_kept_out(self) -> bool:
        """Whether a bound can avoid the culprit: it lies between two releases of a package that the tests run with."""
        culprit = self.culprit
        if culprit.kind != "package" or culprit.is_python or culprit.build_entry or culprit.effect is not Effect.BROKE:
            return False
        is_between_releases = is_version(culprit.last_good or "") and is_version(culprit.first_bad or "")
        return is_between_releases and as_requirement(culprit.package) is not None


def latest_for_each_release(results: Iterable[TriedRelease]) -> tuple[TriedRelease, ...]:
    """Keeps the last result that is given for each release, and sorts them by version."""
    by_version = {tried.version: tried for tried in results}
    return tuple(sorted(by_version.values(), key=lambda tried: parse_version(tried.version)))


def results_from_culprit(
    blamed: OpenCulprit,
    cells: Sequence[CellResultWithJob],
    releases: Sequence[str],
    searched: Sequence[PackageResults],
    declared: str,
) -> PackageResults | None:
    """Returns what a culprit shows about its package's releases, or None if the project excludes each failure by `!=`.

    `searched` holds what `jaxwatch advise` has found about the same package, if it has run.
    """
    package, row = blamed.culprit.package, blamed.cell.row_title
    failures = _failures(blamed)
    if not allowed(exclusions_in(declared), [failure.version for failure in failures]):
        return None
    # Passes beyond the failures show where the breakage ends. For any one release, the last of these counts.
    results = latest_for_each_release(
        [
            *_proved_passes(blamed, releases),
            *_passes_in_cells(cells, package, row),
            *_searched_passes(searched, failures, row),
            *failures,
        ]
    )
    if not releases:
        releases = [tried.version for tried in results if not parse_version(tried.version).is_prerelease]
    return PackageResults(package=package, row=row, releases=tuple(releases), tried=results)


def _failures(blamed: OpenCulprit) -> list[TriedRelease]:
    """Returns the failure of the culprit's first bad release, and that of the cell's release, which may be newer."""
    culprit, cell = blamed.culprit, blamed.cell
    assert culprit.first_bad and culprit.last_good
    workaround = None
    if culprit.workaround and not culprit.workaround.still_failing:
        workaround = Evidence(job=culprit.workaround.job, shows=str(culprit.workaround))
    proved = TriedRelease(
        version=culprit.first_bad,
        passes=False,
        job=culprit.proof.bad_job,
        error=culprit.error,
        tests=culprit.tests[:MOST_TESTS],
        test_count=len(culprit.tests),
        workaround=workaround,
        outdated_run=blamed.outdated_proof,
    )
    cell_version = cell.releases.get(culprit.package)
    cell_failure = next(filter(None, map(cell.result.failure_of, culprit.tests)), None)
    if cell_version is None or cell_failure is None or not still_applies(culprit, cell):
        return [proved]
    in_cell = proved.but(
        version=cell_version, job=cell.job, error=cell_failure.headline, outdated_run=blamed.outdated_cell
    )
    if cell_version != culprit.first_bad:
        return [proved, in_cell.but(workaround=None)]
    return [in_cell if blamed.outdated_proof else proved]


def _proved_passes(blamed: OpenCulprit, releases: Sequence[str]) -> list[TriedRelease]:
    """Returns the passes that the culprit's search found: the last safe release, and the one with the fix."""
    culprit = blamed.culprit
    passes = []
    if last_safe := _last_safe_release(culprit, releases):
        passes.append(last_safe.but(outdated_run=blamed.outdated_proof))
    if culprit.fixed_in and is_version(culprit.fixed_in):
        passes.append(TriedRelease(version=culprit.fixed_in, passes=True, job=None, is_whole_suite=False))
    return passes


def _last_safe_release(culprit: Culprit, releases: Sequence[str]) -> TriedRelease | None:
    """Returns the newest release up to the culprit's last good one that the culprit's pin allows.

    That is usually the last good release itself. But if a crash in 0.6.0 hid a test that has failed since 0.5.0, the
    pin is `jax<0.5.0`, and the last safe release is 0.4.38 instead of 0.5.3.
    """
    assert culprit.last_good
    pin = as_requirement(culprit.pin) if culprit.pin else None
    pin_clauses = [str(pin.specifier)] if pin else []
    if allowed(pin_clauses, [culprit.last_good]):
        return TriedRelease(version=culprit.last_good, passes=True, job=culprit.proof.good_job, is_whole_suite=False)
    older = [version for version in releases if parse_version(version) < parse_version(culprit.last_good)]
    safe = allowed(pin_clauses, older)
    return TriedRelease(version=safe[-1], passes=True, job=None, is_whole_suite=False) if safe else None


def _passes_in_cells(cells: Sequence[CellResultWithJob], package: str, row: str) -> list[TriedRelease]:
    return [
        TriedRelease(version=cell.releases[package], passes=True, job=cell.job)
        for cell in cells
        if cell.row_title == row and cell.result.status.is_green and package in cell.releases
    ]


def _searched_passes(
    searched: Sequence[PackageResults], failures: Sequence[TriedRelease], row: str
) -> list[TriedRelease]:
    """Returns the passes from `jaxwatch advise` that can still be believed.

    A search that missed the culprit's failures counts only if it ran today's source in the culprit's own row.
    """
    passes = [(results.row, tried) for results in searched for tried in results.tried if tried.passes]
    saw_the_failures = all(any(may_fail(results, failure.version) for results in searched) for failure in failures)
    if saw_the_failures:
        return [tried for _, tried in passes]
    return [tried for searched_row, tried in passes if searched_row == row and tried.outdated_run is None]
