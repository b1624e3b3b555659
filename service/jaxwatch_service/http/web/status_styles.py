"""The glyph, the word and the tone of every state that a page can show.

Cells and tests take theirs from `jaxwatch_core.reports.statuses`, as the terminal and Markdown do. This module adds
the states that only pages show. A tone is also a class in base.css.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import assert_never, get_args

from jaxwatch_core.advice.findings import Severity
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.runs import JobState, RunState
from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.statuses import OUTSIDE, RUNNING, StatusStyle, Tone, outcome_style, status_style
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.views.dashboard import Grid, Health, Shift
from jaxwatch_core.views.runs import CellView


class PageState(StrEnum):
    """The states that a page works out for itself, since nothing stores them."""

    WAITING = "waiting"  # a cell that no worker has taken
    SEARCHING = "searching"
    UNTESTABLE = "untestable"  # a candidate of a search
    NOT_RUN = "not_run"
    PARTLY_RUN = "partly_run"  # a test that passed in some cells, while others did not get to it
    LOST = "lost"  # a worker whose heartbeats have stopped


_State = PageState | RunState | JobState | WorkerState | RegressionState | SearchVerdict | Health | Shift | Severity
_FAILED = status_style(Status.FAILED)
_PASSED = status_style(Status.PASSED)
_CANCELLED = status_style(Status.CANCELLED)


def _style(state: _State) -> StatusStyle:
    """Gives each state that a page can show its tone and glyph."""

    def like(style: StatusStyle) -> StatusStyle:
        return new(style.tone, style.glyph)

    def new(tone: Tone, glyph: str) -> StatusStyle:
        return StatusStyle(tone, glyph, state.replace("_", " "))

    match state:
        case RegressionState.OPEN | "failing" | "broke" | "still_failing":
            return like(_FAILED)
        case RegressionState.FIXED | WorkerState.READY | "passing" | "imports_only" | "fixed":
            return like(_PASSED)
        case RunState.RUNNING | JobState.RUNNING | PageState.SEARCHING | "running":
            return like(RUNNING)
        case RunState.CANCELLED | RegressionState.RETIRED | WorkerState.GONE | PageState.NOT_RUN | "never_run":
            return like(_CANCELLED)
        case WorkerState.SICK | Severity.PROBLEM:
            return like(status_style(Status.ERROR))
        case PageState.UNTESTABLE:
            return like(status_style(Status.UNINSTALLABLE))
        case PageState.LOST:
            return like(status_style(Status.UNAVAILABLE))
        case SearchVerdict.FLAKY:
            return like(status_style(Status.FLAKY))
        case RegressionState.KNOWN:
            return like(outcome_style(Outcome.KNOWN))
        case RegressionState.NO_LONGER_RUN | PageState.PARTLY_RUN | "incomplete" | "no_longer_run":
            return new(Tone.ODD, "◐")
        case PageState.WAITING | JobState.QUEUED | JobState.LAUNCHING | WorkerState.DRAINING:
            return new(Tone.IDLE, "…")
        case RunState.FINISHED | JobState.DONE:
            return new(Tone.IDLE, "■")
        case RegressionState.CAPPED | "passing_on_older_packages":
            return new(Tone.WARN, "↓")
        case SearchVerdict.INCONCLUSIVE | SearchVerdict.NOT_REPRODUCED:
            return new(Tone.WARN, "?")
        case SearchVerdict.FOUND | SearchVerdict.SURVEYED:
            return new(Tone.INFO, "◆")
        case "outside_bounds":
            return OUTSIDE
        case "stale":
            return new(Tone.WARN, "◷")
        case Severity.WARNING:
            return new(Tone.WARN, "△")
        case Severity.NOTE:
            return new(Tone.IDLE, "i")
        case "new":
            return new(Tone.IDLE, "+")
    assert_never(state)


def _styles_by_name() -> dict[str, StatusStyle]:
    states: list[_State] = [*PageState, *RunState, *JobState, *WorkerState, *RegressionState, *SearchVerdict]
    states += [*get_args(Health), *get_args(Shift), *Severity]
    styles: dict[str, StatusStyle] = {state: _style(state) for state in states}
    styles.update((outcome, outcome_style(outcome)) for outcome in Outcome)
    styles.update((status, status_style(status)) for status in Status)
    return styles


_STYLES = _styles_by_name()
# The states that pages sort: those of cells, of tests, and of tests between two runs.
_WORST_FIRST = (
    *(Status.FAILED, "broke", "still_failing", Status.CRASHED, Status.TIMED_OUT),
    *(Status.ERROR, Status.UNINSTALLABLE, Status.NEEDS_SETUP, Status.UNAVAILABLE, "no_longer_run"),
    *(RunState.RUNNING, PageState.WAITING, Status.CANCELLED),
    *(Status.FLAKY, Outcome.KNOWN, "passing_on_older_packages", "new"),
    *("imports_only", Status.PASSED, "fixed", Outcome.SKIPPED, "outside_bounds"),
)


def style_of(state: str) -> StatusStyle:
    """Returns a state's style by its name, which is how templates give it. An unknown name raises KeyError."""
    return _STYLES[state]


def rank(state: str | None) -> int:
    """Returns a sort key that puts the worst state first. None is a cell that is still running."""
    return _WORST_FIRST.index(state or RunState.RUNNING)


def worst_first(totals: Mapping[str, int]) -> list[tuple[str, int]]:
    return [(state, totals[state]) for state in sorted(totals, key=rank)]


def state_of(cell: CellView) -> str:
    """Returns a cell's status or, until it has one, whether it is waiting or running."""
    if cell.import_only and cell.status is Status.PASSED:
        return "imports_only"
    if cell.status:
        return cell.status
    return PageState.WAITING if cell.phase == PageState.WAITING else RunState.RUNNING


def states_in(grid: Grid) -> list[str]:
    """Returns the states that a grid's legend must explain, worst first."""
    places: Iterable[tuple[CellView, ...]] = (place for panel in grid.panels for row in panel.cells for place in row)
    return sorted({state_of(cell) for place in places for cell in place}, key=rank)
