"""Prints a culprit's card, a card for each group of failures, and how regressions ended."""

import shlex
from collections.abc import Sequence
from typing import assert_never

from rich.text import Text

from jaxwatch_cli.output.console import Hints, Printable, copyable, show_card, styled, write
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.results import SUITE, Outcome
from jaxwatch_core.model.text import and_more
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.card_text import Piece, PieceKind, Row
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.ending_groups import group_endings
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import FailureGroup, RegressionView

_MOST_LISTED = 4


def short_list(items: Sequence[str]) -> str:
    """Lists items one to a line, and counts those that do not fit."""
    return partial_list(items, len(items))


def partial_list(first: Sequence[str], total: int | None, most: int = _MOST_LISTED) -> str:
    """Lists the first of `total` items, in at most `most` lines. `total` is None if the rest were not counted."""
    if total == len(first) and total <= most:
        return "\n".join(first)
    shown = first[: most - 1]
    return "\n".join([*shown, and_more(len(shown), total)])


def change_list(changes: Sequence[Change]) -> str:
    return ", ".join(map(str, changes)) or "no package changed"


def show_culprit(culprit: Culprit, hints: Hints) -> None:
    card = culprit_card(culprit, _MOST_LISTED)
    show_rows(f"Culprit: {card.title}", card.rows, hints, "red")


def show_rows(title: str, rows: Sequence[Row], hints: Hints, colour: str) -> None:
    show_card(title, [(row.label, _format_row(row, hints)) for row in rows], colour)


def _format_row(row: Row, hints: Hints) -> Text:
    lines = []
    for line in row.lines:
        text = Text.assemble(*(_format_piece(piece, hints) for piece in line.pieces))
        if line.remark:
            # As a shell comment, so that the whole line can be pasted.
            text.append_text(styled("  # " + "".join(piece.text for piece in line.remark), "dim"))
        lines.append(text)
        lines += [styled(piece.url) for piece in line.pieces if piece.url]
    return Text("\n").join(lines)


def _format_piece(piece: Piece, hints: Hints) -> Text:
    match piece.kind:
        case PieceKind.WORDS | PieceKind.JOB | PieceKind.NAME | PieceKind.PROSE | PieceKind.TEST | PieceKind.LINK:
            return styled(piece.text)
        case PieceKind.ERROR:
            return styled(piece.text, "red")
        case PieceKind.COMMIT:
            return styled(piece.text, "bold")
        case PieceKind.REMEDY:
            return copyable(piece.text, "bold green")
        case PieceKind.COMMAND:
            return copyable(hints.command(*shlex.split(piece.text)))
    assert_never(piece.kind)


def show_failures(group: FailureGroup, hints: Hints) -> None:
    """Prints the card for a group of tests that fail with the same error."""
    failure = group.example
    tests = [test for test in group.tests if test != SUITE]
    suite_failures = len(group.tests) - len(tests)
    jobs = [place.job for place in group.places[:_MOST_LISTED] if place.job]
    log_commands = [hints.command("log", job) for job in jobs]
    is_failure = group.outcome is Outcome.FAILED
    if group.outcome is Outcome.FLAKY:
        heading, error_colour, border_colour = "Passed on a retry", "yellow", "yellow"
    else:
        heading, error_colour, border_colour = "Failure", "red", "dim"
    rows: list[tuple[str, Printable]] = [
        ("Error", styled(failure.error, error_colour)),
        ("Line", str(failure.project_frame or "")),
        ("Tests", partial_list(tests, group.test_count - suite_failures)),
        ("Cells", short_list([place.cell for place in group.places])),
        ("Log", copyable("\n".join(log_commands))),
        ("Try a fix", copyable(hints.command("repro", jobs[0], "--edited")) if jobs and is_failure else ""),
    ]
    show_card(f"{heading}: {failure.kind}", rows, border_colour)


def show_endings(regressions: Sequence[RegressionView]) -> None:
    """Prints a line for each group of regressions that are no longer open."""
    for ending in group_endings(regressions):
        is_fixed = ending.state is RegressionState.FIXED
        heading = styled(f"{ending.heading}: ", "green" if is_fixed else "yellow")
        pins = _pins_around_the_fix(ending.regressions) if is_fixed else []
        write("\n", heading, f"{ending.subject}. {ending.summary}", *(f" Pin {pin}" for pin in pins))


def _pins_around_the_fix(regressions: Sequence[RegressionView]) -> list[str]:
    """Returns the pins that are still worth having after an upstream fix, since they exclude only the bad releases."""
    culprits = merged([culprit for regression in regressions for culprit in regression.culprits])
    return [culprit.pin for culprit in culprits if culprit.fixed_in and culprit.pin]
