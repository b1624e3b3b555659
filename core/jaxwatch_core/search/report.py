"""What a search answers: its verdict, its culprits and the probes behind them."""

from enum import StrEnum

from jaxwatch_core.advice.probe_results import Learned
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit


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
