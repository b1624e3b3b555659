"""Progress on stderr: a live table in a terminal, and a line for each event elsewhere."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Column, Table

from jaxwatch_cli.output.console import Piece, console, styled, write
from jaxwatch_cli.output.statuses import badge, tally, verdict
from jaxwatch_core.model.text import count
from jaxwatch_core.views.runs import CellView, RunView, SearchView

Show = Callable[[Sequence[RunView]], None]
_RECENT_PROBES = 4
_LONG_WAIT_SECONDS = 10


def _own_searches(runs: Sequence[RunView]) -> list[tuple[RunView, SearchView]]:
    return [(run, search) for run in runs for search in run.searches if search.run == run.id]


class _Lines:
    def __init__(self) -> None:
        self._said: set[object] = set()
        self._started = time.monotonic()

    def _once(self, key: object, *pieces: Piece) -> None:
        if key not in self._said:
            self._said.add(key)
            write(*pieces, stderr=True)

    def __call__(self, runs: Sequence[RunView]) -> None:
        for run in runs:
            self._once(
                ("run", run.id),
                f"Run {run.id}: {run.project}"
                + (f", {count(len(run.cells), 'cell')}" if run.trigger != "bisect" else ""),
            )
            for cell in run.cells if run.trigger != "bisect" else ():
                if cell.status:
                    self._once(
                        ("cell", cell.id),
                        badge(cell.status),
                        f"  {cell.title}",
                        f"  ({tally(cell.tests)})" * any(dict(cell.tests).values()),
                        " reused" * cell.reused,
                    )
        if time.monotonic() - self._started > _LONG_WAIT_SECONDS and not any(
            run.revision or run.problem for run in runs
        ):
            self._once("waiting", "Waiting for a worker to fetch the source.")
        for run, search in _own_searches(runs):
            for probe in search.probes:
                mixed = f"  ({probe.passed:,} passed, {probe.failed:,} failed)" if probe.passed and probe.failed else ""
                self._once(("probe", probe.job), "  ", badge(probe.status), f"  {run.project}: {probe.label}{mixed}")
            if search.stage:
                self._once((search.id, search.stage), f"{run.project}: {search.stage}")


class _Board:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._since: dict[int, float] = {}
        self._spinner = Spinner("dots", style="cyan")

    def _cell_row(self, cell: CellView) -> tuple[RenderableType, ...]:
        if cell.status:
            return "", verdict(cell), styled(cell.title)
        if cell.phase == "waiting":
            return "", styled("  waiting", "dim"), styled(cell.title, "dim")
        since = self._since.setdefault(cell.id, time.monotonic())
        seconds = time.monotonic() - since
        return self._spinner, styled(f"  {cell.phase} {seconds:.0f}s", "cyan"), styled(cell.title)

    def render(self, runs: Sequence[RunView]) -> RenderableType:
        cells = [cell for run in runs if run.trigger != "bisect" for cell in run.cells]
        searches = [(run, search) for run, search in _own_searches(runs) if search.verdict is None]
        room = max(3, console(True).height - 3 - len(searches) * (_RECENT_PROBES + 1))
        # When they do not all fit: running cells first, then failed ones.
        urgent = sorted(
            cells,
            key=lambda cell: (
                cell.status is not None or cell.phase == "waiting",
                not (cell.status and cell.status.is_red),
            ),
        )
        shown = {cell.id for cell in urgent[:room]}
        table = Table.grid(Column(width=1), Column(min_width=24, no_wrap=True), Column(no_wrap=True), padding=(0, 1))
        for cell in cells:
            if cell.id in shown:
                table.add_row(*self._cell_row(cell))
        for run, search in searches:
            table.add_row(
                self._spinner,
                styled(f"  {count(search.executions, 'probe')}", "cyan"),
                styled(f"{run.project}: {search.stage}", "bold"),
            )
            for probe in search.probes[-_RECENT_PROBES:]:
                table.add_row("", badge(probe.status), styled(f"  {probe.label}", "dim"))
        done = (
            f"{sum(cell.status is not None for cell in cells)} of {count(len(cells), 'cell')} done · " if cells else ""
        )
        return Group(table, styled(f"{done}{time.monotonic() - self._started:.0f}s · Ctrl-C cancels", "dim"))


@contextmanager
def progress_display() -> Iterator[Show]:
    if not console(True).is_interactive:
        yield _Lines()
        return
    board = _Board()
    with Live(console=console(True), transient=True, refresh_per_second=8, redirect_stdout=False) as live:
        yield lambda runs: live.update(board.render(runs))
