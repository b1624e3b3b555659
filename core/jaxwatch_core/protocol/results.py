"""What a worker sends back: one result type for each kind of task, and `NotDone` for a task that it could not do.

A result's `kind` is that of its task in `tasks.py`. Field names are stored, so they must not change.
"""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.edits import ChangedUse
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.names import Place, ReleaseNames, Skipped, SourceUses
from jaxwatch_core.model.observations import Metrics
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import INSTALL, SUITE, UNINSTALLABLE, Failure, Report, Status
from jaxwatch_core.model.script import Printed
from jaxwatch_core.protocol.clue import Clue

# These say that jaxwatch failed to run something. They say nothing about the project or its packages.
NOT_EVIDENCE = (Status.ERROR, Status.UNAVAILABLE, Status.CANCELLED)
# A file of any encoding travels as text with one character for each byte.
BYTES_AS_TEXT = "latin-1"


class SourceResult(Model):
    """The revision at which the project's source was fixed."""

    kind: Literal["source"] = "source"
    revision: Revision
    # The task's `matrix_file`, without the passwords in its URLs. For a revision that is not trusted, the base's.
    matrix_file: str | None = unless_set(None)
    base_matrix_file: str | None = unless_set(None)
    changed: tuple[str, ...] | None = None  # the paths that differ from the merge base, unless they are too many


class ResolveResult(Model):
    """The lock that a request resolved to."""

    kind: Literal["resolve"] = "resolve"
    lock: Lock


class Turn(Model):
    """The metrics of one run in the reference environment, and of the run next to it in the task's own."""

    reference: Metrics
    own: Metrics


class SuiteResult(Model):
    """What became of a suite in one environment. It is also the result of a cell, so it can have any status."""

    kind: Literal["test"] = "test"
    status: Status
    reason: str = ""
    notes: tuple[str, ...] = ()
    lock: Lock | None = None  # None: the suite did not get as far as a lock
    installed: dict[str, str] = {}
    report: Report = Report()
    reuse_key: str | None = None  # equal for runs that could differ only by chance
    reused_from: int | None = None  # the job whose pass stands in for this one
    turns: tuple[Turn, ...] = ()  # if the suite was timed against a reference
    output: Printed | None = unless_set(None)  # of a script that ran to its end, for `--same-output`
    unreached: tuple[Place, ...] | None = None  # of the task's `watched` lines; None if that could not be told
    broken_bounds: tuple[BrokenBound, ...] = unless_set(())  # by its choices, if it has no lock to say so

    @property
    def failing(self) -> list[Failure]:
        """The failures that count against the suite. A failed install is one, under the id `INSTALL`."""
        if self.status is Status.UNINSTALLABLE:
            return [Failure(test=INSTALL, kind=UNINSTALLABLE, message=self.reason)]
        return self.report.failing if self.status.is_red else []

    def failure_of(self, test: str) -> Failure | None:
        """Returns the failure of a test, of the whole `SUITE` or of the `INSTALL`, if this result shows one."""
        if test == INSTALL:
            return self.failing[0] if self.status is Status.UNINSTALLABLE else None
        if self.report.wrong_environment:
            return None
        if test == SUITE:
            return next(iter(self.report.failing), None)
        return self.report.failure_of(test)

    def passes(self, test: str) -> bool:
        """Whether this result shows a pass. A test that did not run neither passes nor has a failure."""
        if test == INSTALL:
            return self.status.is_green or self.status.is_red
        if self.report.wrong_environment:
            return False
        return self.status.is_green if test == SUITE else self.report.passes(test)


class Inspection(Model):
    """The answers that an environment gave without running any test."""

    holds: dict[str, bool] = {}  # whether each variable is read and each flag is taken, if that can be told
    defaults: dict[str, str] = {}  # by the variable that sets each option


class InspectResult(Model):
    """What an environment holds."""

    kind: Literal["inspect"] = "inspect"
    inspection: Inspection


class Declarations(Model):
    """The bounds that a project puts on its packages, and the files in which it may have written them."""

    bounds: dict[str, str] = {}  # on each package that every user of the project gets
    suite_bounds: dict[str, str] = {}  # on each that the suite installs, with its extras, requirements and constraints
    files: dict[str, str] = {}  # each file's text by its path, likeliest first


