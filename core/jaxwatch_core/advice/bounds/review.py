"""Sets what is known of each package's releases against the bounds that the project declares now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.bounds.reconcile import Breakage, survey_of
from jaxwatch_core.advice.bounds.requirement_edits import Place, diff_of, places_of
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import Advice, Finding
from jaxwatch_core.advice.probe_results import Survey
from jaxwatch_core.advice.specifiers import allowed
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import Declarations
from jaxwatch_core.regressions.detect import still_applies


def _declared(declarations: Declarations, package: str) -> str | None:
    """The project's bounds on a package. Where only an extra or a requirements file bounds it, those are its bounds."""
    if package in declarations.bounds:
        return declarations.bounds[package]
    return declarations.suite_bounds.get(package) or None


def _how_to_change(places: Sequence[Place], package: str, bounds: Bounds) -> str:
    wanted = f"{package}{bounds.requirement}"
    if not places:
        return (
            f"Require {wanted}."
            if bounds.declared is not None
            else f"The project does not name {package}: add {wanted}."
        )
    where = ", ".join(f"{place.path}:{place.line}" for place in places)
    return f"The diff changes {where} to {wanted}." if places[0].span else f"Change {where} to {wanted}."


@dataclass
class BoundsReview:
    surveys: Sequence[Survey]
    breakages: Sequence[Breakage]
    cells: Sequence[CellResultWithJob]
    releases: Mapping[str, Sequence[str]]
    declarations: Mapping[str, Declarations]  # by the title of a row

    def _declarations_for(self, row: str) -> Declarations:
        return self.declarations.get(row) or next(iter(self.declarations.values()))

    def _can_reach_users(self, breakage: Breakage) -> bool:
        """A package that the project does not name may have come in only because the cell's pin beat another's cap."""
        declarations = self._declarations_for(breakage.cell.row_title)
        package = breakage.culprit.package
        if package in declarations.bounds and release_group(package) == package:
            return True
        return all(
            allowed([_declared(declarations, name) or ""], [version])
            for name, version in breakage.cell.releases.items()
            if name != package and (package not in declarations.bounds or release_group(name) == release_group(package))
        )

    @cached_property
    def _evidence(self) -> dict[str, list[Survey]]:
        """Each package's surveys, and one more for each culprit that they do not account for."""
        by_package: dict[str, list[Survey]] = {}
        for survey in self.surveys:
            by_package.setdefault(survey.package, []).append(survey)
        for breakage in self.breakages:
            if breakage.can_be_kept_out and self._can_reach_users(breakage):
                package = breakage.culprit.package
                surveys = [survey for survey in self.surveys if survey.package == package]
                releases = self.releases.get(package) or (surveys[0].releases if surveys else ())
                declared = _declared(self._declarations_for(breakage.cell.row_title), package) or ""
                if proved := survey_of(breakage, self.cells, releases, surveys, declared):
                    by_package.setdefault(package, []).append(proved)
        return by_package

    def added_to(self, advice: Advice) -> Advice:
        """The advice, with the findings about bounds, the tested requirements and the diff."""
        of_builds = {finding.subject: finding for finding in map(_missing_build_cap, self.breakages) if finding}
        advice = advice.but(findings=(*advice.findings, *of_builds.values()))
        if not self.declarations:
            if not self.surveys and not any(breakage.can_be_kept_out for breakage in self.breakages):
                return advice
            return advice.but(gaps=(*advice.gaps, "The project's requirements could not be read to check its bounds."))
        surveyed = {survey.package for survey in self.surveys}
        findings, requirements, inferred = list(advice.findings), {}, {}
        changes: dict[Place, str] = {}
        files: dict[str, str] = {}
        for package, surveys in self._evidence.items():
            # Bounds may differ by suite and by Python. Those of a row that has a failure are the ones to judge.
            telling = min(surveys, key=lambda survey: all(tried.passes for tried in survey.tried))
            declarations = self._declarations_for(telling.row)
            bounds = Bounds(
                surveys,
                _declared(declarations, package),
                suite_bounds=declarations.suite_bounds.get(package, ""),
                companion_bounds=declarations.bounds.get("jaxlib", "") if package == "jax" else "",
            )
            if package not in surveyed:
                findings += bounds.faults()
                continue
            own_findings, places = _of_a_surveyed_package(bounds, declarations)
            findings += own_findings
            if bounds.tested and bounds.requirement:
                requirements[package], inferred[package] = bounds.tested, tuple(bounds.inferred)
                changes |= dict.fromkeys(places, bounds.requirement)
                files |= declarations.files
        required = {name for declarations in self.declarations.values() for name in declarations.bounds}
        return advice.but(
            findings=tuple(findings),
            requirements=requirements,
            inferred={package: versions for package, versions in inferred.items() if versions},
            not_searched=tuple(sorted(name for name in required if release_group(name) not in surveyed)),
            diff=diff_of(files, changes),
        )


def _missing_build_cap(breakage: Breakage) -> Finding | None:
    """The cell took the newest release that the build allows, so any user's install takes it too."""
    culprit, cell = breakage.culprit, breakage.cell
    is_chosen = is_exact(cell.cell.choices.get(culprit.package, DECLARED))
    if not culprit.build_entry or not culprit.pin or is_chosen or not still_applies(culprit, cell):
        return None
    return Finding(
        kind="missing_cap",
        severity="problem",
        subject=culprit.build_entry,
        title=f"{culprit.change} breaks a build, and no cap keeps it out: require {culprit.pin}",
        details=(culprit.error, *culprit.notes),
        package=culprit.package,
        evidence=(cell.evidence("fails"),),
    )


def _of_a_surveyed_package(bounds: Bounds, declarations: Declarations) -> tuple[list[Finding], list[Place]]:
    """Its findings, and the places in which its bounds should change."""
    package = bounds.package
    *flagged, summary = bounds.findings()
    places: list[Place] = []
    if (requirement := bounds.requirement) and bounds.is_a_change and not bounds.is_in_doubt:
        if bounds.declared is not None:
            places = places_of(declarations.files, package, bounds.declared)
        # The clause that has to go may be in another file, such as one of constraints.
        if not any(place.span is None or diff_of(declarations.files, {place: requirement}) for place in places):
            places = []
        summary = summary.but(details=(*summary.details, _how_to_change(places, package, bounds)))
        if places:
            summary = summary.but(line=f"{places[0].path}:{places[0].line}", owner="project")
    flagged += bounds.held_back_by("jaxlib", bounds.companion_bounds)
    return [*flagged, summary], places
