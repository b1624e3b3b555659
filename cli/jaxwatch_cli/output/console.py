"""Printing. Whatever came from a test or a repository is shown as text, never as markup or escape codes."""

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

Piece = str | Text
_CARD_WIDTH = 110


@cache
def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def styled(text: Piece, style: str = "") -> Text:
    return text if isinstance(text, Text) else Text(strip_control_codes(text), style)


def write(*pieces: Piece, stderr: bool = False) -> None:
    console(stderr).print(Text.assemble(*map(styled, pieces)), soft_wrap=True)


def say(text: str) -> None:
    print(strip_control_codes(text), flush=True)


def print_json(document: object) -> None:
    print(to_json(document, indent=2, ensure_ascii=True).decode(), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Piece]]) -> None:
    if console().is_terminal:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in headings:
            table.add_column(styled(heading), overflow="fold")
        for row in rows:
            table.add_row(*map(styled, row))
        console().print(table)
        return
    lines = [[styled(piece).plain for piece in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def show_card(title: Piece, rows: Sequence[tuple[str, Piece]], colour: str) -> None:
    if not console().is_terminal:
        width = max((len(label) for label, _ in rows), default=0)
        lines = (
            f"  {label:<{width}}  {styled(value).plain}".replace("\n", "\n" + " " * (width + 4))
            for label, value in rows
        )
        say("\n".join(["", styled(title).plain, *lines]))
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(styled(label), styled(value))
    width = min(console().width, _CARD_WIDTH)
    console().print("", Panel(grid, title=styled(title, "bold"), title_align="left", border_style=colour, width=width))


def program() -> str:
    """jaxwatch, as this user must type it."""
    on_path = shutil.which("jaxwatch")
    started = Path(sys.argv[0])
    if started.name != "jaxwatch" or (on_path and Path(on_path).samefile(started)):
        return "jaxwatch"
    return shlex.quote(str(started.relative_to(Path.cwd()) if started.is_relative_to(Path.cwd()) else started))


@dataclass(frozen=True)
class Hints:
    """Commands that work as printed, from where the user is."""

    file: Path | None
    server: str | None

    @classmethod
    def of(cls, settings: "Settings", file: Path | None) -> "Hints":
        return cls(None if settings.server else file, settings.server)

    def command(self, *words: object) -> str:
        file = ["--file", str(self.file)] if self.file else []
        return f"{program()} {shlex.join([*map(str, words), *file])}"

    @property
    def browse(self) -> str:
        return self.server or f"{program()} {shlex.join(['serve', *[str(self.file)] * bool(self.file)])}"
