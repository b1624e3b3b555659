"""Tells a metric that got worse from one that is noisy."""

import math
import re
from collections.abc import Sequence
from statistics import median, quantiles
from typing import NamedTuple

from jaxwatch_core.model.observations import Metrics
from jaxwatch_core.protocol.results import Turn

SMALLEST_SLOWDOWN = 1.10
_NO_DIFFERENCE = 1.03  # two environments differ this much by their layout in memory alone
_SIGNIFICANCE = 0.004
_SIGNIFICANCE_TO_CLEAR = 0.2
_MOST_TURNS = 42
_HIGHER_IS_BETTER = re.compile(
    r"(per|/) ?(s|sec|second|ms|min|minute|hour)\b|throughput|speed|flops|\b(ops|fps|qps|mfu)\b"
)
_LOWER_IS_BETTER = re.compile(
    r"time|latency|duration|elapsed|second|memory|bytes|cost|cycles|\b(s|secs?|ms|us|ns|millis|micros|nanos|[kmg]i?b)\b"
)


class Metric(NamedTuple):
    """A number that a test records, such as its `step_time`."""

    test: str
    name: str

    def value(self, metrics: Metrics) -> float | None:
        return metrics.get(self.test, {}).get(self.name)

    def ratio(self, before: Metrics, after: Metrics) -> float | None:
        """Returns how many times worse the metric is in `after`, or None if the two cannot be compared."""
        old, new, sign = self.value(before), self.value(after), direction(self.name)
        if sign and old and new and min(old, new) > 0:
            return float((new / old) ** sign)
        return None

    def ratios_by_turn(self, turns: Sequence[Turn]) -> list[float]:
        return [ratio for turn in turns if (ratio := self.ratio(turn.reference, turn.own))]

    def medians(self, turns: Sequence[Turn]) -> tuple[float, float]:
        """Returns the metric's median in the reference environment, and in the task's own."""
        before = median(value for turn in turns if (value := self.value(turn.reference)))
        after = median(value for turn in turns if (value := self.value(turn.own)))
        return before, after


def direction(name: str) -> int:
    """Returns 1 if more is worse, -1 if more is better, and 0 for a number such as a seed or a loss."""
    words = re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if re.search(r"stamp|\b(start|end|started|finished)\b", words):
        return 0
    if _HIGHER_IS_BETTER.search(words):
        return -1
    return 1 if _LOWER_IS_BETTER.search(words) else 0


def ratios(before: Metrics, after: Metrics) -> dict[Metric, float]:
    """Returns how many times worse each comparable metric is in `after`, worst first."""
    metrics = (Metric(test, name) for test, recorded in after.items() for name in recorded)
    found = [(metric, ratio) for metric in metrics if (ratio := metric.ratio(before, after))]
    return dict(sorted(found, key=lambda item: -item[1]))


def describe_turns(turns: Sequence[Turn]) -> str:
    """Describes turns by their worst metric, such as "step_time: 1.44× the reference (0.25 → 0.36)"."""
    metrics = ratios(turns[0].reference, turns[0].own) if turns else {}
    if not metrics:
        return ""
    ratio, worst = max((median(metric.ratios_by_turn(turns)), metric) for metric in metrics)
    before, after = worst.medians(turns)
    return f"{worst.name}: {ratio:.2f}× the reference ({before:.3g} → {after:.3g})"


def describe_metrics(metrics: Metrics) -> str:
    """Describes a run that was not timed by turns by its first metric that can get worse, such as "step_time: 0.25"."""
    comparable = [(name, value) for test in sorted(metrics) for name, value in metrics[test].items() if direction(name)]
    if not comparable:
        return ""
    name, value = comparable[0]
    return f"{name}: {value:.3g}" + (f" (and {len(comparable) - 1:,} more)" if comparable[1:] else "")


def _chance_of_heads(counts: range, tosses: int) -> float:
    return float(sum(math.comb(tosses, heads) for heads in counts) / 2**tosses)


def is_slower(turns: Sequence[float]) -> bool | None:
    """Decides from each turn's ratio whether a metric got worse. Returns None if more turns are needed.

    It uses sign tests, which no outlier can sway.
    """
    size = len(turns)
    worse = sum(ratio > _NO_DIFFERENCE for ratio in turns)
    if _chance_of_heads(range(worse, size + 1), size) <= _SIGNIFICANCE and median(turns) >= SMALLEST_SLOWDOWN:
        return True
    # If the slowdown were just at the limit, half of all turns would be past it.
    past_the_limit = sum(ratio >= SMALLEST_SLOWDOWN for ratio in turns)
    if _chance_of_heads(range(past_the_limit + 1), size) < _SIGNIFICANCE_TO_CLEAR or size >= _MOST_TURNS:
        return False
    return None


def noise_of(turns: Sequence[float]) -> float:
    """Returns the standard deviation of the ratio's logarithm, estimated from the middle half of the turns."""
    low, _, high = quantiles(map(math.log, turns))
    return (high - low) / 1.35


def turns_to_place(ratio: float, noise: float) -> int:
    """Returns how many turns a probe needs for their median to tell slow from fast nine times in ten.

    The dividing line is half of the slowdown `ratio`.
    """
    return min(max(3, math.ceil((3.3 * noise / math.log(ratio)) ** 2)), _MOST_TURNS // 2)
