"""The advice that the CLI, the API, the project page and comments all show."""

from collections.abc import Iterable
from typing import Literal, get_args

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Revision

Severity = Literal["problem", "warning", "note"]  # wrong now; going to be, or hiding something; worth knowing
Kind = Literal[
    "failing_floor",
    "missing_cap",
    "missing_exclusion",
    "needless_cap",
    "bounds",
    "workaround",
    "slowdown",
    "deprecation",
    "dead_variable",
    "rejected_flag",
    "stopped_tests",
    "never_collected",
    "known_failure",
    "flaky_test",
]
FAULTS_OF_BOUNDS: tuple[Kind, ...] = ("failing_floor", "missing_cap", "missing_exclusion")
KINDS_OF_BOUNDS: tuple[Kind, ...] = (*FAULTS_OF_BOUNDS, "needless_cap", "bounds")
MOST_TESTS = 50
MOST_EVIDENCE = 12


class Evidence(Model):
    job: int
    shows: str


class Finding(Model):
    kind: Kind
    severity: Severity
    subject: str  # with the kind, the same in every run that finds it
    title: str
    details: tuple[str, ...] = ()
    package: str | None = None
    since: str | None = None  # the first release that warns, rejects or ignores
    removed_in: str | None = None
    line: str | None = None  # path:number
    owner: str | None = None  # of that line: `project`, or a third package
    tests: tuple[str, ...] = ()  # the first of them
    test_count: int | None = None  # of all of them, where that is known
    not_run: tuple[str, ...] = ()  # releases within advised bounds
    evidence: tuple[Evidence, ...] = ()

    @property
    def test_total(self) -> int | None:
        """How many tests it is about. None if `tests` was cut, and the rest were not counted."""
        return self.test_count or (len(self.tests) if len(self.tests) < MOST_TESTS else None)


class Advice(Model):
    project: str
    run: int
    revision: Revision | None
    requirements: dict[str, str] = {}  # from the lowest release that passed, and to the highest
    inferred: dict[str, tuple[str, ...]] = {}  # the releases inside each that were not run
    not_searched: tuple[str, ...] = ()  # packages that the project requires, and that have no tested requirement
    diff: str = ""  # that corrects the project's own bounds
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()  # why some search did not finish
    measured: tuple[str, ...] = ()  # the first of the tests that have metrics
    searched_in: int | None = None  # the run whose searches gave the bounds and first releases
    is_outdated: bool = False  # the source has changed since that run


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(findings, key=lambda one: (get_args(Severity).index(one.severity), get_args(Kind).index(one.kind)))
    )


def cited(evidence: Iterable[Evidence]) -> tuple[Evidence, ...]:
    return tuple(dict.fromkeys(evidence))[:MOST_EVIDENCE]
