"""The search behind `jaxwatch scan`. It is replayed like any search: see `jaxwatch_core.replay`.

1. A worker reads the source's uses and its requirements.
2. For each package to scan, a worker asks the target release about the names, and says which modules it provides.
3. With `--dependencies`, a worker reads the packages in the project's lock too.
4. Older releases are asked the same, to date each finding and to infer the range.

Every function here that takes `state` or a target may suspend.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.import_names import is_standard
from jaxwatch_core.model.names import Has, Skipped, SourceUses, Use, dotted_name, likely_package, top_module
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import AnyTask, DependencyUsesTask, UsesTask
from jaxwatch_core.replay.stored_results import distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded, map_in_parallel
from jaxwatch_core.scan.conditions import tests_in
from jaxwatch_core.scan.findings import FindingKind, Holdback, Scan, ScanFinding, ScannedRelease, ScanReport, ScanSpec
from jaxwatch_core.scan.history import PackageHistory
from jaxwatch_core.scan.inferred_range import infer_range
from jaxwatch_core.scan.package_scan import PackageScan, dependency_label
from jaxwatch_core.scan.reading.declared import valid_requirements
from jaxwatch_core.scan.targets import Target, find_target
from jaxwatch_core.scan.undeclared import find_undeclared, provider_of
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.search.state import SearchState

_NOT_REQUIRED = "Not a run-time requirement from the index. To scan a package, name it with --against."


def scan_source(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `ScanSpec`. Returns its report so far and the tasks to run next; with no tasks, it is over."""
    spec = state.spec
    assert isinstance(spec, ScanSpec)
    try:
        state.progress.start_stage("reading the source")
        result = state.ask(UsesTask(recipe=spec.recipe, revision=spec.bad.revision))
        if isinstance(result, NotDone):
            scan = Scan(skipped=(Skipped(kind="file", name="the source", reason=result.reason),))
        else:
            scan = _Scanner(state, spec, result.source).scan()
    except ResultsNeeded as suspended:
        return SearchReport(stage=state.progress.stage), distinct_tasks(suspended.tasks)
    return ScanReport(verdict=SearchVerdict.SURVEYED, scan=scan), []


def bounds_in(lines: Sequence[str]) -> dict[str, SpecifierSet]:
    """Returns each package's bounds. Those under a marker, which holds only somewhere, are left out."""
    bounds: dict[str, SpecifierSet] = {}
    for requirement in valid_requirements(lines):
        name = canonicalize_name(requirement.name)
        bounds[name] = bounds.get(name, SpecifierSet()) & ("" if requirement.marker else requirement.specifier)
    return bounds


def lookups_in(source: SourceUses) -> set[str]:
    """Returns what a source uses, and what its guards look for."""
    guards = {use.guard for use in source.uses if use.guard}
    tested = {test.lookup for guard in guards for test in tests_in(guard) if isinstance(test, Has)}
    return {lookup for lookup in tested | {use.lookup for use in source.uses} if not is_standard(top_module(lookup))}


