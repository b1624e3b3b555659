"""Prints progress for a log or a pipe: a line for each event, and one now and then while nothing ends."""

import time
from collections.abc import Callable, Sequence

from jaxwatch_cli.output.console import Printable, write
from jaxwatch_cli.output.statuses import status_badge
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import WITHOUT_CELLS, RunState, RunTrigger
from jaxwatch_core.model.text import count, shorten
from jaxwatch_core.reports.progress_text import describe_job, describe_versions
from jaxwatch_core.reports.statuses import summarize_counts
from jaxwatch_core.views.runs import RunView, SearchView

_LONG_WAIT_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 30
_MOST_JOBS_NAMED = 8
_LONGEST_ERROR = 120


def own_searches(run: RunView) -> list[SearchView]:
    """Returns the searches that a run started. A run also lists the earlier searches that explain its failures."""
    return [search for search in (*run.searches, run.fix_search) if search and search.run == run.id]


class ProgressLines:
    """Prints each event once, on stderr."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._printed: set[object] = set()
        self._started = self._last_printed = clock()

    def show(self, runs: Sequence[RunView]) -> None:
        for run in runs:
            self._show_run(run)
            for search in own_searches(run):
                self._show_search(run.project, search)
            self._show_jobs(run)
        self.announce(runs)
        has_waited_long = self._clock() - self._started > _LONG_WAIT_SECONDS
        if has_waited_long and not any(run.revision or run.problem or run.in_progress for run in runs):
            self._print_once("waiting", "Waiting for a worker to fetch the source.")
        if self._clock() - self._last_printed >= _LONGEST_SILENCE_SECONDS:
            for run in runs:
                if run.state == RunState.RUNNING:
                    self._show_standing(run)

    def announce(self, runs: Sequence[RunView]) -> None:
        """Prints what the searches have newly said of their cost and their answers."""
        for run in runs:
            for search in own_searches(run):
                for line in search.announcements:
                    self._print_once((search.id, line), f"{run.project}: {line}")

    def _print(self, *pieces: Printable) -> None:
        self._last_printed = self._clock()
        write(*pieces, stderr=True)

    def _print_once(self, key: object, *pieces: Printable) -> None:
        if key not in self._printed:
            self._printed.add(key)
            self._print(*pieces)

    def _show_run(self, run: RunView) -> None:
        heading = f"Run {run.id}: {run.project}"
        if run.trigger not in WITHOUT_CELLS:
            heading += f", {count(len(run.cells), 'cell')}"
        self._print_once(("run", run.id), heading, ", partial" if run.partial else "")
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
            if probe.error:
                line += f"  {shorten(probe.error, _LONGEST_ERROR)}"
            self._print_once(("probe", probe.job), "  ", status_badge(Status(probe.status)), line)
        if search.stage:
            line = f"{project}: {_stage_of(search)}"
            self._print_once((search.id, line), line)

    def _show_jobs(self, run: RunView) -> None:
        """Prints the versions of each cell and of a search's ends once they are resolved, and each new timing."""
        titles = {cell.id: cell.title for cell in run.cells}
        is_at_the_ends = run.trigger == RunTrigger.BISECT and not any(search.probes for search in run.searches)
        for job in run.in_progress:
            versions = describe_versions(job.versions)
            if versions and job.cell in titles:
                self._print_once(("versions", job.cell), f"Resolved {titles[job.cell]}: {versions}")
            elif versions and is_at_the_ends:
                self._print_once(("versions", versions), f"Resolved an end: {versions}")
            if job.timing:
                self._print_once((job.job, job.timing), f"    {describe_job(run, job)}")

    def _show_standing(self, run: RunView) -> None:
        """Prints where a run stands, and how far each of its running jobs has got."""
        minutes, seconds = divmod(round(self._clock() - self._started), 60)
        parts = []
        if run.cells:
            done = sum(cell.status is not None for cell in run.cells)
            parts.append(f"{done:,} of {count(len(run.cells), 'cell')} done")
        for search in own_searches(run):
            if search.stage:
                probes = "" if run.trigger == RunTrigger.SCAN else f", after {count(search.executions, 'probe')}"
                parts.append(_stage_of(search) + probes)
        if not run.in_progress:
            parts.append("no job is running")
        self._print(f"[{minutes}:{seconds:02}] {run.project}: {'; '.join(parts) or 'starting'}")
        for job in run.in_progress[:_MOST_JOBS_NAMED]:
            self._print(f"    {describe_job(run, job)}")


def _stage_of(search: SearchView) -> str:
    narrowed = search.describe_range()
    return f"{search.stage}, now {narrowed}" if narrowed else search.stage
