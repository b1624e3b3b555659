"""Findings about tests that passed, and are now skipped or missing: in a later commit, or in another environment.

Results with equal outcomes share one `outcomes` dictionary when the store loads them. So this module compares those
dictionaries by identity first, and reads a large suite's tests only where they differ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.regressions.renumbering import renumber_to_match

_MOST_CHANGES_NAMED = 4
_MOST_DETAILS = 4


class _Comparison(NamedTuple):
    """Two results of one suite. Tests that passed `before` may not have run `after`."""

    before: CellResultWithJob
    after: CellResultWithJob
    is_forward: bool  # `after` is later in time or in versions, and not just another cell


class _Absence(NamedTuple):
    """Why a test did not run: it was skipped, or else it was not collected."""

    is_skipped: bool
    skip_reason: str = ""


@dataclass
class _Group:
    """The tests of one suite that are absent for one reason, which make up one finding."""

    suite: str
    absence: _Absence
    is_forward: bool
    tests: set[str] = field(default_factory=set)
    comparisons: list[_Comparison] = field(default_factory=list)


def stopped_tests(cells: Sequence[CellResultWithJob]) -> list[Finding]:
    """Returns the findings from comparing each cell with its own past, and with the other cells of its suite."""
    groups: dict[tuple[str, _Absence, bool], _Group] = {}
    reported: set[tuple[str, str, _Absence]] = set()
    # Forward comparisons go first, so that a test that both kinds show is reported once, as a warning.
    for comparison in sorted(_comparisons(cells), key=lambda comparison: not comparison.is_forward):
        suite = comparison.after.cell.recipe.suite
        for test, absence in _absent_tests(comparison.before, comparison.after).items():
            if (suite, test, absence) in reported:
                continue
            reported.add((suite, test, absence))
            key = (suite, absence, comparison.is_forward)
            group = groups.setdefault(key, _Group(*key))
            group.tests.add(test)
            if comparison not in group.comparisons:
                group.comparisons.append(comparison)
    return [_finding(group) for group in groups.values()]


def _comparisons(cells: Sequence[CellResultWithJob]) -> Iterator[_Comparison]:
    yield from _comparisons_with_the_past(cells)
    by_suite: dict[str, dict[int, list[CellResultWithJob]]] = {}
    for cell in cells:
        by_outcomes = by_suite.setdefault(cell.cell.recipe.suite, {})
        by_outcomes.setdefault(id(cell.result.report.outcomes), []).append(cell)
    for by_outcomes in by_suite.values():
        if len(by_outcomes) > 1:
            yield from _comparisons_between_cells(list(by_outcomes.values()))


def _comparisons_with_the_past(cells: Sequence[CellResultWithJob]) -> Iterator[_Comparison]:
    """Pairs each cell with each of its earlier results. Pairs with the same outcomes on both sides count once."""
    compared = set()
    for cell in cells:
        for earlier in cell.past:
            outcomes = id(earlier.result.report.outcomes), id(cell.result.report.outcomes)
            key = (cell.cell.recipe.suite, outcomes, earlier.is_ancestor)
            if key not in compared:
                compared.add(key)
                yield _Comparison(earlier, cell, is_forward=True)


def _comparisons_between_cells(cell_sets: Sequence[Sequence[CellResultWithJob]]) -> Iterator[_Comparison]:
    """For each test that some cells of a suite did not run, finds one cell in which it passed: an older one, if any.

    The cells within each of `cell_sets` have the same outcomes.
    """
    passes = [_passed_tests(cells[0]) for cells in cell_sets]
    passed_anywhere = set[str]().union(*passes)
    for cells, own_passes in zip(cell_sets, passes, strict=True):
        outcomes = cells[0].result.report.outcomes
        not_run = {test for test in passed_anywhere - own_passes if outcomes.get(test) in (None, Outcome.SKIPPED)}
        for is_forward in (True, False):
            for other_cells, other_passes in zip(cell_sets, passes, strict=True):
                if not_run.isdisjoint(other_passes):
                    continue
                if comparison := _first_pair(other_cells, cells, is_forward):
                    not_run -= other_passes
                    yield comparison


def _passed_tests(cell: CellResultWithJob) -> set[str]:
    return {test for test, outcome in cell.result.report.outcomes.items() if outcome.is_pass}


def _first_pair(
    befores: Sequence[CellResultWithJob], afters: Sequence[CellResultWithJob], is_forward: bool
) -> _Comparison | None:
    for after in afters:
        for before in befores:
            if not is_forward or _has_no_older_release(after, before):
                return _Comparison(before, after, is_forward)
    return None


def _has_no_older_release(after: CellResultWithJob, before: CellResultWithJob) -> bool:
    """Whether two cells are of one row, and `after` has at least `before`'s release of each chosen package."""
    packages = after.cell.choices | before.cell.choices
    return after.cell.row == before.cell.row and all(after.version(name) >= before.version(name) for name in packages)


