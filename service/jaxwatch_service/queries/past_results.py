"""Reads a cell's earlier results, and the culprits that belong to a regression."""

from collections.abc import Callable, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import SUITE, Status
from jaxwatch_core.model.runs import OWN_REF, WITHOUT_CELLS, RunTrigger
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.states import RegressionState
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
_RUNS_PER_TRIGGER = 3


def load_cell_result(session: Session, row: CellRow) -> CellResult:
    """Loads a finished cell with its whole result. The session keeps it until `forget_cell_results`."""
    loaded = cache_of(session).cell_results
    if row.id not in loaded:
        assert row.result and row.run.revision
        loaded[row.id] = CellResult(
            row.id, row.cell, row.run.revision, moment(row.run.started), load_result(session, row.result)
        )
    return loaded[row.id]


def forget_cell_results(session: Session) -> None:
    """Frees the memory of the results that `load_cell_result` has loaded in this session."""
    cache_of(session).cell_results.clear()


def earlier_results(
    session: Session, run: RunRow, cell: Cell, load: Callable[[Session, CellRow], CellResult] = load_cell_result
) -> list[CellResult]:
    """Returns the results from before this run that a cell can be compared with, newest first.

    Those are the recent ones of the cell and of its row, and the cell's last green one however old. Results of
    source that is not trusted are left out.
    """
    earlier = (
        select(CellRow)
        .join(RunRow)
        .join(ResultRow)
        .where(CellRow.run_id < run.id, RunRow.ref.in_(run.scope.comparable_refs), ResultRow.lock_id.is_not(None))
        .order_by(CellRow.id.desc())
    )
    own = earlier.where(CellRow.key == cell.key)
    recent_own = own.limit(_RECENT_RESULTS)
    recent_in_row = earlier.where(CellRow.row == cell.row).limit(_RECENT_RESULTS)
    last_green = own.where(ResultRow.status.in_(_GREEN)).limit(1)
    rows = {row for query in (recent_own, recent_in_row, last_green) for row in session.scalars(query)}
    trusted = [row for row in rows if row.run.revision and row.run.revision.trusted]
    alike = [row for row in trusted if _has_comparable_tests(row, run, cell)]
    return [load(session, row) for row in sorted(alike, key=lambda row: -row.id)]


def _has_comparable_tests(earlier: CellRow, run: RunRow, cell: Cell) -> bool:
    """Whether an earlier cell had the tests that this one has. A release's repository may have been out of reach."""
    if bool(earlier.cell.recipe.import_only) != bool(cell.recipe.import_only):
        return False
    before, now = earlier.run.revision, run.revision
    if not (before and now and before.release and now.release) or before.version != now.version:
        return True
    return before.release.tests is now.release.tests


def culprits_of(regression: RegressionRow, search: SearchRow | None) -> list[Culprit]:
    """Returns the search's culprits that broke this regression's tests in its cell. A search may serve several."""
    if search is None:
        return []
    tests = set(regression.tests)

    def applies(culprit: Culprit) -> bool:
        if culprit.spared_cells and regression.cell.key in culprit.spared_cells:
            return False
        return SUITE in tests or any(not tests.isdisjoint((test, *containers(test))) for test in culprit.tests)

    return [culprit for culprit in search.findings.culprits if applies(culprit)]


def culprits_to_report(regression: RegressionRow, search: SearchRow | None) -> list[Culprit]:
    """Returns the same as `culprits_of`, but with no advice to add a cap if the regression is capped already."""
    culprits = culprits_of(regression, search)
    return [culprit.without_cap() for culprit in culprits] if regression.state == RegressionState.CAPPED else culprits


def locked_packages(session: Session, project: str) -> tuple[set[str], float]:
    """Returns the packages in the locks of the project's own recent runs, and when the last of those runs started."""
    own = select(RunRow.id, RunRow.started).filter_by(project=project, ref=OWN_REF).order_by(RunRow.id.desc())
    # Some suites run for only one trigger, so the runs of each trigger are read.
    started = {
        run: time
        for trigger in RunTrigger
        if trigger not in WITHOUT_CELLS
        for run, time in session.execute(own.filter_by(trigger=trigger).limit(_RUNS_PER_TRIGGER))
    }
    used = select(ResultRow.lock_id).join(CellRow).where(CellRow.run_id.in_(started))
    locks = session.scalars(select(LockRow.lock).where(LockRow.id.in_(used)))
    return {name for lock in locks for name in lock.releases}, max(started.values(), default=0)


def last_occurrence(session: Session, regression: RegressionRow) -> int | None:
    """Returns the id of the newest run in which a regression showed."""
    newest = select(func.max(RegressionOccurrenceRow.run_id))
    return session.scalar(newest.where(RegressionOccurrenceRow.regression_id == regression.id))


def occurrences_in(session: Session, run_id: int) -> Sequence[RegressionOccurrenceRow]:
    """Returns the regressions that showed in a run, each with the search that explained it then."""
    query = select(RegressionOccurrenceRow).filter_by(run_id=run_id).order_by(RegressionOccurrenceRow.id)
    return session.scalars(query.options(selectinload(RegressionOccurrenceRow.regression))).all()
