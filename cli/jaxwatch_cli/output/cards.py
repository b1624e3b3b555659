"""The cards: a culprit, a group of failures, and how regressions ended."""

import shlex
from collections.abc import Sequence
from typing import assert_never

from rich.text import Text

from jaxwatch_cli.output.console import Hints, Piece, show_card, styled, write
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.results import SUITE, Outcome
from jaxwatch_core.model.text import and_more
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports import card_text
from jaxwatch_core.reports.card_text import PieceKind
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.ending_groups import group_endings
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import FailureGroup, RegressionView

_MOST_LISTED = 4


def some(items: Sequence[str], most: int = _MOST_LISTED) -> str:
    return some_of(items, len(items), most)


def some_of(first: Sequence[str], total: int | None, most: int = _MOST_LISTED) -> str:
    """Lists the first of `total` items, in at most `most` lines."""
    if total == len(first) and total <= most:
        return "\n".join(first)
    shown = first[: most - 1]
    return "\n".join([*shown, and_more(len(shown), total)])


def listed(changes: Sequence[Change]) -> str:
    return ", ".join(map(str, changes)) or "no package changed"


def filled(rows: Sequence[tuple[str, Piece | None]]) -> list[tuple[str, Piece]]:
    return [(label, value) for label, value in rows if value]


def show_culprit(culprit: Culprit, hints: Hints) -> None:
    card = culprit_card(culprit, _MOST_LISTED)
    show_card(f"Culprit: {card.title}", [(row.label, _format_row(row, hints)) for row in card.rows], "red")


def _format_row(row: card_text.Row, hints: Hints) -> Text:
    lines = []
    for line in row.lines:
        text = Text.assemble(*(_format_piece(piece, hints) for piece in line.pieces))
        if line.remark:
            # As a shell comment, so that the whole line can be pasted.
            text.append_text(styled("  # " + "".join(piece.text for piece in line.remark), "dim"))
        lines.append(text)
        lines += [styled(piece.url) for piece in line.pieces if piece.url]
    return Text("\n").join(lines)


def _format_piece(piece: card_text.Piece, hints: Hints) -> Text:
    match piece.kind:
        case PieceKind.WORDS | PieceKind.JOB | PieceKind.NAME | PieceKind.PROSE | PieceKind.TEST:
            return styled(piece.text)
        case PieceKind.ERROR:
            return styled(piece.text, "red")
        case PieceKind.COMMIT:
            return styled(piece.text, "bold")
        case PieceKind.REMEDY:
            return styled(piece.text, "bold green")
        case PieceKind.COMMAND:
            return styled(hints.command(*shlex.split(piece.text)), "cyan")
    assert_never(piece.kind)


def show_failures(group: FailureGroup, hints: Hints) -> None:
    failure, is_flaky = group.example, group.outcome is Outcome.FLAKY
    tests = [test for test in group.tests if test != SUITE]
    jobs = [place.job for place in group.places[:_MOST_LISTED] if place.job]
    rows: list[tuple[str, Piece | None]] = [
        ("Error", styled(failure.error, "yellow" if is_flaky else "red")),
        ("Line", str(failure.project_frame or "")),
        ("Tests", some_of(tests, group.test_count - (len(group.tests) - len(tests)))),
        ("Cells", some([place.cell for place in group.places])),
        ("Log", styled("\n".join(hints.command("log", job) for job in jobs), "cyan")),
    ]
    show_card(
        f"{'Passed on a retry' if is_flaky else 'Failure'}: {failure.kind}",
        filled(rows),
        "yellow" if is_flaky else "dim",
    )


def show_endings(regressions: Sequence[RegressionView]) -> None:
    for ending in group_endings(regressions):
        is_fixed = ending.state is RegressionState.FIXED
        culprits = merged([culprit for regression in ending.regressions for culprit in regression.culprits])
        pins = [f" Pin {culprit.pin}" for culprit in culprits if is_fixed and culprit.fixed_in and culprit.pin]
        heading = styled(f"{ending.heading}: ", "green" if is_fixed else "yellow")
        write("\n", heading, f"{ending.subject}. {ending.summary}", *pins)