@dataclass
class _Scanner:
    """One replay's scan of a source that has been read."""

    state: SearchState
    spec: ScanSpec
    source: SourceUses
    skipped: list[Skipped] = field(default_factory=list)

    @cached_property
    def required(self) -> dict[str, SpecifierSet]:
        return bounds_in(self.source.requires or ())

    @cached_property
    def declared(self) -> set[str]:
        """The packages that the project or its matrix names anywhere."""
        return {*self.required, *bounds_in(self.source.optional), *self.spec.bad.wanted.choices}

    def scan(self) -> Scan:
        self.state.progress.start_stage("asking the releases for their names")
        targets = self._find_targets(self._choices)
        if not self.spec.against:
            targets += self._find_targets(dict.fromkeys(self._brought_and_imported(targets), LATEST))
        dependencies = self._read_dependencies(targets) if self.spec.dependencies and targets else []
        scans = list(filter(None, map_in_parallel(partial(self._prepare, [self.source, *dependencies]), targets)))

        self.state.progress.start_stage("finding when each name came and went")
        used = [scan for scan in scans if scan.uses]
        steps = [scan.findings for scan in used]
        if self.source.requires is not None:
            steps.append(partial(find_undeclared, self.source, self.declared, scans))
        findings = [finding for found in map_in_parallel(lambda step: step(), steps) for finding in found]
        if self.spec.base:
            findings = [finding for finding in findings if finding.previous]  # the others hold at the base too
            self.skipped += filter(None, (target.unread_base(self.spec.base) for target in targets))
        self.state.progress.start_stage("inferring the ranges")
        ranges = map_in_parallel(partial(infer_range, python=self.spec.recipe.python), used)

        shown = [scan for scan in scans if scan.uses or scan.history.package in self.spec.against]
        unread = [skipped for source in (self.source, *dependencies) for skipped in source.skipped]
        unchecked = [skipped for scan in used for skipped in scan.skipped]
        return Scan(
            findings=_in_order(findings),
            requirements={scan.history.package: found for scan, found in zip(used, ranges, strict=True) if found},
            against=tuple(map(_scanned_release, shown)),
            held_back_by=tuple(_holdbacks(dependencies, scans, findings)),
            dependencies=tuple(filter(None, map(dependency_label, dependencies))),
            skipped=(*self.skipped, *unread, *unchecked, *self._left_out(scans)),
            notes=tuple(note for scan in shown for note in _notes(scan)),
            files=self.source.files,
            lines=self.source.lines,
        )

    @cached_property
    def _imported(self) -> list[str]:
        """The packages that the source seems to import. A name like one of its files must be declared."""
        imported = (
            package
            for use in self.source.uses
            if (package := likely_package(use.lookup)) in self.declared
            or top_module(use.lookup) not in self.source.own_names
        )
        return sorted(set(imported))

    @cached_property
    def _needed(self) -> list[str]:
        """The imported packages that the source does not do without."""
        uses = (use for use in self.source.uses if not use.inherited and not use.is_caught)
        return sorted({likely_package(use.lookup) for use in uses}.intersection(self._imported))

    @cached_property
    def _choices(self) -> dict[str, str]:
        """The packages to scan. An extra's are left out, which may be huge, unless they are known upstreams."""
        if self.spec.against:
            return self.spec.against
        from_the_index = {
            canonicalize_name(requirement.name)
            for requirement in valid_requirements(self.source.requires or ())
            if not requirement.url
            and release_group(requirement.name) == requirement.name
            and (not requirement.marker or canonicalize_name(requirement.name) in self._imported)
        }
        imported = (
            package
            for package in self._imported
            if (self.source.requires is None and package in self._needed)
            or package in self.spec.bad.wanted.choices
            or self.spec.recipe.upstream(release_group(package))
        )
        return dict.fromkeys(sorted({*from_the_index, *imported}), LATEST)

    def _brought_and_imported(self, targets: Sequence[Target]) -> list[str]:
        """Returns the packages that the source imports, that are not scanned yet, and that a scanned one brings."""
        modules = {module: package for target in targets for module, package in _modules_of(target).items()}
        imports = (use for use in self.source.uses if not use.inherited)
        brought = {provider_of(use.lookup, modules) for use in imports} - {target.history.package for target in targets}
        return sorted(filter(None, brought - self._choices.keys()))

    def _find_targets(self, choices: dict[str, str]) -> list[Target]:
        found = map_in_parallel(lambda item: self._find_target(*item), choices.items())
        self.skipped += [skipped for skipped in found if isinstance(skipped, Skipped)]
        return [target for target in found if isinstance(target, Target)]

    def _find_target(self, package: str, choice: str) -> Target | Skipped:
        try:
            history = PackageHistory(self.state, package, self.required)
        except NoCulprit as reason:
            return Skipped(kind="release", name=package, reason=f"Its releases could not be listed. {reason}")
        if not history.listed and package not in (*self.required, *self.spec.against):
            return Skipped(kind="package", name=package, reason="The index has no package of that name.")
        history.ask_about(lookup for lookup in lookups_in(self.source) if likely_package(lookup) == package)
        target = find_target(history, choice, self.required.get(package, SpecifierSet()), self.spec)
        release = target if isinstance(target, Skipped) else target.release
        return release if isinstance(release, Skipped) else target

    def _read_dependencies(self, targets: Sequence[Target]) -> Sequence[SourceUses]:
        """Returns what the packages in the project's lock take from the scanned ones."""
        self.state.progress.start_stage("reading the dependencies")
        releases = [release for target in targets if not isinstance(release := target.release, Skipped)]
        modules = {
            module: package
            for target in targets
            for module, package in _modules_of(target).items()
            if package == target.history.package
        }
        # An older Python would get older dependencies than those that go with the release.
        python = max(filter(None, (version_of(release.names.python) for release in releases)))
        task = DependencyUsesTask(
            recipe=self.spec.recipe.but(python=f"{python.major}.{python.minor}", requirements=()),
            revision=self.spec.bad.revision,
            now=self.spec.now,
            requirements=tuple(self._needed) if self.source.requires is None else self.source.requires,
            modules=modules,
        )
        result = self.state.ask(task)
        if isinstance(result, NotDone):
            self.skipped.append(Skipped(kind="release", name="the dependencies", reason=result.reason))
            return ()
        return result.sources

    def _prepare(self, sources: Sequence[SourceUses], target: Target) -> PackageScan | None:
        """Asks a target about all the lookups that are its package's, now that its modules are known."""
        package, modules = target.history.package, _modules_of(target)
        lookups = {
            lookup
            for source in sources
            for lookup in lookups_in(source)
            if package in (likely_package(lookup), provider_of(lookup, modules))
        }
        target.history.ask_about(lookups)
        release = target.release
        if isinstance(release, Skipped):
            self.skipped.append(release)
            return None
        uses: list[tuple[Use, SourceUses]] = [
            (use, source) for source in sources for use in source.uses if use.lookup in lookups
        ]
        return PackageScan(target, release, uses)

    def _left_out(self, scans: Sequence[PackageScan]) -> Iterator[Skipped]:
        """Names the imported packages that were not scanned, unless the user chose the packages."""
        if self.spec.against:
            return
        covered = {use.lookup for scan in scans for use, _ in scan.uses}
        uncovered = {likely_package(use.lookup) for use in self.source.uses if use.lookup not in covered}
        for package in self._imported:
            if package in uncovered and package not in self._choices:
                yield Skipped(kind="package", name=package, reason=_NOT_REQUIRED)


