"""The API's documents about one run, search, regression or job."""

from collections.abc import Sequence
from datetime import datetime

from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.advice.probe_results import AdviceProbeResults
from jaxwatch_core.fix.spec import Fix
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.held_back import HeldBack
from jaxwatch_core.model.lock import Change, Lock
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Counts, Failure, Outcome, Status, exit_code
from jaxwatch_core.model.runs import WITHOUT_CELLS, JobState, RunState, RunTrigger
from jaxwatch_core.protocol.tasks import Task
from jaxwatch_core.protocol.worker import AttemptProgress
from jaxwatch_core.regressions.ending_wording import HEADINGS
from jaxwatch_core.regressions.states import RegressionEnding, RegressionState
from jaxwatch_core.scan.findings import Scan
from jaxwatch_core.search.report import SearchReport, SearchVerdict


class FailureView(Failure):
    """One test's failure, with its error in one line."""

    error: str
    cause: str  # the signature

    @classmethod
    def of(cls, failure: Failure) -> "FailureView":
        return cls(**failure.model_dump(), error=failure.headline, cause=failure.signature)


class CellView(PlannedCell):
    """One cell of a run, with its result once it has one. Until the run is planned, it is only expected."""

    id: int
    run: int
    jobs: tuple[int, ...]
    job: int | None  # the one to read first: of several shards, the first that is not green
    status: Status | None = None
    phase: str = ""  # while it has no status
    reused: bool = False
    partial: bool = False  # its status holds only for the tests that its run asked for
    selected_nothing: bool = False  # none of those tests is in its suite
    attempts: int = 0
    tests: Counts = Counts()
    seconds: float = 0
    reason: str = ""
    notes: tuple[str, ...] = ()
    deviations: tuple[str, ...] = ()  # those of the notes that are about a deviation from the cell's date
    failures: tuple[FailureView, ...] = ()  # the first of them


class FailurePlace(Model):
    """A cell in which a group of failures showed."""

    cell: str  # its title
    job: int | None


class FailureGroup(Model):
    """The failures of a run or a job that share a signature, or an error."""

    signature: str
    outcome: Outcome  # failed, flaky or known
    example: FailureView
    test_count: int
    tests: tuple[str, ...]  # the first of them
    places: tuple[FailurePlace, ...]


class SearchDocument(SearchReport):
    """A search's report as the API and `--json` give it, with the same keys for every kind of search."""

    learned: AdviceProbeResults | None = None
    scan: Scan | None = unless_set(None)  # only a scan that has ended has this key
    fix: Fix | None = unless_set(None)  # and only a search for remedies this one


class SearchView(SearchDocument):
    """What a search has found so far, and the run that it belongs to."""

    id: int
    run: int


class RunSummary(Model):
    """A run as lists show it, with the number of its cells that have each status."""

    id: int
    project: str
    trigger: RunTrigger
    ref: str  # a RunScope, as text: empty for the project's own branch
    state: RunState
    revision: Revision | None
    started: datetime
    finished: datetime | None
    statuses: dict[str, int]  # also "running", and "outside_bounds" for the cells there that did not pass
    partial: bool = False  # it has only some tests of each cell
    # For a run that is one search: how that ended, and the changes that it blamed.
    verdict: SearchVerdict | None = None
    blamed: tuple[str, ...] = ()


class LinkedRun(RunSummary):
    """A run's summary, with a link to its commit."""

    commit_url: str | None  # where its source is a hosted repository


class JobProgress(AttemptProgress):
    """How far a job has got that has no result yet."""

    job: int
    cell: int | None
    task: str  # what it is for, unless it runs tests
    phase: str
    retry_of: str = ""  # the failure of its first attempt


class RunView(LinkedRun):
    """A whole run: its cells, the searches that explain it, and the regressions that it ended."""

    cells: tuple[CellView, ...]
    dropped: tuple[str, ...]  # releases in a range that have no cell, with the reason
    searches: tuple[SearchView, ...]
    fix_search: SearchView | None = None  # for remedies, which starts once the other searches have ended
    culprits: tuple[Culprit, ...]
    fixed: tuple["RegressionView", ...]  # in this run, as are the next two
    known: tuple["RegressionView", ...] = ()
    no_longer_run: tuple["RegressionView", ...] = ()
    capped: tuple["RegressionView", ...] = ()  # in this run or an earlier one
    errors: tuple[FailureGroup, ...] = ()  # the widest groups of failures with the same error
    error_count: int = 0  # of all such groups
    problem: str = ""  # why the run was stopped, or its source could not be fetched
    regressions: tuple[int, ...] = ()  # that showed in this run
    previous: int | None = None  # the run to compare it with
    advice: Advice | None = None  # once it has finished
    in_progress: tuple[JobProgress, ...] = ()  # the jobs that are running, or that were when it was cancelled
    held_back: tuple[HeldBack, ...] = ()  # of all its cells

    @property
    def fix(self) -> Fix | None:
        return self.fix_search.fix if self.fix_search else None

    @property
    def has_its_culprits(self) -> bool:
        """Whether the cells and the culprits are final, though remedies or advice may be yet to come."""
        return self.state is not RunState.RUNNING or self.fix_search is not None

    @property
    def ended(self) -> tuple["RegressionView", ...]:
        """The regressions that no longer fail, for whatever reason."""
        return (*self.fixed, *self.capped, *self.known, *self.no_longer_run)


