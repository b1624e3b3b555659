"""Matches the cases of absl's parameterized tests between two results.

absl numbers cases by position. A new first case turns `test_size0` into `test_size1`, and shifts all that follow, so
this module matches cases by their arguments instead.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jaxwatch_core.model.results import Report
from jaxwatch_core.protocol.results import SuiteResult


class _Case(NamedTuple):
    """What identifies a case, whichever number it has."""

    test_without_number: str
    arguments: str
    repeat: int  # tells apart cases whose arguments print alike


def _ids_by_case(arguments_by_id: Mapping[str, str]) -> dict[_Case, str]:
    seen: Counter[tuple[str, str]] = Counter()
    ids = {}
    for test in sorted(arguments_by_id, key=lambda test: (len(test), test)):  # test_x9 before test_x10
        name, arguments = _without_number(test), arguments_by_id[test]
        ids[_Case(name, arguments, repeat=seen[name, arguments])] = test
        seen[name, arguments] += 1
    return ids


def _without_number(test: str) -> str:
    """Drops every digit from a test's name, since a decorator such as chex's may put a suffix after the number."""
    scope, _, name = test.rpartition("::")
    return f"{scope}::{''.join(letter for letter in name if not letter.isdigit())}"


def moved_ids(before: Report, after: Report) -> dict[str, str]:
    """Returns the new id of each earlier case that has moved.

    A case that has gone, and whose id another has taken, is named by its arguments, as in `test_size1(7)`.
    """
    old_arguments, new_arguments = before.remarks.cases, after.remarks.cases
    if not old_arguments or not new_arguments or old_arguments == new_arguments:
        return {}
    old_ids, new_ids = _ids_by_case(old_arguments), _ids_by_case(new_arguments)
    moves = {old_id: new_ids[case] for case, old_id in old_ids.items() if case in new_ids}
    taken = set(moves.values())
    # Arguments may print differently in another environment. Such a case keeps its id, unless another has moved there.
    for old_id, arguments in old_arguments.items():
        if old_id not in moves and old_id in taken:
            moves[old_id] = f"{old_id}{arguments}"
    return {old_id: new_id for old_id, new_id in moves.items() if old_id != new_id}


def renumber_to_match(before: SuiteResult, after: SuiteResult) -> SuiteResult:
    """Returns `before` with its cases under the ids that they have in `after`, or `before` itself if none has moved."""
    moves = moved_ids(before.report, after.report)
    if not moves:
        return before
    report = before.report
    outcomes = {moves.get(test, test): outcome for test, outcome in report.outcomes.items()}
    failures = tuple(failure.but(test=moves.get(failure.test, failure.test)) for failure in report.failures)
    observations = report.remarks.but(cases=after.report.remarks.cases)
    return before.but(report=report.but(outcomes=outcomes, failures=failures, remarks=observations))
