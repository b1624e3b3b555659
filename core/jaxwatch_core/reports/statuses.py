"""The glyph, the word and the tone of each status. The terminal, Markdown and HTML add only a colour or markup.

A status always shows its glyph or its word, so that no reader depends on colour.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import assert_never

from jaxwatch_core.model.results import Counts, Outcome, Status


class Tone(StrEnum):
    """How a reader should take a status. Each output has a colour for each tone."""

    GOOD = "good"
    BAD = "bad"  # kept for real failures of tests
    WARN = "warn"  # it passes, with a catch
    ODD = "odd"  # something kept the tests from giving a verdict
    BUSY = "busy"
    INFO = "info"
    IDLE = "idle"


@dataclass(frozen=True)
class StatusStyle:
    """How one status is shown."""

    tone: Tone
    glyph: str
    word: str


RUNNING = StatusStyle(Tone.BUSY, "●", "running")
IMPORTS = StatusStyle(Tone.GOOD, "✓", "imports")  # a passed cell that only checked that its package imports
OUTSIDE = StatusStyle(Tone.IDLE, "↷", "outside bounds")  # a cell outside the project's own bounds that did not pass
OUTSIDE_KEY = "outside_bounds"


def status_style(status: Status | None) -> StatusStyle:
    """Returns the style of a cell's or a job's status. None means that it is still running."""
    match status:
        case None:
            return RUNNING
        case Status.PASSED:
            return StatusStyle(Tone.GOOD, "✓", "passed")
        case Status.FLAKY:
            return StatusStyle(Tone.WARN, "≈", "flaky")
        case Status.FAILED:
            return StatusStyle(Tone.BAD, "✗", "failed")
        case Status.CRASHED:
            return StatusStyle(Tone.BAD, "↯", "crashed")
        case Status.TIMED_OUT:
            return StatusStyle(Tone.BAD, "◷", "timed out")
        case Status.UNINSTALLABLE:
            return StatusStyle(Tone.ODD, "∅", "uninstallable")
        case Status.NEEDS_SETUP:
            return StatusStyle(Tone.ODD, "+", "needs setup")
        case Status.UNAVAILABLE:
            return StatusStyle(Tone.ODD, "○", "unavailable")
        case Status.ERROR:
            return StatusStyle(Tone.ODD, "!", "error")
        case Status.CANCELLED:
            return StatusStyle(Tone.IDLE, "–", "cancelled")
    assert_never(status)


def outcome_style(outcome: Outcome) -> StatusStyle:
    """Returns the style of one test's outcome."""
    match outcome:
        case Outcome.PASSED | Outcome.FLAKY | Outcome.FAILED:
            return status_style(Status(outcome))
        case Outcome.KNOWN:
            return StatusStyle(Tone.WARN, "k", "known")
        case Outcome.SKIPPED:
            return StatusStyle(Tone.IDLE, "–", "skipped")
    assert_never(outcome)


def tally_key(status: Status | None, is_outside_bounds: bool) -> str:
    """Returns the key under which totals, such as `RunSummary.statuses`, count a cell."""
    if status is None:
        return "running"
    return OUTSIDE_KEY if is_outside_bounds and not status.is_green else status.value


def tally_style(key: str) -> StatusStyle:
    """Returns the style of a key that `tally_key` gave."""
    if key == OUTSIDE_KEY:
        return OUTSIDE
    return status_style(None if key == "running" else Status(key))


def summarize_counts(tests: Counts) -> str:
    """Returns, for example, "12 passed, 1 failed". Outcomes that no test had are left out."""
    return ", ".join(f"{number:,} {outcome_style(Outcome(name)).word}" for name, number in tests if number)
