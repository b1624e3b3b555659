"""What the service asks of a worker, and what comes back."""

from datetime import datetime
from enum import IntEnum
from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Metrics
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Report, Status
from jaxwatch_core.model.test_ids import containers, file_of


class SelectionScope(IntEnum):
    TESTS = 0
    FILES = 1
    SUITE = 2


class TestSelection(Model):
    """The part of a suite to run."""

    tests: tuple[str, ...] = ()
    breadth: SelectionScope = SelectionScope.SUITE

    @property
    def ids(self) -> list[str] | None:
        if self.breadth is SelectionScope.SUITE:
            return None
        return sorted({file_of(test) if self.breadth is SelectionScope.FILES else test for test in self.tests})

    def covers(self, test: str) -> bool:
        ids = self.ids
        return ids is None or not {test, *containers(test)}.isdisjoint(ids)


class Clue(Model):
    """Text whose coming or going in a package's files would explain a failure."""

    text: str = ""  # empty: the module itself
    module: str | None = None  # None: anywhere
    whole_word: bool = False
    in_requirements: bool = False
    is_wording: bool = False  # of the message, which may be older than the breakage


class CommitRangeEnd(Model):
    """One end of a range of commits: a commit, or a release to look up by tag or, for a nightly, by time."""

    version: str = ""
    commit: str | None = None
    fetched_as: str | None = None  # for a commit of a fork
    uploaded: datetime | None = None


class Commit(Model):
    sha: str
    subject: str
    date: datetime
    parents: tuple[str, ...] = ()
    undoes: tuple[str, ...] = ()  # earlier commits of the same range
    suspicion: float = 0
    revision: Revision | None = None  # for a commit of the project


class SourceTask(Model):
    kind: Literal["source"] = "source"
    source: Source
    indexes: Indexes


class ResolveTask(Model):
    kind: Literal["resolve"] = "resolve"
    recipe: Recipe
    revision: Revision
    wanted: ResolveRequest


class Reference(Model):
    """What a timed job runs by turns with its own environment."""

    revision: Revision
    lock: Lock
    turns: int


class Turn(Model):
    reference: Metrics
    own: Metrics


class SuiteTask(Model):
    kind: Literal["test"] = "test"
    recipe: Recipe
    revision: Revision
    environment: Lock | ResolveRequest
    only: TestSelection = TestSelection()
    shard: int | None = None
    placement: dict[str, int] = {}  # the shard of each long test, the same in all of a cell's tasks
    may_reuse: bool = False
    repeat: int = 0  # tells apart probes that are otherwise the same
    against: Reference | None = None


class InspectTask(Model):
    kind: Literal["inspect"] = "inspect"
    recipe: Recipe
    revision: Revision
    lock: Lock
    names: tuple[str, ...] = ()  # dotted, such as jax.tree_map
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()
    defaults: bool = False  # whether to read the defaults of the config options


class Inspection(Model):
    holds: dict[str, bool] = {}  # whether each name exists, variable is read and flag is taken, if that can be told
    defaults: dict[str, str] = {}  # by the variable that sets each option


class DeclarationsTask(Model):
    kind: Literal["declarations"] = "declarations"
    recipe: Recipe
    revision: Revision
    wanted: ResolveRequest


class Declarations(Model):
    bounds: dict[str, str] = {}  # on each package that every user of the project gets
    suite_bounds: dict[str, str] = {}  # on each that the suite installs, with its extras, requirements and constraints
    files: dict[str, str] = {}  # in which they may be written, likeliest first


class ReleasesTask(Model):
    kind: Literal["releases"] = "releases"
    indexes: Indexes
    package: str
    now: datetime


class ScanWheelsTask(Model):
    kind: Literal["evidence"] = "evidence"
    indexes: Indexes
    package: str
    now: datetime
    versions: tuple[str, ...]  # from good to bad
    clues: tuple[Clue, ...]


class CommitsTask(Model):
    kind: Literal["commits"] = "commits"
    recipe: Recipe
    package: str | None  # None: the project
    good: CommitRangeEnd
    bad: CommitRangeEnd
    clues: tuple[Clue, ...] = ()
    paths: tuple[str, ...] = ()  # of the traceback


ProjectTask = ResolveTask | SuiteTask | InspectTask | DeclarationsTask  # these may run the project's code
AnyTask = SourceTask | ProjectTask | ReleasesTask | ScanWheelsTask | CommitsTask
Task = Annotated[AnyTask, Field(discriminator="kind")]


class Result(Model):
    """Each kind of task fills in its own fields. `passed` means, for those that run no tests, that it was done."""

    status: Status
    reason: str = ""
    transient: bool = False  # the error was an outage, which waiting may mend
    notes: tuple[str, ...] = ()
    revision: Revision | None = None
    lock: Lock | None = None
    installed: dict[str, str] = {}
    report: Report = Report()
    reuse_key: str | None = None  # equal for runs that could differ only by chance
    reused_from: int | None = None
    releases: tuple[Release, ...] = ()
    suspects: tuple[tuple[Clue, str], ...] = ()  # each clue that came or went, with the version in which it did
    commits: tuple[Commit, ...] = ()  # oldest first, from the merge base
    turns: tuple[Turn, ...] = ()
    inspection: Inspection | None = None
    declarations: Declarations | None = None

    @property
    def failing(self) -> list[Failure]:
        if self.status is Status.UNINSTALLABLE:
            return [Failure(test=INSTALL, kind="Uninstallable", message=self.reason)]
        return self.report.failing if self.status.is_red else []

    def failure_of(self, test: str) -> Failure | None:
        if test == INSTALL:
            return self.failing[0] if self.status is Status.UNINSTALLABLE else None
        if self.report.wrong_environment:
            return None
        return next(iter(self.report.failing), None) if test == SUITE else self.report.failure_of(test)

    def passes(self, test: str) -> bool:
        if test == INSTALL:
            return self.status.is_green or self.status.is_red
        if self.report.wrong_environment:
            return False
        return self.status.is_green if test == SUITE else self.report.passes(test)
