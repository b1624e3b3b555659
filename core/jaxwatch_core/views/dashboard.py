"""The API's documents that sum up many runs: health, causes, grids, timelines and comparisons."""

from datetime import datetime
from typing import Literal

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit, CulpritCommit, Effect
from jaxwatch_core.model.held_back import HeldBack
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.views.runs import CellView, HistoryEntry, LinkedRun, RegressionView, RunSummary

# Worst first.
Health = Literal["failing", "incomplete", "stale", "running", "never_run", "outside_bounds", "imports_only", "passing"]


class ProjectHealth(Model):
    """How a project is doing, judged by the latest result of each of its cells."""

    name: str
    source: str | None  # None: it has stored runs, but is not in this server's matrix.yaml
    suites: tuple[str, ...]
    schedule: str | None
    health: Health
    stale: bool
    tested: datetime | None  # when the newest of its cells' latest results was started
    statuses: dict[str, int]
    open_regressions: int
    jax: dict[str, Health]  # by each version, and each choice such as `latest`
    runs: tuple[RunSummary, ...]  # the latest
    held_back: tuple[HeldBack, ...] = ()  # in its cells' latest results


class Affected(Model):
    """What one cause does to one project."""

    project: str
    regressions: tuple[int, ...]  # oldest first
    since: datetime
    cells: int
    tests: int
    error: str
    allowed: bool  # all the cells have allow_failure
    pin: str | None = None
    fixed_in: str | None = None
    given: dict[str, str] = {}
    verb: Effect = Effect.BROKE
    untestable: tuple[str, ...] = ()  # candidates that may hold the cause instead
    remedies: tuple[str, ...] = ()  # their summaries, if they are more than a cap


class Progress(Model):
    """How far one search has got."""

    search: int
    verdict: SearchVerdict | None
    stage: str
    executions: int
    candidates: int | None  # that remain between the good and the bad end


class Cause(Model):
    """A change that broke something, or, with no `change`, an error whose cause is not known."""

    change: Change | None = None
    kind: Literal["package", "project"] | None = None
    commit: CulpritCommit | None = None
    searches: tuple[Progress, ...] = ()  # for an error whose cause is not known
    affected: tuple[Affected, ...]

    @classmethod
    def blaming(cls, culprit: Culprit, affected: tuple[Affected, ...]) -> "Cause":
        return cls(change=culprit.change, kind=culprit.kind, commit=culprit.commit, affected=affected)


class Overview(Model):
    """The open regressions by cause, and the health of each project."""

    causes: tuple[Cause, ...]
    left_out: int  # open regressions beyond those that `causes` covers
    projects: tuple[ProjectHealth, ...]
    capped: tuple[RegressionView, ...] = ()  # the newest of those whose tests pass only on an older release
    searches: tuple[RunSummary, ...] = ()  # the latest that someone started, for the overview of all projects


class CellFilter(Model):
    """Chooses cells by their suite, Python and accelerator. An empty value takes all."""

    suite: str = ""
    python: str = ""
    accelerator: str = ""

    def takes(self, cell: PlannedCell) -> bool:
        return all(wanted in ("", getattr(cell, axis)) for axis, wanted in self)


class GridPanel(Model):
    """One table of the grid, for one value of each axis that is neither its rows nor its columns."""

    setting: dict[str, str]  # the values of the axes that are not x or y
    columns: tuple[str, ...]
    rows: tuple[str, ...]
    cells: tuple[tuple[tuple[CellView, ...], ...], ...]  # by row, then column


class Grid(Model):
    """Cells laid out in tables, with one axis across and another down."""

    axes: dict[str, tuple[str, ...]]  # each with all its values, whatever the filter
    x: str
    y: str
    panels: tuple[GridPanel, ...]


class TimelineRun(RunSummary):
    """One column of a timeline."""

    releases: tuple[Change, ...]  # upstream versions that no earlier run on this page had


class Spot(Model):
    """One test in one run."""

    outcome: Outcome  # the worst
    job: int | None  # that had it
    outcomes: dict[Outcome, int]  # how many cells had each
    missed: int  # cells of its suite that are still running, or failed before they got to it


class TimelineRow(Model):
    """One test across the runs of a timeline."""

    test: str
    spots: tuple[Spot | None, ...]  # one for each run


class Timeline(Model):
    """The outcomes of tests, run by run."""

    runs: tuple[TimelineRun, ...]  # newest first
    rows: tuple[TimelineRow, ...]
    older: int | None  # pass as `before` for earlier runs
    further: str | None  # pass as `after` for more tests


class TestView(Model):
    """One test's results across runs and cells, and how flaky it is."""

    project: str
    test: str
    runs: tuple[RunSummary, ...]
    results: tuple[HistoryEntry, ...]
    executions: int  # results that were neither reused nor skipped
    failures: int
    flakes: int
    flake_rate: float | None  # of the executions that ended in a pass, those that needed a retry
    median_seconds: float | None  # of those passes
    older: int | None


class TestChange(Model):
    """A test whose outcome is compared between two runs."""

    test: str
    before: Outcome | None
    after: Outcome | None
    error: str = ""


Shift = Literal["broke", "fixed", "passing_on_older_packages", "no_longer_run", "still_failing", "new"]


class CellComparison(Model):
    """One cell in two runs. It may be missing from either."""

    base: CellView | None
    head: CellView | None
    changes: tuple[Change, ...] = ()
    counts: dict[Shift, int] = {}
    tests: dict[Shift, tuple[TestChange, ...]] = {}  # the first of each

    @property
    def is_unchanged(self) -> bool:
        """Whether the cell has the same status in both runs, and no test has changed its outcome."""
        if self.base is None or self.head is None or self.base.status is None:
            return False
        return self.base.status == self.head.status and self.counts.keys() <= {"still_failing"}


class Comparison(Model):
    """What differs between two runs, cell by cell."""

    base: LinkedRun
    head: LinkedRun
    counts: dict[Shift, int]
    cells: tuple[CellComparison, ...]  # worst first
