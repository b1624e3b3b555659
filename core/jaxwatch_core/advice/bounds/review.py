"""Checks the bounds that a project declares now against what is known of each package's releases."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from jaxwatch_core.advice.bounds.faults import loose_bounds, needless_caps
from jaxwatch_core.advice.bounds.open_culprits import OpenCulprit, results_from_culprit
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.bounds.summary import summarize_bounds
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import OWNER_IS_PROJECT, Advice, Finding, FindingKind, Severity
from jaxwatch_core.advice.probe_results import PackageResults
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.specifiers import allowed
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import Declarations
from jaxwatch_core.regressions.detect import still_applies
from jaxwatch_core.requirement_edits.replace import find_requirement, make_diff
from jaxwatch_core.requirement_edits.written import Entry


@dataclass
class BoundsReview:
    """Judges a project's bounds on every package that `jaxwatch advise` has searched, or that has a culprit."""

    searched: Sequence[PackageResults]
    open_culprits: Sequence[OpenCulprit]
    cells: Sequence[CellResultWithJob]
    releases: Mapping[str, Sequence[str]]  # by package
    declarations: Mapping[str, Declarations]  # by the title of a row

    def add_to(self, advice: Advice) -> Advice:
        """Returns the advice, with the findings about bounds, the tested requirements and the diff."""
        advice = advice.but(findings=(*advice.findings, *_missing_build_caps(self.open_culprits)))
        if self.declarations:
            return self._check_declared_bounds(advice)
        if self.searched or any(blamed.can_be_kept_out for blamed in self.open_culprits):
            return advice.but(gaps=(*advice.gaps, "The project's requirements could not be read to check its bounds."))
        return advice

    def _check_declared_bounds(self, advice: Advice) -> Advice:
        """Adds each package's findings, and for a package that was searched, its tested range and its edits."""
        searched_packages = {results.package for results in self.searched}
        findings = list(advice.findings)
        requirements, inferred = {}, {}
        edits: dict[Entry, str] = {}
        files: dict[str, str] = {}
        for package, rows in self._results_by_package().items():
            declarations = self._declarations_to_judge(rows)
            bounds = _bounds_on(package, rows, declarations)
            findings += loose_bounds(bounds)
            if package not in searched_packages:
                continue  # a culprit alone shows which bound is missing, but not which releases pass
            summary, places = _summary_and_places_to_edit(bounds, declarations)
            findings += [*needless_caps(bounds), summary]
            if bounds.tested and bounds.requirement:
                requirements[package] = bounds.tested
                if bounds.inferred:
                    inferred[package] = tuple(bounds.inferred)
                edits |= dict.fromkeys(places, bounds.requirement)
                files |= declarations.files
        required = {name for declarations in self.declarations.values() for name in declarations.bounds}
        return advice.but(
            findings=tuple(findings),
            requirements=requirements,
            inferred=inferred,
            not_searched=tuple(sorted(name for name in required if release_group(name) not in searched_packages)),
            diff=make_diff(files, edits),
        )

    def _results_by_package(self) -> dict[str, list[PackageResults]]:
        """Returns each package's results: one entry for each row that was searched, and one for each culprit."""
        by_package: dict[str, list[PackageResults]] = {}
        for results in self.searched:
            by_package.setdefault(results.package, []).append(results)
        for blamed in self.open_culprits:
            if not blamed.can_be_kept_out or not self._can_reach_users(blamed):
                continue
            if proved := self._results_from(blamed):
                by_package.setdefault(proved.package, []).append(proved)
        return by_package

    def _results_from(self, blamed: OpenCulprit) -> PackageResults | None:
        package = blamed.culprit.package
        searched = [results for results in self.searched if results.package == package]
        releases = self.releases.get(package, ())
        if not releases and searched:
            releases = searched[0].releases
        declared = _declared_bounds(self._declarations_for(blamed.cell.row_title), package) or ""
        return results_from_culprit(blamed, self.cells, releases, searched, declared)

    def _can_reach_users(self, blamed: OpenCulprit) -> bool:
        """Whether a user who installs the project could get the culprit's release.

        A cell's pin overrides the project's caps. If the project declares `flax<0.10`, and a cell with the latest flax
        brings in a bad orbax, no user gets that orbax. Likewise a cap on jax keeps out a bad jaxlib.
        """
        declarations = self._declarations_for(blamed.cell.row_title)
        package, group = blamed.culprit.package, release_group(blamed.culprit.package)
        others = {name: version for name, version in blamed.cell.releases.items() if name != package}
        if package in declarations.bounds:
            if group == package:
                return True
            others = {name: version for name, version in others.items() if release_group(name) == group}
        return all(allowed([_declared_bounds(declarations, name) or ""], [version]) for name, version in others.items())

    def _declarations_for(self, row: str) -> Declarations:
        return self.declarations.get(row) or next(iter(self.declarations.values()))

    def _declarations_to_judge(self, rows: Sequence[PackageResults]) -> Declarations:
        """Returns the declarations of the first row with a failure, if any. They may differ by suite and by Python."""
        with_a_failure = (results for results in rows if any(not tried.passes for tried in results.tried))
        return self._declarations_for(next(with_a_failure, rows[0]).row)


