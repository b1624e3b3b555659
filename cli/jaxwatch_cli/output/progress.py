"""Shows progress on stderr: a live table in a terminal, and a line for each event elsewhere."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Column, Table

from jaxwatch_cli.output.console import error_console, styled
from jaxwatch_cli.output.progress_lines import ProgressLines, own_searches
from jaxwatch_cli.output.statuses import cell_result, status_badge
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunTrigger
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.progress_text import describe_job
from jaxwatch_core.views.runs import CellView, JobProgress, RunView

ShowProgress = Callable[[Sequence[RunView]], None]
_RECENT_PROBES = 4
_SPARE_LINES = 3
_STATUS_WIDTH = 26
_FEWEST_CELLS_SHOWN = 3


@contextmanager
def progress_display(lines: ProgressLines) -> Iterator[ShowProgress]:
    """Yields a function to call with the runs each time that they have been read again."""
    stderr = error_console()
    if not stderr.is_interactive:
        yield lines.show
        return
    table = _LiveTable()
    with Live(console=stderr, transient=True, refresh_per_second=8, redirect_stdout=False) as live:

        def show(runs: Sequence[RunView]) -> None:
            lines.announce(runs)
            live.update(table.render(runs))

        yield show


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
        searches = [(run, search) for run in runs for search in own_searches(run) if search.verdict is None]
        jobs = {job.cell: job for run in runs for job in run.in_progress}
        table = Table.grid(Column(width=1), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
        for cell in self._cells_that_fit(cells, len(searches)):
            table.add_row(*self._cell_row(cell, jobs.get(cell.id)))
        for run, search in searches:
            probes = styled(f"  {count(search.executions, 'probe')}", "cyan")
            table.add_row(self._spinner, probes, styled(f"{run.project}: {search.stage}", "bold"))
            for probe in search.probes[-_RECENT_PROBES:]:
                timing = f"  {probe.error}" if Status(probe.status).is_green else ""
                table.add_row("", status_badge(Status(probe.status)), styled(f"  {probe.label}{timing}", "dim"))
        for run in runs:
            for job in run.in_progress:
                if job.timing:
                    table.add_row("", styled("  timing", "cyan"), styled(f"  {describe_job(run, job)}"))
        return Group(table, styled(self._footer(cells), "dim"))

    def _cells_that_fit(self, cells: Sequence[CellView], searches: int) -> list[CellView]:
        free_lines = error_console().height - _SPARE_LINES - searches * (_RECENT_PROBES + 1)
        longest_title = max((len(cell.title) for cell in cells), default=0)
        lines_per_cell = 1 + longest_title // max(1, error_console().width - _STATUS_WIDTH)
        most = max(_FEWEST_CELLS_SHOWN, free_lines // lines_per_cell)
        shown = {cell.id for cell in sorted(cells, key=_running_then_failed)[:most]}
        return [cell for cell in cells if cell.id in shown]

    def _cell_row(self, cell: CellView, job: JobProgress | None) -> tuple[RenderableType, ...]:
        if cell.status:
            return "", cell_result(cell), styled(cell.title)
        if cell.phase == "waiting":
            return "", styled("  waiting", "dim"), styled(cell.title, "dim")
        started = self._cell_starts.setdefault(cell.id, time.monotonic())
        seconds = time.monotonic() - started
        tests = f" {job.tests.done}/{job.tests.total}" if job and job.tests.total else ""
        title = cell.but(packages=cell.packages | job.versions).title if job else cell.title
        return self._spinner, styled(f"  {cell.phase}{tests} {seconds:.0f}s", "cyan"), styled(title)

    def _footer(self, cells: Sequence[CellView]) -> str:
        footer = f"{time.monotonic() - self._started:.0f}s · Ctrl-C cancels"
        if not cells:
            return footer
        done = [cell for cell in cells if cell.status]
        return f"{len(done)} of {count(len(cells), 'cell')} done · {footer}"