def _modules_of(target: Target) -> dict[str, str]:
    release = target.release
    return {} if isinstance(release, Skipped) else release.names.modules


def _in_order(findings: Sequence[ScanFinding]) -> tuple[ScanFinding, ...]:
    """Sorts findings, and keeps one for each name on a line."""
    kinds = list(FindingKind)
    by_place = {
        (kinds.index(found.kind), found.dependency or "", found.file, found.cell or 0, found.line, found.name): found
        for found in findings
    }
    return tuple(by_place[key] for key in sorted(by_place))


def _scanned_release(scan: PackageScan) -> ScannedRelease:
    return ScannedRelease(
        package=scan.history.package,
        choice=scan.target.choice,
        version=scan.release.names.label,
        python=".".join(scan.release.names.python.split(".")[:2]),
        declared=str(scan.target.bounds),
        names=len({dotted_name(use.lookup) for use, _ in scan.uses}),
    )


def _notes(scan: PackageScan) -> Iterator[str]:
    yield from scan.target.notes
    if unreadable := scan.history.unreadable:
        yield f"Passed over, since they do not install or import: {scan.history.package} {', '.join(unreadable)}."


def _holdbacks(
    dependencies: Sequence[SourceUses], scans: Sequence[PackageScan], findings: Sequence[ScanFinding]
) -> Iterator[Holdback]:
    for source in dependencies:
        label, bounds = str(dependency_label(source)), bounds_in(source.requires or ())
        removed = [found for found in findings if found.dependency == label and found.kind is FindingKind.REMOVED]
        for scan in scans:
            package = scan.history.package
            excludes = package in bounds and not bounds[package].contains(scan.release.names.version, prereleases=True)
            names = tuple(sorted({finding.name for finding in removed if finding.package == package}))
            if excludes or names:
                requires = str(bounds[package]) if excludes else None
                yield Holdback(dependency=label, package=package, requires=requires, removed=names)
