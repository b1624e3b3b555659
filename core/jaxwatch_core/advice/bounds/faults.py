"""Findings about bounds that are wrong: they allow a release that fails, or keep out one that passes."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.advice.bounds.evidence import finding_with_evidence, list_releases
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.findings import Finding, FindingKind, Severity
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.specifiers import allowed, caps_in


def loose_bounds(bounds: Bounds) -> Iterator[Finding]:
    """Yields a finding for each way in which the project's bounds allow a release that fails.

    Failures below all the passes call for a higher floor, those above them for a cap, and those between for a `!=`.
    """
    if not bounds.passed:
        if bounds.failing and bounds.has_any_pass:
            yield _floor_above_every_pass(bounds)
        return
    first_pass, last_pass = parse_version(bounds.passed[0]), parse_version(bounds.passed[-1])
    too_old = [version for version in bounds.failing if parse_version(version) < first_pass]
    if too_old:
        yield _failing_floor(bounds, too_old)
    too_new = [version for version in bounds.failing if parse_version(version) > last_pass]
    if too_new:
        yield _missing_cap(bounds, too_new)
    between = [
        version
        for version in bounds.excluded
        if version in bounds.allowed_now and first_pass < parse_version(version) < last_pass
    ]
    if between:
        yield _missing_exclusion(bounds, between)


def needless_caps(bounds: Bounds) -> Iterator[Finding]:
    """Yields a finding for the project's cap on the package, and for its cap on jaxlib, if it keeps out a pass."""
    if not bounds.passed:
        return
    package, last_pass = bounds.package, bounds.passed[-1]
    if _is_needless(bounds, bounds.declared_cap):
        remedy = f"be raised to {','.join(bounds.cap)}" if bounds.cap else "go"
        title = f"The cap {package}{','.join(bounds.declared_cap)} can {remedy}: {last_pass} passes"
        yield finding_with_evidence(bounds, FindingKind.NEEDLESS_CAP, Severity.WARNING, title, [last_pass])
    jaxlib_cap = sorted(caps_in(bounds.jaxlib_bounds))
    if _is_needless(bounds, jaxlib_cap):
        title = f"The cap jaxlib{','.join(jaxlib_cap)} can go: it keeps out {package} {last_pass}, which passes"
        finding = finding_with_evidence(bounds, FindingKind.NEEDLESS_CAP, Severity.WARNING, title, [last_pass])
        yield finding.but(subject="jaxlib")


def describe_no_pass(bounds: Bounds) -> str:
    return f"no release that {bounds.package}{bounds.declared or ''} lets in was seen to pass"


def _is_needless(bounds: Bounds, cap: Sequence[str]) -> bool:
    keeps_out_a_pass = not allowed(cap, [bounds.passed[-1]])
    return keeps_out_a_pass and not bounds.has_unexplained_failure_past(cap)


def _failing_floor(bounds: Bounds, too_old: Sequence[str]) -> Finding:
    """Returns the finding that the project allows releases that are too old to pass."""
    package, first_pass, floor = bounds.package, bounds.passed[0], ",".join(bounds.declared_floor)
    if not floor:
        fault = f"{package} needs a floor"
    elif too_old[0] == bounds.allowed_now[0]:
        fault = f"The declared floor {package}{floor} fails"
    else:
        fault = f"The declared floor {package}{floor} lets in {too_old[0]}, which fails"
    just_below_first_pass = bounds.releases[bounds.releases.index(first_pass) - 1]
    if just_below_first_pass == too_old[-1]:
        remedy = f"the true floor is {first_pass}"
    else:
        remedy = f"the lowest release that was seen to pass is {first_pass}"
    versions = [too_old[0], too_old[-1], first_pass]
    return finding_with_evidence(bounds, FindingKind.FAILING_FLOOR, Severity.PROBLEM, f"{fault}: {remedy}", versions)


def _missing_cap(bounds: Bounds, too_new: Sequence[str]) -> Finding:
    """Returns the finding that the project allows releases that are too new to pass."""
    last_pass = bounds.passed[-1]
    severity = Severity.PROBLEM
    if not allowed([bounds.suite_bounds], too_new):
        severity = Severity.WARNING
        fault = "only the suite's own requirements keep it out, so users still get it"
    elif bounds.declared_cap:
        fault = "the cap lets it in"
    elif allowed([bounds.suite_bounds], [too_new[0]]):
        fault = "no cap keeps it out"
    else:
        fault = "users still get it"
    # `<=1.2` allows every local version of 1.2, so a failing 1.2+cuda needs a `!=` as well.
    exclusions = [f"!={version}" for version in bounds.excluded if parse_version(version) > parse_version(last_pass)]
    title = f"{bounds.package} {too_new[0]} fails, and {fault}: cap it at {','.join([*exclusions, *bounds.cap])}"
    return finding_with_evidence(bounds, FindingKind.MISSING_CAP, severity, title, [last_pass, too_new[0], too_new[-1]])


def _missing_exclusion(bounds: Bounds, to_exclude: Sequence[str]) -> Finding:
    releases = bounds.releases
    title = f"Exclude {bounds.package} {list_releases(to_exclude, releases)}: the releases on both sides pass"
    not_run = [version for version in to_exclude if version not in bounds.tried]
    if not_run:
        title += f" (inferred for {list_releases(not_run, releases)})"
    was_seen_to_fail = len(not_run) < len(to_exclude)
    reaches_the_suite = bool(allowed([bounds.suite_bounds], to_exclude))
    severity = Severity.PROBLEM if was_seen_to_fail and reaches_the_suite else Severity.WARNING
    with_neighbours = [releases[releases.index(version) + step] for version in to_exclude for step in (-1, 0, 1)]
    return finding_with_evidence(bounds, FindingKind.MISSING_EXCLUSION, severity, title, with_neighbours)


def _floor_above_every_pass(bounds: Bounds) -> Finding:
    """Describes a project that declares `jax>=0.6.0`, where 0.5.3 passes and all that was run from 0.6.0 on fails."""
    oldest, newest = bounds.failing[0], bounds.failing[-1]
    title = f"{bounds.package} {oldest} fails, and {describe_no_pass(bounds)}"
    return finding_with_evidence(bounds, FindingKind.MISSING_CAP, Severity.PROBLEM, title, [oldest, newest])
