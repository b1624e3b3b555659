"""Decides which cells stand between a commit and a green check.

A pull request does not answer for a failure that its base has too. But a test that fails on both says nothing of the
pull request. Suppose that jax 0.6.0 breaks the import of the project, and the matrix has only the latest jax. Each pull
request would pass, whatever it did. So the cell gets a *retest*, which is the same cell on jax 0.5.3, and counts.
"""

from collections.abc import Sequence
from enum import Enum, auto

from jaxwatch_core.github.triage import Attribution, CheckedCell, compared_with_base, last_good_release
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.results import SuiteResult

_OF_THE_BASE = (Attribution.UPSTREAM, Attribution.BASE)


class Standing(Enum):
    """What one cell means for the check."""

    PASSES = auto()
    EXCUSED = auto()  # each of its failures is on the base too
    RUNNING = auto()
    AWAITS_BASE = auto()  # it has failed, and may yet be excused
    UNTESTED = auto()  # it would be excused, but no test of its suite has passed in any cell
    FAILS = auto()


def cells_that_count(cells: Sequence[CheckedCell]) -> list[CheckedCell]:
    """Returns the cells that can fail the check. A retest does only while its own cell counts, and has failed."""
    deciding = [checked for checked in cells if checked.counts_for_the_check and not checked.cell.may_fail]
    failed = {checked.key for checked in deciding if checked.result and checked.result.failing}
    return [checked for checked in deciding if not checked.retests or checked.retests in failed]


def standing_of(checked: CheckedCell, cells: Sequence[CheckedCell]) -> Standing:
    """Returns what a cell means for the check. `cells` are all those of its commit."""
    result = checked.result
    if result is None:
        return Standing.RUNNING
    if result.status.is_green:
        return Standing.PASSES
    attributions = {triaged.attribution for triaged in compared_with_base(checked)}
    if attributions == {Attribution.UNKNOWN} and checked.base is None and checked.base_is_running:
        return Standing.AWAITS_BASE
    if not attributions or not attributions.issubset(_OF_THE_BASE) or result.report.wrong_environment:
        return Standing.FAILS
    nowhere_passing = _failing_everywhere(checked, cells)
    has_a_new_test = any(checked.base and not checked.base.failure_of(failure.test) for failure in nowhere_passing)
    if has_a_new_test and any(other.retests == checked.key and other.result for other in cells):
        return Standing.FAILS  # the retest has not shown that the release is to blame
    if not any(_hides_tests(failure, result) for failure in nowhere_passing):
        return Standing.EXCUSED
    if checked.base_is_running:
        return Standing.AWAITS_BASE  # its search may name a release, and so give it a retest
    has_a_pass = any(other.report.has_passes or other.status.is_green for other in _results_alike(checked, cells))
    return Standing.EXCUSED if has_a_pass else Standing.UNTESTED


def _hides_tests(failure: Failure, result: SuiteResult) -> bool:
    """Whether a failure may have kept other tests from running, as that of an install, an import or a process does."""
    return "::" not in failure.test or result.status in (Status.CRASHED, Status.TIMED_OUT)


def _results_alike(checked: CheckedCell, cells: Sequence[CheckedCell]) -> list[SuiteResult]:
    """Returns the results of a cell's suite on its accelerator, its own among them."""
    alike = (checked.cell.project, checked.cell.suite, checked.cell.accelerator)
    return [
        other.result
        for other in cells
        if other.result and (other.cell.project, other.cell.suite, other.cell.accelerator) == alike
    ]


def _failing_everywhere(checked: CheckedCell, cells: Sequence[CheckedCell]) -> list[Failure]:
    """Returns a cell's failures whose tests pass in no other cell."""
    results = _results_alike(checked, cells)
    failing = checked.result.failing if checked.result else []
    return [failure for failure in failing if not any(result.passes(failure.test) for result in results)]


def cells_to_retest(cells: Sequence[CheckedCell]) -> list[tuple[CheckedCell, dict[str, str]]]:
    """Returns the cells that need a retest and have none, each with the releases that its retest must have."""
    deciding = cells_that_count(cells)
    if any(checked.result is None for checked in deciding):
        return []  # one of those may pass the tests
    served = {checked.retests for checked in cells}
    needed: dict[tuple[str, str, str], tuple[CheckedCell, dict[str, str]]] = {}
    for checked in deciding:
        if checked.retests or standing_of(checked, cells) is Standing.FAILS:
            continue
        if pins := _last_good_releases(checked, _failing_everywhere(checked, cells)):
            needed.setdefault((checked.cell.project, checked.cell.suite, checked.cell.accelerator), (checked, pins))
    return [(checked, pins) for checked, pins in needed.values() if checked.key not in served]


def _last_good_releases(checked: CheckedCell, failures: Sequence[Failure]) -> dict[str, str]:
    """Returns the last good release of each package that is to blame for these failures of a cell."""
    tests = {failure.test for failure in failures}
    blamed = (triaged.culprit for triaged in compared_with_base(checked) if triaged.failure.test in tests)
    releases = [
        (parse_version(release), culprit.package, release)
        for culprit in blamed
        if culprit and (release := last_good_release(culprit))
    ]
    return {package: written for _, package, written in sorted(releases, reverse=True)}  # the oldest of each wins
