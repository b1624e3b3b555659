"""Sorts a pull request's failures by whose they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from jaxwatch_core.results import SUITE, Failure, Outcome, Status, containers
from jaxwatch_core.search.question import Culprit
from jaxwatch_core.tasks import Result
from jaxwatch_core.views import PlannedCell


class Fault(Enum):
    PULL_REQUEST = auto()
    UPSTREAM = auto()
    BASE = auto()
    DIFFERENT = auto()  # it fails on the base too, but in another way
    FLAKY = auto()
    UNKNOWN = auto()  # the base has not run, or could not


@dataclass(frozen=True)
class Checked:
    """The latest word on one cell at one commit."""

    key: str
    id: int
    run: int
    cell: PlannedCell
    result: Result | None  # None while it runs
    counts_for_the_check: bool
    base: Result | None = None
    base_is_running: bool = False
    culprits: Sequence[Culprit] = ()  # of its own failures, or the base's
    earlier: Sequence[Result | None] = ()  # at the same commit
    notes: Sequence[str] = ()  # from searches that found no culprit


@dataclass(frozen=True)
class Sorted:
    fault: Fault
    failure: Failure
    checked: Checked
    culprit: Culprit | None = None


@dataclass
class Triage:
    failures: list[Sorted] = field(default_factory=list)
    fixes: list[tuple[str, Checked]] = field(default_factory=list)


def _explains(culprit: Culprit, test: str) -> bool:
    return culprit.kind == "package" and (
        test == SUITE or any(test in (one, *containers(one)) for one in culprit.tests)
    )


def _sort(failure: Failure, checked: Checked) -> Sorted:
    base = checked.base
    if base is None or not (base.status.is_green or base.failing) or base.report.wrong_environment:
        return Sorted(Fault.UNKNOWN, failure, checked)
    # A file that fails to import is compared with that file, and not with whatever else fails on the base.
    on_base = (
        base.failure_of(failure.test)
        if failure.test != SUITE
        else next((one for one in base.failing if one.test == SUITE), None)
    )
    if on_base and on_base.symptom != failure.symptom:
        return Sorted(Fault.DIFFERENT, failure, checked)
    if on_base:
        culprit = next((one for one in checked.culprits if _explains(one, failure.test)), None)
        return Sorted(Fault.UPSTREAM if culprit else Fault.BASE, failure, checked, culprit)
    if base.report.outcomes.get(failure.test) is Outcome.FLAKY:
        return Sorted(Fault.FLAKY, failure, checked)
    never_got_there = not base.passes(failure.test) and base.status in (
        Status.CRASHED,
        Status.TIMED_OUT,
        Status.UNINSTALLABLE,
    )
    return Sorted(Fault.UNKNOWN if never_got_there else Fault.PULL_REQUEST, failure, checked)


def triage(cells: Sequence[Checked]) -> Triage:
    found = Triage()
    for checked in cells:
        if (result := checked.result) is None:
            continue
        found.failures += [_sort(failure, checked) for failure in result.failing]
        recovered = {
            one.test: one
            for one in result.report.failures
            if result.status is Status.FLAKY or result.report.outcomes.get(one.test) is Outcome.FLAKY
        }
        found.failures += [
            Sorted(Fault.FLAKY, one, checked)
            for one in recovered.values()
            if result.report.outcomes.get(one.test) is not Outcome.KNOWN
        ]
        retried = {
            one.test: one for before in checked.earlier if before for one in before.failing if result.passes(one.test)
        }
        found.failures += [Sorted(Fault.FLAKY, one, checked) for one in retried.values()]
        found.fixes += [
            (one.test, checked) for one in (checked.base.failing if checked.base else ()) if result.passes(one.test)
        ]
    return found
