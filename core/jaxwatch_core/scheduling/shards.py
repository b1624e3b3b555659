"""Deals a cell's tests to its shards, so that the shards take about equally long."""

import heapq
from collections.abc import Mapping

from jaxwatch_core.model.base import digest

Placement = dict[str, int]  # the shard of each long test; the plugin deals the others in turn
_MOST_PLACED = 500
_WORTH_MOVING_SECONDS, _WORTH_MOVING_RATIO = 2, 1.1


def hash_seed(*shared: object) -> str:
    """Returns a PYTHONHASHSEED for all of a cell's shards, so that cases made from a set get the same ids in each."""
    return str(int(digest(*shared)[:7], 16) + 1)


def _slowest(durations: Mapping[str, float], shards: int, placed: Placement) -> float:
    """Returns the seconds that the slowest shard would take."""
    totals = [0.0] * shards
    dealt = {test: position % shards for position, test in enumerate(sorted(durations.keys() - placed.keys()))}
    for test, seconds in durations.items():
        totals[placed[test] if test in placed else dealt[test]] += seconds
    return max(totals)


def balance(durations: Mapping[str, float], shards: int, current: Placement) -> Placement:
    """Places the longest tests, each in the shard that has the least so far.

    Returns `current` unless the new placement is clearly faster, since moving a test changes what runs before it.
    """
    placed: Placement = {}
    loads = [(0.0, shard) for shard in range(shards)]
    for test in sorted(durations, key=lambda test: (-durations[test], test))[:_MOST_PLACED]:
        load, placed[test] = loads[0]
        heapq.heapreplace(loads, (load + durations[test], placed[test]))
    before, after = _slowest(durations, shards, current), _slowest(durations, shards, placed)
    return placed if before > max(after + _WORTH_MOVING_SECONDS, after * _WORTH_MOVING_RATIO) else current
