"""Compares a run's cells with their past and with each other, to say which failures to search, and from where."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from packaging.version import Version

from jaxwatch_core.model.choices import end_of_day, is_exact
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Cell, ResolveRequest, Revision
from jaxwatch_core.model.releases import parse_version, version_of
from jaxwatch_core.model.results import INSTALL, NO_PASSES, SUITE, Failure
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.renumbering import numbered_like
from jaxwatch_core.search.spec import End, FindCulprit

# Stepping back runs the whole suite many times, which these would make slow or pointless.
_NOT_WORTH_STEPPING_BACK = (NO_PASSES, "Timeout", "Uninstallable")


def wanted_by(cell: Cell, now: datetime) -> ResolveRequest:
    return ResolveRequest(now=now, choices=cell.choices, as_of=end_of_day(cell.as_of, now) if cell.as_of else None)


@dataclass(frozen=True, eq=False)
class CellResult:
    """A cell of some run, with its result."""

    id: int
    cell: Cell
    revision: Revision
    started: datetime
    result: SuiteResult

    @property
    def end(self) -> End:
        wanted = wanted_by(self.cell, self.started)
        return End(revision=self.revision, wanted=wanted, lock=self.result.lock, cell=self.cell.key)

    @property
    def labels(self) -> dict[str, str]:
        return self.result.lock.labels if self.result.lock else {}

    def version(self, name: str) -> Version:
        package = self.result.lock.by_name.get(name) if self.result.lock else None
        choice = self.cell.choices.get(name, "0")
        return parse_version(package.version if package and package.version else choice if is_exact(choice) else "0")

    def clears(self, test: str) -> bool:
        """Whether this is a pass to compare a failure of `test` with."""
        if test != SUITE:
            return self.result.passes(test)
        ran_to_the_end = all(failure.test != SUITE for failure in self.result.failing)
        some_pass = self.result.report.has_passes
        return self.result.passes(test) or (ran_to_the_end and some_pass)


@dataclass(eq=False)
class SearchStart:
    """What one search starts from."""

    bad: CellResult
    good: CellResult | None
    later: CellResult | None
    tests: list[str] = field(default_factory=list)
    other_bad: list[CellResult] = field(default_factory=list)  # cells of its row that fail alike


@dataclass(frozen=True)
class SuspectedRegression:
    """One cell's failures with one signature."""

    cell: CellResult
    failures: list[Failure]
    good: CellResult | None
    later: CellResult | None
    regression: int | None  # that already holds them

    @property
    def signature(self) -> str:
        return self.failures[0].signature

    @property
    def is_searchable(self) -> bool:
        if self.good:
            return True
        # Where newer releases pass and no older one is known to, the release is just too old.
        return not self.later and self.failures[0].kind not in _NOT_WORTH_STEPPING_BACK


def _neighbours(cell: CellResult, row: Sequence[CellResult], direction: int) -> list[CellResult]:
    """The row's cells whose versions all lie to one side of this one's, nearest first."""

    def steps(other: CellResult) -> list[int]:
        names = cell.cell.choices | other.cell.choices
        differing = (name for name in names if cell.cell.choices.get(name) != other.cell.choices.get(name))
        return [
            (other.version(name) > cell.version(name)) - (other.version(name) < cell.version(name))
            for name in differing
        ]

    aside = [other for other in row if direction in steps(other) and -direction not in steps(other)]
    by_version = sorted(
        aside, key=lambda other: [other.version(name) for name in cell.cell.choices], reverse=direction < 0
    )
    return sorted(by_version, key=lambda other: len(steps(other)))


class Baselines:
    """The results that a cell can be compared with: its row in this run, and that row's past, newest first."""

    def __init__(self, cell: CellResult, row: Sequence[CellResult], past: Sequence[CellResult]) -> None:
        self._cell = cell
        past = [
            replace(other, result=own)
            if (own := numbered_like(other.result, cell.result)) is not other.result
            else other
            for other in past
        ]
        self._own_past = [other for other in past if other.cell.key == cell.cell.key]
        # A release that cannot be resolved at all is untestable, not broken.
        row, past = (row, past) if cell.result.lock else ([], [])
        current = {other.cell.key for other in row}
        gone = [other for other in past if other.cell.key not in current]  # a pin was bumped
        self._lower = [*_neighbours(cell, row, -1), *_neighbours(cell, gone, -1)]
        self._higher = _neighbours(cell, row, 1)

    @property
    def earlier(self) -> tuple[Sequence[CellResult], Sequence[CellResult]]:
        """In time, and in versions."""
        return self._own_past, self._lower

    def last_pass(self, test: str) -> CellResult | None:
        return next((other for other in (*self._own_past, *self._lower) if other.clears(test)), None)

    def later_pass(self, test: str) -> CellResult | None:
        return next((other for other in self._higher if other.clears(test)), None)

    def before_it_existed(self, test: str) -> CellResult | None:
        ran = (
            other for other in self._own_past if other.result.report.has_outcomes and not other.result.failure_of(test)
        )
        return next((other for other in ran if other.revision.content != self._cell.revision.content), None)


