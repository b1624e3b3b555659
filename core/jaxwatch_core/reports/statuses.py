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


def parse_status(name: str) -> Status | None:
    """Reads a key of `RunSummary.statuses`, where "running" counts the cells that have no status yet."""
    return None if name == "running" else Status(name)


def summarize_counts(tests: Counts) -> str:
    """Returns, for example, "12 passed, 1 failed". Outcomes that no test had are left out."""
    return ", ".join(f"{number:,} {outcome_style(Outcome(name)).word}" for name, number in tests if number)
