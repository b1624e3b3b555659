"""Bisection for questions whose answers never vary, such as whether a revision resolves or a wheel holds a name."""

from bisect import bisect_left
from collections.abc import Callable


def last_good_position(length: int, is_good: Callable[[int], bool], most_in_turn: int) -> int:
    """Returns the last good position of a list whose first item is good and whose last is bad.

    The list may turn bad, good and bad again, so the latest `most_in_turn` positions are tried one by one, from the
    bad end. Any earlier ones are halved.
    """
    backwards = range(length - 2, 0, -1)
    for position in backwards[:most_in_turn]:
        if is_good(position):
            return position
    earlier = backwards[most_in_turn:]
    found = bisect_left(earlier, True, key=is_good)
    return earlier[found] if found < len(earlier) else 0
