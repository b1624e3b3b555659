"""Decides what is to blame for each of a pull request's failures, by comparing it with the base."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.broken_bounds import bounds_broken
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, difference
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.results import SUITE, Failure, Outcome, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.caps import caps_in
from jaxwatch_core.regressions.endings import culprit_tests_inside, state_for
from jaxwatch_core.regressions.later_outcomes import LaterOutcomeReader
from jaxwatch_core.regressions.states import Cap, LaterOutcome, RegressionState


class Attribution(Enum):
    """What a failure is put down to. Reports list failures in this order."""

    PULL_REQUEST = auto()
    UNAVOIDABLE = auto()  # a release broke it, and the pull request's bounds rule out the last good one
    UPSTREAM = auto()  # it fails on the base too, and a search found the release that broke it
    BASE = auto()  # it fails on the base too, with no known culprit
    DIFFERENT = auto()  # it fails on the base too, but in another way
    FLAKY = auto()
    OTHER_PACKAGES = auto()  # it failed at this commit, and passed when it was run again on another lock
    UNKNOWN = auto()  # the base has not run, or could not


@dataclass(frozen=True)
class CellLinks:
    """Where a reader finds more about a cell's failures."""

    log: str | None = None
    file: Callable[[str], str | None] = lambda path: None  # gives the page of one of the project's files
    issues: Mapping[str, int] = field(default_factory=dict)  # the number of each cause's issue, as for "jax 0.6.0"
    reproduction: Callable[[str], Reproduction | None] = lambda test: None


@dataclass(frozen=True)
class CheckedCell:
    """One cell at one commit: its latest result there, and what that result can be compared with."""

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
    is_seeking_remedy: bool = False  # for one of its culprits
    is_new: bool = False  # the base's matrix lacks it, so each of its failures is the pull request's
    retests: str = ""  # the key of a cell whose tests an upstream release keeps from passing
    links: CellLinks = CellLinks()


@dataclass(frozen=True)
class TriagedFailure:
    """A failure in one cell, with what is to blame for it."""

    attribution: Attribution
    failure: Failure
    checked: CheckedCell
    culprit: Culprit | None = None
    changes: tuple[Change, ...] = ()  # from the lock on which it failed to the one on which it passed


@dataclass(frozen=True)
class GoneFailure:
    """A failure of the base that the pull request does not have. `state` says whether the test was really fixed."""

    test: str
    state: RegressionState
    caps: tuple[Cap, ...]


@dataclass
class Triage:
    """How a pull request's failures compare with those of its base."""

    failures: list[TriagedFailure] = field(default_factory=list)
    gone: list[GoneFailure] = field(default_factory=list)

    @property
    def fixes(self) -> list[str]:
        """The tests that the pull request fixes."""
        return [gone.test for gone in self.gone if gone.state is RegressionState.FIXED]


def triage(cells: Sequence[CheckedCell]) -> Triage:
    """Compares each finished cell with its base, and with its earlier results at the same commit."""
    triaged = Triage()
    for checked in cells:
        result = checked.result
        if result is None:
            continue
        triaged.failures += compared_with_base(checked)
        triaged.failures += _passed_on_a_retry(checked, result)
        triaged.failures += _passed_in_a_later_run(checked, result)
        triaged.gone += _gone_from_the_base(checked, result)
    return triaged


def compared_with_base(checked: CheckedCell) -> list[TriagedFailure]:
    """Returns each failure that a cell has now, with what is to blame for it."""
    return [_compare_with_base(failure, checked) for failure in (checked.result.failing if checked.result else ())]


def _compare_with_base(failure: Failure, checked: CheckedCell) -> TriagedFailure:
    """Decides whose a failure is, from how the same test did on the pull request's base."""
    base = checked.base
    if checked.is_new:
        return TriagedFailure(Attribution.PULL_REQUEST, failure, checked)
    if base is None or not (base.status.is_green or base.failing) or base.report.wrong_environment:
        return TriagedFailure(Attribution.UNKNOWN, failure, checked)
    on_base = _failure_on_base(base, failure.test)
    if on_base and on_base.signature != failure.signature:
        return TriagedFailure(Attribution.DIFFERENT, failure, checked)
    culprit = _culprit_of(failure.test, checked) if on_base else _culprit_of_a_new_test(failure, checked, base)
    if culprit:
        is_unavoidable = _rules_out(checked.result, culprit) and not _rules_out(base, culprit)
        attribution = Attribution.UNAVOIDABLE if is_unavoidable else Attribution.UPSTREAM
        return TriagedFailure(attribution, failure, checked, culprit)
    if on_base:
        return TriagedFailure(Attribution.BASE, failure, checked)
    if _flaked_in_the_same_way(base, failure):
        return TriagedFailure(Attribution.FLAKY, failure, checked)
    base_stopped_early = base.status in (Status.CRASHED, Status.TIMED_OUT, Status.UNINSTALLABLE)
    if base_stopped_early and not base.passes(failure.test):
        return TriagedFailure(Attribution.UNKNOWN, failure, checked)
    return TriagedFailure(Attribution.PULL_REQUEST, failure, checked)


