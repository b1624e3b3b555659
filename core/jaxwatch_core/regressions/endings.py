"""Decides whether a run ends a regression, and in which way.

A green cell is not enough for a fix. The tests may have been skipped, deleted or excused, or the cell may no longer get
the release that broke them. Each of those has a state of its own.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, difference
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.regressions.caps import caps_in, is_older
from jaxwatch_core.regressions.cell_result import CellResult, oldest_first
from jaxwatch_core.regressions.later_outcomes import LaterOutcomeReader
from jaxwatch_core.regressions.renumbering import moved_ids
from jaxwatch_core.regressions.states import Cap, FixedBy, LaterOutcome, RegressionEnding, RegressionState
from jaxwatch_core.search.metrics import Metric

CELL_LEFT = RegressionEnding(state=RegressionState.NO_LONGER_RUN)  # the matrix no longer has the regression's cell


@dataclass(frozen=True)
class RegressionFacts:
    """What is known of a regression, for judging it by a later result."""

    tests: Sequence[str]  # including those that its failures kept from running
    culprits: Sequence[Culprit]
    changes: Sequence[Change]  # to the lock, from its last pass to its first failure
    last_failure: Callable[[], CellResult]  # a function, since that result is slow to load and seldom needed

    def caps_in(self, cell: CellResult) -> tuple[Cap, ...]:
        """Returns the packages that a cell holds below the release that broke the tests."""
        return caps_in(cell.labels, self.culprits, self.changes)

    def fails_under_new_ids(self, cell: CellResult) -> bool:
        """Whether the failing absl cases have only been renumbered, so that other cases now pass under their ids."""
        new_ids = self._new_ids(cell)
        return any(cell.result.failure_of(new_ids[test]) for test in self.tests if test in new_ids)

    def outcomes_in(self, cell: CellResult) -> Counter[LaterOutcome]:
        """Counts what became of the regression's tests in a cell."""
        harmless = set()
        if cell.result.failing:
            harmless = {failure.test for failure in self.last_failure().result.failing}
        new_ids = self._new_ids(cell)
        return LaterOutcomeReader(cell.result, harmless).count(new_ids.get(test, test) for test in self.tests)

    def _new_ids(self, cell: CellResult) -> dict[str, str]:
        has_numbered_cases = bool(cell.result.report.remarks.cases)
        return moved_ids(self.last_failure().result.report, cell.result.report) if has_numbered_cases else {}


def culprit_tests_inside(culprits: Sequence[Culprit], files: Set[str]) -> list[str]:
    """Returns the culprits' tests that lie in these files. Where a file failed to import, only they name its tests."""
    return [test for culprit in culprits for test in culprit.tests if not files.isdisjoint(containers(test))]


def state_for(outcomes: Mapping[LaterOutcome, int], is_capped: bool) -> RegressionState:
    """Returns the state of a regression whose tests had these outcomes. It is fixed only if every one passed."""
    if LaterOutcome.FAILED in outcomes or LaterOutcome.UNDECIDED in outcomes:
        return RegressionState.OPEN
    if is_capped and LaterOutcome.PASSED in outcomes:
        return RegressionState.CAPPED
    if LaterOutcome.KNOWN in outcomes:
        return RegressionState.KNOWN
    return RegressionState.FIXED if set(outcomes) == {LaterOutcome.PASSED} else RegressionState.NO_LONGER_RUN


def ending_in(facts: RegressionFacts, cell: CellResult) -> RegressionEnding | None:
    """Returns how a cell's result ends a regression, or None if its tests still fail, or may not have been reached."""
    outcomes, caps = facts.outcomes_in(cell), facts.caps_in(cell)
    state = state_for(outcomes, is_capped=bool(caps))
    if state is RegressionState.OPEN:
        return None
    ending = RegressionEnding(state=state, tests=dict(outcomes), revision=cell.revision)
    if state is RegressionState.CAPPED:
        return ending.but(caps=caps)
    if state is RegressionState.FIXED:
        return _with_likely_fix(ending, facts, cell)
    return ending


def kept_out(cell: CellResult) -> RegressionEnding:
    """Returns the ending which says only that the project's own bounds keep a regression's cell out."""
    bounds = tuple(map(str, cell.cell.outside_bounds))
    return RegressionEnding(state=RegressionState.CAPPED, revision=cell.revision, bounds=bounds)


def ending_outside_bounds(
    facts: RegressionFacts, cell: CellResult, row: Sequence[CellResult]
) -> tuple[RegressionEnding | None, CellResult]:
    """Returns the ending of a regression whose cell is outside the project's own bounds, and the cell that shows it.

    If another cell of its `row` passes under the cap, that one shows it, and the cap can be tried as any other is.
    Otherwise the regression is capped for as long as its own cell fails.
    """
    still_failing = kept_out(cell)
    for inside in reversed(oldest_first(other for other in row if not other.cell.broken_bounds)):
        ending = ending_in(facts, inside)
        if ending and ending.state is RegressionState.CAPPED:
            return ending.but(bounds=still_failing.bounds), inside
    return ending_in(facts, cell) or still_failing, cell


