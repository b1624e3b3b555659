"""What a later result says of tests that used to fail."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from jaxwatch_core.model.results import INSTALL, SUITE, Outcome, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.states import Fate

_FATES = {
    Outcome.PASSED: Fate.PASSED,
    Outcome.FLAKY: Fate.PASSED,
    Outcome.FAILED: Fate.FAILED,
    Outcome.KNOWN: Fate.KNOWN,
    Outcome.SKIPPED: Fate.SKIPPED,
}


class Fates:
    """Reads the fate of tests from one result.

    `harmless` holds failures that are known not to stop the suite, since the tests have run in spite of them.
    """

    def __init__(self, result: SuiteResult, harmless: Collection[str] = ()) -> None:
        self._result = result
        self._harmless = harmless

    def count(self, tests: Iterable[str]) -> Counter[Fate]:
        fates = {test: self.of(test) for test in tests}
        for stand_in in (SUITE, INSTALL):
            if fates.get(stand_in) is Fate.PASSED and len(fates) > 1:
                del fates[stand_in]  # the tests that it stood for are counted
        return Counter(fates.values())

    def of(self, test: str) -> Fate:
        result, outcomes = self._result, self._result.report.outcomes
        if result.report.wrong_environment or not (result.status.is_green or result.status.is_red):
            return Fate.UNDECIDED
        if test in (SUITE, INSTALL):
            return Fate.PASSED if result.passes(test) else Fate.UNDECIDED
        if test in outcomes:
            return _FATES[outcomes[test]]
        for container in containers(test):
            # A whole file may be skipped, or its import may be a known failure.
            if outcomes.get(container) in (Outcome.SKIPPED, Outcome.KNOWN):
                return _FATES[outcomes[container]]
        if result.failure_of(test):
            return Fate.FAILED
        if inside := self._outcomes_inside.get(test):
            return _fate_of_a_file(inside)
        return Fate.MISSING if self._ran_to_the_end else Fate.UNDECIDED

    @cached_property
    def _outcomes_inside(self) -> dict[str, set[Outcome]]:
        inside: dict[str, set[Outcome]] = {}
        for test, outcome in self._result.report.outcomes.items():
            for container in containers(test):
                inside.setdefault(container, set()).add(outcome)
        return inside

    @cached_property
    def _ran_to_the_end(self) -> bool:
        """Under `pytest -x` or `set -e`, any failure can keep the tests after it from running."""
        if self._result.status.is_green:
            return True
        failing = self._result.failing
        return self._result.status is Status.FAILED and all(failure.test in self._harmless for failure in failing)


def _fate_of_a_file(outcomes: set[Outcome]) -> Fate:
    """For a file or class whose import once failed. It passes only through a test that passed."""
    if any(outcome.is_pass for outcome in outcomes):
        return Fate.PASSED
    return _FATES[max(outcomes, key=list(Outcome).index)]


def blocked_tests(failures: Collection[str], good: SuiteResult, bad: SuiteResult) -> list[str]:
    """The tests that pass in `good`, and that a failed import, suite or install kept from running in `bad`."""
    blockers = set(failures)
    blocks_all = not blockers.isdisjoint((SUITE, INSTALL))
    return [
        test
        for test, outcome in good.report.outcomes.items()
        if outcome.is_pass and test not in bad.report.outcomes
        if blocks_all or not blockers.isdisjoint(containers(test))
    ]
