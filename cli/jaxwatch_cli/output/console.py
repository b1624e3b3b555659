"""Prints text, tables and cards.

Whatever came from a test or a repository is shown as text, never as markup or escape codes.
"""

import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from jaxwatch_core.model.text import strip_control_codes

if TYPE_CHECKING:
    from jaxwatch_cli.settings import Settings

Printable = str | Text
_CARD_WIDTH = 110


@cache
def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


@cache
def error_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def styled(text: Printable, style: str = "") -> Text:
    """Makes a string safe to print, and styles it. A `Text` has already been through here, and keeps its style."""
    return text if isinstance(text, Text) else Text(strip_control_codes(text), style)


def write(*pieces: Printable, stderr: bool = False) -> None:
    """Prints the pieces as one line, in colour on a terminal."""
    target = error_console() if stderr else console()
    target.print(Text.assemble(*map(styled, pieces)), soft_wrap=True)


def say(text: str) -> None:
    """Prints plain text, which is never coloured or wrapped."""
    print(strip_control_codes(text), flush=True)


def print_json(document: object) -> None:
    print(to_json(document, indent=2, ensure_ascii=True).decode(), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Printable]]) -> None:
    """Prints a table. In a pipe or a file, each row is one line of plain text, however long."""
    if not console().is_terminal:
        say(_plain_table([headings, *rows]))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(styled(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(styled, row))
    console().print(table)


def _plain_table(rows: Sequence[Sequence[Printable]]) -> str:
    lines = [[styled(value).plain for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def show_card(title: Printable, rows: Sequence[tuple[str, Printable | None]], colour: str) -> None:
    """Prints labelled values under a title, with a border on a terminal. A row without a value is left out."""
    filled = [(label, styled(value)) for label, value in rows if value]
    if not console().is_terminal:
        say(_plain_card(styled(title), filled))
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in filled:
        grid.add_row(styled(label), value)
    width = min(console().width, _CARD_WIDTH)
    console().print("", Panel(grid, title=styled(title, "bold"), title_align="left", border_style=colour, width=width))


def _plain_card(title: Text, rows: Sequence[tuple[str, Text]]) -> str:
    label_width = max((len(label) for label, _ in rows), default=0)
    lines = ["", title.plain]
    for label, value in rows:
        margin = f"  {label:<{label_width}}  "
        lines.append(margin + value.plain.replace("\n", "\n" + " " * len(margin)))
    return "\n".join(lines)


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

    @property
    def browse(self) -> str:
        """The dashboard's address or, if there is no server, the command that starts one."""
        if self.server:
            return self.server
        words = ["serve", str(self.file)] if self.file else ["serve"]
        return f"{program()} {shlex.join(words)}"
