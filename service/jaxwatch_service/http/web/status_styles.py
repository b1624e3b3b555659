"""How each state looks: a glyph and a word as well as a colour. Red is kept for real failures."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxwatch_core.views.dashboard import Grid
from jaxwatch_core.views.runs import CellView


class Look(NamedTuple):
    tone: str  # a class in style.css
    glyph: str
    word: str


# Worst first.
_LOOKS = {
    state: Look(tone, glyph, state.replace("_", " "))
    for tone, glyph, states in (
        ("bad", "✕", "failed failing open broke still_failing"),
        ("bad", "↯", "crashed"),
        ("bad", "◷", "timed_out"),
        ("odd", "!", "error sick"),
        ("odd", "∅", "uninstallable untestable"),
        ("odd", "○", "unavailable lost"),
        ("odd", "◐", "incomplete partly_run no_longer_run"),
        ("busy", "●", "running searching"),
        ("idle", "…", "waiting queued launching draining"),
        ("idle", "–", "cancelled retired never_run not_run"),
        ("odd", "!", "problem"),
        ("warn", "△", "warning"),
        ("warn", "?", "inconclusive not_reproduced"),
        ("warn", "◷", "stale"),
        ("warn", "≈", "flaky"),
        ("warn", "k", "known"),
        ("warn", "↓", "capped passing_on_older_packages"),
        ("info", "◆", "found surveyed"),
        ("idle", "i", "note"),
        ("idle", "+", "new"),
        ("idle", "■", "finished done"),
        ("good", "✓", "passed passing fixed ready"),
        ("idle", "–", "skipped"),
    )
    for state in states.split()
}
_RANKS = {state: rank for rank, state in enumerate(_LOOKS)}


def look(state: str) -> Look:
    return _LOOKS.get(state) or Look("idle", "?", state)


def rank(state: str | None) -> int:
    return _RANKS.get(state or "running", 0)


def worst_first(numbers: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(numbers.items(), key=lambda item: rank(item[0]))


def state_of(cell: CellView) -> str:
    return cell.status or ("waiting" if cell.phase == "waiting" else "running")


def states_in(grid: Grid) -> list[str]:
    places = (place for panel in grid.panels for row in panel.cells for place in row)
    return sorted({state_of(cell) for place in places for cell in place}, key=rank)
