"""The states of a regression, and the record of how it came to one."""

from enum import StrEnum

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.recipe import Revision


class RegressionKind(StrEnum):
    """How a regression's tests got worse."""

    FAILURE = "failure"  # they fail
    SLOWDOWN = "slowdown"  # they pass, but a metric that they record got worse


class RegressionState(StrEnum):
    OPEN = "open"
    FIXED = "fixed"  # its tests ran and passed
    CAPPED = "capped"  # they pass, but the cell no longer gets the release that broke them
    KNOWN = "known"  # they fail, and known_failures excuses them
    NO_LONGER_RUN = "no_longer_run"
    RETIRED = "retired"  # not followed: it is a pull request's, or another regression took over


# Later runs judge these again. The other states are final.
TRACKED = (RegressionState.OPEN, RegressionState.CAPPED, RegressionState.KNOWN, RegressionState.NO_LONGER_RUN)


class Fate(StrEnum):
    """What one result says of a test that used to fail."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN = "known"
    SKIPPED = "skipped"  # or marked xfail
    MISSING = "missing"  # deleted, renamed or deselected
    UNMEASURED = "unmeasured"  # it passed, but did not record the metric that had got worse
    UNDECIDED = "undecided"  # the suite may have stopped before it


class FixedBy(StrEnum):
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
    state: RegressionState
    job: int | None = None  # that shows it
    tests: dict[Fate, int] = {}  # how many of the regression's tests had each fate; empty if the cell left the matrix
    failing_revision: Revision | None = None  # the source with which they last failed
    revision: Revision | None = None
    changes: tuple[Change, ...] = ()  # to the lock, since they last failed
    fixed_by: FixedBy | None = None
    releases: dict[str, str] = {}  # that fixed it
    caps: tuple[Cap, ...] = ()
    trial: CapTrial | None = None

    @property
    def may_come_back(self) -> bool:
        """Whether the tests are still in the suite, so that removing a cap, an entry or a mark shows them again."""
        return self.state in (RegressionState.CAPPED, RegressionState.KNOWN) or Fate.SKIPPED in self.tests
