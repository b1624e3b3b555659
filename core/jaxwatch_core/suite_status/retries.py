"""Decides when failing tests run again, and adds up a job's attempts and a cell's shards."""

from collections.abc import Sequence

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import NO_PASSES, SUITE, Outcome, Report, Status, worst
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.suite_status.judge import failure_summary, no_passes

_WORTH_NARROWING_SECONDS = 10
_WORST_FIRST = (
    *(Status.CRASHED, Status.TIMED_OUT, Status.FAILED, Status.UNINSTALLABLE, Status.NEEDS_SETUP),
    *(Status.ERROR, Status.UNAVAILABLE, Status.CANCELLED, Status.FLAKY, Status.PASSED),
)

Try = tuple[TestSelection, SuiteResult]


def _only_lacks_passes(result: SuiteResult) -> bool:
    return [failure.kind for failure in result.failing] == [NO_PASSES]


def next_try(tries: Sequence[Try]) -> TestSelection | None:
    """Returns the tests to run after these attempts, or None if the job is done.

    A red suite runs once more: only its failing tests if that saves time, and otherwise whole. Tests that pass alone
    may have been broken by the tests before them, so only a whole run can then clear them.
    """
    selection, last = tries[-1]
    if len(tries) > 1:
        return TestSelection() if selection.breadth is not SelectionScope.SUITE and not last.status.is_red else None
    if not last.status.is_red or last.report.wrong_environment or _only_lacks_passes(last):
        return None
    failing = last.failing
    saved = last.report.seconds - sum(failure.seconds for failure in failing)
    can_be_selected = last.status is Status.FAILED and all(failure.test != SUITE for failure in failing)
    if can_be_selected and saved > _WORTH_NARROWING_SECONDS:
        return TestSelection(tests=tuple(failure.test for failure in failing), breadth=SelectionScope.TESTS)
    return TestSelection()


def merge_attempts(tries: Sequence[Try]) -> SuiteResult:
    """Returns a job's result, from all its attempts. The job is flaky if a whole retry passed all that had failed."""
    first = tries[0][1]
    selection, last = tries[-1]
    was_retried_whole = len(tries) > 1 and selection.breadth is SelectionScope.SUITE
    if not was_retried_whole or not (last.status.is_green or last.status.is_red):
        return first
    changes = [change for change in difference(first.installed, last.installed) if change.before and change.after]
    if changes:
        # A script installed something else the second time, so the two attempts say nothing about chance.
        note = f"The first attempt failed on other packages ({', '.join(map(str, changes))}): {first.reason}"
        return last.but(notes=(*last.notes, note))
    recovered = {failure.test for failure in first.failing if last.passes(failure.test)}
    if last.status.is_green and len(recovered) == len(first.failing):
        outcomes = last.report.outcomes | {test: Outcome.FLAKY for test in recovered if test in last.report.outcomes}
        report = last.report.but(outcomes=outcomes, failures=first.report.failures)
        return last.but(status=Status.FLAKY, report=report, reason=f"Passed on a retry. {first.reason}", reuse_key=None)
    if len(recovered) in (0, len(first.failing)):
        return first  # nothing was flaky, or no attempt was green though no test failed twice
    flaky = {test: Outcome.FLAKY for test in recovered if test in first.report.outcomes}
    report = first.report.but(outcomes=first.report.outcomes | flaky)
    return first.but(report=report, reason=failure_summary(report))


def _collected_differently(shards: Sequence[SuiteResult]) -> str | None:
    """Returns the first test file on whose cases the shards disagree."""
    files = sorted({file for shard in shards for file in shard.report.collected})
    return next((file for file in files if len({shard.report.collected.get(file) for shard in shards}) > 1), None)


def merge_shards(shards: Sequence[SuiteResult]) -> SuiteResult:
    """Returns a cell's result, from those of its shards. A shard need not hold a passing test, but the cell must."""
    if len(shards) == 1:
        return shards[0]
    with_results = [shard for shard in shards if not _only_lacks_passes(shard)]
    worst_shard = min(with_results or shards, key=lambda shard: _WORST_FIRST.index(shard.status))
    if len({shard.lock.identity for shard in shards if shard.lock}) > 1:
        return SuiteResult(
            status=Status.ERROR, reason="The index changed while the shards resolved. Run the cell again."
        )
    if worst_shard.status.is_green and (file := _collected_differently(shards)) is not None:
        reason = (
            f"The shards collected different cases from {file}, so some may have run in none. "
            "Make its parameters the same in every process, or remove `shards`."
        )
        return SuiteResult(status=Status.ERROR, reason=reason, lock=worst_shard.lock)
    outcomes = worst(outcome for shard in shards for outcome in shard.report.outcomes.items())
    failures = [failure for shard in with_results for failure in shard.report.failures]
    if not with_results:
        failures = [no_passes(outcomes)]
    report = Report(
        outcomes=outcomes,
        failures=tuple(failures),
        durations={test: seconds for shard in shards for test, seconds in shard.report.durations.items()},
        seconds=sum(shard.report.seconds for shard in shards),
        wrong_environment=any(shard.report.wrong_environment for shard in shards),
        remarks=Observations.of_all(shard.report.remarks for shard in shards),
        metrics={test: metrics for shard in shards for test, metrics in shard.report.metrics.items()},
    )
    reused = worst_shard.reused_from if all(shard.reused_from for shard in shards) else None
    return worst_shard.but(
        report=report,
        reason=failure_summary(report) if worst_shard.status.is_red else worst_shard.reason,
        reused_from=reused,
    )
