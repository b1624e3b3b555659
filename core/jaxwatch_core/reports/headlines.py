"""The one-line summaries of a culprit: the titles of issues and pages, and the first line of a notification."""

from jaxwatch_core.model.culprit import Culprit, Effect
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.text import count
from jaxwatch_core.views.dashboard import Cause
from jaxwatch_core.views.runs import RegressionDetail

_PRESENT_TENSE = {Effect.BROKE: "breaks", Effect.SLOWED: "slows"}


def after_change(change: Change, verb: str) -> str:
    """Returns the words that join a change to what it affected.

    They are " broke" in "jax 0.5.3 → 0.6.0 broke app", and ", which broke" in "helper 1.0 removed, which broke app".
    """
    return f" {verb}" if change.before and change.after else f", which {verb}"


def _release_headline(culprit: Culprit, verb: str) -> str:
    """Names the bad release alone, as in "jax 0.6.0 breaks app", unless the package was added or removed."""
    change = culprit.change
    subject = f"{change.package} {change.after}" if change.before and change.after else str(change)
    return f"{subject}{after_change(change, verb)} {culprit.project}"


def issue_headline(culprit: Culprit) -> str:
    return _release_headline(culprit, _PRESENT_TENSE[culprit.effect])


def regression_headline(regression: RegressionDetail) -> str:
    """Names the release if one release explains the whole regression, and counts the tests otherwise."""
    culprits = regression.culprits
    if len(culprits) == 1 and _is_one_release(culprits[0]) and not regression.unexplained:
        return _release_headline(culprits[0], culprits[0].effect)
    effect = culprits[0].effect if culprits else Effect.BROKE
    return f"{count(len(regression.tests), 'test')} {effect} in {regression.cell.project}"


def _is_one_release(culprit: Culprit) -> bool:
    return culprit.kind == "package" and bool(culprit.last_good and culprit.first_bad) and not culprit.range


def cause_headline(cause: Cause) -> str:
    """Returns the title of a cause on the overview, which may span several projects or have no culprit yet."""
    if cause.change is None:
        if any(search.verdict is None for search in cause.searches):
            return "Looking for the cause"
        return f"{count(sum(affected.tests for affected in cause.affected), 'test')} broke, cause unknown"
    if cause.kind == "project":
        return str(cause.change)
    first = cause.affected[0]
    projects = first.project if len(cause.affected) == 1 else count(len(cause.affected), "project")
    return f"{cause.change}{after_change(cause.change, first.verb)} {projects}"


def proof_label(kind: str | None, has_untestable: bool) -> str:
    """Says in a few words how much the search proved."""
    if has_untestable:
        return "narrowed to a range"
    return "the project's own change" if kind == "project" else "culprit proven"
