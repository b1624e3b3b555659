"""Notices that a test broke, was fixed, and broke again. Only the last breakage explains the bad end.

If releases 1 to 6 give pass, fail, fail, pass, fail, fail, then release 4 is a recovery, and the culprit is 5, not 2.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxwatch_core.search.bisection.posterior import Tally

# A broken candidate may pass by chance, and a sound one fail, so each needs several runs.
_PASSES_TO_BE_FIXED, _FAILS_TO_BE_BROKEN = 5, 3
_PASSES_A_FAILURE_CANCELS = 3


def _net_passes(tally: Tally) -> int:
    return tally.passes - _PASSES_A_FAILURE_CANCELS * tally.fails


def _net_fails(tally: Tally) -> int:
    return tally.fails - tally.passes


@dataclass(frozen=True)
class Recovery:
    """A candidate that fails, and a later one that passes."""

    broken: int
    fixed: int
    to_run: int | None  # the position whose outcome could still be chance, if any


def recoveries(tallies: Sequence[Tally], start: int = 0) -> Iterator[Recovery]:
    """Yields the recoveries from position `start` on that the runs so far suggest, latest first."""
    for fixed in range(len(tallies) - 2, start, -1):
        passes = _net_passes(tallies[fixed])
        if passes <= 0:
            continue
        broken = max(range(start, fixed), key=lambda position: _net_fails(tallies[position]))
        fails = _net_fails(tallies[broken])
        if fails <= 0:
            continue
        if fails < _FAILS_TO_BE_BROKEN and fails < passes:
            yield Recovery(broken, fixed, to_run=broken)
        else:
            yield Recovery(broken, fixed, to_run=fixed if passes < _PASSES_TO_BE_FIXED else None)


def last_recovery(tallies: Sequence[Tally]) -> Recovery | None:
    """Returns the latest recovery that is beyond doubt."""
    return next((recovery for recovery in recoveries(tallies) if recovery.to_run is None), None)