class DeclarationsResult(Model):
    """What a project declares."""

    kind: Literal["declarations"] = "declarations"
    declarations: Declarations


class ReleasesResult(Model):
    """The releases of a package, in the order of their versions."""

    kind: Literal["releases"] = "releases"
    releases: tuple[Release, ...]


class ScanWheelsResult(Model):
    """Each clue that came or went, with the version in which it did."""

    kind: Literal["evidence"] = "evidence"
    suspects: tuple[tuple[Clue, str], ...]


class ProjectUrlsResult(Model):
    """The URLs in a release's metadata, by their labels."""

    kind: Literal["project_urls"] = "project_urls"
    urls: dict[str, str]


class UsesResult(Model):
    """The upstream names that a project uses."""

    kind: Literal["uses"] = "uses"
    source: SourceUses


class DependencyUsesResult(Model):
    """The packages of a lock that use or require a scanned package."""

    kind: Literal["dependency_uses"] = "dependency_uses"
    sources: tuple[SourceUses, ...]


class NamesResult(Model):
    """What a release says of some names."""

    kind: Literal["names"] = "names"
    names: ReleaseNames


class RewriteResult(Model):
    """What some edits made of a project's code."""

    kind: Literal["rewrite"] = "rewrite"
    patch: Patch  # of the unpatched revision, so it holds the task's own patch too
    changed: tuple[ChangedUse, ...] = ()
    skipped: tuple[Skipped, ...] = ()  # the files and uses that it could not change


class RequireResult(Model):
    """What a new requirement made of a project's metadata."""

    kind: Literal["require"] = "require"
    patch: Patch  # as in `RewriteResult`
    places: tuple[str, ...] = ()  # such as pyproject.toml:7; none if it found nowhere to write the requirement


class FixerResult(Model):
    """What the user's own command changed in a copy of the source."""

    kind: Literal["fixer"] = "fixer"
    patch: Patch  # as in `RewriteResult`
    changed: tuple[str, ...] = ()  # the files that the command itself changed
    touched_tests: tuple[str, ...] = ()  # the tests, or else the test files, whose code it changed
    objections: tuple[str, ...] = ()  # each way in which it skips or weakens a test, or silences a warning


class Commit(Model):
    """A commit of an upstream or of the project, with what makes it a suspect."""

    sha: str
    subject: str
    date: datetime
    parents: tuple[str, ...] = ()
    undoes: tuple[str, ...] = ()  # earlier commits of the same range
    suspicion: float = 0  # 1 for each clue that it adds or removes, and a little if it touches the traceback's files
    revision: Revision | None = None  # for a commit of the project


class CommitsResult(Model):
    """The commits of a range, oldest first, from the merge base."""

    kind: Literal["commits"] = "commits"
    commits: tuple[Commit, ...]


class NotDone(Model):
    """The result of a task of any kind that could not be done.

    `UNINSTALLABLE` is a fact about the project and its packages. The other statuses are `NOT_EVIDENCE`.
    """

    kind: Literal["not_done"] = "not_done"
    status: Literal[Status.UNINSTALLABLE, Status.UNAVAILABLE, Status.ERROR, Status.CANCELLED]
    reason: str = ""
    transient: bool = False  # the error was an outage, which waiting may mend


AnyResult = (
    SourceResult
    | ResolveResult
    | SuiteResult
    | InspectResult
    | DeclarationsResult
    | ReleasesResult
    | ScanWheelsResult
    | ProjectUrlsResult
    | CommitsResult
    | UsesResult
    | DependencyUsesResult
    | NamesResult
    | RewriteResult
    | RequireResult
    | FixerResult
    | NotDone
)
TaggedResult = Annotated[AnyResult, Field(discriminator="kind")]


def job_status(result: AnyResult) -> Status:
    """Returns the status of the job that has this result. A job that runs no tests has `passed` once it is done."""
    return result.status if isinstance(result, SuiteResult | NotDone) else Status.PASSED


def as_suite_result(result: AnyResult) -> SuiteResult:
    """Returns the result of a task that was to run a suite. A suite that could not run has only a status and reason."""
    if isinstance(result, NotDone):
        return SuiteResult(status=result.status, reason=result.reason)
    assert isinstance(result, SuiteResult)
    return result
