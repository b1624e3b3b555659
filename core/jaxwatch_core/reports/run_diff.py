"""Compares two runs: pairs up their cells, and finds the tests whose outcome changed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import INSTALL, SUITE, Outcome, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.regressions.caps import is_older
from jaxwatch_core.regressions.renumbering import renumber_to_match
from jaxwatch_core.views.dashboard import Shift, TestChange

_FAILURES = (Outcome.FAILED, Outcome.KNOWN)


def pair_cells(base: Sequence[Cell], head: Sequence[Cell]) -> list[tuple[int | None, int | None]]:
    """Pairs the cells of two runs, and returns their positions. A cell without a partner is paired with None.

    A cell pairs with the same cell. After that, two cells that differ only in their package choices are paired if
    each is the only such cell left in its run, since that is what bumping a pin looks like.
    """
    unpaired_base, unpaired_head = dict(enumerate(base)), dict(enumerate(head))
    pairs: list[tuple[int | None, int | None]] = []

    def pair_by(key: Callable[[Cell], str]) -> None:
        in_head = _positions_by(key, unpaired_head)
        for value, base_positions in _positions_by(key, unpaired_base).items():
            head_positions = in_head.get(value, [])
            if len(base_positions) == 1 and len(head_positions) == 1:
                pairs.append((base_positions[0], head_positions[0]))
                del unpaired_base[base_positions[0]], unpaired_head[head_positions[0]]

    pair_by(lambda cell: cell.key)
    pair_by(lambda cell: cell.row)
    pairs += [(position, None) for position in unpaired_base]
    pairs += [(None, position) for position in unpaired_head]
    return pairs


def _positions_by(key: Callable[[Cell], str], cells: Mapping[int, Cell]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, cell in cells.items():
        positions.setdefault(key(cell), []).append(position)
    return positions


def outcome_in(result: SuiteResult, test: str) -> Outcome | None:
    """Returns the outcome of a test, a file or the suite in a result, or None if it did not run.

    A test that an import error kept from running has failed. A test that ran on the wrong packages has not run.
    """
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
    return _outcome_of_container(result, test)


def _outcome_of_container(result: SuiteResult, container: str) -> Outcome:
    """A file or a folder that could be imported has passed only if a test in it has."""
    prefixes = (f"{container}::", f"{container}/")
    best = Outcome.SKIPPED
    for test, outcome in result.report.outcomes.items():
        if not test.startswith(prefixes):
            continue
        if outcome.is_pass:
            return Outcome.PASSED
        if outcome is Outcome.KNOWN:
            best = outcome
    return best


def _has_older_packages(base: SuiteResult, head: SuiteResult) -> bool:
    changes = difference(base.lock.labels, head.lock.labels) if base.lock and head.lock else ()
    return any(is_older(change.after, change.before) for change in changes)


def _shift(before: Outcome | None, after: Outcome | None) -> Shift | None:
    """Names the change from one outcome to another. None if it is not worth showing."""
    if after in _FAILURES:
        return "still_failing" if before in (Outcome.FAILED, after) else "broke"
    ran_before = before not in (None, Outcome.SKIPPED)
    if after is None or not after.is_pass:
        return "no_longer_run" if ran_before else None
    if before in _FAILURES:
        return "fixed"
    return None if ran_before else "new"


def _tests_to_compare(base: SuiteResult, head: SuiteResult) -> set[str]:
    """Returns the tests that may have shifted. Most tests of a large suite have the same outcome, and are left out."""
    earlier, later = base.report.outcomes, head.report.outcomes
    failing = {failure.test for result in (base, head) for failure in result.failing}
    if base.report.wrong_environment or head.report.wrong_environment:
        return failing | earlier.keys() | later.keys()
    return failing | {test for test, _ in earlier.items() ^ later.items()}


def _error_of(test: str, base: SuiteResult, head: SuiteResult, after: Outcome | None) -> str:
    """Returns a test's error in `head` or, if the test passes there, the error that it had in `base`."""
    failure = head.failure_of(test)
    if failure is None and after and after.is_pass:
        failure = base.failure_of(test)
    return failure.headline if failure else ""


def shifted_tests(
    base: SuiteResult, head: SuiteResult, most: int
) -> tuple[Counter[Shift], dict[Shift, list[TestChange]]]:
    """Returns how many tests changed in each way, and the first `most` tests of each way."""
    counts: Counter[Shift] = Counter()
    examples: dict[Shift, list[TestChange]] = {}
    if base.status is Status.UNINSTALLABLE and head.status is Status.UNINSTALLABLE:
        return counts, examples
    base = renumber_to_match(base, head)
    has_older_packages = _has_older_packages(base, head)
    for test in sorted(_tests_to_compare(base, head)):
        before, after = outcome_in(base, test), outcome_in(head, test)
        shift = _shift(before, after)
        if shift is None:
            continue
        if shift == "fixed" and has_older_packages:
            shift = "passing_on_older_packages"
        counts[shift] += 1
        if counts[shift] <= most:
            change = TestChange(test=test, before=before, after=after, error=_error_of(test, base, head, after))
            examples.setdefault(shift, []).append(change)
    return counts, examples
