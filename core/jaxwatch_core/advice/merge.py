"""Combines and compares the advice of different runs."""

from dataclasses import dataclass

from jaxwatch_core.advice.findings import KINDS_ABOUT_BOUNDS, Advice, Finding, FindingKind, Severity, sort_findings


def with_bounds_of(advice: Advice, donor: Advice) -> Advice:
    """Returns `advice`, with everything that it says about bounds replaced by what `donor` says."""
    kept = [finding for finding in advice.findings if finding.kind not in KINDS_ABOUT_BOUNDS]
    taken = [finding for finding in donor.findings if finding.kind in KINDS_ABOUT_BOUNDS]
    return advice.but(
        findings=sort_findings([*kept, *taken]),
        requirements=donor.requirements,
        inferred=donor.inferred,
        not_searched=donor.not_searched,
        diff=donor.diff,
        gaps=donor.gaps,
        searched_in=donor.searched_in,
        is_outdated=donor.is_outdated,
    )


def carried_forward(newest: Advice, searched: Advice | None) -> Advice:
    """Returns the newest run's advice, with the bounds from a `jaxwatch advise` that ended too late for it to use.

    If the two runs' sources differ, nothing shows what the project declares now, so only the tested ranges are taken.
    """
    if searched is None or (newest.searched_in or 0) >= searched.run:
        return newest
    if newest.revision and searched.revision and newest.revision.content == searched.revision.content:
        return with_bounds_of(newest, searched)
    return newest.but(
        requirements=searched.requirements, inferred=searched.inferred, searched_in=searched.run, is_outdated=True
    )


@dataclass(frozen=True)
class CommitAdvice:
    """A commit's problems and warnings: those that it brings in, and those that the project already has."""

    new: list[Finding]
    existing: list[Finding]


def compare_with_project(commit: Advice, project: Advice | None) -> CommitAdvice:
    """Splits a commit's problems and warnings by whether the project's own advice has them too.

    If the project has no advice yet, only tests that have stopped running can be called new.
    """
    in_project = {(finding.kind, finding.subject) for finding in project.findings} if project else set()
    new, existing = [], []
    for finding in commit.findings:
        if finding.severity is Severity.NOTE:
            continue
        if project:
            is_new = (finding.kind, finding.subject) not in in_project
        else:
            is_new = finding.kind is FindingKind.STOPPED_TESTS
        if is_new:
            new.append(finding)
        else:
            existing.append(finding)
    return CommitAdvice(new, existing)
