"""Where things go in the pictures. The templates draw them."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_core.search.metrics import direction
from jaxwatch_core.search.report import BisectionTrace, TriedCandidate
from jaxwatch_core.views.runs import HistoryEntry

_CHARACTER, _MARGIN, _NARROWEST, _DOT, _MOST_DOTS = 8, 24, 100, 14, 7
_LONGEST_LABEL = 28
_MOST_BARS = 200


@dataclass(frozen=True)
class Stop:
    x: int
    label: str
    title: str
    state: str
    runs: str


@dataclass(frozen=True)
class Gap:
    """Candidates that were not tried. A long stretch is drawn no longer than a short one."""

    dots: tuple[int, ...]
    number: int


@dataclass(frozen=True)
class WalkPicture:
    width: int
    stops: tuple[Stop, ...]
    gaps: tuple[Gap, ...]
    boundary: tuple[int, int] | None  # the centres of its two stops
    frame: tuple[int, int] | None  # around them and their labels


def _state(mark: TriedCandidate) -> str:
    return (
        "flaky" if mark.passes and mark.fails else "failed" if mark.fails else "passed" if mark.passes else "untestable"
    )


def _runs(mark: TriedCandidate) -> str:
    counts = [f"{number}× {word}" for number, word in ((mark.passes, "pass"), (mark.fails, "fail")) if number]
    return ", ".join(counts) or "untestable"


def walk_picture(walk: BisectionTrace) -> WalkPicture:
    package = walk.title.partition(" ")[0] + " "
    labels = [mark.label.removeprefix(package) for mark in walk.marks]
    labels = [label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…" for label in labels]
    stops, gaps, places = [], [], {}
    x, reached = 0, -1

    def skip_to(position: int) -> int:
        if (untried := position - reached - 1) <= 0:
            return 0
        dots = tuple(x + _DOT * at + _DOT // 2 for at in range(min(untried, _MOST_DOTS)))
        gaps.append(Gap(dots, untried))
        return _DOT * len(dots)

    for mark, label in zip(walk.marks, labels, strict=True):
        x += skip_to(mark.position)
        room = max(_NARROWEST, _CHARACTER * max(len(label), len(_runs(mark))) + _MARGIN)
        places[mark.position] = (x + 2, x + room - 2)
        stops.append(Stop(x + room // 2, label, mark.label, _state(mark), _runs(mark)))
        x, reached = x + room, mark.position
    x += skip_to(walk.length)
    if walk.boundary is None or not places.keys() >= set(walk.boundary):
        return WalkPicture(x, tuple(stops), tuple(gaps), None, None)
    good, bad = (places[position] for position in walk.boundary)
    return WalkPicture(x, tuple(stops), tuple(gaps), (sum(good) // 2, sum(bad) // 2), (good[0], bad[1]))


@dataclass(frozen=True)
class Bar:
    """In percent of the chart."""

    x: float
    width: float
    height: float
    value: float
    entry: HistoryEntry


def _bars(values: Sequence[tuple[float, HistoryEntry]]) -> list[Bar]:
    """Newest first, like the runs above them."""
    shown = values[:_MOST_BARS]
    top, step = max((abs(value) for value, _ in shown), default=0) or 1, 100 / max(len(shown), 24)
    return [
        Bar(round(at * step, 3), round(step * 0.72, 3), round(max(2, 100 * abs(value) / top), 1), value, entry)
        for at, (value, entry) in enumerate(shown)
    ]


def duration_bars(entries: Sequence[HistoryEntry]) -> list[Bar]:
    """A reused result took no time of its own."""
    return _bars([(one.seconds, one) for one in entries if one.seconds and not one.reused and one.outcome != "skipped"])


@dataclass(frozen=True)
class Plot:
    name: str
    is_less_better: bool | None
    bars: list[Bar]


def metric_plots(entries: Sequence[HistoryEntry]) -> list[Plot]:
    """One for each metric of a test. Within a run, cells are in the order of the matrix, so a step shows."""
    plots = []
    for name in dict.fromkeys(name for one in entries for name in one.metrics):
        bars = _bars([(one.metrics[name], one) for one in entries if name in one.metrics and not one.reused])
        if bars:
            plots.append(Plot(name, {1: True, -1: False}.get(direction(name)), bars))
    return plots
