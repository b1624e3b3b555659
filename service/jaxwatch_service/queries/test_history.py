"""A test's results by environment and commit, each failure with what changed since the last pass."""

import re
from collections.abc import Iterator, Sequence
from statistics import median

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import INSTALL, SUITE, Outcome
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.regressions.detect import Baselines, CellResult
from jaxwatch_core.reports.run_diff import outcome_in
from jaxwatch_core.views.dashboard import TestView
from jaxwatch_core.views.runs import HistoryEntry
from jaxwatch_service.context import NotFound
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import earlier_results
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.excerpts import Excerpts
from jaxwatch_service.store.overviews import metrics_of
from jaxwatch_service.store.results import known_test_ids, load_lock
from jaxwatch_service.store.tables import CellRow, RunRow, TestRow

_MOST_TESTS = 50
_RUNS_AT_A_TIME = (6, 6, 12, 25, 50, *[100] * 9)  # and no further, for a test that has not run in so long
_MOST_EXPLAINED = 6


def matching_tests(session: Session, project: str | None, text: str) -> dict[str, list[str]]:
    """By project: the tests with this id or beneath it, or else those whose id holds the text."""
    if text in (SUITE, INSTALL):
        projects = [project] if project else lookups.distinct_values(session, RunRow.project)
        return {name: [text] for name in projects}
    literal = max(re.split(r"[*?]", text), key=len)
    query = select(TestRow.project, TestRow.name).where(TestRow.name.contains(literal, autoescape=True))
    rows = session.execute(query.where(TestRow.project == project) if project else query).all()
    matches = [row for row in rows if re.fullmatch(pattern_of(text), row.name)]
    matches = matches or [row for row in rows if re.fullmatch(pattern_of(f"*{text}*"), row.name)]
    found: dict[str, list[str]] = {}
    for name, test in sorted(matches)[:_MOST_TESTS]:
        found.setdefault(name, []).append(test)
    return found


class _Reader:
    """Reads some tests of one project out of its cells."""

    def __init__(self, session: Session, project: str, tests: Sequence[str]) -> None:
        self._session, self._tests = session, tests
        self._excerpts = Excerpts(session, project, tests)
        self._finished: dict[int, CellResult] = {}
        self._pasts: dict[int, Baselines] = {}

    def entries(self, cells: Sequence[CellRow]) -> Iterator[tuple[CellRow, HistoryEntry]]:
        results = [row.result for row in cells if row.result]
        durations = {test: self._excerpts.durations(results, test) for test in self._tests}
        metrics = metrics_of(self._session, [result.id for result in results])
        for row in cells:
            if not (row.result and row.jobs and row.run.revision):
                continue
            for test in self._tests:
                result = self._excerpts.result(row.result, with_errors=test == SUITE)
                if (outcome := outcome_in(result, test)) is None:
                    continue
                failed = outcome is Outcome.FAILED
                failure = self._excerpts.result(row.result, with_errors=True).failure_of(test) if failed else None
                entry = HistoryEntry(
                    test=test,
                    run=row.run_id,
                    job=lookups.representative_job(row),
                    when=moment(row.run.started),
                    revision=row.run.revision,
                    cell=lookups.planned_cell(self._session, row),
                    outcome=outcome,
                    seconds=durations[test].get(row.result.id),
                    metrics=metrics.get(row.result.id, {}).get(test, {}),
                    reused=result.reused_from is not None,
                    error=failure.headline if failure else "",
                )
                yield row, entry

    def _load(self, session: Session, row: CellRow) -> CellResult:
        if row.id not in self._finished:
            assert row.result and row.run.revision
            result = self._excerpts.result(row.result, with_errors=SUITE in self._tests)
            self._finished[row.id] = CellResult(
                row.id,
                row.cell,
                row.run.revision,
                moment(row.run.started),
                result.but(lock=load_lock(session, row.result)),
            )
        return self._finished[row.id]

    def _last_pass(self, row: CellRow, cells: Sequence[CellRow], test: str) -> CellResult | None:
        session = self._session
        # It is usually among the runs already read, which saves loading the cell's whole recent past.
        at_hand = (one for one in cells if one.key == row.key and one.run_id < row.run_id and not one.run.ref)
        for one in () if row.run.ref else at_hand:
            if one.result and one.result.lock_id and (earlier := self._load(session, one)).clears(test):
                return earlier
        if row.id not in self._pasts:
            same_row = (one for one in cells if one.result and (one.run_id, one.row) == (row.run_id, row.row))
            beside = [self._load(session, one) for one in same_row]
            past = earlier_results(session, row.run, row.cell, self._load)
            self._pasts[row.id] = Baselines(self._load(session, row), beside, past)
        return self._pasts[row.id].last_pass(test) or self._pasts[row.id].later_pass(test)

    def since_last_pass(self, row: CellRow, cells: Sequence[CellRow], entry: HistoryEntry) -> HistoryEntry:
        """`cells` holds those of its run and of the runs just before it, newest first."""
        if (good := self._last_pass(row, cells, entry.test)) is None:
            return entry
        changes = difference(good.labels, self._load(self._session, row).labels)
        job = lookups.representative_job(self._session.get_one(CellRow, good.id))
        return entry.but(last_pass=job, last_pass_revision=good.revision, changes=changes)