def ending_among(
    facts: RegressionFacts, successors: Sequence[CellResult], is_capped: bool
) -> tuple[RegressionEnding | None, CellResult | None]:
    """Returns the ending of a regression whose cell has left the matrix, and the cell that shows that ending.

    `successors` are the cells that took its place. If jax 0.6.0 broke a cell that was pinned to 0.6.2, a successor that
    passes on 0.6.3 fixes the regression, and one that passes on 0.5.3 caps it.
    """
    oldest_first = sorted(successors, key=lambda cell: cell.versions(sorted(cell.cell.choices)))
    endings = [(ending_in(facts, cell), cell) for cell in oldest_first]
    for ending, cell in endings:
        if ending and ending.state is RegressionState.FIXED:
            return ending, cell
    # A successor that gets the culprit and fails has a regression of its own, and then nothing is capped.
    none_gets_the_culprit = all(facts.caps_in(cell) or not cell.labels for cell in successors)
    if successors and none_gets_the_culprit:
        for ending, cell in reversed(endings):
            if ending and ending.state is RegressionState.CAPPED:
                return ending, cell
        if is_capped:
            return None, None  # the successors failed for a reason of their own, or could not run
    return CELL_LEFT, None


def ending_if_unmeasured(
    passing: RegressionEnding, metrics: Sequence[Metric], cell: CellResult
) -> RegressionEnding | None:
    """Returns the ending of a slowdown whose tests pass, but no longer record any of its metrics. Otherwise None."""
    if any(metric.value(cell.result.report.metrics) is not None for metric in metrics):
        return None
    tests = {LaterOutcome.UNMEASURED: len({metric.test for metric in metrics})}
    return RegressionEnding(state=RegressionState.NO_LONGER_RUN, job=passing.job, tests=tests, revision=cell.revision)


def _with_likely_fix(ending: RegressionEnding, facts: RegressionFacts, passing: CellResult) -> RegressionEnding:
    """Adds what changed between the last failure and this pass, and names the fix if only one change can be it."""
    failing = facts.last_failure()
    if failing.result.lock:
        changes = difference(failing.labels, passing.labels)
    else:
        changes = _changes_to_culprits(facts.culprits, passing)
    # A package that came or went did so because something else changed.
    releases = {change.package: change.after for change in changes if change.before and change.after}
    causes = []
    if failing.revision.content != passing.revision.content:
        causes.append(FixedBy.PROJECT)
    if failing.cell.recipe.context != passing.cell.recipe.context:
        causes.append(FixedBy.CONFIGURATION)
    # Each release group is a possible cause of its own. jax and jaxlib move together, and so count once.
    causes += [FixedBy.RELEASE for _ in {release_group(package) for package in releases}]
    if len(causes) == 1:
        fixed_by = causes[0]
    elif not causes and not changes and failing.result.lock:
        fixed_by = FixedBy.NOTHING
    else:
        fixed_by = FixedBy.SEVERAL
    return ending.but(
        failing_revision=failing.revision,
        changes=changes,
        fixed_by=fixed_by,
        releases=releases if fixed_by is FixedBy.RELEASE else {},
    )


def _changes_to_culprits(culprits: Sequence[Culprit], passing: CellResult) -> tuple[Change, ...]:
    """Returns the changes since a failure that did not resolve. Only its culprits say what its lock would have held."""
    blamed = {culprit.in_lock: culprit.first_bad for culprit in culprits if culprit.kind == "package"}
    return tuple(
        Change(package=name, before=first_bad, after=passing.labels.get(name))
        for name, first_bad in blamed.items()
        if passing.labels.get(name) != first_bad
    )


def with_proven_fix(ending: RegressionEnding, culprits: Sequence[Culprit]) -> RegressionEnding:
    """Names the release that a search found to be the fix, if the cell has reached it since the last failure.

    If the cell went from jax 0.6.0 to 0.6.3, and a search showed that 0.6.2 is the first to pass, the fix is 0.6.2.
    """
    changes = {change.package: change for change in ending.changes}
    releases = {}
    for culprit in culprits:
        change, fix = changes.get(culprit.in_lock), culprit.fixed_in
        if fix and change and change.after and is_older(change.before, fix) and not is_older(change.after, fix):
            releases[culprit.in_lock] = fix
    return ending.but(fixed_by=FixedBy.RELEASE, releases=releases) if releases else ending
