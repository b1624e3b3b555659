"""Compares a run's cells with their past and with each other, to say which failures to search, and from where."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.releases import parse_version, version_of
from jaxwatch_core.model.results import INSTALL, NO_PASSES, TIMEOUT, UNINSTALLABLE, Failure
from jaxwatch_core.regressions.baselines import Baselines
from jaxwatch_core.regressions.cell_result import CellResult, oldest_first
from jaxwatch_core.regressions.setup_problems import is_a_setup_problem
from jaxwatch_core.search.spec import FindCulprit

# With no known pass, a search steps back in time and runs the whole suite at each date. For failures of these
# kinds, that would be slow or pointless.
_NOT_WORTH_STEPPING_BACK = (NO_PASSES, TIMEOUT, UNINSTALLABLE)


@dataclass(frozen=True)
class SuspectedRegression:
    """Failures of one cell that have the same signature, and that pass in the same results elsewhere."""

    cell: CellResult
    failures: list[Failure]
    good: CellResult | None  # where they passed before: in an earlier run, on older releases or on another Python
    later: CellResult | None  # where they pass on newer releases
    regression: int | None  # the open regression that already holds them

    @property
    def signature(self) -> str:
        return self.failures[0].signature

    @property
    def is_searchable(self) -> bool:
        """Whether a search has a good end, or is likely to find one by stepping back in time."""
        if self.good:
            return True
        # Where newer releases pass and no older one is known to, the release is just too old.
        return not self.later and self.failures[0].kind not in _NOT_WORTH_STEPPING_BACK


@dataclass(eq=False)
class SearchStart:
    """The ends and the tests from which one search starts."""

    bad: CellResult
    good: CellResult | None
    later: CellResult | None
    tests: list[str] = field(default_factory=list)
    other_bad: list[CellResult] = field(default_factory=list)  # cells of the same row that fail in the same way


def find_suspected_regressions(
    cells: Sequence[CellResult],
    past: Callable[[Cell], Sequence[CellResult]],
    open_regressions: Mapping[tuple[str, str, str], int],
) -> list[SuspectedRegression]:
    """Groups the failures of a run's cells into suspected regressions. Those on older releases come first.

    `past` gives the earlier results of a cell's row. `open_regressions` maps a cell's key, a signature and a test to
    the id of the regression that holds them. What fails outside the project's own bounds reaches no user, and is none.
    """
    inside = (cell for cell in cells if not cell.cell.outside_bounds)
    failing = [cell for cell in inside if cell.result.failing and not cell.result.report.wrong_environment]
    suspected = []
    for cell in oldest_first(failing):
        baselines = Baselines(cell, cells, past(cell.cell))
        suspected += _group_failures(cell, baselines, open_regressions)
    return suspected


def _group_failures(
    cell: CellResult, baselines: Baselines, open_regressions: Mapping[tuple[str, str, str], int]
) -> list[SuspectedRegression]:
    """Groups one cell's failures. One signature can have several causes, so tests with different pasts stay apart."""
    groups: dict[object, SuspectedRegression] = {}
    for failure in cell.result.failing:
        good = baselines.last_pass(failure.test)
        if is_a_setup_problem(failure, cell, good):
            continue
        good = good or baselines.before_it_existed(failure.test)
        if failure.test == INSTALL and good is None:
            continue  # what has never been installed has not regressed
        good = good or baselines.pass_on_another_python(failure.test)
        later = baselines.later_pass(failure.test)
        if good is None:
            later = later or baselines.later_pass_on_another_python(failure.test)
        regression = open_regressions.get((cell.cell.key, failure.signature, failure.test))
        key = regression or (failure.signature, good, later)
        group = groups.setdefault(key, SuspectedRegression(cell, [], good, later, regression))
        group.failures.append(failure)
    return list(groups.values())


def plan_searches(suspects: Sequence[SuspectedRegression]) -> dict[int, SearchStart]:
    """Returns the search to start for each suspected regression, by its position in `suspects`.

    Several may get the same search, and so share its probes: those with the same ends, and those with the same failures
    in several cells of one row.
    """
    by_ends: dict[object, SearchStart] = {}
    by_failures: dict[object, SearchStart] = {}
    starts = {}
    for position, suspect in enumerate(suspects):
        key = _shared_failures_key(suspect)
        start = by_failures.get(key)
        if start is None:
            ends = (suspect.cell, suspect.good, suspect.later)
            start = by_ends.setdefault(ends, SearchStart(*ends))
            start.tests += [failure.test for failure in suspect.failures]
            by_failures[key] = start
        elif suspect.cell not in (start.bad, *start.other_bad):
            start.other_bad.append(suspect.cell)
        starts[position] = start
    return starts


def _shared_failures_key(suspect: SuspectedRegression) -> object:
    """Returns a key that is equal for the same failures, in one row, that last passed in the same result.

    Another variable, device, Python or pinned package can change which release is the first bad one, so cells that
    differ in those never share a search.
    """
    bad, good = suspect.cell, suspect.good
    start = None
    if good:
        # Only the choices in which a cell differs from its good end are searched. The others hold throughout.
        searched = frozenset(name for name, choice in bad.cell.choices.items() if good.cell.choices.get(name) != choice)
        start = (good.id, searched)
    tests = frozenset(failure.test for failure in suspect.failures)
    return bad.cell.row, suspect.signature, tests, start


def was_proved_for(cell: CellResult, culprits: Sequence[Culprit], spec: FindCulprit) -> bool:
    """Whether a search ran in this cell's setting, and up to the releases that the cell now has of its culprits.

    If the search ended at jax 0.6.0 and the cell now has 0.6.2, then 0.6.1 may have fixed the breakage, and 0.6.2 may
    have broken the test again.
    """
    ours, theirs = cell.cell.recipe, spec.recipe
    if (ours.python, ours.accelerator, ours.env) != (theirs.python, theirs.accelerator, theirs.env):
        return False
    bad_end = next((end for end in spec.other_bad if end.cell == cell.cell.key), spec.bad)
    searched = bad_end.lock.labels if bad_end.lock else {}
    return all(searched.get(culprit.in_lock) == cell.labels.get(culprit.in_lock) for culprit in culprits)


def still_applies(culprit: Culprit, cell: CellResult) -> bool:
    """Whether a cell still has the change that an earlier search blamed.

    For jax 0.5.3 → 0.6.0, that is any jax above 0.5.3. For a downgrade, it is any release below the last good one.
    """
    if culprit.kind == "project":
        return True
    if culprit.first_bad is None:  # the package was removed
        return culprit.in_lock not in cell.labels
    good, bad = version_of(culprit.last_good), version_of(culprit.first_bad)
    if culprit.is_python:
        assert good and bad
        return parse_version(cell.python) > good if bad > good else parse_version(cell.python) < good
    if good is None or bad is None:
        return cell.labels.get(culprit.in_lock) != culprit.last_good
    if culprit.in_lock not in cell.labels:
        return cell.result.lock is None  # with no lock, nothing shows that the package has gone
    version = cell.version(culprit.in_lock)
    return version > good if bad > good else version < good
