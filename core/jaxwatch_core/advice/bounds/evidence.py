"""Builds a finding about bounds, with the jobs and the error behind it."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.findings import OWNER_IS_PROJECT, Evidence, Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.advice.probe_results import TriedRelease
from jaxwatch_core.model.releases import parse_version


def list_releases(versions: Sequence[str], all_releases: Sequence[str]) -> str:
    """Lists versions for people, with three or more in a row as a range: "0.4.30 to 0.4.35, 0.5.1"."""
    parts = []
    for is_listed, group in groupby(all_releases, key=lambda version: version in versions):
        if not is_listed:
            continue
        in_a_row = list(group)
        if len(in_a_row) > 2:
            parts.append(f"{in_a_row[0]} to {in_a_row[-1]}")
        else:
            parts += in_a_row
    return ", ".join(parts)


def finding_with_evidence(
    bounds: Bounds, kind: FindingKind, severity: Severity, title: str, versions: Iterable[str] = ()
) -> Finding:
    """Returns a finding whose evidence is the jobs that ran `versions`. If any failed, it describes one failure."""
    results = [bounds.tried[version] for version in sorted(set(versions), key=parse_version) if version in bounds.tried]
    failures = [tried for tried in results if not tried.passes]
    # The search confirms only a failure that lies next to a pass, so that is the one to describe.
    failure = min(failures, key=lambda tried: _distance_from_a_pass(bounds, tried), default=None)
    title += _outdated_notice([failure] if failure else results)
    evidence = [
        Evidence(job=tried.job, shows=_describe(bounds.package, tried)) for tried in results if tried.job is not None
    ]
    finding = Finding(kind=kind, severity=severity, subject=bounds.package, title=title, package=bounds.package)
    if failure is None:
        return finding.but(evidence=trim_evidence(evidence))
    details = [f"On {failure.version}: {failure.error}"]
    if not failure.is_whole_suite:
        details.append("Only a sample of the tests ran on it, so more may fail.")
    if workaround := failure.workaround:
        details.append(f"Confirmed workaround: {workaround.shows}")
        evidence.append(workaround.but(shows=f"passes with {workaround.shows}"))
    return finding.but(
        details=tuple(details),
        line=failure.line,
        owner=OWNER_IS_PROJECT if failure.line else None,
        tests=failure.tests,
        test_count=failure.test_count,
        evidence=trim_evidence(evidence),
    )


def _distance_from_a_pass(bounds: Bounds, tried: TriedRelease) -> int:
    position = bounds.releases.index(tried.version)
    return min((abs(position - bounds.releases.index(version)) for version in bounds.passed), default=0)


def _outdated_notice(results: Iterable[TriedRelease]) -> str:
    outdated_runs = [tried.outdated_run for tried in results if tried.outdated_run]
    return f" (as of run {min(outdated_runs)}; the source has changed since)" if outdated_runs else ""


def _describe(package: str, tried: TriedRelease) -> str:
    if not tried.passes:
        return f"{package} {tried.version} fails"
    if tried.is_whole_suite:
        return f"{package} {tried.version} passes"
    return f"{package} {tried.version} passes the tests that broke"
