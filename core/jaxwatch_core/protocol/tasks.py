"""What the service asks of a worker: one class for each kind of task.

To add a kind of task, define it here and its result in `results.py`, and add each to its union. mypy then points at
the `match` in the worker's `tasks/dispatch.py`. Field names are stored and go into digests, so they must not change.
"""

from datetime import datetime
from enum import IntEnum
from typing import Annotated, Generic, Literal, TypeVar, get_args

from pydantic import Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.edits import CodeEdit
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.script import ExpectedOutput
from jaxwatch_core.model.test_ids import containers, file_of
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.results import (
    AnyResult,
    CommitsResult,
    DeclarationsResult,
    DependencyUsesResult,
    FixerResult,
    InspectResult,
    NamesResult,
    ProjectUrlsResult,
    ReleasesResult,
    RequireResult,
    ResolveResult,
    RewriteResult,
    ScanWheelsResult,
    SourceResult,
    SuiteResult,
    UsesResult,
)

R_co = TypeVar("R_co", bound=AnyResult, covariant=True)


class Returns(Generic[R_co]):
    """Ties a task to the type of its result, so that `ask(ReleasesTask(...))` is known to give a `ReleasesResult`."""

    @classmethod
    def result_type(cls) -> type[R_co]:
        """Returns the `X` of the class's last base, `Returns[X]`."""
        declared: type[R_co] = get_args(vars(cls)["__orig_bases__"][-1])[0]
        return declared


class SelectionScope(IntEnum):
    """How much runs along with the selected tests: nothing else, the rest of their files, or the whole suite."""

    TESTS = 0
    FILES = 1
    SUITE = 2


class TestSelection(Model):
    """The part of a suite to run. By default, all of it."""

    tests: tuple[str, ...] = ()
    breadth: SelectionScope = SelectionScope.SUITE

    @property
    def ids(self) -> list[str] | None:
        """The tests or files to run, or None for the whole suite."""
        if self.breadth is SelectionScope.SUITE:
            return None
        if self.breadth is SelectionScope.FILES:
            return sorted({file_of(test) for test in self.tests})
        return sorted(set(self.tests))

    def covers(self, test: str) -> bool:
        """Whether the test runs under this selection."""
        ids = self.ids
        return ids is None or not {test, *containers(test)}.isdisjoint(ids)


class SuitePart(Model):
    """The part of a suite that a user asked for, in a partial run or with `jaxwatch repro`."""

    tests: tuple[str, ...] = ()  # that last failed; if there are none, any test
    arguments: tuple[str, ...] = ()  # for pytest, which narrow the suite's own


class SourceTask(Model, Returns[SourceResult]):
    """Fetches a project's source and fixes its revision. It is the first task of every run."""

    kind: Literal["source"] = "source"
    source: Source
    indexes: Indexes
    upstream: Upstream | None = unless_set(None)  # the repository that the matrix gives for a `pypi:` source
    matrix_file: str | None = unless_set(None)  # the path of the project's own, to send back


class ResolveTask(Model, Returns[ResolveResult]):
    """Resolves a project's requirements, with some choices of packages, to a lock."""

    kind: Literal["resolve"] = "resolve"
    recipe: Recipe
    revision: Revision
    wanted: ResolveRequest


class TimingBaseline(Model):
    """The environment that a timed suite is compared with. The worker runs the two by turns."""

    revision: Revision
    lock: Lock
    turns: int


class SuiteTask(Model, Returns[SuiteResult]):
    """Runs a suite, or part of it, in one environment: for a cell, or as a search's probe."""

    kind: Literal["test"] = "test"
    recipe: Recipe
    revision: Revision
    environment: Lock | ResolveRequest
    only: TestSelection = TestSelection()
    part: SuitePart | None = unless_set(None)
    shard: int | None = None
    placement: dict[str, int] = {}  # the shard of each long test, the same in all of a cell's tasks
    may_reuse: bool = False
    repeat: int = 0  # tells apart probes that are otherwise the same
    against: TimingBaseline | None = None
    expected_output: ExpectedOutput | None = unless_set(None)  # a script fails if it prints something else
    watched: tuple[Place, ...] = unless_set(())  # lines of the project, to learn which of them no test reaches


class InspectTask(Model, Returns[InspectResult]):
    """Asks a project's environment which variables are read, which XLA flags are taken, and its options' defaults."""

    kind: Literal["inspect"] = "inspect"
    recipe: Recipe
    revision: Revision
    lock: Lock
    names: tuple[str, ...] = ()  # only in stored jobs; a NamesTask asks about names
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()
    defaults: bool = False  # whether to read the defaults of the config options


