"""Works out where things go in the charts, which the templates then draw as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_core.model.results import Outcome
from jaxwatch_core.search.metrics import direction
from jaxwatch_core.search.report import BisectionTrace, TriedCandidate
from jaxwatch_core.views.runs import HistoryEntry
from jaxwatch_service.http.web.status_styles import PageState

# In pixels.
_CHARACTER_WIDTH = 8
_LABEL_MARGIN = 24
_NARROWEST_MARKER = 100
_DOT_WIDTH = 14
_FRAME_INSET = 2

_MOST_DOTS = 7
_LONGEST_LABEL = 28
_MOST_BARS = 200
_FEWEST_BAR_SLOTS = 24  # so that a few bars do not grow wide
_BAR_SHARE_OF_SLOT = 0.72
_LOWEST_BAR_PERCENT = 2


@dataclass(frozen=True)
class Marker:
    """A candidate that was tried, drawn as a circle at `x` with its label and its probes below."""

    x: int
    width: int
    label: str
    title: str  # the label in full
    state: str
    probes: str


@dataclass(frozen=True)
class Gap:
    """A stretch of candidates that were not tried, drawn as a few dots however long it is."""

    dots: tuple[int, ...]
    number: int


@dataclass(frozen=True)
class BisectionChart:
    """One bisection's candidates along a line, from its good end to its bad one."""

    width: int
    markers: tuple[Marker, ...]
    gaps: tuple[Gap, ...]
    boundary: tuple[int, int] | None = None  # the centres of the last good marker and the first bad one
    frame: tuple[int, int] | None = None  # the edges of the box around those two


def bisection_chart(trace: BisectionTrace) -> BisectionChart:
    """Lays out a bisection from left to right."""
    markers: dict[int, Marker] = {}
    gaps = []
    x = 0
    next_position = 0
    for tried in trace.marks:
        if gap := _gap(x, tried.position - next_position):
            gaps.append(gap)
            x += _DOT_WIDTH * len(gap.dots)
        markers[tried.position] = _marker(x, tried, trace.title)
        x += markers[tried.position].width
        next_position = tried.position + 1
    if gap := _gap(x, trace.length - next_position):
        gaps.append(gap)
        x += _DOT_WIDTH * len(gap.dots)
    if trace.boundary is None or any(position not in markers for position in trace.boundary):
        return BisectionChart(x, tuple(markers.values()), tuple(gaps))
    good, bad = (markers[position] for position in trace.boundary)
    frame = (good.x - good.width // 2 + _FRAME_INSET, bad.x + bad.width // 2 - _FRAME_INSET)
    return BisectionChart(x, tuple(markers.values()), tuple(gaps), (good.x, bad.x), frame)


def _gap(left: int, untried: int) -> Gap | None:
    if untried <= 0:
        return None
    dots = tuple(left + _DOT_WIDTH * index + _DOT_WIDTH // 2 for index in range(min(untried, _MOST_DOTS)))
    return Gap(dots, untried)


def _marker(left: int, tried: TriedCandidate, chart_title: str) -> Marker:
    # Under the title "jax releases", the label "jax 0.6.0" need not repeat the package.
    label = tried.label.removeprefix(chart_title.partition(" ")[0] + " ")
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 1] + "…"
    tallies = [f"{number}× {word}" for number, word in ((tried.passes, "pass"), (tried.fails, "fail")) if number]
    probes = ", ".join(tallies) or "untestable"
    width = max(_NARROWEST_MARKER, _CHARACTER_WIDTH * max(len(label), len(probes)) + _LABEL_MARGIN)
    return Marker(left + width // 2, width, label, tried.label, _state(tried), probes)


def _state(tried: TriedCandidate) -> str:
    if tried.passes and tried.fails:
        return Outcome.FLAKY
    if tried.fails:
        return Outcome.FAILED
    return Outcome.PASSED if tried.passes else PageState.UNTESTABLE


@dataclass(frozen=True)
class Bar:
    """One result in a bar chart. `x`, `width` and `height` are in percent of the chart."""

    x: float
    width: float
    height: float
    value: float
    entry: HistoryEntry


def _bars(values: Sequence[tuple[float, HistoryEntry]]) -> list[Bar]:
    """Draws the values in their order, which is newest first, like the runs above the chart."""
    shown = values[:_MOST_BARS]
    top = max((abs(value) for value, _ in shown), default=0) or 1
    slot = 100 / max(len(shown), _FEWEST_BAR_SLOTS)
    return [
        Bar(
            x=round(index * slot, 3),
            width=round(slot * _BAR_SHARE_OF_SLOT, 3),
            height=round(max(_LOWEST_BAR_PERCENT, 100 * abs(value) / top), 1),
            value=value,
            entry=entry,
        )
        for index, (value, entry) in enumerate(shown)
    ]


def duration_bars(entries: Sequence[HistoryEntry]) -> list[Bar]:
    """Returns a bar for each time that a test ran. A reused result took no time of its own, and has none."""
    ran = [entry for entry in entries if not entry.reused and entry.outcome is not Outcome.SKIPPED]
    return _bars([(entry.seconds, entry) for entry in ran if entry.seconds])


@dataclass(frozen=True)
class Plot:
    """The bar chart of one metric."""

    name: str
    is_less_better: bool | None  # None if the metric's name does not say
    bars: list[Bar]


def metric_plots(entries: Sequence[HistoryEntry]) -> list[Plot]:
    """Returns a plot for each metric of a test. Within a run, cells keep the matrix's order, so a step stands out."""
    plots = []
    for name in dict.fromkeys(name for entry in entries for name in entry.metrics):
        bars = _bars([(entry.metrics[name], entry) for entry in entries if name in entry.metrics and not entry.reused])
        if bars:
            plots.append(Plot(name, {1: True, -1: False}.get(direction(name)), bars))
    return plots