def _absent_tests(before: CellResultWithJob, after: CellResultWithJob) -> dict[str, _Absence]:
    """Returns the tests that passed in `before`, and that `after` skipped or did not collect."""
    outcomes = after.result.report.outcomes
    if outcomes is before.result.report.outcomes or not outcomes:
        return {}
    earlier = renumber_to_match(before.result, after.result).report.outcomes
    no_longer_passing = {test for test, outcome in earlier.items() - outcomes.items() if outcome.is_pass}
    if not no_longer_passing:
        return {}
    # A test that has only moved to another file or class shows up there under the same name.
    new_names = {_name_of(test) for test in outcomes.keys() - earlier.keys()}
    # After a failure, the suite may have stopped before it got to a test.
    can_tell_missing = after.result.status.is_green and before.is_ancestor
    absent = {}
    for test in no_longer_passing:
        reported_as = next((test_id for test_id in (test, *containers(test)) if test_id in outcomes), None)
        if reported_as is None:
            if can_tell_missing and _name_of(test) not in new_names:
                absent[test] = _Absence(is_skipped=False)
        elif outcomes[reported_as] is Outcome.SKIPPED:
            absent[test] = _Absence(is_skipped=True, skip_reason=after.observations.skips.get(reported_as, ""))
    return absent


def _name_of(test: str) -> str:
    return test.rpartition("::")[2]


def _finding(group: _Group) -> Finding:
    evidence: list[Evidence] = []
    for before, after, _ in group.comparisons:
        evidence += [before.evidence("passed"), after.evidence("did not run")]
    details: list[str] = []
    if group.is_forward:
        differences = (_describe_difference(before, after) for before, after, _ in group.comparisons)
        details = [sentence for sentence in dict.fromkeys(differences) if sentence]
    tests = sorted(group.tests)
    return Finding(
        kind=FindingKind.STOPPED_TESTS,
        # An older release, or another device, is often skipped on purpose.
        severity=Severity.WARNING if group.is_forward else Severity.NOTE,
        subject=digest(group.suite, tests),
        title=f"{count(len(tests), 'test')} of {group.suite} {_describe_absence(group.absence, group.is_forward)}",
        details=tuple(details[:_MOST_DETAILS]),
        tests=tuple(tests[:MOST_TESTS]),
        test_count=len(tests),
        evidence=trim_evidence(evidence),
    )


def _describe_absence(absence: _Absence, is_forward: bool) -> str:
    if absence.is_skipped:
        reason = f"skipped: {absence.skip_reason}" if absence.skip_reason else "skipped"
    else:
        reason = "no longer collected" if is_forward else "not collected"
    return f"stopped running ({reason})" if is_forward else f"ran in only some cells (elsewhere {reason})"


def _describe_difference(before: CellResultWithJob, after: CellResultWithJob) -> str:
    """Says how the source and the packages differ, with the packages that the matrix chooses first."""
    parts = []
    if before.revision.content != after.revision.content:
        parts.append(f"the source {before.revision} → {after.revision}")
    changes = sorted(
        difference(before.labels, after.labels), key=lambda change: change.package not in after.cell.choices
    )
    parts += [str(change) for change in changes[:_MOST_CHANGES_NAMED]]
    if len(changes) > _MOST_CHANGES_NAMED:
        parts.append(and_more(_MOST_CHANGES_NAMED, len(changes)))
    return f"Since the pass: {', '.join(parts)}." if parts else ""
