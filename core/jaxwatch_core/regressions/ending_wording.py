"""The words for how a regression ended, shared by the terminal, the pages, GitHub and notifications."""

from collections.abc import Mapping, Sequence

from jaxwatch_core.model.lock import is_build_entry
from jaxwatch_core.model.text import count
from jaxwatch_core.regressions.states import (
    Cap,
    CapOutcome,
    CapTrial,
    FixedBy,
    LaterOutcome,
    RegressionEnding,
    RegressionState,
)

HEADINGS = {
    RegressionState.FIXED: "Fixed",
    RegressionState.CAPPED: "Capped",
    RegressionState.KNOWN: "Accepted as known",
    RegressionState.NO_LONGER_RUN: "No longer run",
    RegressionState.RETIRED: "No longer followed",
}
NOT_FOLLOWED = "Its cell or its tests changed, and no job shows a fix."
_OUTCOME_WORDS = {
    LaterOutcome.KNOWN: "failed, excused by known_failures",
    LaterOutcome.SKIPPED: "skipped or marked xfail",
    LaterOutcome.MISSING: "deleted, renamed or deselected",
    LaterOutcome.UNMEASURED: "no longer measured",
    LaterOutcome.PASSED: "passed",
}
_MOST_CHANGES = 4


def explain_ending(ending: RegressionEnding, is_slowdown: bool = False) -> str:
    """Returns the sentences that follow the state's heading, such as "The tests pass again with jax 0.6.2."."""
    if ending.state is RegressionState.FIXED:
        opening = "The slowdown is gone" if is_slowdown else "The tests pass again"
        return f"{opening}{_describe_fix(ending)}."
    if ending.state is RegressionState.CAPPED:
        return _explain_capped(ending, is_slowdown)
    if ending.tests:
        return _describe_outcomes(ending.tests)
    return "The matrix no longer has the cell that failed."


def describe_caps(caps: Sequence[Cap]) -> str:
    """Returns words such as "jax 0.5.3 instead of 0.6.0"."""
    return " and ".join(f"{cap.package} {cap.installed} instead of {cap.excluded}" for cap in caps)


def _explain_capped(ending: RegressionEnding, is_slowdown: bool) -> str:
    bounds = " and ".join(ending.bounds)
    if not ending.caps:
        kept_out = f"The project now requires {bounds}, which keeps the cell out."
        return kept_out if is_slowdown else f"{kept_out} Keep that bound: the tests do not pass there yet."
    who = f"The project now requires {bounds}, and" if bounds else "The cell now"
    sentences = [f"{who} gets {describe_caps(ending.caps)}."]
    if set(ending.tests) != {LaterOutcome.PASSED}:
        sentences.append(_describe_outcomes(ending.tests))
    if ending.trial is None and any(is_build_entry(cap.package) for cap in ending.caps):
        sentences.append("A build's own cap is not tried for you: lift it on a branch to learn whether it can go.")
    elif is_slowdown:
        sentences.append("No newer release has been timed since.")
    else:
        sentences.append(_describe_trial(ending.trial))
    return " ".join(sentences)


def _describe_releases(versions: Mapping[str, str]) -> str:
    return " and ".join(f"{name} {version}" for name, version in versions.items())


def _describe_outcomes(counts: Mapping[LaterOutcome, int]) -> str:
    parts = [
        f"{count(counts[outcome], 'test')} {words}" for outcome, words in _OUTCOME_WORDS.items() if outcome in counts
    ]
    return "; ".join(parts) + "."


def _describe_fix(ending: RegressionEnding) -> str:
    """Returns the words that follow "The tests pass again", with their leading space."""
    own_change = f"the project's change from {ending.failing_revision} to {ending.revision}"
    match ending.fixed_by:
        case FixedBy.RELEASE:
            return f" with {_describe_releases(ending.releases)}"
        case FixedBy.PROJECT:
            return f" after {own_change}"
        case FixedBy.CONFIGURATION:
            return " after a change to the suite's configuration"
        case FixedBy.NOTHING:
            return " on the same source and packages, so they may be flaky"
    changed = []
    if ending.failing_revision and ending.revision and ending.failing_revision.content != ending.revision.content:
        changed.append(own_change)
    changed += [str(change) for change in ending.changes[:_MOST_CHANGES]]
    if len(ending.changes) > _MOST_CHANGES:
        changed.append(count(len(ending.changes) - _MOST_CHANGES, "more package"))
    return f" after {', '.join(changed)}; no job shows which change did it" if changed else ""


def _describe_trial(trial: CapTrial | None) -> str:
    if trial is None:
        return "No newer release has been tested since, so keep the cap."
    releases = _describe_releases(trial.versions)
    match trial.outcome:
        case CapOutcome.CAN_GO:
            return f"The cap can go: {releases} passes in job {trial.job}."
        case CapOutcome.STILL_FAILS:
            return f"Keep the cap: {releases} fails in job {trial.job}."
        case CapOutcome.NO_RELEASE:
            return "No newer release can be installed: it is yanked, or another package rules it out."