def _failure_on_base(base: SuiteResult, test: str) -> Failure | None:
    if test == SUITE:
        # A failure outside any test is compared with its like, and not with whatever else fails on the base.
        return next((failure for failure in base.failing if failure.test == SUITE), None)
    return base.failure_of(test)


def _culprit_of(test: str, checked: CheckedCell) -> Culprit | None:
    return next((culprit for culprit in checked.culprits if _explains(culprit, test)), None)


def _culprit_of_a_new_test(failure: Failure, checked: CheckedCell, base: SuiteResult) -> Culprit | None:
    """Returns the release that breaks other tests in the very same way, if the base lacks this test.

    That is only a suspicion until the test has passed in another cell, so the release must allow a retest.
    """
    alike = [other.test for other in base.failing if other.signature == failure.signature]
    if not alike or checked.retests or base.passes(failure.test) or base.report.skips(failure.test):
        return None
    culprits = (_culprit_of(test, checked) for test in alike)
    return next((culprit for culprit in culprits if culprit and last_good_release(culprit)), None)


def last_good_release(culprit: Culprit) -> str | None:
    """Returns the release to pin in order to avoid a culprit. A Python or a package's removal has none."""
    return culprit.last_good if culprit.last_good and version_of(culprit.last_good) and not culprit.is_python else None


def _rules_out(result: SuiteResult | None, culprit: Culprit) -> bool:
    """Whether the project's own bounds, as a result had them, keep its users from a culprit's last good release."""
    release = last_good_release(culprit)
    return bool(
        result and result.lock and release and bounds_broken(result.lock.own_bounds, {culprit.package: release})
    )


def _explains(culprit: Culprit, test: str) -> bool:
    """Whether an upstream culprit broke this test, or a test inside this file or class."""
    if culprit.kind != "package":
        return False
    return test == SUITE or any(test in (broken, *containers(broken)) for broken in culprit.tests)


def _flaked_in_the_same_way(base: SuiteResult, failure: Failure) -> bool:
    if base.report.outcomes.get(failure.test) is not Outcome.FLAKY:
        return False
    return any(flake.test == failure.test and flake.symptom == failure.symptom for flake in base.report.failures)


def _passed_on_a_retry(checked: CheckedCell, result: SuiteResult) -> list[TriagedFailure]:
    last_failures: dict[str, Failure] = {}
    for failure in result.report.failures:
        outcome = result.report.outcomes.get(failure.test)
        if outcome is Outcome.FLAKY or (result.status is Status.FLAKY and outcome is not Outcome.KNOWN):
            last_failures[failure.test] = failure
    return [TriagedFailure(Attribution.FLAKY, failure, checked) for failure in last_failures.values()]


def _passed_in_a_later_run(checked: CheckedCell, result: SuiteResult) -> list[TriagedFailure]:
    """Finds the tests that failed in an earlier run at this commit, and pass in `result`.

    Such a test is flaky only if it failed and passed on the same lock, and each run resolves a lock of its own.
    """
    later_outcomes = LaterOutcomeReader(result)
    by_test: dict[str, TriagedFailure] = {}
    for earlier in filter(None, checked.earlier):
        if not (earlier.lock and result.lock) or earlier.report.wrong_environment:
            continue
        is_same_lock = earlier.lock.identity == result.lock.identity
        changes = difference(earlier.lock.labels, result.lock.labels)
        for failure in earlier.failing:
            if later_outcomes.of(failure.test) is not LaterOutcome.PASSED:
                continue
            if is_same_lock:
                by_test[failure.test] = TriagedFailure(Attribution.FLAKY, failure, checked)
            elif failure.test not in by_test:
                by_test[failure.test] = TriagedFailure(Attribution.OTHER_PACKAGES, failure, checked, changes=changes)
    return list(by_test.values())


def _gone_from_the_base(checked: CheckedCell, result: SuiteResult) -> Iterator[GoneFailure]:
    """Judges each failure of the base by the rules that end a regression, so that a cap or a skip is no fix."""
    base = checked.base
    if base is None or not base.failing or base.report.wrong_environment:
        return
    labels = result.lock.labels if result.lock else {}
    changes = difference(labels, base.lock.labels if base.lock else {})
    later_outcomes = LaterOutcomeReader(result, harmless={failure.test for failure in base.failing})
    ids_by_culprit = [
        (culprit, {SUITE, *culprit.tests}.union(*map(containers, culprit.tests)))
        for culprit in checked.culprits
        if culprit.kind == "package"
    ]
    for failure in base.failing:
        culprits = [culprit for culprit, ids in ids_by_culprit if failure.test in ids]
        is_one_test = "::" in failure.test
        tests_inside = [] if is_one_test else culprit_tests_inside(culprits, {failure.test})
        caps = caps_in(labels, culprits, changes)
        state = state_for(later_outcomes.count(tests_inside or [failure.test]), is_capped=bool(caps))
        if state is not RegressionState.OPEN:
            yield GoneFailure(failure.test, state, caps if state is RegressionState.CAPPED else ())
