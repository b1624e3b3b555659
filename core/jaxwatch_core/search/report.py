"""What a search answers: its verdict, its culprits and the probes behind them."""

from enum import StrEnum

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit


class TriedCandidate(Model):
    """A candidate of a bisection that has run or proved untestable, with the count of its passes and failures."""

    position: int
    label: str
    passes: int = 0
    fails: int = 0


class BisectionTrace(Model):
    """The record of one bisection, which a search's page draws. Position 0 is the good end, and the last the bad."""

    title: str
    length: int
    marks: tuple[TriedCandidate, ...]
    boundary: tuple[int, int] | None = None  # the last good position and the first bad one, once they are proved


class ProbeSummary(Model):
    """One probe, as a row of the table that people see."""

    job: int
    label: str
    status: str
    passed: int
    failed: int
    error: str = ""


class SearchVerdict(StrEnum):
    """How a search ended."""

    FOUND = "found"
    FLAKY = "flaky"
    NOT_REPRODUCED = "not_reproduced"
    INCONCLUSIVE = "inconclusive"
    SURVEYED = "surveyed"  # a search for bounds has finished


class SearchReport(Model):
    """What a search has found so far. The search is over once it has a verdict."""

    verdict: SearchVerdict | None = None
    stage: str = ""  # what it is doing, in words for people
    bisecting: str = ""  # the title of the bisection that it is in, if any
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[str, ...] = ()  # on the failures that got no culprit
    environments: int = 0
    executions: int = 0  # the number of probes
    probes: tuple[ProbeSummary, ...] = ()
    walks: tuple[BisectionTrace, ...] = ()
    worth_repeating: bool = False  # cut short by something that may be different next time

    def ended(self, verdict: SearchVerdict) -> "SearchReport":
        """Returns this report as that of a search that is over."""
        return self.but(verdict=verdict, stage="", bisecting="")