def _declared_bounds(declarations: Declarations, package: str) -> str | None:
    """Returns the project's bounds on a package. Where only an extra or a requirements file bounds it, those count."""
    if package in declarations.bounds:
        return declarations.bounds[package]
    return declarations.suite_bounds.get(package) or None


def _bounds_on(package: str, rows: Sequence[PackageResults], declarations: Declarations) -> Bounds:
    return Bounds(
        rows,
        _declared_bounds(declarations, package),
        suite_bounds=declarations.suite_bounds.get(package, ""),
        jaxlib_bounds=declarations.bounds.get("jaxlib", "") if package == "jax" else "",
    )


def _missing_build_caps(open_culprits: Iterable[OpenCulprit]) -> list[Finding]:
    """Returns a finding for each build requirement whose newest release breaks a build.

    Unless the matrix pinned that release, the cell took it because the build allows it, so any user's install does too.
    """
    by_entry = {}
    for blamed in open_culprits:
        culprit, cell = blamed.culprit, blamed.cell
        is_pinned = is_exact(cell.cell.choices.get(culprit.package, DECLARED))
        if not culprit.build_entry or not culprit.pin or is_pinned or not still_applies(culprit, cell):
            continue
        by_entry[culprit.build_entry] = Finding(
            kind=FindingKind.MISSING_CAP,
            severity=Severity.PROBLEM,
            subject=culprit.build_entry,
            title=f"{culprit.change} breaks a build, and no cap keeps it out: require {culprit.pin}",
            details=(culprit.error, *culprit.notes),
            package=culprit.package,
            evidence=(cell.evidence("fails"),),
        )
    return list(by_entry.values())


def _summary_and_places_to_edit(bounds: Bounds, declarations: Declarations) -> tuple[Finding, list[Entry]]:
    """Returns a package's summary, which says how to change the bounds if they should change, and where."""
    summary = summarize_bounds(bounds)
    if not bounds.is_a_change or bounds.is_in_doubt:
        return summary, []
    places = _places_to_edit(bounds, declarations.files)
    summary = summary.but(details=(*summary.details, _how_to_change(bounds, places)))
    if places:
        summary = summary.but(line=str(places[0]), owner=OWNER_IS_PROJECT)
    return summary, places


def _places_to_edit(bounds: Bounds, files: Mapping[str, str]) -> list[Entry]:
    if bounds.declared is None or bounds.requirement is None:
        return []
    places = find_requirement(files, bounds.package, bounds.declared)
    # These places may be right already, while the clause that has to go is in another file, such as of constraints.
    needs_an_edit = any(place.span is None or make_diff(files, {place: bounds.requirement}) for place in places)
    return places if needs_an_edit else []


def _how_to_change(bounds: Bounds, places: Sequence[Entry]) -> str:
    wanted = f"{bounds.package}{bounds.requirement}"
    if bounds.declared is None:
        return f"The project does not name {bounds.package}: add {wanted}."
    if not places:
        return f"Require {wanted}."
    where = ", ".join(map(str, places))
    return f"The diff changes {where} to {wanted}." if places[0].span else f"Change {where} to {wanted}."
