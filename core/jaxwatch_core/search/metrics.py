"""Tells a metric that got worse from one that is noisy."""

import math
import re
from collections.abc import Sequence
from statistics import median, quantiles
from typing import NamedTuple

from jaxwatch_core.model.observations import Metrics

SMALLEST_SLOWDOWN = 1.10
_NO_DIFFERENCE = 1.03  # two environments differ this much by their layout in memory alone
_SIGNIFICANCE = 0.004
_MOST_TURNS = 42
_HIGHER_IS_BETTER = re.compile(
    r"(per|/) ?(s|sec|second|ms|min|minute|hour)\b|throughput|speed|flops|\b(ops|fps|qps|mfu)\b"
)
_LOWER_IS_BETTER = re.compile(
    r"time|latency|duration|elapsed|second|memory|bytes|cost|cycles|\b(s|secs?|ms|us|ns|millis|micros|nanos|[kmg]i?b)\b"
)


class Metric(NamedTuple):
    test: str
    name: str

    def value(self, metrics: Metrics) -> float | None:
        return metrics.get(self.test, {}).get(self.name)

    def ratio(self, before: Metrics, after: Metrics) -> float | None:
        """How many times worse it is after."""
        old, new, way = self.value(before), self.value(after), direction(self.name)
        return float((new / old) ** way) if way and old and new and min(old, new) > 0 else None


def direction(name: str) -> int:
    """1 if more is worse, -1 if more is better, and 0 for a number such as a seed or a loss."""
    words = re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if re.search(r"stamp|\b(start|end|started|finished)\b", words):
        return 0
    return -1 if _HIGHER_IS_BETTER.search(words) else 1 if _LOWER_IS_BETTER.search(words) else 0


def ratios(before: Metrics, after: Metrics) -> dict[Metric, float]:
    """Worst first."""
    metrics = (Metric(test, name) for test, own in after.items() for name in own)
    found = [(metric, ratio) for metric in metrics if (ratio := metric.ratio(before, after))]
    return dict(sorted(found, key=lambda item: -item[1]))


def is_slower(turns: Sequence[float]) -> bool | None:
    """From the ratio in each turn, by a sign test, which no outlier can sway. None: more turns are needed."""
    size, middle = len(turns), median(turns)
    worse = sum(ratio > _NO_DIFFERENCE for ratio in turns)
    by_chance = sum(math.comb(size, more) for more in range(worse, size + 1)) / 2**size
    if by_chance <= _SIGNIFICANCE and middle >= SMALLEST_SLOWDOWN:
        return True
    # The odds of so few turns past the limit, if half of all turns were.
    past = sum(ratio >= SMALLEST_SLOWDOWN for ratio in turns)
    if sum(math.comb(size, fewer) for fewer in range(past + 1)) / 2**size < 0.2 or size >= _MOST_TURNS:
        return False
    return None


def noise_of(turns: Sequence[float]) -> float:
    """The standard deviation of the ratio's logarithm, as the middle half of the turns shows it."""
    low, _, high = quantiles(map(math.log, turns))
    return (high - low) / 1.35


def turns_to_place(ratio: float, noise: float) -> int:
    """Enough for their median to fall, nine times in ten, on the right side of half a slowdown."""
    return min(max(3, math.ceil((3.3 * noise / math.log(ratio)) ** 2)), _MOST_TURNS // 2)
