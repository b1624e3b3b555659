"""Colours the statuses, whose glyphs and words come from `jaxwatch_core.reports.statuses`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import assert_never

from rich.text import Text

from jaxwatch_cli.output.console import styled
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.statuses import (
    IMPORTS,
    StatusStyle,
    Tone,
    outcome_style,
    status_style,
    tally_key,
    tally_style,
)
from jaxwatch_core.views.runs import CellView


def _colour(tone: Tone) -> str:
    match tone:
        case Tone.GOOD:
            return "green"
        case Tone.BAD:
            return "red"
        case Tone.WARN:
            return "yellow"
        case Tone.ODD:
            return "magenta"
        case Tone.BUSY | Tone.INFO:
            return "cyan"
        case Tone.IDLE:
            return "dim"
    assert_never(tone)


def _badge(style: StatusStyle, prefix: str = "") -> Text:
    return styled(f"{style.glyph} {prefix}{style.word}", _colour(style.tone))


def status_badge(status: Status | None) -> Text:
    """Returns, for example, "✓ passed" in green. None means running."""
    return _badge(status_style(status))


def outcome_badge(outcome: Outcome) -> Text:
    return _badge(outcome_style(outcome))


def status_totals(totals: Mapping[str, int]) -> Text:
    """Returns, for example, "✓ 3 passed  ✗ 1 failed". The keys are those of `tally_key`."""
    return Text("  ").join(_badge(tally_style(key), f"{number:,} ") for key, number in totals.items())


def cell_totals(cells: Sequence[CellView]) -> Text:
    """Returns the totals of some cells, with those that only checked an import apart from those whose tests passed."""
    tested = [cell for cell in cells if not (cell.import_only and cell.status is Status.PASSED)]
    totals = Counter(tally_key(cell.status, bool(cell.outside_bounds)) for cell in tested)
    parts = [status_totals(totals)] if tested else []
    if imported := len(cells) - len(tested):
        parts.append(styled(f"{IMPORTS.glyph} {count(imported, 'import check')}, no tests", _colour(IMPORTS.tone)))
    return Text("  ").join(parts)


def cell_result(cell: CellView) -> Text:
    """Returns a cell's badge with its number of tests, such as "✓ passed 12 reused" or "✗ failed 1/12"."""
    if cell.import_only and cell.status is Status.PASSED:
        return Text.assemble(
            _badge(IMPORTS), styled(" no tests", "dim"), styled(" reused" if cell.reused else "", "dim")
        )
    details = []
    ran = cell.tests.passed + cell.tests.failed
    if cell.tests.failed:
        details.append(f"{cell.tests.failed}/{ran}")
    elif ran:
        details.append(str(ran))
    if cell.reused:
        details.append("reused")
    if cell.bounds_remark:
        details.append(cell.bounds_remark)
    elif cell.allow_failure and not (cell.status and cell.status.is_green):
        details.append("allowed")
    return Text.assemble(status_badge(cell.status), *(styled(f" {detail}", "dim") for detail in details))
