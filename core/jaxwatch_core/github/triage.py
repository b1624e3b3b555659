"""Sorts a pull request's failures by whose they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, difference
from jaxwatch_core.model.results import SUITE, Failure, Outcome, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.caps import caps_in
from jaxwatch_core.regressions.endings import blamed_inside, state_for
from jaxwatch_core.regressions.fates import Fates
from jaxwatch_core.regressions.states import Cap, Fate, RegressionState


class Fault(Enum):
    PULL_REQUEST = auto()
    UPSTREAM = auto()
    BASE = auto()
    DIFFERENT = auto()  # it fails on the base too, but in another way
    FLAKY = auto()
    OTHER_PACKAGES = auto()  # it failed at this commit, and passed when it was run again on another lock
    UNKNOWN = auto()  # the base has not run, or could not


@dataclass(frozen=True)
class Checked:
    """The latest word on one cell at one commit."""

    key: str
    id: int
    run: int
    cell: PlannedCell
    result: SuiteResult | None  # None while it runs
    counts_for_the_check: bool
    base: SuiteResult | None = None
    base_is_running: bool = False
    culprits: Sequence[Culprit] = ()  # of its own failures, or the base's
    earlier: Sequence[SuiteResult | None] = ()  # at the same commit; None if unfinished, or configured differently
    notes: Sequence[str] = ()  # from searches that found no culprit


@dataclass(frozen=True)
class Sorted:
    fault: Fault
    failure: Failure
    checked: Checked
    culprit: Culprit | None = None
    changes: tuple[Change, ...] = ()  # from the lock on which it failed to the one on which it passed


@dataclass(frozen=True)
class Gone:
    """A failure of the base that the pull request does not have."""

    test: str
    state: RegressionState
    caps: tuple[Cap, ...]


@dataclass
class Triage:
    failures: list[Sorted] = field(default_factory=list)
    gone: list[Gone] = field(default_factory=list)

    @property
    def fixes(self) -> list[str]:
        return [gone.test for gone in self.gone if gone.state is RegressionState.FIXED]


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
    if base.report.outcomes.get(failure.test) is Outcome.FLAKY and any(
        (flake.test, flake.symptom) == (failure.test, failure.symptom) for flake in base.report.failures
    ):
        return Sorted(Fault.FLAKY, failure, checked)
    never_got_there = not base.passes(failure.test) and base.status in (
        Status.CRASHED,
        Status.TIMED_OUT,
        Status.UNINSTALLABLE,
    )
    return Sorted(Fault.UNKNOWN if never_got_there else Fault.PULL_REQUEST, failure, checked)


def _passed_when_run_again(checked: Checked, result: SuiteResult) -> list[Sorted]:
    """A test is flaky only if it failed and passed on one lock. Each run resolves its own."""
    fates, found = Fates(result), dict[str, Sorted]()
    for before in filter(None, checked.earlier):
        if not (before.lock and result.lock) or before.report.wrong_environment:
            continue
        is_same_lock = before.lock.identity == result.lock.identity
        changes = difference(before.lock.labels, result.lock.labels)
        for failure in before.failing:
            if fates.of(failure.test) is not Fate.PASSED:
                continue
            if is_same_lock:
                found[failure.test] = Sorted(Fault.FLAKY, failure, checked)
            else:
                found.setdefault(failure.test, Sorted(Fault.OTHER_PACKAGES, failure, checked, changes=changes))
    return list(found.values())


def _gone_from_the_base(checked: Checked, result: SuiteResult) -> Iterator[Gone]:
    base = checked.base
    if base is None or not base.failing or base.report.wrong_environment:
        return
    labels = result.lock.labels if result.lock else {}
    changes = difference(labels, base.lock.labels if base.lock else {})
    fates = Fates(result, harmless={failure.test for failure in base.failing})
    blamed = [
        (culprit, {SUITE, *culprit.tests}.union(*map(containers, culprit.tests)))
        for culprit in checked.culprits
        if culprit.kind == "package"
    ]
    for failure in base.failing:
        culprits = [culprit for culprit, tests in blamed if failure.test in tests]
        inside = [] if "::" in failure.test else blamed_inside(culprits, {failure.test})
        caps = caps_in(labels, culprits, changes)
        state = state_for(fates.count(inside or [failure.test]), is_capped=bool(caps))
        if state is not RegressionState.OPEN:
            yield Gone(failure.test, state, caps if state is RegressionState.CAPPED else ())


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
        found.failures += _passed_when_run_again(checked, result)
        found.gone += _gone_from_the_base(checked, result)
    return found
