"""Findings about the suite itself: tests that are never collected, known failures, and flaky tests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import MOST_TESTS, Evidence, Finding, Severity, cited
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.model.choices import end_of_day
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.model.text import count

_NOTICE = timedelta(days=14)
_FLAKIEST = 10


def never_collected(cells: Sequence[CellResultWithJob]) -> Iterator[Finding]:
    first = {one: cell for cell in reversed(cells) for one in cell.remarks.uncollected}
    for one, cell in sorted(first.items(), key=lambda item: (item[0].at.path, item[0].at.line)):
        name = f"{one.at.path}::{one.at.function}"
        yield Finding(
            kind="never_collected",
            severity="warning",
            subject=name,
            title=f"{one.at.function} looks like a test, and never runs: {one.why}",
            line=str(one.at),
            owner="project",
            tests=(name,),
            evidence=(cell.evidence("not collected"),),
        )


def _known_failure(
    known: KnownFailure, cells: Sequence[CellResultWithJob], now: datetime, is_whole: bool
) -> Finding | None:
    pattern = re.compile(pattern_of(known.test), re.DOTALL)
    reports = {id(cell.result.report.outcomes): cell for cell in cells}
    matched = [
        (cell, test, outcome)
        for cell in reports.values()
        for test, outcome in cell.result.report.outcomes.items()
        if pattern.fullmatch(test)
    ]
    failing = {
        test: cell for cell, test, outcome in matched if outcome in (Outcome.KNOWN, Outcome.FAILED, Outcome.FLAKY)
    }
    passing = {test: cell for cell, test, outcome in matched if outcome is Outcome.PASSED and test not in failing}
    ends = end_of_day(known.until, datetime.max.replace(tzinfo=now.tzinfo)) if known.until else None
    ran_through = is_whole and all(cell.result.status.is_green for cell in cells)
    severity: Severity = "warning"
    if failing and ends and ends < now:
        severity, state = "problem", f"expired on {known.until}, and counts as a failure again"
    elif failing and ends and ends < now + _NOTICE:
        state = f"still fails, and expires on {known.until}"
    elif failing:
        severity, state = "note", "still fails"
    elif passing:
        # A red cell may have stopped before it got to the test.
        reached = {id(cell.result.report.outcomes) for cell, _, _ in matched}
        is_certain = is_whole and all(
            cell.result.status.is_green or id(cell.result.report.outcomes) in reached for cell in cells
        )
        state = "has recovered: " + (
            "remove it from known_failures" if is_certain else "it passes in the cells that ran"
        )
    elif ran_through and not matched:
        state = "matches no test"
    else:
        return None
    recovered = [f"{count(len(passing), 'test')} that it also covers passed: {', '.join(sorted(passing)[:3])}."]
    shown = failing or passing
    return Finding(
        kind="known_failure",
        severity=severity,
        subject=f"{known.test} {state}",
        title=f"The known failure {known.test} {state}",
        details=(*[f"Its reason: {known.reason}"] * bool(known.reason), *recovered * bool(failing and passing)),
        tests=tuple(sorted(shown))[:MOST_TESTS],
        test_count=len(shown),
        evidence=cited(
            cell.evidence("failed" if failing else "passed" if passing else "absent")
            for cell in shown.values() or cells[:1]
        ),
    )


def known_failures(
    listed: Sequence[KnownFailure], cells: Sequence[CellResultWithJob], now: datetime, is_whole: bool
) -> list[Finding]:
    return [finding for known in listed if cells and (finding := _known_failure(known, cells, now, is_whole))]


@dataclass
class Flakes:
    """One test's recent passes, not counting reused ones."""

    passes: int
    jobs: list[int]  # in which it needed a retry


def flakiest(flakes: Mapping[str, Flakes]) -> Iterator[Finding]:
    # One retry in one pass says less than five in ten.
    ranked = sorted(flakes.items(), key=lambda item: (-len(item[1].jobs) / (item[1].passes + 2), item[0]))
    for test, one in ranked[:_FLAKIEST]:
        yield Finding(
            kind="flaky_test",
            severity="note",
            subject=test,
            title=f"{test} is flaky: {len(one.jobs)} of its last {one.passes} passes needed a retry",
            tests=(test,),
            evidence=cited(Evidence(job=job, shows="failed, and then passed") for job in one.jobs),
        )
