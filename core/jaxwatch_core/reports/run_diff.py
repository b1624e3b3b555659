"""What changed between two runs: which cells answer to each other, and which tests moved."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import INSTALL, SUITE, Outcome, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.caps import is_older
from jaxwatch_core.regressions.renumbering import numbered_like
from jaxwatch_core.views.dashboard import Shift, TestChange

_FAILURES = (Outcome.FAILED, Outcome.KNOWN)


def pair_cells(base: Sequence[Cell], head: Sequence[Cell]) -> list[tuple[int | None, int | None]]:
    """Positions in each. The same cell pairs with itself; a row's one leftover on each side is a bumped pin."""
    left, right = dict(enumerate(base)), dict(enumerate(head))
    pairs: list[tuple[int | None, int | None]] = []

    def match(key: Callable[[Cell], str]) -> None:
        groups: dict[str, tuple[list[int], list[int]]] = {}
        for side, cells in enumerate((left, right)):
            for at, cell in cells.items():
                groups.setdefault(key(cell), ([], []))[side].append(at)
        for before, after in groups.values():
            if len(before) == len(after) == 1:
                pairs.append((before[0], after[0]))
                del left[before[0]], right[after[0]]

    match(lambda cell: cell.key)
    match(lambda cell: cell.row)
    return [*pairs, *zip_longest(left, ()), *zip_longest((), right)]


def outcome_in(result: SuiteResult, test: str) -> Outcome | None:
    """A test that an import error kept from running has failed. One that ran on the wrong packages has not run."""
    if result.report.wrong_environment:
        return None
    if test in result.report.outcomes:
        return result.report.outcomes[test]
    if result.failure_of(test):
        return Outcome.FAILED
    if not result.passes(test):
        return None
    if test in (SUITE, INSTALL):
        return Outcome.PASSED
    # A file that imports again has passed only if a test in it has.
    inside = (f"{test}::", f"{test}/")
    found = Outcome.SKIPPED
    for other, outcome in result.report.outcomes.items():
        if other.startswith(inside) and outcome.is_pass:
            return Outcome.PASSED
        if other.startswith(inside) and outcome is Outcome.KNOWN:
            found = outcome
    return found


def _has_older_packages(base: SuiteResult, head: SuiteResult) -> bool:
    changes = difference(base.lock.labels, head.lock.labels) if base.lock and head.lock else ()
    return any(is_older(change.after, change.before) for change in changes)


def _shift(before: Outcome | None, after: Outcome | None) -> Shift | None:
    if after in _FAILURES:
        return "still_failing" if before in (Outcome.FAILED, after) else "broke"
    ran_before = before not in (None, Outcome.SKIPPED)
    if after and after.is_pass:
        return "fixed" if before in _FAILURES else None if ran_before else "new"
    return "no_longer_run" if ran_before else None


def shifted_tests(
    base: SuiteResult, head: SuiteResult, most: int
) -> tuple[Counter[Shift], dict[Shift, list[TestChange]]]:
    """How many tests moved in each way, and the first of them."""
    base = numbered_like(base, head)
    earlier, later = base.report.outcomes, head.report.outcomes
    trusted = not (base.report.wrong_environment or head.report.wrong_environment)
    tests = {test for test, _ in earlier.items() ^ later.items()} if trusted else earlier.keys() | later.keys()
    tests |= {failure.test for result in (base, head) for failure in result.failing}
    if base.status is head.status is Status.UNINSTALLABLE:
        return Counter(), {}
    counts: Counter[Shift] = Counter()
    found: dict[Shift, list[TestChange]] = {}
    has_older_packages = _has_older_packages(base, head)
    for test in sorted(tests):
        before, after = outcome_in(base, test), outcome_in(head, test)
        if not (shift := _shift(before, after)):
            continue
        if shift == "fixed" and has_older_packages:
            shift = "passing_on_older_packages"
        counts[shift] += 1
        if counts[shift] <= most:
            failure = head.failure_of(test) or (base.failure_of(test) if after and after.is_pass else None)
            change = TestChange(test=test, before=before, after=after, error=failure.headline if failure else "")
            found.setdefault(shift, []).append(change)
    return counts, found
