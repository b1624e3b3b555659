"""What a search answers: its verdict, its culprits and the probes behind them."""

from enum import StrEnum

from jaxwatch_core.advice.probe_results import AdviceProbeResults
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit


class TriedCandidate(Model):
    """A candidate that was tried."""

    position: int
    label: str
    passes: int = 0
    fails: int = 0


class BisectionTrace(Model):
    """One line of candidates, from good at position 0 to bad at the last."""

    title: str
    length: int
    marks: tuple[TriedCandidate, ...]
    boundary: tuple[int, int] | None = None


class ProbeSummary(Model):
    job: int
    label: str
    status: str
    passed: int
    failed: int
    error: str = ""


class SearchVerdict(StrEnum):
    FOUND = "found"
    FLAKY = "flaky"
    NOT_REPRODUCED = "not_reproduced"
    INCONCLUSIVE = "inconclusive"
    SURVEYED = "surveyed"  # an inquiry's


class SearchReport(Model):
    """Where a search stands. It is over once it has a verdict."""

    verdict: SearchVerdict | None = None
    stage: str = ""
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[str, ...] = ()  # on the failures that got no culprit
    environments: int = 0
    executions: int = 0
    probes: tuple[ProbeSummary, ...] = ()
    walks: tuple[BisectionTrace, ...] = ()
    worth_repeating: bool = False  # cut short by something that may be different next time
    learned: AdviceProbeResults | None = None
