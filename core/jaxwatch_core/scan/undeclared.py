"""Finds the packages that a project imports, does not declare, and gets only because another package requires them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from jaxwatch_core.model.names import SourceUses, Use, is_inside, likely_package, top_module
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.scan.findings import FindingKind, ScanFinding
from jaxwatch_core.scan.history import ReadRelease
from jaxwatch_core.scan.package_scan import PackageScan, findings_at


def provider_of(lookup: str, modules: Mapping[str, str]) -> str | None:
    """Returns the package whose module a lookup leads into, given the package of each module."""
    return modules.get(top_module(lookup)) or next(
        (package for module, package in modules.items() if "." in module and is_inside(lookup, module)), None
    )


def find_undeclared(source: SourceUses, declared: Collection[str], scans: Sequence[PackageScan]) -> list[ScanFinding]:
    """Returns a finding for each import that rests on what a scanned package brings, or used to. May suspend."""
    bringers = [scan for scan in scans if scan.history.package in declared]
    imports = [use for use in source.uses if not use.inherited and not use.is_caught]
    findings: list[ScanFinding] = []
    for use in imports:
        is_declared = likely_package(use.lookup) in declared
        if not is_declared and top_module(use.lookup) not in source.own_names:
            findings += _check(use, source, declared, [scan for scan in bringers if scan.release.runs(use)])
    return findings


def _check(
    use: Use, source: SourceUses, declared: Collection[str], scans: Sequence[PackageScan]
) -> Iterator[ScanFinding]:
    def provider_in(release: ReadRelease) -> str | None:
        return provider_of(use.lookup, release.names.modules)

    def report(package: str, message: str, **dates: str) -> list[ScanFinding]:
        if package in declared or release_group(package) in declared:
            return []
        name = top_module(use.lookup)
        message = f"{name} is imported, and the project does not require {package}. {message}"
        return findings_at(use, source, FindingKind.UNDECLARED, package=package, name=name, message=message, **dates)

    for scan in scans:
        if package := provider_in(scan.release):
            yield from report(package, f"It is installed only because {scan.history.package} requires it.")
            return
    for scan in scans:
        history, position = scan.history, scan.target.position
        earlier = history.find_before(position, lambda release: bool(provider_in(release)), most_tries=4)
        older = None if earlier is None else history.at(earlier)
        if earlier is not None and older and (package := provider_in(older)):
            boundary = history.bisect(lambda release: not provider_in(release), position, earlier)
            since, previous = history.label(boundary.first), history.label(boundary.previous or earlier)
            message = f"From {since} on, {history.package} no longer brings it."
            yield from report(package, message, since=since, previous=previous)
            return
