"""Tests that passed, and are now skipped or missing: in a later commit, or in another environment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, cited
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.text import count
from jaxwatch_core.regressions.renumbering import numbered_like

_MISSING = "no longer collected"
_MOST_CHANGES_NAMED = 4


def _stopped(before: CellResultWithJob, after: CellResultWithJob) -> dict[str, str]:
    """Each test, with what became of it."""
    report = after.result.report
    if before.result.report.outcomes is report.outcomes or not report.outcomes:
        return {}
    earlier = numbered_like(before.result, after.result).report.outcomes
    changed = {test for test, outcome in earlier.items() - report.outcomes.items() if outcome.is_pass}
    # A test that has only moved to another file or class is new there.
    arrived = {test.rpartition("::")[2] for test in report.outcomes.keys() - earlier.keys()} if changed else set()
    found = {}
    for test in changed:
        holder = next((one for one in (test, *containers(test)) if one in report.outcomes), None)
        if holder and report.outcomes[holder] is Outcome.SKIPPED:
            found[test] = f"skipped: {reason}" if (reason := report.remarks.skips.get(holder)) else "skipped"
        # After a failure, the suite may have stopped before it got there.
        elif (
            not holder
            and after.result.status.is_green
            and before.is_ancestor
            and test.rpartition("::")[2] not in arrived
        ):
            found[test] = _MISSING
    return found


@dataclass
class _Group:
    tests: set[str] = field(default_factory=set)
    evidence: list[Evidence] = field(default_factory=list)
    details: dict[str, None] = field(default_factory=dict)


def _what_differs(before: CellResultWithJob, after: CellResultWithJob) -> str:
    changes = difference(before.labels, after.labels)
    named = [str(one) for one in sorted(changes, key=lambda one: one.package not in after.cell.choices)]
    parts = named[:_MOST_CHANGES_NAMED] + [f"and {len(named) - _MOST_CHANGES_NAMED} more"] * (
        len(named) > _MOST_CHANGES_NAMED
    )
    if before.revision.content != after.revision.content:
        parts.insert(0, f"the source {before.revision} → {after.revision}")
    return f"Since the pass: {', '.join(parts)}." if parts else ""


def _is_newer(after: CellResultWithJob, before: CellResultWithJob) -> bool:
    names = chain(after.cell.choices, before.cell.choices)
    return after.cell.row == before.cell.row and all(after.version(name) >= before.version(name) for name in names)


def _neighbours(
    alike: Sequence[Sequence[CellResultWithJob]],
) -> Iterator[tuple[CellResultWithJob, CellResultWithJob, bool]]:
    """For each test that some of a suite's cells did not run, one cell in which it passed: an older one, if any."""
    outcomes = [cells[0].result.report.outcomes for cells in alike]
    passed = [{test for test, outcome in own.items() if outcome.is_pass} for own in outcomes]
    anywhere = set[str]().union(*passed)
    for these, own, own_passes in zip(alike, outcomes, passed, strict=True):
        lacking = {test for test in anywhere - own_passes if own.get(test, Outcome.SKIPPED) is Outcome.SKIPPED}
        for is_forward in (True, False):
            for others, theirs in zip(alike, passed, strict=True):
                if not lacking.isdisjoint(theirs):
                    pairs = ((old, new) for new in these for old in others if not is_forward or _is_newer(new, old))
                    if pair := next(pairs, None):
                        lacking -= theirs
                        yield *pair, is_forward


def _comparisons(cells: Sequence[CellResultWithJob]) -> Iterator[tuple[CellResultWithJob, CellResultWithJob, bool]]:
    """Earlier, later, and whether that is a step forward in time or versions. Cells that agree count once."""
    suites: dict[str, dict[int, list[CellResultWithJob]]] = {}
    compared = set()
    for cell in cells:
        outcomes = id(cell.result.report.outcomes)
        suites.setdefault(cell.cell.recipe.suite, {}).setdefault(outcomes, []).append(cell)
        for earlier in cell.past:
            key = (cell.cell.recipe.suite, id(earlier.result.report.outcomes), outcomes, earlier.is_ancestor)
            yield from [(earlier, cell, True)] * (key not in compared)
            compared.add(key)
    for alike in suites.values():
        yield from _neighbours(list(alike.values())) if len(alike) > 1 else ()


def stopped_tests(cells: Sequence[CellResultWithJob]) -> list[Finding]:
    groups: dict[tuple[bool, str, str], _Group] = {}
    told: set[tuple[str, str, str]] = set()
    for before, after, is_forward in sorted(_comparisons(cells), key=lambda one: not one[2]):
        suite = after.cell.recipe.suite
        for test, fate in _stopped(before, after).items():
            if (suite, test, fate) not in told:
                told.add((suite, test, fate))
                group = groups.setdefault((is_forward, suite, fate), _Group())
                group.tests.add(test)
                group.evidence += [before.evidence("passed"), after.evidence("did not run")]
                group.details[_what_differs(before, after)] = None
    return [
        Finding(
            kind="stopped_tests",
            # An older release, or another device, is often skipped on purpose.
            severity="warning" if is_forward else "note",
            subject=digest(suite, sorted(group.tests)),
            title=f"{count(len(group.tests), 'test')} of {suite} "
            + (
                f"stopped running ({fate})"
                if is_forward
                else f"ran in only some cells (elsewhere {fate.replace('no longer', 'not')})"
            ),
            details=tuple(filter(None, group.details))[:_MOST_CHANGES_NAMED] if is_forward else (),
            tests=tuple(sorted(group.tests))[:MOST_TESTS],
            test_count=len(group.tests),
            evidence=cited(group.evidence),
        )
        for (is_forward, suite, fate), group in groups.items()
    ]