def deciding_cells(runs: Sequence[RunView]) -> list[CellView]:
    """Returns the cells that decide a command's exit code.

    Those that may fail do not. Nor does a suite that has none of a partial run's tests, if another has them.
    """
    cells = [cell for run in runs for cell in run.cells]
    with_tests = {(cell.project, cell.suite) for cell in cells if not cell.selected_nothing}
    if not with_tests:
        return cells
    return [cell for run in runs for cell in _must_pass(run) if (cell.project, cell.suite) in with_tests]


def exit_code_of_runs(runs: Sequence[RunView]) -> int:
    """Returns a command's exit code. Neither a run that could not be planned, nor running no cell, is a pass."""
    statuses = [cell.status for cell in deciding_cells(runs)]
    unplanned = [run for run in runs if not run.cells and run.trigger not in WITHOUT_CELLS]
    if len(unplanned) == len(runs) or any(run.problem for run in unplanned):
        statuses.append(Status.ERROR)
    return exit_code(statuses)


def _must_pass(run: RunView) -> Sequence[CellView]:
    """Returns the cells that must pass. The project's bounds alone never leave a run with none, and so green."""
    must_pass = [cell for cell in run.cells if not cell.may_fail]
    if must_pass or all(cell.allow_failure for cell in run.cells):
        return must_pass
    return [cell for cell in run.cells if not cell.outside_bounds] or run.cells


class RegressionView(Model):
    """Tests of one cell that passed somewhere comparable, and now fail with one signature."""

    id: int
    cell: PlannedCell
    state: RegressionState
    ending: RegressionEnding | None = None
    summary: str = ""  # the ending, in words
    signature: str
    error: str
    tests: tuple[str, ...]
    ref: str
    job: int | None  # in which it first showed
    opened: datetime
    opened_in: int
    closed_in: int | None
    changes: tuple[Change, ...]  # the whole lock, since the last pass
    search: int | None
    stage: str
    culprits: tuple[Culprit, ...]

    @property
    def belongs_to_side_run(self) -> bool:
        """Whether it showed in a run for a pull request, another branch or a fork, which later runs do not follow.

        Such a regression is retired from the start, so no run has closed it.
        """
        return self.state is RegressionState.RETIRED and self.closed_in is None

    @property
    def heading(self) -> str:
        """The heading under which regressions that ended this way are listed."""
        return HEADINGS[self.state]


class RegressionDetail(RegressionView):
    """A regression with its failure, and with the search for its cause."""

    last_seen_in: int
    failure: FailureView | None  # as it first showed
    unexplained: tuple[str, ...]  # its tests that no culprit accounts for
    findings: SearchView | None
    seeking_remedy_in: int | None = None  # the search for remedies, while it runs
    siblings: tuple[RegressionView, ...]  # that the same search serves


class AttemptView(Model):
    """One worker's try at a job."""

    id: int
    worker: str
    status: Status | None
    phase: str
    reason: str
    tests: Counts
    started: datetime
    finished: datetime | None


class JobSummary(Model):
    """A job as lists show it."""

    id: int
    run: int
    kind: str
    state: JobState
    status: Status | None


class JobView(JobSummary):
    """A whole job: its task, its attempts and its result."""

    project: str
    cell: PlannedCell | None
    search: int | None  # that asked for it
    waiting: str = ""  # why no worker has taken it
    reason: str
    notes: tuple[str, ...]
    tests: Counts
    reused_from: int | None
    task: Task
    attempts: tuple[AttemptView, ...]
    lock: Lock | None
    failures: tuple[FailureView, ...]


class ProjectView(Model):
    """A project of the service's matrix.yaml."""

    name: str
    source: str
    suites: dict[str, tuple[str, ...]]  # with their tags
    config: str | None = None  # the repository's file from which they were last read, if the server does not set them


class HistoryEntry(Model):
    """One test in one cell of one run."""

    test: str
    run: int
    job: int
    when: datetime
    revision: Revision
    cell: PlannedCell
    outcome: Outcome
    seconds: float | None = None  # to within 4%
    metrics: dict[str, float] = {}
    reused: bool = False
    error: str = ""
    last_pass: int | None = None  # the job that `changes` start from
    last_pass_revision: Revision | None = None
    changes: tuple[Change, ...] = ()


class Problem(Model):
    """Why a request failed, with its HTTP status."""

    status: int
    message: str


class ErrorView(Model):
    """The body of every answer that is an error."""

    error: Problem
