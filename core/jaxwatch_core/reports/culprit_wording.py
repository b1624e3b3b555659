"""Names a culprit in titles and lines, whether its package moved, was added or was removed."""

from jaxwatch_core.model.culprit import Culprit


def which(culprit: Culprit) -> str:
    """What joins a change to its verb: nothing after "jax 0.5.3 → 0.6.0", and ", which" after "helper 1.0 removed"."""
    return "" if culprit.last_good and culprit.first_bad else ", which"


def subject_of(culprit: Culprit) -> str:
    """The subject of a title such as "jax 0.6.0 breaks app", or "helper 1.0 removed, which breaks app"."""
    if culprit.last_good and culprit.first_bad:
        return f"{culprit.package} {culprit.first_bad}"
    return f"{culprit.change}{which(culprit)}"
