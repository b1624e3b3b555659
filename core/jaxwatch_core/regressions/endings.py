"""Decides whether a run ends a regression, and in which way."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, difference
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.regressions.caps import caps_in, is_older
from jaxwatch_core.regressions.detect import CellResult
from jaxwatch_core.regressions.fates import Fates
from jaxwatch_core.regressions.renumbering import renumbered
from jaxwatch_core.regressions.states import Cap, Fate, FixedBy, RegressionEnding, RegressionState
from jaxwatch_core.search.metrics import Metric

CELL_LEFT = RegressionEnding(state=RegressionState.NO_LONGER_RUN)


@dataclass(frozen=True)
class Breakage:
    """What is known of a regression."""

    tests: Sequence[str]  # with those that its failures kept from running
    culprits: Sequence[Culprit]
    changes: Sequence[Change]  # from its last pass to its first failure
    last_failure: Callable[[], CellResult]  # a call, since most verdicts do not need to load it

    def caps_in(self, cell: CellResult) -> tuple[Cap, ...]:
        return caps_in(cell.labels, self.culprits, self.changes)

    def _moves(self, cell: CellResult) -> dict[str, str]:
        has_numbered_cases = bool(cell.result.report.remarks.cases)
        return renumbered(self.last_failure().result.report, cell.result.report) if has_numbered_cases else {}

    def fails_under_new_ids(self, cell: CellResult) -> bool:
        """Whether its cases have only shifted, so that their old ids pass."""
        moves = self._moves(cell)
        return any(cell.result.failure_of(moves[test]) for test in self.tests if test in moves)

    def fates_in(self, cell: CellResult) -> Counter[Fate]:
        harmless = {failure.test for failure in self.last_failure().result.failing} if cell.result.failing else set()
        moves = self._moves(cell)
        return Fates(cell.result, harmless).count(moves.get(test, test) for test in self.tests)


def blamed_inside(culprits: Sequence[Culprit], files: Set[str]) -> list[str]:
    """Where a file failed to import, its culprit names the tests that this broke."""
    return [test for culprit in culprits for test in culprit.tests if not files.isdisjoint(containers(test))]


def state_for(fates: Mapping[Fate, int], is_capped: bool) -> RegressionState:
    """The state of a regression whose tests had these fates."""
    if Fate.FAILED in fates or Fate.UNDECIDED in fates:
        return RegressionState.OPEN
    if is_capped and Fate.PASSED in fates:
        return RegressionState.CAPPED
    if Fate.KNOWN in fates:
        return RegressionState.KNOWN
    return RegressionState.FIXED if set(fates) == {Fate.PASSED} else RegressionState.NO_LONGER_RUN


def ending_in(breakage: Breakage, cell: CellResult) -> RegressionEnding | None:
    """How a cell's result ends a regression. None if its tests still fail, or may not have been reached."""
    fates, caps = breakage.fates_in(cell), breakage.caps_in(cell)
    state = state_for(fates, is_capped=bool(caps))
    if state is RegressionState.OPEN:
        return None
    ending = RegressionEnding(state=state, tests=dict(fates), revision=cell.revision)
    if state is RegressionState.CAPPED:
        return ending.but(caps=caps)
    return with_its_fix(ending, breakage, cell) if state is RegressionState.FIXED else ending


def ending_among(
    breakage: Breakage, successors: Sequence[CellResult], is_capped: bool
) -> tuple[RegressionEnding | None, CellResult | None]:
    """For a regression whose cell has left the matrix. `successors` have taken its place, as when a pin changes."""
    by_version = sorted(successors, key=lambda cell: [cell.version(name) for name in sorted(cell.cell.choices)])
    endings = [(ending_in(breakage, cell), cell) for cell in by_version]
    for ending, cell in endings:
        if ending and ending.state is RegressionState.FIXED:
            return ending, cell
    # A successor that gets the culprit and fails has a regression of its own, and then nothing is capped.
    if endings and all(breakage.caps_in(cell) or not cell.labels for _, cell in endings):
        for ending, cell in reversed(endings):
            if ending and ending.state is RegressionState.CAPPED:
                return ending, cell
        if is_capped:
            return None, None  # the successors failed for a reason of their own, or could not run
    return CELL_LEFT, None


def ending_if_unmeasured(
    passing: RegressionEnding, metrics: Sequence[Metric], cell: CellResult
) -> RegressionEnding | None:
    """Ends a slowdown whose tests pass, but record none of its metrics any more."""
    if any(metric.value(cell.result.report.metrics) is not None for metric in metrics):
        return None
    tests = {Fate.UNMEASURED: len({metric.test for metric in metrics})}
    return RegressionEnding(state=RegressionState.NO_LONGER_RUN, job=passing.job, tests=tests, revision=cell.revision)


def with_its_fix(ending: RegressionEnding, breakage: Breakage, cell: CellResult) -> RegressionEnding:
    """Adds what changed between the last failure and this pass, and names the fix if only one thing can be it."""
    failing = breakage.last_failure()
    changes = difference(failing.labels, cell.labels)
    if failing.result.lock is None:  # it did not resolve, so only the culprits say what it would have held
        blamed = {culprit.in_lock: culprit.first_bad for culprit in breakage.culprits if culprit.kind == "package"}
        changes = tuple(
            Change(package=name, before=first_bad, after=cell.labels.get(name))
            for name, first_bad in blamed.items()
            if cell.labels.get(name) != first_bad
        )
    # A package that came or went did so because something else changed.
    moved = {change.package: change.after for change in changes if change.before and change.after}
    changed = {
        FixedBy.PROJECT: failing.revision.content != cell.revision.content,
        FixedBy.CONFIGURATION: failing.cell.recipe.context != cell.cell.recipe.context,
        FixedBy.RELEASE: bool(moved),
    }
    candidates = [cause for cause, has_changed in changed.items() if has_changed]
    fixed_by = FixedBy.SEVERAL
    if not candidates and not changes and failing.result.lock:
        fixed_by = FixedBy.NOTHING
    elif len(candidates) == 1:
        fixed_by = candidates[0]
    if fixed_by is FixedBy.RELEASE and len(set(map(release_group, moved))) > 1:
        fixed_by = FixedBy.SEVERAL
    return ending.but(
        failing_revision=failing.revision,
        changes=changes,
        fixed_by=fixed_by,
        releases=moved if fixed_by is FixedBy.RELEASE else {},
    )


def with_proven_fix(ending: RegressionEnding, culprits: Sequence[Culprit]) -> RegressionEnding:
    """Names the release that a search found to be the fix, if the cell has reached it since the last failure."""
    changes = {change.package: change for change in ending.changes}
    releases = {
        culprit.in_lock: culprit.fixed_in
        for culprit in culprits
        if culprit.fixed_in and (change := changes.get(culprit.in_lock)) and change.after
        if is_older(change.before, culprit.fixed_in) and not is_older(change.after, culprit.fixed_in)
    }
    return ending.but(fixed_by=FixedBy.RELEASE, releases=releases) if releases else ending
