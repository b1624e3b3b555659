"""Decides whether and when a job is tried again after an error.

Only an outage is waited for, since no wait mends the other errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

MOST_ERRORS = 3
_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60


@dataclass(frozen=True)
class FailedTry:
    """An attempt that ended as an error."""

    ended: float
    is_outage: bool


def pause_after(errors: Sequence[FailedTry], patience: float) -> float | None:
    """Returns the seconds to wait before the next attempt, or None to give up. `errors` are oldest first.

    Pauses double while an outage lasts, and the last attempt comes `patience` seconds after the first that met it.
    """
    outage = list(takewhile(lambda error: error.is_outage, reversed(errors)))
    if not outage:
        return 0 if sum(not error.is_outage for error in errors) < MOST_ERRORS else None
    left = patience - (outage[0].ended - outage[-1].ended)
    if left <= 0:
        # A single try can outlast the patience, as can a wait in a long queue.
        return 0 if len(outage) < MOST_ERRORS else None
    doubled: float = _FIRST_PAUSE_SECONDS * 2 ** (len(outage) - 1)
    return min(doubled, _LONGEST_PAUSE_SECONDS, left)
