"""Reads a few tests out of many results, without the names of all the others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.results import Counts, Failure, Outcome, Report, Status
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.store.durations import durations_at
from jaxwatch_service.store.results import OUTCOME_CODES, known_test_ids, load_failures, outcome_codes, test_names
from jaxwatch_service.store.session_cache import cache_of
from jaxwatch_service.store.tables import FailureRow, ResultRow, RosterRow, TestRow

_MOST_FAILURES_READ = 500
_MOST_TESTS_INSIDE = 500


def _roster_test_ids(session: Session, roster_id: int) -> list[int]:
    rosters = cache_of(session).roster_test_ids
    if roster_id not in rosters:
        rosters[roster_id] = session.execute(select(RosterRow.test_ids).where(RosterRow.id == roster_id)).scalar_one()
    return rosters[roster_id]


def tests_with(session: Session, row: ResultRow, outcomes: Iterable[Outcome]) -> Iterator[tuple[int, Outcome]]:
    """Yields the id and the outcome of each of a result's tests that had one of these outcomes."""
    if row.roster_id is None:
        return
    # A regular expression finds the few bytes of interest without a Python loop over all the tests.
    wanted_codes = bytes(OUTCOME_CODES.index(outcome) for outcome in outcomes)
    codes = outcome_codes(row)
    for match in re.finditer(b"[%s]" % re.escape(wanted_codes), codes):
        position = match.start()
        yield _roster_test_ids(session, row.roster_id)[position], OUTCOME_CODES[codes[position]]


def _stream_failures(session: Session, row: ResultRow) -> Iterator[Failure]:
    """Yields a result's failures a page at a time, since a caller may want only the first few of very many."""
    query = select(FailureRow.id, FailureRow.failure).where(FailureRow.result_id == row.id).order_by(FailureRow.id)
    last_id = 0
    while True:
        page = session.execute(query.where(FailureRow.id > last_id).limit(_MOST_FAILURES_READ)).all()
        yield from (failure for _, failure in page)
        if len(page) < _MOST_FAILURES_READ:
            return
        last_id = page[-1].id


def judged_failures(session: Session, row: ResultRow) -> Iterator[tuple[Failure, Outcome]]:
    """Yields each test's first failure, with what became of the test: it failed, passed on a retry, or is known."""
    if row.status is Status.PASSED and not row.counts.known:
        return
    excused: dict[str, Outcome] = {}
    if row.counts.flaky or row.counts.known:
        by_id = dict(tests_with(session, row, (Outcome.FLAKY, Outcome.KNOWN)))
        excused = {name: by_id[test_id] for test_id, name in test_names(session, list(by_id)).items()}
    otherwise = Outcome.FLAKY if row.status.is_green else Outcome.FAILED
    seen = set()
    for failure in _stream_failures(session, row):
        if failure.test not in seen:
            seen.add(failure.test)
            yield failure, excused.get(failure.test, otherwise)


class ReportExcerpt(Report):
    """A report of only some tests. Asked about another test, it raises LookupError instead of saying "did not run"."""

    tests: frozenset[str]  # those that it answers for, whether or not they ran
    counts: Counts | None  # of the whole report; None if no test ran

    @property
    def has_outcomes(self) -> bool:
        return self.counts is not None

    @property
    def has_passes(self) -> bool:
        return self.counts is not None and self.counts.passed > 0

    def _require(self, test: str) -> None:
        if test not in self.tests:
            raise LookupError(f"This excerpt of a result was not read for {test}.")

    def failure_of(self, test: str) -> Failure | None:
        self._require(test)
        return super().failure_of(test)

    def passes(self, test: str) -> bool:
        self._require(test)
        return super().passes(test)

    def skips(self, test: str) -> bool:
        self._require(test)
        return super().skips(test)


class ResultExcerpt(SuiteResult):
    """A result that answers for a few tests as the whole result would. It has no lock, durations or observations."""

    report: ReportExcerpt


class Excerpts:
    """Reads the same few tests out of any number of one project's results."""

    def __init__(self, session: Session, project: str, tests: Sequence[str]) -> None:
        self._session = session
        self._tests = frozenset(tests)
        self._names_by_id = {test_id: name for name, test_id in _ids_bearing_on(session, project, tests).items()}
        self._positions: dict[int, dict[str, int]] = {}
        self._results: dict[tuple[int, bool], ResultExcerpt] = {}

    def _positions_in(self, roster_id: int | None) -> dict[str, int]:
        """Returns where each of the tests is in a roster, by name."""
        if roster_id is None:
            return {}
        if roster_id not in self._positions:
            roster, names = _roster_test_ids(self._session, roster_id), self._names_by_id
            # A roster may hold 50,000 ids. These iterators keep the loop in C, and stop once all are found.
            positions = islice(compress(count(), map(names.__contains__, roster)), len(names))
            self._positions[roster_id] = {names[roster[position]]: position for position in positions}
        return self._positions[roster_id]

    def result(self, row: ResultRow, with_errors: bool = False) -> ResultExcerpt:
        """Returns the excerpt of one result.

        Only `with_errors` reads what went wrong in each test, and then only for the result's first failures.
        """
        if (row.id, with_errors) not in self._results:
            self._results[row.id, with_errors] = self._read(row, with_errors)
        return self._results[row.id, with_errors]

    def _read(self, row: ResultRow, with_errors: bool) -> ResultExcerpt:
        """Reads the chosen tests out of one stored result."""
        codes = outcome_codes(row)
        positions = self._positions_in(row.roster_id)
        outcomes = {test: OUTCOME_CODES[codes[position]] for test, position in positions.items()}
        failures: tuple[Failure, ...] = ()
        if row.status.is_red:
            if with_errors or not codes:
                failures = load_failures(self._session, row, _MOST_FAILURES_READ)
            # Each failed test needs a failure, read or not. One that was read comes first, and so is the one shown.
            failed = (test for test, outcome in outcomes.items() if outcome is Outcome.FAILED)
            failures += tuple(Failure(test=test, kind="Failed", message="") for test in failed)
        report = row.outline.report.complete(
            ReportExcerpt, outcomes=outcomes, failures=failures, tests=self._tests, counts=row.counts if codes else None
        )
        return row.outline.complete(ResultExcerpt, None, report)

    def durations(self, rows: Iterable[ResultRow], test: str) -> dict[int, float]:
        """Returns how many seconds a test took in each result that timed it, by the result's id."""
        results_by_position: dict[int, list[int]] = {}
        for row in rows:
            position = self._positions_in(row.roster_id).get(test)
            if position is not None:
                results_by_position.setdefault(position, []).append(row.id)
        seconds: dict[int, float] = {}
        for position, result_ids in results_by_position.items():
            seconds |= durations_at(self._session, result_ids, position)
        return seconds


def _ids_bearing_on(session: Session, project: str, tests: Sequence[str]) -> dict[str, int]:
    """Returns the ids of these tests, of the classes and files that hold them, and of the tests inside a file."""
    test_ids = known_test_ids(session, project, {name for test in tests for name in (test, *containers(test))})
    # A file has an outcome of its own only where it failed to import or was skipped. Elsewhere its tests answer for it.
    for file in (test for test in tests if "::" not in test and test in test_ids):
        inside = select(TestRow.name, TestRow.id).where(
            TestRow.project == project, TestRow.name.startswith(f"{file}::", autoescape=True)
        )
        test_ids |= {row.name: row.id for row in session.execute(inside.limit(_MOST_TESTS_INSIDE))}
    return test_ids
