"""When a failure is tried again, and how attempts and shards add up to a cell."""

from collections.abc import Sequence

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import NO_PASSES, SUITE, Outcome, Report, Status, worst
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.verdict.judge import no_passes, summary

_WORTH_NARROWING_SECONDS = 10
_WORST_FIRST = (
    *(Status.CRASHED, Status.TIMED_OUT, Status.FAILED, Status.UNINSTALLABLE),
    *(Status.ERROR, Status.UNAVAILABLE, Status.CANCELLED, Status.FLAKY, Status.PASSED),
)

Try = tuple[TestSelection, SuiteResult]


def _only_lacks_passes(result: SuiteResult) -> bool:
    return [failure.kind for failure in result.failing] == [NO_PASSES]


def next_try(tries: Sequence[Try]) -> TestSelection | None:
    """What to run next after these attempts, if anything.

    Failing tests that pass alone may have been broken by the tests before them, so only a whole run can clear them.
    """
    only, last = tries[-1]
    if len(tries) > 1:
        return TestSelection() if only.breadth is not SelectionScope.SUITE and not last.status.is_red else None
    if not last.status.is_red or last.report.wrong_environment or _only_lacks_passes(last):
        return None
    failing = last.failing
    saved = last.report.seconds - sum(failure.seconds for failure in failing)
    if last.status is Status.FAILED and saved > _WORTH_NARROWING_SECONDS and all(one.test != SUITE for one in failing):
        return TestSelection(tests=tuple(failure.test for failure in failing), breadth=SelectionScope.TESTS)
    return TestSelection()


def settle(tries: Sequence[Try]) -> SuiteResult:
    """One job's result, from all its attempts."""
    first = tries[0][1]
    only, last = tries[-1]
    if len(tries) == 1 or only.breadth is not SelectionScope.SUITE or not (last.status.is_green or last.status.is_red):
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
    return first.but(report=report, reason=summary(report))


def _collected_differently(shards: Sequence[SuiteResult]) -> str | None:
    """The first test file on whose cases the shards disagree."""
    files = sorted({file for shard in shards for file in shard.report.collected})
    return next((file for file in files if len({shard.report.collected.get(file) for shard in shards}) > 1), None)


def merge_shards(shards: Sequence[SuiteResult]) -> SuiteResult:
    """A shard need not hold a passing test, but the cell must."""
    if len(shards) == 1:
        return shards[0]
    telling = [shard for shard in shards if not _only_lacks_passes(shard)]
    lead = min(telling or shards, key=lambda shard: _WORST_FIRST.index(shard.status))
    if len({shard.lock.identity for shard in shards if shard.lock}) > 1:
        return SuiteResult(
            status=Status.ERROR, reason="The index changed while the shards resolved. Run the cell again."
        )
    if lead.status.is_green and (file := _collected_differently(shards)) is not None:
        reason = (
            f"The shards collected different cases from {file}, so some may have run in none. "
            "Make its parameters the same in every process, or remove `shards`."
        )
        return SuiteResult(status=Status.ERROR, reason=reason, lock=lead.lock)
    outcomes = worst(outcome for shard in shards for outcome in shard.report.outcomes.items())
    report = Report(
        outcomes=outcomes,
        failures=tuple(one for shard in telling for one in shard.report.failures)
        if telling
        else (no_passes(outcomes),),
        durations={test: seconds for shard in shards for test, seconds in shard.report.durations.items()},
        seconds=sum(shard.report.seconds for shard in shards),
        wrong_environment=any(shard.report.wrong_environment for shard in shards),
        remarks=Observations.of_all(shard.report.remarks for shard in shards),
        metrics={test: own for shard in shards for test, own in shard.report.metrics.items()},
    )
    reused = lead.reused_from if all(shard.reused_from for shard in shards) else None
    return lead.but(report=report, reason=summary(report) if lead.status.is_red else lead.reason, reused_from=reused)
