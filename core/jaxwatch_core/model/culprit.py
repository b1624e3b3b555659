"""A culprit: the change that broke some tests, with its proof."""

import shlex
from datetime import datetime
from enum import StrEnum
from typing import Literal

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.broken_bounds import BrokenBound
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.remedy import Remedy, is_a_fix
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.results import SLOWDOWN
from jaxwatch_core.model.script import ChangedLine

PYTHON = "python"  # the `package` of a culprit that is a version of Python


def as_assignments(variables: dict[str, str]) -> str:
    """Writes environment variables as a shell takes them before a command."""
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


class Effect(StrEnum):
    """What a culprit did to its tests. The values are the verbs that reports use."""

    BROKE = "broke"
    SLOWED = "slowed"


class CulpritCommit(Model):
    """The commit that a search narrowed a culprit down to."""

    sha: str
    subject: str
    date: datetime
    url: str | None = None


class Proof(Model):
    """The passing and the failing job that differ in the culprit alone. `jaxwatch repro` runs either again."""

    good_job: int | None
    bad_job: int | None


class Workaround(Model):
    """Environment variables with which the bad release passes, and the job that showed it."""

    variables: dict[str, str]
    job: int
    still_failing: tuple[str, ...] = ()

    def __str__(self) -> str:
        return as_assignments(self.variables)


class NewestRelease(Model):
    """The newest release of a culprit's package, on which its tests still fail, and the job that showed it."""

    version: str
    job: int
    error: str | None = None  # if it is not the culprit's
    for_python: str | None = None  # the search's Python, if there are newer releases that it cannot install
    for_the_pins: bool = False  # there are newer releases, which the other pins rule out


class Slowdown(Model):
    """How much worse one test's metric is on the bad side. The figures are medians over alternating runs."""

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
    """The change that broke or slowed some tests: an upstream release or commit, a Python, or a project's commit.

    `last_good` is None for a package that was added, and `first_bad` for one that was removed.
    """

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
    changed_lines: tuple[ChangedLine, ...] = ()  # the first few of a script's output, if that is what changed
    raised_at: str | None = None
    called_from: str | None = None  # the innermost line outside the culprit's own code
    called_by: str | None = None  # the package that holds that line, or the project
    script: str | None = None  # the script, notebook or command that ran in place of tests
    script_line: str | None = None  # for a script or a notebook, the innermost line of its own code
    given: dict[str, str] = {}  # the releases of other packages without which it breaks nothing
    range: tuple[str, ...] = ()  # the versions between those two, if none of them could be tested
    fixed_in: str | None = None  # a later release that passes again
    newest: NewestRelease | None = None
    changelog: str | None = None  # the URL of the bad release's notes
    comparison: str | None = None  # the URL of the changes between the two releases
    pin: str | None = None  # the requirement that keeps it out, such as flax<0.7.1; None if the project's own do
    kept_out_by: BrokenBound | None = unless_set(None)  # the project's own bounds, if they keep `first_bad` out
    workaround: Workaround | None = None
    remedies: tuple[Remedy, ...] = ()  # the best that could be proved. They go together.
    is_flaky: bool = False  # its tests have both passed and failed in one environment
    slowdowns: tuple[Slowdown, ...] = ()  # if it broke no test
    changes: tuple[Change, ...] = ()  # between the two locks of the proof
    proof: Proof
    proof_test: str | None = None  # the one that tells its jobs apart, if the good job has failures of its own
    reproduce_bad: Reproduction | None = unless_set(None)  # the proof's two jobs, for a reader who has no server
    reproduce_good: Reproduction | None = unless_set(None)
    commit_proof: Proof | None = None
    notes: tuple[str, ...] = ()
    spared_cells: tuple[str, ...] = ()  # the keys of cells that share its search, and that it was not proved for

    @property
    def is_python(self) -> bool:
        """Whether the culprit is a version of Python. No lock holds that, and no pin keeps it out."""
        return self.kind == "package" and self.package == PYTHON

    @property
    def in_lock(self) -> str:
        """The name that the package has in a lock."""
        return self.build_entry or self.package

    @property
    def change(self) -> Change:
        return Change(package=self.package, before=self.last_good, after=self.first_bad)

    @property
    def effect(self) -> Effect:
        """Whether the culprit broke its tests or slowed them.

        Neither field is enough alone. A release that broke one test and slowed another is merged into one culprit,
        which has slowdowns and a real error. And a project may raise an exception of its own named `Slowdown`.
        """
        error_kind = self.error.partition(":")[0]
        return Effect.SLOWED if self.slowdowns and error_kind == SLOWDOWN else Effect.BROKE

    def without_cap(self) -> "Culprit":
        """Returns the culprit for a project that has capped it already, and so needs no advice to."""
        return self.but(pin=None, remedies=self.remedies if is_a_fix(self.remedies) else ())

    def repro(self, job: int | None) -> list[str]:
        """Returns the arguments of a command that passes for the proof's good job, and fails for its bad one."""
        return ["repro", str(job), *(["--test", self.proof_test] if self.proof_test else [])]

    @property
    def cause_name(self) -> str:
        """What one issue is about: a package with its first bad release, or a project with its first bad commit."""
        return f"{self.package} {self.first_bad}"

    @property
    def cause(self) -> tuple[str, str | None, str | None]:
        """What identifies the change, whichever project or tests it broke."""
        return self.package, self.first_bad, self.commit.sha if self.commit else None
