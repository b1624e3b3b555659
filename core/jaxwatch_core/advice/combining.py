"""Puts the advice of different runs side by side."""

from dataclasses import dataclass

from jaxwatch_core.advice.findings import Advice, Finding, cited, in_order

_OF_BOUNDS = ("failing_floor", "missing_cap", "missing_exclusion", "needless_cap", "bounds")


def carried_forward(newest: Advice, searched: Advice | None) -> Advice:
    """A run without searches keeps the bounds and first releases of the last that had them."""
    if searched is None or newest.searched_in:
        return newest
    is_outdated = not (newest.revision and searched.revision and newest.revision.content == searched.revision.content)
    known = {(one.kind, one.subject): one for one in searched.findings if one.since}
    findings = {(one.kind, one.subject): one for one in newest.findings}
    for key, one in findings.items():
        if one.kind in ("deprecation", "dead_variable", "rejected_flag") and (dated := known.get(key)):
            evidence = cited([*dated.evidence, *one.evidence])
            findings[key] = one.but(
                title=dated.title, since=dated.since, removed_in=dated.removed_in, evidence=evidence
            )
    ahead = ("dead_variable", "rejected_flag", *_OF_BOUNDS)  # they are about releases that no cell has
    kept = [one for one in searched.findings if one.kind in ahead and (one.kind, one.subject) not in findings]
    return newest.but(
        findings=in_order([*findings.values(), *kept]),
        requirements=searched.requirements,
        diff=searched.diff,
        searched_in=searched.searched_in,
        is_outdated=is_outdated,
    )


@dataclass(frozen=True)
class CommitAdvice:
    """Problems and warnings."""

    new: list[Finding]
    standing: list[Finding]


def beside_the_projects(commit: Advice, project: Advice | None) -> CommitAdvice:
    """With no advice for the project itself, nothing can be called new but tests that have stopped."""
    known = {(one.kind, one.subject) for one in project.findings} if project else None
    searched = project if project and project.searched_in else None
    due = [one for one in carried_forward(commit, searched).findings if one.severity != "note"]
    own = {(one.kind, one.subject) for one in commit.findings}

    def is_new(one: Finding) -> bool:
        key = (one.kind, one.subject)
        return key in own and (one.kind == "stopped_tests" if known is None else key not in known)

    return CommitAdvice([one for one in due if is_new(one)], [one for one in due if not is_new(one)])
