"""Lines on which a test broke, was fixed, and broke again. Only the last breakage explains the bad end."""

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
    to_run: int | None  # the one of them that could still be chance, if any


def recoveries(tallies: Sequence[Tally], start: int = 0) -> Iterator[Recovery]:
    """The recoveries from position `start` on that the runs so far suggest, latest first."""
    for fixed in range(len(tallies) - 2, start, -1):
        if (passes := _net_passes(tallies[fixed])) <= 0:
            continue
        broken = max(range(start, fixed), key=lambda position: _net_fails(tallies[position]))
        if (fails := _net_fails(tallies[broken])) <= 0:
            continue
        if fails < _FAILS_TO_BE_BROKEN and fails < passes:
            yield Recovery(broken, fixed, to_run=broken)
        else:
            yield Recovery(broken, fixed, to_run=fixed if passes < _PASSES_TO_BE_FIXED else None)


def last_recovery(tallies: Sequence[Tally]) -> Recovery | None:
    """The latest that is beyond doubt."""
    return next((recovery for recovery in recoveries(tallies) if recovery.to_run is None), None)
