"""What a search is asked, and what it answers."""

import shlex
from datetime import datetime
from enum import StrEnum
from typing import Literal

from jaxwatch_core.advice.learned import Inquiry, Learned
from jaxwatch_core.base import Model
from jaxwatch_core.lock import Change, Lock
from jaxwatch_core.recipe import Recipe, Revision, Wanted
from jaxwatch_core.results import SLOWDOWN

Depth = Literal["release", "commit"]
DEFAULT_BUDGET = 150


class End(Model):
    revision: Revision
    wanted: Wanted
    lock: Lock | None = None
    cell: str | None = None  # the key of the cell that it is a result of


class Precedent(Model):
    """A culprit that another search found."""

    package: str
    first_bad: str
    commit: str | None
    symptom: str


class Question(Model):
    recipe: Recipe
    now: datetime
    bad: End
    good: End | None = None  # None: step back through dates
    later: End | None = None  # a pass beyond the bad end, to find the fix
    other_bad: tuple[End, ...] = ()  # cells that fail alike with other releases, each to be explained too
    tests: tuple[str, ...] | None = None  # None: whatever fails
    held: tuple[str, ...] = ()  # pins that stay put when stepping back
    depth: Depth = "commit"
    budget: int = DEFAULT_BUDGET  # executions
    precedents: tuple[Precedent, ...] = ()
    flakiness: dict[str, tuple[int, int]] = {}  # for a test: its earlier green runs, and how many needed a retry
    metrics: tuple[tuple[str, str], ...] = ()  # each test and name that seems worse, if that is the regression
    inquiry: Inquiry | None = None  # if it is asked for advice, and not for a culprit


class CulpritCommit(Model):
    sha: str
    subject: str
    date: datetime
    url: str | None = None


class Proof(Model):
    """The jobs that ran on either side of the change. `jaxwatch repro` takes either."""

    good_job: int | None
    bad_job: int | None


class Workaround(Model):
    """Variables with which the bad side passes."""

    variables: dict[str, str]
    job: int
    still_failing: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(f"{name}={shlex.quote(value)}" for name, value in self.variables.items())


class Slowdown(Model):
    """Medians over turns in which both sides were timed."""

    test: str
    name: str
    ratio: float
    noise: float  # of one turn's ratio, as a share of it
    before: float
    after: float
    job: int

    def __str__(self) -> str:
        return f"{self.name} is {self.ratio:.2f}× worse ({self.before:.3g} → {self.after:.3g})"


class Culprit(Model):
    project: str
    suite: str
    kind: Literal["package", "project"] = "package"
    package: str
    build_entry: str | None = None  # its name in the lock, if it is a build requirement
    last_good: str | None
    first_bad: str | None
    commit: CulpritCommit | None = None
    tests: tuple[str, ...]
    error: str
    symptom: str
    raised_at: str | None = None
    called_from: str | None = None  # the innermost line outside the culprit's own code
    called_by: str | None = None  # the package that holds that line, or the project
    given: dict[str, str] = {}
    range: tuple[str, ...] = ()
    fixed_in: str | None = None
    pin: str | None = None
    workaround: Workaround | None = None
    slowdowns: tuple[Slowdown, ...] = ()  # if it broke no test
    changes: tuple[Change, ...] = ()  # between the two locks of the proof
    proof: Proof
    proof_test: str | None = None  # the one that tells its jobs apart, if the good job has failures of its own
    commit_proof: Proof | None = None
    notes: tuple[str, ...] = ()
    spared_cells: tuple[str, ...] = ()  # the keys of cells that share its search, and that it was not proved for

    @property
    def in_lock(self) -> str:
        """The name that the package has in a lock."""
        return self.build_entry or self.package

    @property
    def change(self) -> Change:
        return Change(package=self.package, before=self.last_good, after=self.first_bad)

    @property
    def verb(self) -> str:
        return "slowed" if self.slowdowns and self.error.startswith(f"{SLOWDOWN}: ") else "broke"

    def repro(self, job: int | None) -> list[str]:
        """The arguments of a command that passes for the proof's good job, and fails for its bad one."""
        return ["repro", str(job), *(["--test", self.proof_test] if self.proof_test else [])]

    @property
    def cause(self) -> tuple[str, str | None, str | None]:
        return self.package, self.first_bad, self.commit.sha if self.commit else None


class Mark(Model):
    """A candidate that was tried."""

    position: int
    label: str
    passes: int = 0
    fails: int = 0


class Walk(Model):
    """One line of candidates, from good at position 0 to bad at the last."""

    title: str
    length: int
    marks: tuple[Mark, ...]
    boundary: tuple[int, int] | None = None


class Probe(Model):
    job: int
    label: str
    status: str
    passed: int
    failed: int
    error: str = ""


class Conclusion(StrEnum):
    FOUND = "found"
    FLAKY = "flaky"
    NOT_REPRODUCED = "not_reproduced"
    INCONCLUSIVE = "inconclusive"
    SURVEYED = "surveyed"  # an inquiry's


class Findings(Model):
    """Where a search stands. It is over once it has a verdict."""

    verdict: Conclusion | None = None
    stage: str = ""
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[str, ...] = ()  # on the failures that got no culprit
    environments: int = 0
    executions: int = 0
    probes: tuple[Probe, ...] = ()
    walks: tuple[Walk, ...] = ()
    worth_repeating: bool = False  # cut short by something that may be different next time
    learned: Learned | None = None