def test_history(session: Session, project: str | None, text: str, before: int | None = None) -> Iterator[HistoryEntry]:
    """Newest first, from the runs before this one."""
    readers = {name: _Reader(session, name, tests) for name, tests in matching_tests(session, project, text).items()}
    for size in _RUNS_AT_A_TIME:
        batches = (session.scalars(lookups.matrix_runs(name, None, before).limit(size)) for name in readers)
        runs = sorted((run for batch in batches for run in batch), key=lambda run: -run.id)[:size]
        if not runs:
            return
        cells, before = lookups.cells_of(session, runs), runs[-1].id
        found = [
            (reader, row, entry)
            for name, reader in readers.items()
            for row, entry in reader.entries([row for row in cells if row.run.project == name])
        ]
        for reader, row, entry in sorted(found, key=lambda one: -one[2].run):
            yield reader.since_last_pass(row, cells, entry) if entry.outcome is Outcome.FAILED else entry


def test_view(session: Session, project: str, test: str, *, ref: str, before: int | None, runs: int) -> TestView:
    """Only each failing cell's newest result says what changed since its last pass."""
    if test not in (SUITE, INSTALL) and not known_test_ids(session, project, [test]):
        raise NotFound(f"Project '{project}' has no test '{test}'.")
    window = session.scalars(lookups.matrix_runs(project, ref, before).limit(runs + 1)).all()
    cells, reader = lookups.cells_of(session, window[:runs]), _Reader(session, project, [test])
    results, seen, explained = [], set(), 0
    for row, entry in reader.entries(cells):
        explains = entry.outcome is Outcome.FAILED and row.key not in seen and explained < _MOST_EXPLAINED
        results.append(reader.since_last_pass(row, cells, entry) if explains else entry)
        seen.add(row.key)
        explained += explains
    executed = [one for one in results if not one.reused and one.outcome is not Outcome.SKIPPED]
    passes = [one for one in executed if one.outcome.is_pass]
    flakes, seconds = (
        sum(one.outcome is Outcome.FLAKY for one in passes),
        [one.seconds for one in passes if one.seconds],
    )
    return TestView(
        project=project,
        test=test,
        runs=tuple(lookups.run_summaries(session, window[:runs])),
        results=tuple(results),
        executions=len(executed),
        failures=len(executed) - len(passes),
        flakes=flakes,
        flake_rate=flakes / len(passes) if passes else None,
        median_seconds=median(seconds) if seconds else None,
        older=window[runs - 1].id if len(window) > runs else None,
    )
