"""The documents of the REST API, which are also what `--json` prints."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.base import Model
from jaxwatch_core.credentials import redact
from jaxwatch_core.endings.model import RegressionEnding, RegressionState
from jaxwatch_core.endings.wording import HEADINGS
from jaxwatch_core.lock import Change, Lock
from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.recipe import Cell, Revision
from jaxwatch_core.results import Counts, Failure, Outcome, Status
from jaxwatch_core.search.question import DEFAULT_BUDGET, Culprit, Depth, Findings
from jaxwatch_core.tasks import Task


class RunOptions(Model):
    fresh: bool = False
    bisect: bool = True
    advise: bool = False  # also search for bounds and first releases
    depth: Depth | None = None  # None: the service's
    budget: Annotated[int, Field(ge=1, le=10_000)] = DEFAULT_BUDGET


class RunRequest(Selection, RunOptions):
    project: str

    @property
    def selection(self) -> Selection:
        return Selection.model_construct(**{name: getattr(self, name) for name in Selection.model_fields})


class EndRequest(Model):
    pins: dict[v.Package, v.Choice] = {}
    date: v.Day | None = None


class SearchRequest(RunRequest):
    good: EndRequest | None = None
    bad: EndRequest = EndRequest()
    fixed: EndRequest | None = None


class PlannedCell(Model):
    project: str
    suite: str
    python: str
    accelerator: str
    packages: dict[str, str]
    choices: dict[str, str]
    env: dict[str, str]
    as_of: str | None
    allow_failure: bool

    @classmethod
    def of(cls, cell: Cell) -> "PlannedCell":
        recipe = cell.recipe
        return cls(
            project=recipe.project,
            suite=recipe.suite,
            python=recipe.python,
            accelerator=str(recipe.accelerator),
            packages=cell.choices,
            choices=cell.choices,
            env={name: redact(value) for name, value in recipe.env.items() if value is not None},
            as_of=cell.as_of,
            allow_failure=cell.allow_failure,
        )

    @property
    def versions(self) -> dict[str, str]:
        """Each choice, with what it came to if that is known and says more."""
        found = {name: self.packages.get(name, choice) for name, choice in self.choices.items()}
        return {
            name: choice if found[name] == choice or choice[0].isdigit() else f"{found[name]} ({choice})"
            for name, choice in self.choices.items()
        }

    @property
    def setting(self) -> list[str]:
        """All that sets the cell apart, but for its project, suite and packages."""
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return [f"py{self.python}", self.accelerator, *variables, *[f"as of {self.as_of}"] * bool(self.as_of)]

    @property
    def title(self) -> str:
        versions = [f"{name} {version}" for name, version in self.versions.items()]
        return " · ".join([f"{self.project}/{self.suite}", *versions, *self.setting])


class FailureView(Failure):
    error: str
    cause: str  # the signature

    @classmethod
    def of(cls, failure: Failure) -> "FailureView":
        return cls(**failure.model_dump(), error=failure.headline, cause=failure.signature)


class CellView(PlannedCell):
    id: int
    run: int
    jobs: tuple[int, ...]
    job: int | None  # the one to read first: of several shards, the first that is not green
    status: Status | None = None
    phase: str = ""  # while it has no status
    reused: bool = False
    attempts: int = 0
    tests: Counts = Counts()
    seconds: float = 0
    reason: str = ""
    notes: tuple[str, ...] = ()
    failures: tuple[FailureView, ...] = ()  # the first of them


class FailurePlace(Model):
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


class SearchView(Findings):
    id: int
    run: int


class RunSummary(Model):
    id: int
    project: str
    trigger: str
    ref: str  # empty for the project's own
    state: Literal["running", "finished", "cancelled"]
    revision: Revision | None
    started: datetime
    finished: datetime | None
    statuses: dict[str, int]


class LinkedRun(RunSummary):
    commit_url: str | None  # where its source is a hosted repository


class RunView(LinkedRun):
    cells: tuple[CellView, ...]
    dropped: tuple[str, ...]
    searches: tuple[SearchView, ...]
    culprits: tuple[Culprit, ...]
    fixed: tuple["RegressionView", ...]  # in this run, as are the next two
    known: tuple["RegressionView", ...] = ()
    no_longer_run: tuple["RegressionView", ...] = ()
    capped: tuple["RegressionView", ...] = ()  # in this run or an earlier one
    errors: tuple[FailureGroup, ...] = ()  # the widest groups of failures with the same error
    error_count: int = 0  # of all such groups
    problem: str = ""  # why a search could not start
    regressions: tuple[int, ...] = ()  # that showed in this run
    previous: int | None = None  # the run to compare it with
    advice: Advice | None = None  # once it has finished

    @property
    def ended(self) -> tuple["RegressionView", ...]:
        return (*self.fixed, *self.capped, *self.known, *self.no_longer_run)


class RegressionView(Model):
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
    def heading(self) -> str:
        """Of its ending."""
        return HEADINGS[self.state]


class RegressionDetail(RegressionView):
    last_seen_in: int
    failure: FailureView | None  # as it first showed
    unexplained: tuple[str, ...]  # its tests that no culprit accounts for
    findings: SearchView | None
    siblings: tuple[RegressionView, ...]  # that the same search serves


class AttemptView(Model):
    id: int
    worker: str
    status: Status | None
    phase: str
    reason: str
    tests: Counts
    started: datetime
    finished: datetime | None


class JobSummary(Model):
    id: int
    run: int
    kind: str
    state: str
    status: Status | None


class JobView(JobSummary):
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
    name: str
    source: str
    suites: dict[str, tuple[str, ...]]  # with their tags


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
    status: int
    message: str


class ErrorView(Model):
    error: Problem
