"""What a search answers: its verdict, its culprits and the probes behind them."""

from datetime import datetime
from enum import StrEnum

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.environment_file import FileFormat
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.text import count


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

    @property
    def narrowed_to(self) -> tuple[int, int]:
        """The positions of the first failure so far, and of the last pass before it, in their order."""
        first_bad = min((tried.position for tried in self.marks if tried.fails), default=self.length - 1)
        passes = [tried.position for tried in self.marks if tried.passes and tried.position < first_bad]
        return max(passes, default=0), first_bad


class ProbeSummary(Model):
    """One probe, as a row of the table that people see."""

    job: int
    label: str
    status: str
    passed: int
    failed: int
    error: str = ""


class FileSummary(Model):
    """What became of each package of one end's file."""

    end: str  # good, bad or fixed
    name: str
    format: FileFormat
    python: str = ""  # on which it ran
    date: datetime  # of the packages that it does not list
    installed: dict[str, str]  # the version that was tested, of each listed package that was
    left_out: tuple[str, ...]  # listed, and not needed
    set_aside: dict[str, str]  # the reason, for each that could not be installed here
    added: dict[str, str]  # needed, and not listed
    notes: tuple[str, ...]  # all that a person should know of the above

    @property
    def headline(self) -> str:
        listed = len(self.installed) + len(self.left_out) + len(self.set_aside)
        installed = f"{len(self.installed)} of {count(listed, 'package')} installed"
        return f"{self.name} ({self.format}): {installed}" + (f", on Python {self.python}" if self.python else "")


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
    ends: Proof | None = None  # a job at each end, whose locks a remedy is proved on
    environments: int = 0
    executions: int = 0  # the number of probes
    probes: tuple[ProbeSummary, ...] = ()
    walks: tuple[BisectionTrace, ...] = ()
    announcements: tuple[str, ...] = ()  # for people who wait: what it will cost, and each answer as it comes
    so_far: tuple[str, ...] = ()  # if it was stopped: how far it had got
    worth_repeating: bool = False  # cut short by something that may be different next time
    # If an end is an environment file:
    files: tuple[FileSummary, ...] = ()
    ends_without_files: dict[str, str] = {}  # what the other end, "good" or "bad", stood for
    file_notes: tuple[str, ...] = ()  # on how much of the files was tried
    differences: tuple[Change, ...] = ()  # between the good and the bad end, as they were installed

    @property
    def current_bisection(self) -> BisectionTrace | None:
        return next((trace for trace in reversed(self.walks) if trace.title == self.bisecting), None)

    def describe_range(self) -> str:
        """Says where the current bisection has got to, such as "between jax 0.4.31 and jax 0.4.35", if it is in one."""
        if (trace := self.current_bisection) is None:
            return ""
        labels = {tried.position: tried.label for tried in trace.marks}
        good, bad = trace.narrowed_to
        return f"between {labels.get(good, 'the good end')} and {labels.get(bad, 'the bad end')}"

    def stopped(self, reason: str) -> "SearchReport":
        """Returns this report as that of a search that was ended from outside. It keeps any culprits."""
        so_far = [f"The search had got as far as: {self.stage}."] if self.stage else []
        if narrowed := self.describe_range():
            so_far.append(f"Its probes put the change {narrowed}, which is not yet proved.")
        verdict = SearchVerdict.FOUND if self.culprits else SearchVerdict.INCONCLUSIVE
        return self.ended(verdict).but(notes=(*self.notes, reason), so_far=tuple(so_far), worth_repeating=True)

    def ended(self, verdict: SearchVerdict) -> "SearchReport":
        """Returns this report as that of a search that is over."""
        return self.but(verdict=verdict, stage="", bisecting="")
