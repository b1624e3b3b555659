"""Loads what advice reads of a run's cells: their results, their earlier results, and their flaky tests."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.suite_health import Flakes
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.bulk_results import overviews, shared_outcomes
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.excerpts import tests_with
from jaxwatch_service.store.results import test_names
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow

_RUNS_READ = 20
_RAN_TESTS = [status for status in Status if status.is_green or status.is_red]
_SAYS_SOMETHING = [*_RAN_TESTS, Status.UNINSTALLABLE]  # about the project, unlike a fault of jaxwatch's own


def ran_tests(row: CellRow) -> bool:
    return row.result is not None and row.result.status in _RAN_TESTS


def recent_runs(session: Session, run: RunRow) -> dict[int, RunRow]:
    """Returns the earlier runs that a run can be compared with, by id. Runs of untrusted code are left out."""
    earlier = lookups.matrix_runs(run.project, None, before=run.id).where(RunRow.ref.in_(run.scope.comparable_refs))
    return {row.id: row for row in session.scalars(earlier.limit(_RUNS_READ)) if row.revision and row.revision.trusted}


def load_cells(session: Session, rows: Sequence[CellRow]) -> list[CellResultWithJob]:
    """Loads the cells that say something about the project: they ran on their lock, or could not be installed."""
    results = overviews(session, [row.result for row in rows if row.result])
    cells = []
    for row in rows:
        revision, job = row.run.revision, lookups.representative_job(row)
        if not revision or not job or not row.result_id:
            continue
        result = results[row.result_id]
        if result.status in _SAYS_SOMETHING and not result.report.wrong_environment:
            cells.append(CellResultWithJob(row.id, row.cell, revision, moment(row.run.started), result, job))
    return cells


def load_cells_with_pasts(
    session: Session, run: RunRow, rows: Sequence[CellRow], recent: Mapping[int, RunRow]
) -> list[CellResultWithJob]:
    """Loads a run's cells, each with its results in the recent runs that had other outcomes."""
    earlier_rows = {row.id: row for row in _earlier_rows_that_differ(session, rows, recent)}
    merge_base = run.revision.base if run.revision else None
    pasts: dict[str, list[CellResultWithJob]] = {}
    for earlier in load_cells(session, list(earlier_rows.values())):
        # Another branch may have tests that this one never had.
        if merge_base:
            is_ancestor = earlier.revision.commit == merge_base
        else:
            is_ancestor = earlier_rows[earlier.id].run.ref == run.ref
        pasts.setdefault(earlier.cell.key, []).append(replace(earlier, is_ancestor=is_ancestor))
    return [replace(cell, past=pasts.get(cell.cell.key, ())) for cell in load_cells(session, rows)]


def _earlier_rows_that_differ(session: Session, rows: Sequence[CellRow], run_ids: Collection[int]) -> Sequence[CellRow]:
    """Returns the newest earlier row of these cells for each set of outcomes that differs from today's, newest first.

    Nearly all earlier results have today's outcomes, so they are compared as stored, and never decoded.
    """
    keys = {row.key for row in rows}
    seen = {(row.key, row.result.roster_id, row.result.outcomes) for row in rows if row.result}
    stored = select(CellRow.id, CellRow.key, ResultRow.roster_id, ResultRow.outcomes).join(ResultRow)
    stored = stored.where(CellRow.run_id.in_(run_ids)).order_by(CellRow.id.desc())
    differing = []
    for cell_id, key, roster_id, outcomes in session.execute(stored):
        if key in keys and roster_id and (key, roster_id, outcomes) not in seen:
            seen.add((key, roster_id, outcomes))
            differing.append(cell_id)
    if not differing:
        return []
    with_results = select(CellRow).where(CellRow.id.in_(differing)).options(joinedload(CellRow.result))
    return session.scalars(with_results.order_by(CellRow.id.desc())).all()


def count_flakes(session: Session, run_ids: Sequence[int]) -> dict[str, Flakes]:
    """Returns the retries and the passes of each test that needed a retry in these runs."""
    cells = select(CellRow).join(ResultRow).where(CellRow.run_id.in_(run_ids)).options(joinedload(CellRow.result))
    with_retries = cells.where(ResultRow.status.in_((Status.FLAKY, Status.FAILED))).order_by(CellRow.id.desc())
    jobs_by_test_id: dict[int, list[int]] = {}
    for row in session.scalars(with_retries):
        assert row.result
        for test_id, _ in tests_with(session, row.result, [Outcome.FLAKY]):
            jobs_by_test_id.setdefault(test_id, []).append(lookups.representative_job(row) or 0)
    names = test_names(session, list(jobs_by_test_id))
    flakes = {name: Flakes(passes=0, jobs=jobs_by_test_id[test_id]) for test_id, name in names.items()}
    if not flakes:
        return {}
    for row in session.scalars(cells):
        if not row.result or row.result.outline.reused_from:
            continue
        outcomes = shared_outcomes(session, row.result)
        for test in flakes.keys() & outcomes.keys():
            if outcomes[test].is_pass:
                flakes[test].passes += 1
    return flakes
