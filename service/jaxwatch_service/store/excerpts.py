"""Reads a few tests out of many results, without the names of all the others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.results import Failure, Outcome
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.store.durations import durations_at
from jaxwatch_service.store.results import OUTCOME_CODES, known_test_ids, load_failures, outcome_codes, test_names
from jaxwatch_service.store.tables import FailureRow, ResultRow, RosterRow, TestRow

_MOST_FAILURES_READ = 500
_MOST_TESTS_INSIDE = 500


def roster_ids(session: Session, roster_id: int) -> list[int]:
    rosters: dict[int, list[int]] = session.info.setdefault("roster_ids", {})
    if roster_id not in rosters:
        rosters[roster_id] = session.execute(select(RosterRow.test_ids).where(RosterRow.id == roster_id)).scalar_one()
    return rosters[roster_id]


def tests_with(session: Session, row: ResultRow, outcomes: Iterable[Outcome]) -> Iterable[tuple[int, Outcome]]:
    """The ids of a result's tests that had one of these outcomes."""
    wanted = b"[%s]" % re.escape(bytes(map(OUTCOME_CODES.index, outcomes)))
    for found in re.finditer(wanted, outcome_codes(row)):
        yield roster_ids(session, row.roster_id or 0)[found.start()], OUTCOME_CODES[found[0][0]]


def _failures(session: Session, row: ResultRow) -> Iterator[Failure]:
    query = select(FailureRow.id, FailureRow.failure).where(FailureRow.result_id == row.id).order_by(FailureRow.id)
    after, is_last = 0, False
    while not is_last:
        page = session.execute(query.where(FailureRow.id > after).limit(_MOST_FAILURES_READ)).all()
        yield from (failure for _, failure in page)
        after, is_last = page[-1].id if page else 0, len(page) < _MOST_FAILURES_READ


def judged_failures(session: Session, row: ResultRow) -> Iterator[tuple[Failure, Outcome]]:
    """One failure for each id, with what became of it: it failed, passed on a retry, or is known."""
    result, counts = row.outline, row.counts
    if result.status == "passed" and not counts.known:
        return
    excused = dict(tests_with(session, row, (Outcome.FLAKY, Outcome.KNOWN))) if counts.flaky or counts.known else {}
    outcomes = {name: excused[id] for id, name in test_names(session, list(excused)).items()}
    usual, seen = Outcome.FLAKY if result.status.is_green else Outcome.FAILED, set()
    for failure in _failures(session, row):
        if failure.test not in seen:
            seen.add(failure.test)
            yield failure, outcomes.get(failure.test, usual)


class Excerpts:
    """Results cut down to some tests, so that they answer for those tests as the whole results would."""

    def __init__(self, session: Session, project: str, tests: Sequence[str]) -> None:
        self._session = session
        self._ids = known_test_ids(session, project, {one for test in tests for one in (test, *containers(test))})
        # A file has an id of its own only where it failed to import or was skipped. It passes through its tests.
        for file in (test for test in tests if "::" not in test and test in self._ids):
            inside = select(TestRow.name, TestRow.id).where(
                TestRow.project == project, TestRow.name.startswith(f"{file}::", autoescape=True)
            )
            self._ids |= {row.name: row.id for row in session.execute(inside.limit(_MOST_TESTS_INSIDE))}
        self._positions: dict[int, dict[str, int]] = {}
        self._results: dict[tuple[int, bool], SuiteResult] = {}

    def _positions_in(self, roster_id: int | None) -> dict[str, int]:
        if roster_id is None:
            return {}
        if roster_id not in self._positions:
            roster, names = roster_ids(self._session, roster_id), {id: name for name, id in self._ids.items()}
            positions = compress(count(), map(names.__contains__, roster))  # a loop over 50,000 ids that stays in C
            self._positions[roster_id] = {names[roster[at]]: at for at in islice(positions, len(names))}
        return self._positions[roster_id]

    def result(self, row: ResultRow, with_errors: bool = False) -> SuiteResult:
        """It has no lock. Its failures say what went wrong only `with_errors`, and then only a result's first ones."""
        if (row.id, with_errors) not in self._results:
            self._results[row.id, with_errors] = self._cut(row, with_errors)
        return self._results[row.id, with_errors]

    def _cut(self, row: ResultRow, with_errors: bool) -> SuiteResult:
        result, codes = row.outline, outcome_codes(row)
        outcomes = {test: OUTCOME_CODES[codes[at]] for test, at in self._positions_in(row.roster_id).items()}
        failures: tuple[Failure, ...] = ()
        if result.status.is_red:
            if with_errors or not codes:
                failures = load_failures(self._session, row, _MOST_FAILURES_READ)
            # Where a failure was recorded, it comes first and is the one that is shown.
            failed = (test for test, outcome in outcomes.items() if outcome is Outcome.FAILED)
            failures += tuple(Failure(test=test, kind="Failed", message="") for test in failed)
        if codes:
            # Stands for the tests left out: a result in which nothing ran, or nothing passed, reads differently.
            outcomes[""] = Outcome.PASSED if row.counts.passed else Outcome.SKIPPED
        return result.suite_result(report=result.report.but(outcomes=outcomes, failures=failures))

    def durations(self, rows: Iterable[ResultRow], test: str) -> dict[int, float]:
        """By result."""
        by_position: dict[int, list[int]] = {}
        for row in rows:
            if (position := self._positions_in(row.roster_id).get(test)) is not None:
                by_position.setdefault(position, []).append(row.id)
        found: dict[int, float] = {}
        for position, ids in by_position.items():
            found |= durations_at(self._session, ids, position)
        return found
