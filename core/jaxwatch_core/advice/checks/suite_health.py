"""Findings about the suite itself: tests that are never collected, known failures, and flaky tests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.findings import (
    MOST_TESTS,
    OWNER_IS_PROJECT,
    Evidence,
    Finding,
    FindingKind,
    Severity,
    trim_evidence,
)
from jaxwatch_core.matrix.model import KnownFailure
from jaxwatch_core.model.choices import end_of_day
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.model.text import count

_NOTICE_OF_EXPIRY = timedelta(days=14)
_MOST_RECOVERED_NAMED = 3
_MOST_FLAKY_TESTS = 10


def never_collected(cells: Sequence[CellResultWithJob]) -> Iterator[Finding]:
    """Yields a finding for each function or class that looks like a test, and that pytest never saw."""
    first_cells = {uncollected: cell for cell in reversed(cells) for uncollected in cell.observations.uncollected}
    for uncollected in sorted(first_cells, key=lambda uncollected: (uncollected.at.path, uncollected.at.line)):
        test = f"{uncollected.at.path}::{uncollected.at.function}"
        yield Finding(
            kind=FindingKind.NEVER_COLLECTED,
            severity=Severity.WARNING,
            subject=test,
            title=f"{uncollected.at.function} looks like a test, and never runs: {uncollected.why}",
            line=str(uncollected.at),
            owner=OWNER_IS_PROJECT,
            tests=(test,),
            evidence=(first_cells[uncollected].evidence("not collected"),),
        )


@dataclass
class _Matches:
    """The tests that one entry of `known_failures` matches, each with a cell that shows its outcome."""

    failing: dict[str, CellResultWithJob] = field(default_factory=dict)  # in any cell
    passing: dict[str, CellResultWithJob] = field(default_factory=dict)  # and failing in none
    is_empty: bool = True  # not even a skipped test matches
    every_red_cell_has_one: bool = True  # a red cell without a match may have stopped before it got to the test


def known_failures(
    entries: Sequence[KnownFailure], cells: Sequence[CellResultWithJob], now: datetime, is_whole_matrix: bool
) -> Iterator[Finding]:
    """Yields what has become of each entry of `known_failures`: it fails, expires, has recovered or matches nothing."""
    if not cells:
        return
    ran_every_test = is_whole_matrix and all(cell.result.status.is_green for cell in cells)
    for entry in entries:
        matches = _find_matches(entry, cells)
        if matches.failing:
            severity, state = _state_while_failing(entry, now)
            evidence = [cell.evidence("failed") for cell in matches.failing.values()]
        elif matches.passing:
            is_certain = is_whole_matrix and matches.every_red_cell_has_one
            advice = "remove it from known_failures" if is_certain else "it passes in the cells that ran"
            severity, state = Severity.WARNING, f"has recovered: {advice}"
            evidence = [cell.evidence("passed") for cell in matches.passing.values()]
        elif matches.is_empty and ran_every_test:
            severity, state = Severity.WARNING, "matches no test"
            evidence = [cells[0].evidence("absent")]
        else:
            continue
        tests = sorted(matches.failing or matches.passing)
        yield Finding(
            kind=FindingKind.KNOWN_FAILURE,
            severity=severity,
            subject=f"{entry.test} {state}",  # a new state is a new finding
            title=f"The known failure {entry.test} {state}",
            details=tuple(_details(entry, matches)),
            tests=tuple(tests[:MOST_TESTS]),
            test_count=len(tests),
            evidence=trim_evidence(evidence),
        )


def _find_matches(entry: KnownFailure, cells: Sequence[CellResultWithJob]) -> _Matches:
    """Sorts the tests that an entry of `known_failures` matches into those that pass and those that fail."""
    pattern = re.compile(pattern_of(entry.test), re.DOTALL)
    # Cells with equal outcomes share one dictionary, which need be read only once.
    by_outcomes = {id(cell.result.report.outcomes): cell for cell in cells}
    of_red_cells = {id(cell.result.report.outcomes) for cell in cells if not cell.result.status.is_green}
    matches = _Matches()
    for outcomes_id, cell in by_outcomes.items():
        matched = {test: outcome for test, outcome in cell.result.report.outcomes.items() if pattern.fullmatch(test)}
        if matched:
            matches.is_empty = False
        elif outcomes_id in of_red_cells:
            matches.every_red_cell_has_one = False
        for test, outcome in matched.items():
            if outcome is Outcome.PASSED:
                matches.passing[test] = cell
            elif outcome is not Outcome.SKIPPED:
                matches.failing[test] = cell
    matches.passing = {test: cell for test, cell in matches.passing.items() if test not in matches.failing}
    return matches


def _state_while_failing(entry: KnownFailure, now: datetime) -> tuple[Severity, str]:
    if entry.until:
        expiry = end_of_day(entry.until, datetime.max.replace(tzinfo=now.tzinfo))
        if expiry < now:
            return Severity.PROBLEM, f"expired on {entry.until}, and counts as a failure again"
        if expiry < now + _NOTICE_OF_EXPIRY:
            return Severity.WARNING, f"still fails, and expires on {entry.until}"
    return Severity.NOTE, "still fails"


def _details(entry: KnownFailure, matches: _Matches) -> Iterator[str]:
    if entry.reason:
        yield f"Its reason: {entry.reason}"
    if matches.failing and matches.passing:
        examples = ", ".join(sorted(matches.passing)[:_MOST_RECOVERED_NAMED])
        yield f"{count(len(matches.passing), 'test')} that it also covers passed: {examples}."


@dataclass
class Flakes:
    """How often one test needed a retry in recent runs."""

    passes: int  # not counting results that were reused
    jobs: list[int]  # in which the test failed, and then passed

    @property
    def rate(self) -> float:
        """The share of passes that needed a retry, damped so that 1 of 1 ranks below 5 of 10."""
        return len(self.jobs) / (self.passes + 2)


def flakiest(flakes: Mapping[str, Flakes]) -> Iterator[Finding]:
    """Yields a note for each of the tests that most often needed a retry."""
    ranked = sorted(flakes, key=lambda test: (-flakes[test].rate, test))
    for test in ranked[:_MOST_FLAKY_TESTS]:
        jobs, passes = flakes[test].jobs, flakes[test].passes
        yield Finding(
            kind=FindingKind.FLAKY_TEST,
            severity=Severity.NOTE,
            subject=test,
            title=f"{test} is flaky: {len(jobs)} of its last {passes} passes needed a retry",
            tests=(test,),
            evidence=trim_evidence(Evidence(job=job, shows="failed, and then passed") for job in jobs),
        )
