"""The states of a regression, and the record of how it came to one."""

from enum import StrEnum

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.recipe import Revision


class RegressionKind(StrEnum):
    """How a regression's tests got worse."""

    FAILURE = "failure"  # they fail
    SLOWDOWN = "slowdown"  # they pass, but a metric that they record got worse


class RegressionState(StrEnum):
    """Whether a regression is still open and, if not, how it ended."""

    OPEN = "open"
    FIXED = "fixed"  # its tests ran and passed
    CAPPED = "capped"  # they pass, but the project no longer gets the release that broke them
    KNOWN = "known"  # they fail, and known_failures excuses them
    NO_LONGER_RUN = "no_longer_run"
    RETIRED = "retired"  # no longer judged: it is a pull request's, or another regression took over


# Later runs judge these again. The other states are final.
TRACKED = (RegressionState.OPEN, RegressionState.CAPPED, RegressionState.KNOWN, RegressionState.NO_LONGER_RUN)


class LaterOutcome(StrEnum):
    """What a later result says of a test that used to fail."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN = "known"
    SKIPPED = "skipped"  # or marked xfail
    MISSING = "missing"  # deleted, renamed or deselected
    UNMEASURED = "unmeasured"  # it passed, but did not record the metric that had got worse
    UNDECIDED = "undecided"  # the suite may have stopped before it


class FixedBy(StrEnum):
    """What changed between a regression's last failure and the pass that ended it."""

    PROJECT = "project"
    RELEASE = "release"
    CONFIGURATION = "configuration"
    SEVERAL = "several"  # more than one of those changed, and no job tells them apart
    NOTHING = "nothing"  # none of those changed


class Cap(Model):
    """A package that a cell gets in an older release than the one with which the tests failed."""

    package: str
    installed: str
    excluded: str


class CapOutcome(StrEnum):
    """What happened when a capped cell was tried on newer releases."""

    CAN_GO = "can_go"
    STILL_FAILS = "still_fails"
    NO_RELEASE = "no_release"  # nothing past the cap can be installed


class CapTrial(Model):
    """The latest job that tried the cell without its caps."""

    outcome: CapOutcome
    versions: dict[str, str]
    revision: Revision
    job: int


class RegressionEnding(Model):
    """How a regression came to a state other than open, and the evidence for that."""

    state: RegressionState
    job: int | None = None  # the job that shows the ending
    tests: dict[LaterOutcome, int] = {}  # how many of its tests had each outcome; empty if the cell left the matrix
    failing_revision: Revision | None = None  # the source with which they last failed
    revision: Revision | None = None
    changes: tuple[Change, ...] = ()  # to the lock, since they last failed
    fixed_by: FixedBy | None = None
    releases: dict[str, str] = {}  # the releases that fixed it, by package
    caps: tuple[Cap, ...] = ()
    bounds: tuple[str, ...] = unless_set(())  # the project's own, if its cell is now outside them
    trial: CapTrial | None = None

    @property
    def may_come_back(self) -> bool:
        """Whether the tests are still in the suite, and would fail again without their cap, excuse or skip."""
        return self.state in (RegressionState.CAPPED, RegressionState.KNOWN) or LaterOutcome.SKIPPED in self.tests
