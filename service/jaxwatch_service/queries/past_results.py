"""Reads a cell's earlier results, and the culprits that belong to a regression."""

from collections.abc import Callable

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import SUITE, Status
from jaxwatch_core.model.runs import OWN_REF, RunTrigger
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.regressions.detect import (
    CellResult,
)
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.session_cache import cache_of
from jaxwatch_service.store.tables import (
    CellRow,
    LockRow,
    RegressionOccurrenceRow,
    RegressionRow,
    ResultRow,
    RunRow,
    SearchRow,
)

_RECENT_RESULTS = 20
_GREEN = (Status.PASSED, Status.FLAKY)


def load_cell_result(session: Session, row: CellRow) -> CellResult:
    loaded = cache_of(session).cell_results
    if row.id not in loaded:
        assert row.result and row.run.revision
        loaded[row.id] = CellResult(
            row.id, row.cell, row.run.revision, moment(row.run.started), load_result(session, row.result)
        )
    return loaded[row.id]


def forget_loaded(session: Session) -> None:
    """Frees the memory of the results that `load_cell_result` has loaded in this session."""
    cache_of(session).cell_results.clear()


def earlier_results(
    session: Session, run: RunRow, cell: Cell, load: Callable[[Session, CellRow], CellResult] = load_cell_result
) -> list[CellResult]:
    """Recent results of the cell and of its row, and its last green one however old. Newest first."""
    earlier = (
        select(CellRow)
        .join(RunRow)
        .join(ResultRow)
        .where(CellRow.run_id < run.id, RunRow.ref.in_(run.scope.comparable_refs), ResultRow.lock_id.is_not(None))
        .order_by(CellRow.id.desc())
    )
    own = earlier.where(CellRow.key == cell.key)
    recent = [query.limit(_RECENT_RESULTS) for query in (own, earlier.where(CellRow.row == cell.row))]
    rows = {
        row for query in (*recent, own.where(ResultRow.status.in_(_GREEN)).limit(1)) for row in session.scalars(query)
    }
    trusted = [row for row in rows if row.run.revision and row.run.revision.trusted]
    return [load(session, row) for row in sorted(trusted, key=lambda row: -row.id)]


def culprits_of(regression: RegressionRow, search: SearchRow | None) -> list[Culprit]:
    """One search may serve several regressions: each has the culprits that broke its own tests in its own cell."""
    tests = set(regression.tests)
    culprits = search.findings.culprits if search else ()
    found = [
        culprit for culprit in culprits if not culprit.spared_cells or regression.cell.key not in culprit.spared_cells
    ]
    return [
        one
        for one in found
        if SUITE in tests or any(not tests.isdisjoint((test, *containers(test))) for test in one.tests)
    ]


_RUNS_READ = 3


def locked_packages(session: Session, project: str) -> tuple[set[str], float]:
    """The packages in the locks of the project's own recent runs, and when the last of those started."""
    own = select(RunRow.id, RunRow.started).filter_by(project=project, ref=OWN_REF).order_by(RunRow.id.desc())
    # Of each trigger, since some suites run for only one.
    started = {
        run: time
        for trigger in RunTrigger
        if trigger is not RunTrigger.BISECT
        for run, time in session.execute(own.filter_by(trigger=trigger).limit(_RUNS_READ))
    }
    used = select(ResultRow.lock_id).join(CellRow).where(CellRow.run_id.in_(started))
    locks = session.scalars(select(LockRow.lock).where(LockRow.id.in_(used)))
    return {name for lock in locks for name in lock.releases}, max(started.values(), default=0)


def last_occurrence(session: Session, regression: RegressionRow) -> int | None:
    """Returns the id of the newest run in which a regression showed."""
    newest = select(func.max(RegressionOccurrenceRow.run_id))
    return session.scalar(newest.where(RegressionOccurrenceRow.regression_id == regression.id))
