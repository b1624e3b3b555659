"""Prints text, tables and cards.

Whatever came from a test or a repository is shown as text, never as markup or escape codes.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic_core import to_json
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from jaxwatch_cli.output import layout
from jaxwatch_core.model.text import strip_control_codes

if TYPE_CHECKING:
    from jaxwatch_cli.settings import Settings

Printable = str | Text
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_CARD_WIDTH = 110
_BORDER_WIDTH = 4
_TITLE_MARGIN = 6


@cache
def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


@cache
def error_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def styled(text: Printable, style: str = "") -> Text:
    """Makes a string safe to print, and styles it. A `Text` has already been through here, and keeps its style."""
    return text if isinstance(text, Text) else Text(strip_control_codes(text), style)


def copyable(text: str, style: str = "cyan") -> Text:
    """Styles a command or a requirement, and keeps each of its lines whole in a table or a card."""
    whole = styled(text, style)
    whole.stylize(layout.UNBROKEN)
    return whole


def write(*pieces: Printable, stderr: bool = False) -> None:
    """Prints the pieces as one line. On a terminal it is in colour, and wrapped between words."""
    target = error_console() if stderr else console()
    text = Text.assemble(*map(styled, pieces))
    if target.is_terminal:
        text = Text("\n").join(layout.wrap(text, target.width))
    target.print(text, soft_wrap=True)


def say(text: str) -> None:
    """Prints plain text, which is never coloured or wrapped."""
    print(strip_control_codes(text), flush=True)


def show_diff(diff: str) -> None:
    """Prints a diff to be read, in colour and never wrapped."""
    write()
    lines = (line.removesuffix("\r") for line in diff.removesuffix("\n").split("\n"))
    _print_lines(styled(line, _DIFF_COLOURS.get(line[:1], "")) for line in lines)


def print_json(document: object) -> None:
    print(to_json(document, indent=2, ensure_ascii=True).decode(), flush=True)


def _width() -> int | None:
    """Returns the width to fit into. A pipe or a file has none, unless COLUMNS gives one."""
    return console().width if console().is_terminal or os.environ.get("COLUMNS", "").isdigit() else None


def _print_lines(lines: Iterable[Text]) -> None:
    console().print(Text("\n").join(lines), soft_wrap=True)


def fits_unwrapped(headings: Sequence[str], rows: Iterable[Sequence[Printable]]) -> bool:
    """Whether each row of a table would take one line."""
    table = [list(map(styled, row)) for row in (headings, *rows)]
    return layout.column_widths(table, _width()) == layout.column_widths(table, None)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Printable]]) -> None:
    """Prints a table, wrapped between words to fit. If even that is too wide, each row is a list of labelled values."""
    head = [styled(heading, "bold") for heading in headings]
    body = [list(map(styled, row)) for row in rows]
    widths = layout.column_widths([head, *body], _width())
    if widths is None:
        for row in body:
            labelled = [(styled(heading, "dim"), value) for heading, value in zip(headings, row, strict=True) if value]
            _print_lines([*layout.labelled_lines(labelled, _width()), Text()])
        return
    lines = layout.row_lines(head, widths)
    if console().is_terminal:
        lines.append(Text("─" * (sum(widths) + len(layout.GAP) * (len(widths) - 1))))
    _print_lines([*lines, *(line for row in body for line in layout.row_lines(row, widths))])


def show_card(title: Printable, rows: Sequence[tuple[str, Printable | None]], colour: str) -> None:
    """Prints labelled values under a title. A row without a value is left out.

    On a terminal the card has a border, unless that would cut its title, a command or a word.
    """
    heading = styled(title, "bold")
    filled = [(styled(label, "dim"), styled(value)) for label, value in rows if value]
    if console().is_terminal:
        width = min(console().width, _CARD_WIDTH)
        widths = layout.column_widths(filled, width - _BORDER_WIDTH)
        if widths and heading.cell_len + _TITLE_MARGIN <= width:
            body = Text("\n").join(line for row in filled for line in layout.row_lines(row, widths))
            console().print("", Panel(body, title=heading, title_align="left", border_style=colour, width=width))
            return
    title_lines = layout.wrap(heading, _width() or heading.cell_len)
    _print_lines([Text(), *title_lines, *layout.labelled_lines(filled, _width())])


def program() -> str:
    """Returns what this user must type to start jaxwatch: its name if it is on PATH, and otherwise its path."""
    on_path = shutil.which("jaxwatch")
    started = Path(sys.argv[0])
    if started.name != "jaxwatch" or (on_path and Path(on_path).samefile(started)):
        return "jaxwatch"
    if started.is_relative_to(Path.cwd()):
        started = started.relative_to(Path.cwd())
    return shlex.quote(str(started))


@dataclass(frozen=True)
class Hints:
    """Writes the commands that a report suggests, so that they work as printed from where the user is."""

    file: Path | None  # the matrix file, if the user had to name it
    server: str | None

    @classmethod
    def of(cls, settings: "Settings", file: Path | None) -> "Hints":
        return cls(None if settings.server else file, settings.server)

    def command(self, *words: object) -> str:
        file = ["--file", str(self.file)] if self.file else []
        return f"{program()} {shlex.join([*map(str, words), *file])}"

    def on_file(self, command: str, *options: str) -> str:
        """Writes a command that takes the matrix file as an argument and not as `--file`, as `run` does."""
        file = [str(self.file)] if self.file else []
        return f"{program()} {shlex.join([command, *file, *options])}"

    @property
    def browse(self) -> str:
        """The dashboard's address or, if there is no server, the command that starts one."""
        if self.server:
            return self.server
        return self.on_file("serve")
