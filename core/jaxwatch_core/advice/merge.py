"""Puts the advice of different runs side by side."""

from dataclasses import dataclass

from jaxwatch_core.advice.findings import KINDS_OF_BOUNDS, Advice, Finding, in_order


def with_bounds_of(advice: Advice, other: Advice) -> Advice:
    """`advice`, with all that it says about bounds taken from `other`."""
    own = [finding for finding in advice.findings if finding.kind not in KINDS_OF_BOUNDS]
    taken = [finding for finding in other.findings if finding.kind in KINDS_OF_BOUNDS]
    return advice.but(
        findings=in_order([*own, *taken]),
        requirements=other.requirements,
        inferred=other.inferred,
        not_searched=other.not_searched,
        diff=other.diff,
        gaps=other.gaps,
        searched_in=other.searched_in,
        is_outdated=other.is_outdated,
    )


def carried_forward(newest: Advice, searched: Advice | None) -> Advice:
    """Adds the bounds from searches that `newest` could not take in, since they ended after it did.

    If the source differs, nothing shows what the project declares now, so only the tested ranges are kept.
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
    """Problems and warnings."""

    new: list[Finding]
    standing: list[Finding]


def beside_the_projects(commit: Advice, project: Advice | None) -> CommitAdvice:
    """With no advice for the project itself, nothing can be called new but tests that have stopped."""
    known = {(one.kind, one.subject) for one in project.findings} if project else None
    due = [one for one in commit.findings if one.severity != "note"]

    def is_new(one: Finding) -> bool:
        return one.kind == "stopped_tests" if known is None else (one.kind, one.subject) not in known

    return CommitAdvice([one for one in due if is_new(one)], [one for one in due if not is_new(one)])
