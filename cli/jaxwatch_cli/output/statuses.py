"""How each status looks: a glyph and a word as well as a colour. Red is kept for real failures."""

from rich.text import Text

from jaxwatch_cli.output.console import styled
from jaxwatch_core.model.results import Counts
from jaxwatch_core.views.runs import CellView

_LOOKS = {
    "passed": ("✓", "green"),
    "flaky": ("≈", "yellow"),
    "known": ("·", "yellow"),
    "skipped": ("·", "dim"),
    "failed": ("✗", "red"),
    "crashed": ("✗", "bold red"),
    "timed_out": ("✗", "red"),
    "uninstallable": ("∅", "magenta"),
    "unavailable": ("○", "blue"),
    "error": ("!", "magenta"),
    "cancelled": ("–", "dim"),
    "running": ("…", "cyan"),
}


def badge(status: str, prefix: str = "") -> Text:
    glyph, colour = _LOOKS[status]
    return styled(f"{glyph} {prefix}{status.replace('_', ' ')}", colour)


def tally(tests: Counts) -> str:
    return ", ".join(f"{number:,} {word}" for word, number in tests if number)


def verdict(cell: CellView) -> Text:
    tests = cell.tests
    ran = tests.passed + tests.failed
    details = [
        f"{tests.failed}/{ran}" if tests.failed else str(ran or ""),
        "reused" * cell.reused,
        "allowed" * (cell.allow_failure and not (cell.status and cell.status.is_green)),
    ]
    return Text.assemble(badge(cell.status or "running"), styled("".join(f" {one}" for one in details if one), "dim"))
