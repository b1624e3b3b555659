"""Reads what a later result says of tests that used to fail."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from jaxwatch_core.model.results import INSTALL, SUITE, Outcome, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.states import LaterOutcome

_LATER_OUTCOMES = {
    Outcome.PASSED: LaterOutcome.PASSED,
    Outcome.FLAKY: LaterOutcome.PASSED,
    Outcome.FAILED: LaterOutcome.FAILED,
    Outcome.KNOWN: LaterOutcome.KNOWN,
    Outcome.SKIPPED: LaterOutcome.SKIPPED,
}


class LaterOutcomeReader:
    """Says what became of any test in one result, even of a test that the result does not list.

    `harmless` holds failures that are known not to stop the suite, since the tests have run in spite of them.
    """

    def __init__(self, result: SuiteResult, harmless: Collection[str] = ()) -> None:
        self._result = result
        self._harmless = harmless

    def count(self, tests: Iterable[str]) -> Counter[LaterOutcome]:
        """Counts how many of the tests had each outcome."""
        outcomes = {test: self.of(test) for test in tests}
        for stand_in in (SUITE, INSTALL):
            if outcomes.get(stand_in) is LaterOutcome.PASSED and len(outcomes) > 1:
                del outcomes[stand_in]  # the tests that it stood for are counted
        return Counter(outcomes.values())

    def of(self, test: str) -> LaterOutcome:
        """Returns what became of a test, a class, a file, or the stand-in for the whole suite or its install."""
        result, outcomes = self._result, self._result.report.outcomes
        if result.report.wrong_environment or not (result.status.is_green or result.status.is_red):
            return LaterOutcome.UNDECIDED
        if test in (SUITE, INSTALL):
            return LaterOutcome.PASSED if result.passes(test) else LaterOutcome.UNDECIDED
        if test in outcomes:
            return _LATER_OUTCOMES[outcomes[test]]
        for container in containers(test):
            # A whole file may be skipped, or its import may be a known failure.
            if outcomes.get(container) in (Outcome.SKIPPED, Outcome.KNOWN):
                return _LATER_OUTCOMES[outcomes[container]]
        if result.failure_of(test):
            return LaterOutcome.FAILED
        if inside := self._outcomes_by_container.get(test):
            return _outcome_of_a_container(inside)
        return LaterOutcome.MISSING if self._ran_to_the_end else LaterOutcome.UNDECIDED

    @cached_property
    def _outcomes_by_container(self) -> dict[str, set[Outcome]]:
        by_container: dict[str, set[Outcome]] = {}
        for test, outcome in self._result.report.outcomes.items():
            for container in containers(test):
                by_container.setdefault(container, set()).add(outcome)
        return by_container

    @cached_property
    def _ran_to_the_end(self) -> bool:
        """Whether every test had its turn. Under `pytest -x` or `set -e`, any failure can stop the rest."""
        if self._result.status.is_green:
            return True
        failing = self._result.failing
        return self._result.status is Status.FAILED and all(failure.test in self._harmless for failure in failing)


def _outcome_of_a_container(outcomes: set[Outcome]) -> LaterOutcome:
    """Judges a file or class whose import once failed: it passes if one of its tests did, or else takes the worst."""
    if any(outcome.is_pass for outcome in outcomes):
        return LaterOutcome.PASSED
    return _LATER_OUTCOMES[max(outcomes, key=list(Outcome).index)]


def blocked_tests(failures: Collection[str], good: SuiteResult, bad: SuiteResult) -> list[str]:
    """Returns the tests that pass in `good`, and that a failed import, suite or install kept from running in `bad`."""
    blockers = set(failures)
    outcomes = good.report.outcomes
    not_run = [test for test, outcome in outcomes.items() if outcome.is_pass and test not in bad.report.outcomes]
    if SUITE in blockers or INSTALL in blockers:
        return not_run
    return [test for test in not_run if not blockers.isdisjoint(containers(test))]
