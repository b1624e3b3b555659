"""The words for how a regression ended, shared by the terminal, the pages, GitHub and notifications."""

from collections.abc import Mapping, Sequence

from jaxwatch_core.model.lock import is_build_entry
from jaxwatch_core.model.text import count
from jaxwatch_core.regressions.states import Cap, CapOutcome, CapTrial, Fate, FixedBy, RegressionEnding, RegressionState

HEADINGS = {
    RegressionState.FIXED: "Fixed",
    RegressionState.CAPPED: "Capped",
    RegressionState.KNOWN: "Accepted as known",
    RegressionState.NO_LONGER_RUN: "No longer run",
    RegressionState.RETIRED: "No longer followed",
}
NOT_FOLLOWED = "Its cell or its tests changed, and no job shows a fix."
_FATES = {
    Fate.KNOWN: "failed, excused by known_failures",
    Fate.SKIPPED: "skipped or marked xfail",
    Fate.MISSING: "deleted, renamed or deselected",
    Fate.UNMEASURED: "no longer measured",
    Fate.PASSED: "passed",
}
_MOST_CHANGES = 4


def explain(ending: RegressionEnding, is_slowdown: bool = False) -> str:
    """The sentences that follow the heading of its state."""
    if ending.state is RegressionState.FIXED:
        return f"{'The slowdown is gone' if is_slowdown else 'The tests pass again'}{_fix(ending)}."
    if ending.state is RegressionState.CAPPED:
        rest = "" if set(ending.tests) == {Fate.PASSED} else f" {_fates(ending.tests)}"
        trial = "No newer release has been timed since." if is_slowdown else _trial(ending.trial)
        if ending.trial is None and any(is_build_entry(cap.package) for cap in ending.caps):
            trial = "A build's own cap is not tried for you: lift it on a branch to learn whether it can go."
        return f"The cell now gets {held_back(ending.caps)}.{rest} {trial}"
    return _fates(ending.tests) if ending.tests else "The matrix no longer has the cell that failed."


def held_back(caps: Sequence[Cap]) -> str:
    return " and ".join(f"{cap.package} {cap.installed} instead of {cap.excluded}" for cap in caps)


def _releases(versions: Mapping[str, str]) -> str:
    return " and ".join(f"{name} {version}" for name, version in versions.items())


def _fates(tests: Mapping[Fate, int]) -> str:
    return "; ".join(f"{count(tests[fate], 'test')} {words}" for fate, words in _FATES.items() if fate in tests) + "."


def _fix(ending: RegressionEnding) -> str:
    own_change = f"the project's change from {ending.failing_revision} to {ending.revision}"
    match ending.fixed_by:
        case FixedBy.RELEASE:
            return f" with {_releases(ending.releases)}"
        case FixedBy.PROJECT:
            return f" after {own_change}"
        case FixedBy.CONFIGURATION:
            return " after a change to the suite's configuration"
        case FixedBy.NOTHING:
            return " on the same source and packages, so they may be flaky"
    changed = [str(change) for change in ending.changes[:_MOST_CHANGES]]
    if len(ending.changes) > _MOST_CHANGES:
        changed.append(count(len(ending.changes) - _MOST_CHANGES, "more package"))
    if ending.failing_revision and ending.revision and ending.failing_revision.content != ending.revision.content:
        changed.insert(0, own_change)
    return f" after {', '.join(changed)}; no job shows which change did it" if changed else ""


def _trial(trial: CapTrial | None) -> str:
    if trial is None:
        return "No newer release has been tested since, so keep the cap."
    releases = _releases(trial.versions)
    match trial.outcome:
        case CapOutcome.CAN_GO:
            return f"The cap can go: {releases} passes in job {trial.job}."
        case CapOutcome.STILL_FAILS:
            return f"Keep the cap: {releases} fails in job {trial.job}."
        case CapOutcome.NO_RELEASE:
            return "No newer release can be installed: it is yanked, or another package rules it out."
