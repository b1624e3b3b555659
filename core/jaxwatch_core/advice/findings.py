"""The advice that the CLI, the API, the project page and comments all show."""

from collections.abc import Iterable
from enum import StrEnum

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Revision

MOST_TESTS = 50
MOST_EVIDENCE = 12
OWNER_IS_PROJECT = "project"  # the `owner` of a line in the project's own code


class Severity(StrEnum):
    """How urgent a finding is. Findings are listed in this order."""

    PROBLEM = "problem"  # wrong now
    WARNING = "warning"  # going to be wrong, or hiding something
    NOTE = "note"  # worth knowing


class FindingKind(StrEnum):
    """What a finding is about. Findings of one severity are listed in this order."""

    FAILING_FLOOR = "failing_floor"
    MISSING_CAP = "missing_cap"
    MISSING_EXCLUSION = "missing_exclusion"
    NEEDLESS_CAP = "needless_cap"
    BOUNDS = "bounds"
    WORKAROUND = "workaround"
    SLOWDOWN = "slowdown"
    DEPRECATION = "deprecation"
    DEAD_VARIABLE = "dead_variable"
    REJECTED_FLAG = "rejected_flag"
    STOPPED_TESTS = "stopped_tests"
    NEVER_COLLECTED = "never_collected"
    KNOWN_FAILURE = "known_failure"
    FLAKY_TEST = "flaky_test"


KINDS_ABOUT_BOUNDS = (
    FindingKind.FAILING_FLOOR,
    FindingKind.MISSING_CAP,
    FindingKind.MISSING_EXCLUSION,
    FindingKind.NEEDLESS_CAP,
    FindingKind.BOUNDS,
)


class Evidence(Model):
    """A job that supports a finding."""

    job: int
    shows: str  # for people to read, such as "jax 0.6.0 fails"


class Finding(Model):
    """One piece of advice."""

    kind: FindingKind
    severity: Severity
    subject: str  # together with the kind, this identifies the finding from one run to the next
    title: str
    details: tuple[str, ...] = ()
    package: str | None = None
    since: str | None = None  # the first release that warns, rejects or ignores
    removed_in: str | None = None
    line: str | None = None  # path:number
    owner: str | None = None  # of that line: `project`, or a third package
    tests: tuple[str, ...] = ()  # at most MOST_TESTS
    test_count: int | None = None  # before `tests` was cut short, where that is known
    not_run: tuple[str, ...] = ()  # releases that the advised bounds allow, and that were never run
    evidence: tuple[Evidence, ...] = ()

    @property
    def test_total(self) -> int | None:
        """How many tests the finding is about. None if `tests` was cut short, and the rest were not counted."""
        if self.test_count:
            return self.test_count
        return len(self.tests) if len(self.tests) < MOST_TESTS else None


class Advice(Model):
    """All the findings of one run, with the requirements that were tested and the diff that declares them."""

    project: str
    run: int
    revision: Revision | None
    requirements: dict[str, str] = {}  # by package, from the lowest release that passed to the highest
    inferred: dict[str, tuple[str, ...]] = {}  # the releases inside each requirement that were not run
    not_searched: tuple[str, ...] = ()  # packages that the project requires, and that have no tested requirement
    diff: str = ""  # corrects the project's own bounds
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()  # why some search did not finish
    measured: tuple[str, ...] = ()  # the tests that have metrics, at most MOST_TESTS
    searched_in: int | None = None  # the run whose searches gave the bounds and first releases
    is_outdated: bool = False  # the source has changed since that run


def sort_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sorts findings by severity, the most urgent first, and then by kind."""
    severities, kinds = list(Severity), list(FindingKind)
    return tuple(sorted(findings, key=lambda finding: (severities.index(finding.severity), kinds.index(finding.kind))))


def trim_evidence(evidence: Iterable[Evidence]) -> tuple[Evidence, ...]:
    """Drops repeats, and keeps the first MOST_EVIDENCE entries."""
    return tuple(dict.fromkeys(evidence))[:MOST_EVIDENCE]
