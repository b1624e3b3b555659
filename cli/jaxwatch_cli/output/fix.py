"""Prints what a search for remedies has proved."""

from jaxwatch_cli.output.cards import show_culprit, show_rows
from jaxwatch_cli.output.console import Hints, show_diff, styled, write
from jaxwatch_core.fix.spec import FixVerdict
from jaxwatch_core.model.patch import split_lines
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.remedy_rows import fix_headline, fix_rows
from jaxwatch_core.views.runs import RunView

_MOST_DIFF_LINES = 300


def show_fix(run: RunView, hints: Hints, is_whole: bool = False) -> None:
    """Prints the culprits that remedies uncovered, the remedies, and their diff, which is cut unless `is_whole`."""
    if not (run.fix_search and (fix := run.fix)):
        return
    for culprit in fix.uncovered(run.culprits):
        show_culprit(culprit.but(remedies=()), hints)
    colour = "green" if fix.verdict is FixVerdict.FIXED else "yellow"
    title = f"{run.project}: {fix_headline(fix)}"
    if rows := fix_rows(fix.but(notes=(*fix.notes, *run.fix_search.notes))):
        show_rows(title, rows, hints, colour)
    else:
        write("\n", styled(f"{title}.", colour))
    lines = split_lines(fix.diff)
    shown = lines if is_whole else lines[:_MOST_DIFF_LINES]
    if shown:
        show_diff("".join(shown))
    if len(shown) < len(lines):
        write(f"And {count(len(lines) - len(shown), 'more line')}, which `fix` and --json give.")
