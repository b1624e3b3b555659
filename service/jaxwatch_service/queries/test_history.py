"""Reads a test's results by environment and commit, each failure with what changed since the last pass."""

import re
from collections.abc import Iterator, Sequence
from statistics import median

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import INSTALL, SUITE, Outcome
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.model.test_ids import pattern_of
from jaxwatch_core.regressions.baselines import Baselines
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.reports.run_diff import outcome_in
from jaxwatch_core.views.dashboard import TestView
from jaxwatch_core.views.runs import HistoryEntry
from jaxwatch_service.context import NotFound
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import earlier_results
from jaxwatch_service.store.bulk_results import metrics_of
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.excerpts import Excerpts
from jaxwatch_service.store.results import known_test_ids, load_lock
from jaxwatch_service.store.tables import CellRow, RunRow, TestRow

_MOST_TESTS = 50
# Most callers want only the newest results, so the first batches are small. History beyond these runs is not read.
_RUNS_AT_A_TIME = (6, 6, 12, 25, 50, *[100] * 9)
_MOST_EXPLAINED = 6


def matching_tests(session: Session, project: str | None, text: str) -> dict[str, list[str]]:
    """Returns, by project, the tests with this id or beneath it, or else those whose id holds the text."""
    if text in (SUITE, INSTALL):
        projects = [project] if project else lookups.distinct_values(session, RunRow.project)
        return {name: [text] for name in projects}
    # SQL narrows the tests down by the longest part of the text that has no wildcard.
    literal = max(re.split(r"[*?]", text), key=len)
    query = select(TestRow.project, TestRow.name).where(TestRow.name.contains(literal, autoescape=True))
    rows = session.execute(query.where(TestRow.project == project) if project else query).all()
    matches = [row for row in rows if re.fullmatch(pattern_of(text), row.name)]
    if not matches:
        matches = [row for row in rows if re.fullmatch(pattern_of(f"*{text}*"), row.name)]
    found: dict[str, list[str]] = {}
    for name, test in sorted(matches)[:_MOST_TESTS]:
        found.setdefault(name, []).append(test)
    return found


class _HistoryReader:
    """Reads some tests of one project out of its cells."""

    def __init__(self, session: Session, project: str, tests: Sequence[str]) -> None:
        self._session, self._tests = session, tests
        self._excerpts = Excerpts(session, project, tests)
        self._cell_results: dict[int, CellResult] = {}
        self._baselines: dict[int, Baselines] = {}

    def entries(self, cells: Sequence[CellRow]) -> Iterator[tuple[CellRow, HistoryEntry]]:
        """Yields an entry for each of the tests in each of these cells that has an outcome for it."""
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
        if row.id not in self._cell_results:
            assert row.result and row.run.revision
            result = self._excerpts.result(row.result, with_errors=SUITE in self._tests)
            self._cell_results[row.id] = CellResult(
                row.id,
                row.cell,
                row.run.revision,
                moment(row.run.started),
                result.but(lock=load_lock(session, row.result)),
            )
        return self._cell_results[row.id]

    def _last_pass(self, row: CellRow, cells: Sequence[CellRow], test: str) -> CellResult | None:
        """Returns the pass to compare a failure with: an earlier one if there is any, or else a neighbouring cell's."""
        # It is usually among the runs already read, which saves loading the cell's whole recent past.
        if row.run.ref == OWN_REF:
            for earlier in cells:
                is_its_past = earlier.key == row.key and earlier.run_id < row.run_id and earlier.run.ref == OWN_REF
                if is_its_past and earlier.result and earlier.result.lock_id:
                    result = self._load(self._session, earlier)
                    if result.counts_as_pass(test):
                        return result
        baselines = self._baselines_of(row, cells)
        return baselines.last_pass(test) or baselines.later_pass(test)

    def _baselines_of(self, row: CellRow, cells: Sequence[CellRow]) -> Baselines:
        if row.id not in self._baselines:
            session = self._session
            same_row = (cell for cell in cells if cell.result and cell.run_id == row.run_id and cell.row == row.row)
            neighbours = [self._load(session, cell) for cell in same_row]
            past = earlier_results(session, row.run, row.cell, self._load)
            self._baselines[row.id] = Baselines(self._load(session, row), neighbours, past)
        return self._baselines[row.id]

    def since_last_pass(self, row: CellRow, cells: Sequence[CellRow], entry: HistoryEntry) -> HistoryEntry:
        """Returns the entry of a failure, with its last pass and the packages that have changed since.

        `cells` holds the cells of the failure's run and of the runs just before it, newest first.
        """
        good = self._last_pass(row, cells, entry.test)
        if good is None:
            return entry
        changes = difference(good.labels, self._load(self._session, row).labels)
        job = lookups.representative_job(self._session.get_one(CellRow, good.id))
        return entry.but(last_pass=job, last_pass_revision=good.revision, changes=changes)


def test_history(session: Session, project: str | None, text: str, before: int | None = None) -> Iterator[HistoryEntry]:
    """Yields the results of the tests that match the text, newest first, from the runs with ids below `before`."""
    readers = {
        name: _HistoryReader(session, name, tests) for name, tests in matching_tests(session, project, text).items()
    }
    for size in _RUNS_AT_A_TIME:
        batches = (session.scalars(lookups.matrix_runs(name, None, before).limit(size)) for name in readers)
        runs = sorted((run for batch in batches for run in batch), key=lambda run: -run.id)[:size]
        if not runs:
            return
        cells = lookups.cells_of(session, runs)
        before = runs[-1].id
        entries: list[tuple[CellRow, HistoryEntry]] = []
        for name, reader in readers.items():
            entries += reader.entries([row for row in cells if row.run.project == name])
        for row, entry in sorted(entries, key=lambda pair: -pair[0].run_id):
            if entry.outcome is Outcome.FAILED:
                yield readers[row.run.project].since_last_pass(row, cells, entry)
            else:
                yield entry


def _entries_of(session: Session, project: str, test: str, runs: Sequence[RunRow]) -> list[HistoryEntry]:
    """Returns a test's results in these runs. Only a few cells' newest failures say what changed, which is costly."""
    cells, reader = lookups.cells_of(session, runs), _HistoryReader(session, project, [test])
    entries = []
    seen_cells = set()
    explained = 0
    for row, entry in reader.entries(cells):
        if entry.outcome is Outcome.FAILED and row.key not in seen_cells and explained < _MOST_EXPLAINED:
            entry = reader.since_last_pass(row, cells, entry)
            explained += 1
        entries.append(entry)
        seen_cells.add(row.key)
    return entries


def test_view(session: Session, project: str, test: str, *, ref: str, before: int | None, runs: int) -> TestView:
    """Returns one test's results in this many runs, with how often it failed, how flaky it is and how long it takes."""
    if test not in (SUITE, INSTALL) and not known_test_ids(session, project, [test]):
        raise NotFound(f"Project '{project}' has no test '{test}'.")
    window = session.scalars(lookups.matrix_runs(project, ref, before).limit(runs + 1)).all()
    results = _entries_of(session, project, test, window[:runs])
    executed = [entry for entry in results if not entry.reused and entry.outcome is not Outcome.SKIPPED]
    passes = [entry for entry in executed if entry.outcome.is_pass]
    flakes = sum(entry.outcome is Outcome.FLAKY for entry in passes)
    seconds = [entry.seconds for entry in passes if entry.seconds]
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