def suspicions(
    cells: Sequence[CellResult],
    past: Callable[[Cell], Sequence[CellResult]],
    standing: Mapping[tuple[str, str, str], int],
) -> list[SuspectedRegression]:
    """Lower versions come first in the answer.

    `past` gives the earlier results of a cell's row, and `standing` the open regression for a cell, signature and test.
    """
    rows: dict[str, list[CellResult]] = {}
    for cell in cells:
        rows.setdefault(cell.cell.row, []).append(cell)
    found: list[SuspectedRegression] = []
    failing = [cell for cell in cells if cell.result.failing and not cell.result.report.wrong_environment]
    for cell in sorted(failing, key=lambda cell: [cell.version(name) for name in cell.cell.choices]):
        surroundings = Baselines(cell, rows[cell.cell.row], past(cell.cell))
        # One signature can have several causes, so tests with different pasts stay apart.
        groups: dict[object, SuspectedRegression] = {}
        for failure in cell.result.failing:
            test, regression = failure.test, standing.get((cell.cell.key, failure.signature, failure.test))
            good, later = (
                surroundings.last_pass(test) or surroundings.before_it_existed(test),
                surroundings.later_pass(test),
            )
            if good or test != INSTALL:
                key = regression or (failure.signature, good, later)
                groups.setdefault(key, SuspectedRegression(cell, [], good, later, regression)).failures.append(failure)
        found += groups.values()
    return found


def shared_key(suspicion: SuspectedRegression) -> object:
    """Equal for suspicions that one search answers: the same failures, in one row, that passed in the same result.

    Another variable, device, Python or companion can move the boundary, so such cells never share a search.
    """
    bad, good = suspicion.cell, suspicion.good
    # Only the choices in which a cell differs from its good end are searched. The others hold throughout.
    start = good and (good.id, frozenset(name for name, _ in bad.cell.choices.items() - good.cell.choices.items()))
    return bad.cell.row, suspicion.signature, frozenset(failure.test for failure in suspicion.failures), start


def leads_for(unanswered: Sequence[SuspectedRegression]) -> dict[int, SearchStart]:
    """A lead for the position of each suspicion. Those with the same ends share one, and so its probes."""
    by_ends: dict[object, SearchStart] = {}
    by_key: dict[object, SearchStart] = {}
    for suspicion in unanswered:
        if (lead := by_key.get(shared_key(suspicion))) is None:
            ends = (suspicion.cell, suspicion.good, suspicion.later)
            lead = by_key[shared_key(suspicion)] = by_ends.setdefault(ends, SearchStart(*ends))
            lead.tests += [failure.test for failure in suspicion.failures]
        elif suspicion.cell not in (lead.bad, *lead.other_bad):
            lead.other_bad.append(suspicion.cell)
    return {position: by_key[shared_key(suspicion)] for position, suspicion in enumerate(unanswered)}


def was_proved_for(cell: CellResult, culprits: Sequence[Culprit], question: FindCulprit) -> bool:
    """Whether a search ran as this cell does, up to the releases that the cell now has of its culprits.

    A later release may have fixed the breakage, and one after that have broken the test again.
    """
    ours, theirs = cell.cell.recipe, question.recipe
    if (ours.python, ours.accelerator, ours.env) != (theirs.python, theirs.accelerator, theirs.env):
        return False
    end = next((end for end in question.other_bad if end.cell == cell.cell.key), question.bad)
    searched = end.lock.labels if end.lock else {}
    return all(searched.get(culprit.in_lock) == cell.labels.get(culprit.in_lock) for culprit in culprits)


def still_applies(culprit: Culprit, cell: CellResult) -> bool:
    """Whether a cell still holds the change that an earlier search blamed."""
    if culprit.kind == "project":
        return True
    if culprit.first_bad is None:  # the package was removed
        return culprit.in_lock not in cell.labels
    good, bad = version_of(culprit.last_good), version_of(culprit.first_bad)
    if good is None or bad is None:
        return cell.labels.get(culprit.in_lock) != culprit.last_good
    if culprit.in_lock not in cell.labels:
        return cell.result.lock is None
    version = cell.version(culprit.in_lock)
    return version > good if bad > good else version < good
