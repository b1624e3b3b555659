"""Finds the results that a cell can be compared with: its own earlier ones, and those on other releases and Pythons."""

from collections.abc import Sequence
from dataclasses import replace

from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.renumbering import renumber_to_match


class Baselines:
    """The results that a cell can be compared with: the other cells of its run, and its row's past, newest first."""

    def __init__(self, cell: CellResult, run: Sequence[CellResult], past: Sequence[CellResult]) -> None:
        self._cell = cell
        row = [sibling for sibling in run if sibling.cell.row == cell.cell.row]
        past = [_with_test_ids_of(cell, earlier) for earlier in past]
        self.own_past = [earlier for earlier in past if earlier.cell.key == cell.cell.key]
        self.older: list[CellResult] = []  # cells with older releases, nearest first
        self.newer: list[CellResult] = []
        # A release that cannot be resolved at all is untestable, and not broken, so it has no neighbours.
        if cell.result.lock:
            in_this_run = {sibling.cell.key for sibling in row}
            replaced = [earlier for earlier in past if earlier.cell.key not in in_this_run]  # as when a pin is raised
            self.older = _neighbours(cell, row, newer=False) + _neighbours(cell, replaced, newer=False)
            self.newer = _neighbours(cell, row, newer=True)
        self._on_other_pythons = _on_other_pythons(cell, run) if cell.result.lock else []

    def last_pass(self, test: str) -> CellResult | None:
        """Returns the cell's own latest pass of a test, or else the nearest pass on older releases."""
        return next((baseline for baseline in (*self.own_past, *self.older) if baseline.counts_as_pass(test)), None)

    def later_pass(self, test: str) -> CellResult | None:
        """Returns the nearest pass of a test on newer releases."""
        return next((baseline for baseline in self.newer if baseline.counts_as_pass(test)), None)

    def pass_on_another_python(self, test: str) -> CellResult | None:
        """Returns the nearest pass of a test on an older Python with no newer release, or on the very same releases."""
        for baseline in self._on_other_pythons:
            is_older = parse_version(baseline.python) < parse_version(self._cell.python)
            chosen = self._cell.cell.choices | baseline.cell.choices
            has_newer = any(baseline.version(name) > self._cell.version(name) for name in chosen)
            is_comparable = (is_older and not has_newer) or not _has_other_releases(self._cell, baseline)
            if is_comparable and baseline.counts_as_pass(test):
                return baseline
        return None

    def later_pass_on_another_python(self, test: str) -> CellResult | None:
        """Returns the nearest pass of a test on a newer Python, with releases that are no older."""
        for baseline in self._on_other_pythons:
            is_newer = parse_version(baseline.python) > parse_version(self._cell.python)
            chosen = self._cell.cell.choices | baseline.cell.choices
            has_older = any(baseline.version(name) < self._cell.version(name) for name in chosen)
            if is_newer and not has_older and baseline.counts_as_pass(test):
                return baseline
        return None

    def before_it_existed(self, test: str) -> CellResult | None:
        """Returns the cell's latest result on another source in which a test did not fail, as before it was written."""
        for earlier in self.own_past:
            is_another_source = earlier.revision.content != self._cell.revision.content
            if is_another_source and earlier.result.report.has_outcomes and not earlier.result.failure_of(test):
                return earlier
        return None


def _with_test_ids_of(cell: CellResult, earlier: CellResult) -> CellResult:
    result = renumber_to_match(earlier.result, cell.result)
    return earlier if result is earlier.result else replace(earlier, result=result)


def _on_other_pythons(cell: CellResult, run: Sequence[CellResult]) -> list[CellResult]:
    """Returns the cells that would be in this cell's row but for their Python, nearest first."""

    def is_alike(sibling: CellResult) -> bool:
        return sibling.cell.but(recipe=sibling.cell.recipe.but(python=cell.python)).row == cell.cell.row

    def distance(sibling: CellResult) -> tuple[int, int]:
        minors = abs(parse_version(sibling.python).minor - parse_version(cell.python).minor)
        return len(_differing_choices(cell, sibling)), minors

    others = [sibling for sibling in run if sibling.python != cell.python and sibling.result.lock and is_alike(sibling)]
    return sorted(others, key=distance)


def _has_other_releases(first: CellResult, second: CellResult) -> bool:
    theirs = second.labels
    return any(theirs.get(name, label) != label for name, label in first.labels.items())


def _neighbours(cell: CellResult, others: Sequence[CellResult], *, newer: bool) -> list[CellResult]:
    """Returns the cells whose releases are only newer, or only older, than this cell's, nearest first.

    The nearest differs in the fewest choices, and then has the closest versions. From jax 0.6.0 with flax 0.10.4,
    jax 0.5.3 with the same flax is nearer than jax 0.5.0 with it, and both are nearer than one with another flax.
    """
    on_that_side = []
    for neighbour in others:
        names = _differing_choices(cell, neighbour)
        has_newer = any(neighbour.version(name) > cell.version(name) for name in names)
        has_older = any(neighbour.version(name) < cell.version(name) for name in names)
        only_newer, only_older = has_newer and not has_older, has_older and not has_newer
        is_on_that_side = only_newer if newer else only_older
        if is_on_that_side:
            on_that_side.append(neighbour)
    closest_first = sorted(on_that_side, key=lambda neighbour: neighbour.versions(cell.cell.choices), reverse=not newer)
    return sorted(closest_first, key=lambda neighbour: len(_differing_choices(cell, neighbour)))


def _differing_choices(first: CellResult, second: CellResult) -> list[str]:
    names = first.cell.choices | second.cell.choices
    return [name for name in names if first.cell.choices.get(name) != second.cell.choices.get(name)]
