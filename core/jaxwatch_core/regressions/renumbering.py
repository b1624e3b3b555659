"""absl numbers a test's cases by position, so a new case changes the ids of all that follow it."""

from collections import Counter
from collections.abc import Mapping

from jaxwatch_core.model.results import Report
from jaxwatch_core.protocol.results import SuiteResult


def _identities(cases: Mapping[str, str]) -> dict[tuple[str, str, int], str]:
    seen: Counter[tuple[str, str]] = Counter()
    found = {}
    for test in sorted(cases, key=lambda test: (len(test), test)):
        # A decorator such as chex's may put its own suffix after the number.
        key = (_family(test), cases[test])
        found[*key, seen[key]] = test
        seen[key] += 1
    return found


def _family(test: str) -> str:
    scope, _, name = test.rpartition("::")
    return f"{scope}::{''.join(letter for letter in name if not letter.isdigit())}"


def renumbered(before: Report, after: Report) -> dict[str, str]:
    """The new id of each earlier case that has moved. One that has gone is named by its arguments."""
    old_cases, new_cases = before.remarks.cases, after.remarks.cases
    if not old_cases or not new_cases or old_cases == new_cases:
        return {}
    old, new = _identities(old_cases), _identities(new_cases)
    moves = {test: new[key] for key, test in old.items() if key in new}
    taken = set(moves.values())
    # Arguments may print differently in another environment. Such a case keeps its id, unless another has moved there.
    moves |= {test: f"{test}{old_cases[test]}" for test in old_cases if test not in moves and test in taken}
    return {test: now for test, now in moves.items() if test != now}


def numbered_like(before: SuiteResult, after: SuiteResult) -> SuiteResult:
    if not (moves := renumbered(before.report, after.report)):
        return before
    report = before.report
    outcomes = {moves.get(test, test): outcome for test, outcome in report.outcomes.items()}
    failures = tuple(one.but(test=moves.get(one.test, one.test)) for one in report.failures)
    remarks = report.remarks.but(cases=after.report.remarks.cases)
    return before.but(report=report.but(outcomes=outcomes, failures=failures, remarks=remarks))
