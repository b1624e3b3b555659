"""The rules for partial runs: which tests `--failed` runs again, and what it means to select none."""

from collections.abc import Iterable
from dataclasses import dataclass

from jaxwatch_core.model.results import NO_PASSES, SUITE, Report, Status
from jaxwatch_core.model.test_ids import containers, file_of
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuitePart


@dataclass(frozen=True)
class LastFailed:
    """What has failed in a cell, and has not passed since. It is false if nothing has."""

    tests: frozenset[str] = frozenset()  # tests, and files or classes that could not be collected
    is_whole_suite: bool = False  # the failure was no test's own, or it kept other tests from running

    def __bool__(self) -> bool:
        return self.is_whole_suite or bool(self.tests)


_WHOLE_SUITE = LastFailed(is_whole_suite=True)


def last_failed(results: Iterable[tuple[SuitePart | None, SuiteResult]]) -> LastFailed:
    """Adds up a cell's results, oldest first. Each comes with the part of the suite that it ran, or None for all."""
    failed = LastFailed()
    for part, result in results:
        if part is None or part == SuitePart():
            failed = _after_whole_suite(result)
        elif not failed.is_whole_suite:
            failed = _after_part(failed, part, result)
    return failed


def _after_whole_suite(result: SuiteResult) -> LastFailed:
    if result.status.is_green:
        return LastFailed()
    tests = frozenset(failure.test for failure in result.failing)
    if result.status is Status.FAILED and tests and SUITE not in tests:
        return LastFailed(tests)
    return _WHOLE_SUITE


def _after_part(before: LastFailed, part: SuitePart, result: SuiteResult) -> LastFailed:
    """Keeps every earlier failure that the result says nothing about, and adds the result's own."""
    report = result.report
    has_all_failed_tests = not part.arguments
    if has_all_failed_tests and result.status.is_green:
        return LastFailed()  # whichever of them did not run no longer exists
    if has_all_failed_tests and report.selected_nothing:
        return _WHOLE_SUITE  # they are all gone, and may have moved anywhere
    if not (result.status.is_green or result.status.is_red) or report.wrong_environment:
        return before
    settled = set(report.outcomes)
    if has_all_failed_tests and result.status is Status.FAILED:
        settled.update(*map(containers, report.outcomes))  # a file that imports again gives way to its tests
        settled |= _replaced(before.tests, report)
    tests = (before.tests - settled) | {failure.test for failure in result.failing if failure.test != SUITE}
    if before and not tests and result.status.is_red:
        return _WHOLE_SUITE  # only a pass may clear a cell's last failure
    return LastFailed(frozenset(tests))


def _replaced(asked: frozenset[str], report: Report) -> set[str]:
    """Returns those of the tests that were asked for whose whole file or suite ran, as it does once one is gone."""
    unasked = [test for test in report.outcomes if "::" in test and asked.isdisjoint([test, *containers(test)])]
    whole_files = set(map(file_of, unasked))
    ran_whole_suite = not whole_files.issubset(map(file_of, asked))
    return {test for test in asked if ran_whole_suite or file_of(test) in whole_files}


def shards_for(part: SuitePart, shards: int) -> int:
    """Returns how many of a suite's shards a part of it needs: no more than it has tests."""
    is_counted = part.tests and all("::" in test for test in part.tests)
    return min(shards, len(part.tests)) if is_counted else shards


def judge_empty_part(result: SuiteResult) -> SuiteResult | None:
    """Returns the result for a partial run's cell in which no test was selected, or None if any was.

    Such a cell has not passed. Nor has it failed, since the tests that were asked for may be another suite's.
    """
    lacks_only_passes = [failure.kind for failure in result.failing] == [NO_PASSES]
    if not lacks_only_passes or any("::" in test for test in result.report.outcomes):
        return None
    return nothing_selected("No test of this suite was selected.").but(lock=result.lock, installed=result.installed)


def nothing_selected(reason: str) -> SuiteResult:
    """Returns the result of a suite that has none of the tests that were asked for."""
    return SuiteResult(status=Status.UNAVAILABLE, reason=reason, report=Report(selected_nothing=True))
