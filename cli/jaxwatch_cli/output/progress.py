"""Shows progress on stderr: a live table in a terminal, and a line for each event elsewhere."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Column, Table

from jaxwatch_cli.output.console import Printable, error_console, styled, write
from jaxwatch_cli.output.statuses import cell_result, status_badge
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunTrigger
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.statuses import summarize_counts
from jaxwatch_core.views.runs import CellView, RunView, SearchView

ShowProgress = Callable[[Sequence[RunView]], None]
_RECENT_PROBES = 4
_LONG_WAIT_SECONDS = 10
_SPARE_LINES = 3
_FEWEST_CELLS_SHOWN = 3


@contextmanager
def progress_display() -> Iterator[ShowProgress]:
    """Yields a function to call with the runs each time that they have been read again."""
    stderr = error_console()
    if not stderr.is_interactive:
        yield _EventLines().show
        return
    table = _LiveTable()
    with Live(console=stderr, transient=True, refresh_per_second=8, redirect_stdout=False) as live:
        yield lambda runs: live.update(table.render(runs))


def _own_searches(runs: Sequence[RunView]) -> list[tuple[RunView, SearchView]]:
    """Returns the searches that these runs started. A run also lists the earlier searches that explain its failures."""
    return [(run, search) for run in runs for search in run.searches if search.run == run.id]


class _EventLines:
    """Prints each event once, for a log or a pipe."""

    def __init__(self) -> None:
        self._printed: set[object] = set()
        self._started = time.monotonic()

    def show(self, runs: Sequence[RunView]) -> None:
        for run in runs:
            self._show_run(run)
        has_waited_long = time.monotonic() - self._started > _LONG_WAIT_SECONDS
        if has_waited_long and not any(run.revision or run.problem for run in runs):
            self._print_once("waiting", "Waiting for a worker to fetch the source.")
        for run, search in _own_searches(runs):
            self._show_search(run.project, search)

    def _print_once(self, key: object, *pieces: Printable) -> None:
        if key not in self._printed:
            self._printed.add(key)
            write(*pieces, stderr=True)

    def _show_run(self, run: RunView) -> None:
        if run.trigger == RunTrigger.BISECT:
            self._print_once(("run", run.id), f"Run {run.id}: {run.project}")
            return
        self._print_once(("run", run.id), f"Run {run.id}: {run.project}, {count(len(run.cells), 'cell')}")
        for cell in run.cells:
            if cell.status is None:
                continue
            line = f"  {cell.title}"
            if tests := summarize_counts(cell.tests):
                line += f"  ({tests})"
            if cell.reused:
                line += " reused"
            self._print_once(("cell", cell.id), status_badge(cell.status), line)

    def _show_search(self, project: str, search: SearchView) -> None:
        for probe in search.probes:
            line = f"  {project}: {probe.label}"
            if probe.passed and probe.failed:
                line += f"  ({probe.passed:,} passed, {probe.failed:,} failed)"
            self._print_once(("probe", probe.job), "  ", status_badge(Status(probe.status)), line)
        if search.stage:
            self._print_once((search.id, search.stage), f"{project}: {search.stage}")


def _running_then_failed(cell: CellView) -> tuple[bool, bool]:
    is_running = cell.status is None and cell.phase != "waiting"
    has_failed = cell.status is not None and cell.status.is_red
    return not is_running, not has_failed


class _LiveTable:
    """Draws a row for each cell and each running search, for a terminal."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._cell_starts: dict[int, float] = {}
        self._spinner = Spinner("dots", style="cyan")

    def render(self, runs: Sequence[RunView]) -> RenderableType:
        cells = [cell for run in runs if run.trigger != RunTrigger.BISECT for cell in run.cells]
        searches = [(run, search) for run, search in _own_searches(runs) if search.verdict is None]
        table = Table.grid(Column(width=1), Column(min_width=24, no_wrap=True), Column(no_wrap=True), padding=(0, 1))
        for cell in self._cells_that_fit(cells, len(searches)):
            table.add_row(*self._cell_row(cell))
        for run, search in searches:
            probes = styled(f"  {count(search.executions, 'probe')}", "cyan")
            table.add_row(self._spinner, probes, styled(f"{run.project}: {search.stage}", "bold"))
            for probe in search.probes[-_RECENT_PROBES:]:
                table.add_row("", status_badge(Status(probe.status)), styled(f"  {probe.label}", "dim"))
        return Group(table, styled(self._footer(cells), "dim"))

    def _cells_that_fit(self, cells: Sequence[CellView], searches: int) -> list[CellView]:
        free_lines = error_console().height - _SPARE_LINES - searches * (_RECENT_PROBES + 1)
        most = max(_FEWEST_CELLS_SHOWN, free_lines)
        shown = {cell.id for cell in sorted(cells, key=_running_then_failed)[:most]}
        return [cell for cell in cells if cell.id in shown]

    def _cell_row(self, cell: CellView) -> tuple[RenderableType, ...]:
        if cell.status:
            return "", cell_result(cell), styled(cell.title)
        if cell.phase == "waiting":
            return "", styled("  waiting", "dim"), styled(cell.title, "dim")
        started = self._cell_starts.setdefault(cell.id, time.monotonic())
        seconds = time.monotonic() - started
        return self._spinner, styled(f"  {cell.phase} {seconds:.0f}s", "cyan"), styled(cell.title)

    def _footer(self, cells: Sequence[CellView]) -> str:
        footer = f"{time.monotonic() - self._started:.0f}s · Ctrl-C cancels"
        if not cells:
            return footer
        done = [cell for cell in cells if cell.status]
        return f"{len(done)} of {count(len(cells), 'cell')} done · {footer}"