class DeclarationsTask(Model, Returns[DeclarationsResult]):
    """Reads the bounds that a project declares on its packages."""

    kind: Literal["declarations"] = "declarations"
    recipe: Recipe
    revision: Revision
    wanted: ResolveRequest


class UsesTask(Model, Returns[UsesResult]):
    """Reads the upstream names that a project uses, and its requirements. It runs none of the project's code."""

    kind: Literal["uses"] = "uses"
    recipe: Recipe
    revision: Revision


class DependencyUsesTask(Model, Returns[DependencyUsesResult]):
    """Resolves requirements, and reads what each package in that lock takes from some modules."""

    kind: Literal["dependency_uses"] = "dependency_uses"
    recipe: Recipe
    revision: Revision
    now: datetime
    requirements: tuple[str, ...]
    modules: dict[str, str]  # each with its package


class NamesTask(Model, Returns[NamesResult]):
    """Asks one release about some names, in an environment without the project. The worker caches the answers."""

    kind: Literal["names"] = "names"
    recipe: Recipe
    revision: Revision  # of the project that asks, which decides whether the task is trusted
    now: datetime
    package: str
    choice: str  # a version, `nightly` or a commit
    content: str  # of the release, if the index identifies it
    pythons: tuple[str, ...]  # any one will do; best first
    lookups: tuple[str, ...]  # as `jaxwatch_core.model.names` writes them
    described: tuple[str, ...] = unless_set(())  # those among them of which to give a `Description`


class ReleasesTask(Model, Returns[ReleasesResult]):
    """Lists a package's releases on the indexes."""

    kind: Literal["releases"] = "releases"
    indexes: Indexes
    package: str
    now: datetime


class ScanWheelsTask(Model, Returns[ScanWheelsResult]):
    """Finds the release in which each clue came or went, from cached tables of names or wheels. It installs nothing."""

    kind: Literal["evidence"] = "evidence"
    indexes: Indexes
    package: str
    now: datetime
    versions: tuple[str, ...]  # from good to bad
    clues: tuple[Clue, ...]


class ProjectUrlsTask(Model, Returns[ProjectUrlsResult]):
    """Reads the URLs that a release's wheel gives for its project, such as that of its changelog."""

    kind: Literal["project_urls"] = "project_urls"
    indexes: Indexes
    package: str
    version: str
    now: datetime


class CommitRangeEnd(Model):
    """One end of a range of commits: a commit, or a release to look up by tag or, for a nightly, by time."""

    version: str = ""
    commit: str | None = None
    fetched_as: str | None = None  # for a commit of a fork
    uploaded: datetime | None = None


class CommitsTask(Model, Returns[CommitsResult]):
    """Lists the commits between two releases of an upstream, or between two revisions of the project."""

    kind: Literal["commits"] = "commits"
    recipe: Recipe
    package: str | None  # None: the project
    good: CommitRangeEnd
    bad: CommitRangeEnd
    clues: tuple[Clue, ...] = ()
    paths: tuple[str, ...] = ()  # the files in the failure's traceback


class RewriteTask(Model, Returns[RewriteResult]):
    """Makes some edits throughout a project's code. It runs none of that code."""

    kind: Literal["rewrite"] = "rewrite"
    recipe: Recipe
    revision: Revision
    edits: tuple[CodeEdit, ...]


class RequireTask(Model, Returns[RequireResult]):
    """Writes a requirement into a project's own metadata. It keeps the bounds there that do not contradict it."""

    kind: Literal["require"] = "require"
    recipe: Recipe
    revision: Revision
    requirement: str
    admitting: str  # a version that the bounds must allow afterwards
    needed_by: tuple[str, ...] = ()  # if a new requirement serves only some of the project's files, those files


class FixerTask(Model, Returns[FixerResult]):
    """Runs the user's own command in a copy of the source, with a brief on a breakage and its environment."""

    kind: Literal["fixer"] = "fixer"
    recipe: Recipe
    revision: Revision
    lock: Lock  # in which the tests fail
    command: str
    culprit: Culprit
    failures: tuple[Failure, ...]  # the first few


# These may run the project's code, or packages that its files choose.
ProjectTask = ResolveTask | SuiteTask | InspectTask | DeclarationsTask | DependencyUsesTask | NamesTask | FixerTask
EditTask = RewriteTask | RequireTask
AnyTask = SourceTask | ProjectTask | ReleasesTask | ScanWheelsTask | ProjectUrlsTask | CommitsTask | UsesTask | EditTask
Task = Annotated[AnyTask, Field(discriminator="kind")]


def source_of(task: AnyTask) -> Source | None:
    """Returns the source of the project that a task may fetch, or None if it reads only the index."""
    if isinstance(task, ReleasesTask | ScanWheelsTask | ProjectUrlsTask):
        return None
    return task.source if isinstance(task, SourceTask) else task.recipe.source
