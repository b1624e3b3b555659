"""Brings the surveys of an earlier run up to date, and turns the culprits of any run into surveys."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.requirements import InvalidRequirement, Requirement

from jaxwatch_core.advice.bounds.recommend import refuses
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence
from jaxwatch_core.advice.probe_results import Survey, Tried
from jaxwatch_core.advice.specifiers import allowed, exclusions_in, is_version
from jaxwatch_core.model.culprit import Culprit, Effect
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.regressions.detect import still_applies


@dataclass(frozen=True)
class Breakage:
    """A culprit that still stands, with a cell that failed because of it."""

    culprit: Culprit
    cell: CellResultWithJob
    outdated_proof: int | None = None  # the run that proved it, if the source has changed since
    outdated_cell: int | None = None  # the same, for the cell

    @property
    def can_be_kept_out(self) -> bool:
        """Whether it is a change between two releases of a package that the project runs with."""
        culprit = self.culprit
        is_a_broken_package = culprit.kind == "package" and culprit.effect is Effect.BROKE and not culprit.build_entry
        ends = (culprit.last_good or "", culprit.first_bad or "")
        return is_a_broken_package and all(map(is_version, ends)) and _is_a_requirement(culprit.package)


def _is_a_requirement(text: str) -> bool:
    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True


def _in_order(results: Sequence[Tried]) -> tuple[Tried, ...]:
    """One result for each release: the last that is given."""
    by_version = {tried.version: tried for tried in results}
    return tuple(sorted(by_version.values(), key=lambda tried: parse_version(tried.version)))


def _without_mended_failures(results: Sequence[Tried], passing: Sequence[str]) -> list[Tried]:
    """Drops each stretch of failures on an earlier source in which a release now passes."""
    kept: list[Tried] = []
    for passes, group in groupby(results, key=lambda tried: tried.passes):
        stretch = list(group)
        low, high = parse_version(stretch[0].version), parse_version(stretch[-1].version)
        is_refuted = any(low <= parse_version(version) <= high for version in passing)
        if passes or not is_refuted or stretch[0].outdated_run is None:
            kept += stretch
    return kept


def brought_up_to_date(
    survey: Survey,
    cells: Sequence[CellResultWithJob],
    breakages: Sequence[Breakage],
    releases: Sequence[str],
    outdated_run: int | None,
) -> Survey:
    """An earlier run's survey, overruled by this run's cells wherever they have one of its releases.

    `releases` are those that the index lists now. `outdated_run` is the survey's run, if the source has changed since.
    """
    package = survey.package
    releases = releases or survey.releases
    own_cells = [cell for cell in cells if cell.row_title == survey.row and cell.releases.get(package) in releases]
    explained = {breakage.cell.cell.key for breakage in breakages if breakage.culprit.kind == "package"}
    passes, unexplained = {}, {}
    for cell in own_cells:
        version = cell.releases[package]
        failing = {failure.test for failure in cell.result.failing} - set(survey.always_failing)
        if cell.result.status.is_green:
            passes[version] = Tried(version=version, passes=True, job=cell.job)
        elif cell.result.status.is_red and failing and cell.cell.key not in explained:
            unexplained[version] = Tried(version=version, passes=False, job=cell.job)
    earlier = [tried.but(outdated_run=outdated_run) for tried in survey.tried]
    results = [
        tried
        for tried in _without_mended_failures(earlier, list(passes))
        if not (tried.passes and tried.version in unexplained)
    ]
    return survey.but(
        releases=tuple(releases),
        tried=_in_order([*results, *passes.values()]),
        unexplained=tuple(tried for version, tried in unexplained.items() if version not in passes),
        # Which releases the requirements rule out depends on the source.
        untestable=() if outdated_run else survey.untestable,
        always_failing=() if passes else survey.always_failing,
    )


def _last_safe_release(culprit: Culprit, releases: Sequence[str]) -> Tried | None:
    """The culprit's good end, unless its pin says that an earlier, hidden breakage lies there."""
    assert culprit.last_good
    pin = str(Requirement(culprit.pin).specifier) if culprit.pin and _is_a_requirement(culprit.pin) else ""
    if allowed([pin], [culprit.last_good]):
        return Tried(version=culprit.last_good, passes=True, job=culprit.proof.good_job, is_whole_suite=False)
    lower = [version for version in releases if parse_version(version) < parse_version(culprit.last_good)]
    safe = allowed([pin], lower)
    return Tried(version=safe[-1], passes=True, job=None, is_whole_suite=False) if safe else None


def _failures(breakage: Breakage) -> list[Tried]:
    """The culprit's bad end, and the release of the cell that fails from it."""
    culprit, cell = breakage.culprit, breakage.cell
    assert culprit.first_bad and culprit.last_good
    way_out = culprit.workaround
    proved = Tried(
        version=culprit.first_bad,
        passes=False,
        job=culprit.proof.bad_job,
        error=culprit.error,
        tests=culprit.tests[:MOST_TESTS],
        test_count=len(culprit.tests),
        workaround=Evidence(job=way_out.job, shows=str(way_out)) if way_out and not way_out.still_failing else None,
        outdated_run=breakage.outdated_proof,
    )
    in_cell = cell.releases.get(culprit.package)
    failure = next(filter(None, map(cell.result.failure_of, culprit.tests)), None)
    if in_cell is None or failure is None or not still_applies(culprit, cell):
        return [proved]
    seen = proved.but(version=in_cell, job=cell.job, error=failure.headline, outdated_run=breakage.outdated_cell)
    if in_cell != culprit.first_bad:
        return [proved, seen.but(workaround=None)]
    return [seen if breakage.outdated_proof else proved]


def survey_of(
    breakage: Breakage,
    cells: Sequence[CellResultWithJob],
    releases: Sequence[str],
    surveys: Sequence[Survey],
    declared: str,
) -> Survey | None:
    """What a culprit shows about its package's releases, or None if the project excludes each failure by name."""
    culprit, package, row = breakage.culprit, breakage.culprit.package, breakage.cell.row_title
    failures = _failures(breakage)
    if not allowed(exclusions_in(declared), [failure.version for failure in failures]):
        return None
    surveys_agree = all(any(refuses(survey, failure.version) for survey in surveys) for failure in failures)
    # Passes beyond the failures show where the breakage ends.
    passes = [
        Tried(version=cell.releases[package], passes=True, job=cell.job)
        for cell in cells
        if cell.row_title == row and cell.result.status.is_green and package in cell.releases
    ]
    for survey in surveys:
        # A survey that missed the breakage counts only if it ran the same source in the same way.
        passes += [
            tried
            for tried in survey.tried
            if tried.passes and (surveys_agree or (survey.row == row and tried.outdated_run is None))
        ]
    if culprit.fixed_in and is_version(culprit.fixed_in):
        passes.insert(0, Tried(version=culprit.fixed_in, passes=True, job=None, is_whole_suite=False))
    if safe := _last_safe_release(culprit, releases):
        passes.insert(0, safe.but(outdated_run=breakage.outdated_proof))
    results = _in_order([*passes, *failures])
    if not releases:
        releases = [tried.version for tried in results if not parse_version(tried.version).is_prerelease]
    return Survey(package=package, row=row, releases=tuple(releases), tried=results)
