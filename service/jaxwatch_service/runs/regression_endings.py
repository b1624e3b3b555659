"""Ends regressions, and opens them again, by what a run's cells show."""

from collections.abc import Sequence
from functools import cache, cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.regressions.detect import CellResult, still_applies
from jaxwatch_core.regressions.endings import Breakage, blamed_inside, ending_among, ending_in, with_proven_fix
from jaxwatch_core.regressions.states import TRACKED, Fate, RegressionEnding, RegressionKind, RegressionState
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import culprits_of, load_cell_result
from jaxwatch_service.runs import searches
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.session_cache import reset_cache
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, RegressionOccurrenceRow, RegressionRow, RunRow, SearchRow


class RunJudge:
    """Says what one run shows of a regression. It loads only the results that it is asked about."""

    def __init__(self, session: Session, run: RunRow) -> None:
        self._session = session
        self._run = run

    @cached_property
    def _cells(self) -> dict[str, CellRow]:
        return {row.key: row for row in self._session.scalars(select(CellRow).where(CellRow.run_id == self._run.id))}

    def _last_sighting(self, regression: RegressionRow, before: int | None = None) -> int:
        newest = select(func.max(RegressionOccurrenceRow.run_id)).where(
            RegressionOccurrenceRow.regression_id == regression.id
        )
        return self._session.scalar(newest.where(RegressionOccurrenceRow.run_id < before) if before else newest) or 0

    def is_overtaken(self, regression: RegressionRow) -> bool:
        """Whether a newer run has had its say on the regression already."""
        return max(regression.cell.run_id, regression.closed_in or 0, self._last_sighting(regression)) > self._run.id

    def breakage(self, regression: RegressionRow) -> Breakage:
        @cache
        def last_failure() -> CellResult:
            run_id = self._last_sighting(regression, before=self._run.id)
            row = self._session.scalar(select(CellRow).filter_by(run_id=run_id, key=regression.cell.key))
            return load_cell_result(self._session, row or regression.cell)

        culprits, own = culprits_of(regression, regression.search), set(regression.tests)
        behind = {*(regression.blocked or ()), *blamed_inside(culprits, own)}
        stand_ins = {container for test in behind for container in containers(test)}
        return Breakage(sorted((own - stand_ins) | behind), culprits, regression.changes, last_failure)

    def row_of(self, regression: RegressionRow) -> list[CellRow]:
        """The run's cells that differ from the regression's at most in their package choices."""
        return [row for row in self._cells.values() if row.row == regression.cell.row]

    def successors(self, regression: RegressionRow) -> list[CellResult]:
        """The cells of its row that the matrix has gained since the regression opened."""
        first_run = regression.cell.run
        selection = first_run.selection
        if selection is None or selection.pins or not (row := self.row_of(regression)):
            return []  # that run does not show what the matrix held
        earlier = set(self._session.scalars(select(CellRow.key).where(CellRow.run_id == first_run.id)))
        gained = (cell for cell in row if cell.key not in earlier and selection.is_triggered(cell.cell))
        return [load_cell_result(self._session, cell) for cell in gained]

    def own_cell(self, regression: RegressionRow) -> CellResult | None:
        row = self._cells.get(regression.cell.key)
        return load_cell_result(self._session, row) if row else None

    def ending_of(self, regression: RegressionRow) -> tuple[RegressionEnding | None, CellResult | None]:
        """The ending that the run shows, if any, and the cell that speaks for the regression, if any."""
        breakage, selection = self.breakage(regression), self._run.selection
        ending = None
        if cell := self.own_cell(regression):
            ending = ending_in(breakage, cell)
        elif selection and selection.would_take(regression.cell.cell):
            is_capped = regression.state == RegressionState.CAPPED
            ending, cell = ending_among(breakage, self.successors(regression), is_capped)
        if ending and cell:
            ending = ending.but(job=lookups.representative_job(self._cells[cell.cell.key]))
        return ending, cell


def end(regression: RegressionRow, run: RunRow, ending: RegressionEnding) -> None:
    earlier = regression.ending
    if earlier and regression.state == ending.state:
        if (earlier.tests, earlier.caps) != (ending.tests, ending.caps):
            same_packages = [cap.package for cap in earlier.caps] == [cap.package for cap in ending.caps]
            regression.ending = ending.but(trial=earlier.trial if same_packages else None)
        return
    regression.state, regression.ending = ending.state, ending
    regression.open_key, regression.closed_in = None, run.id


def reopen(regression: RegressionRow) -> None:
    if regression.state != RegressionState.OPEN:
        regression.state, regression.ending, regression.closed_in = RegressionState.OPEN, None, None
        regression.times_reopened += 1


def follow(session: Session, run: RunRow) -> None:
    """Brings the state of each tracked regression up to date, before the run's failures are compared with them."""
    if run.is_side_run:
        return
    tracked = select(RegressionRow).where(
        RegressionRow.project == run.project,
        RegressionRow.ref == run.ref,
        RegressionRow.state.in_(TRACKED),
        RegressionRow.kind == RegressionKind.FAILURE,
    )
    judge, continued = RunJudge(session, run), dict[int, SearchRow]()
    for regression in session.scalars(tracked.order_by(RegressionRow.id)).all():
        if judge.is_overtaken(regression):
            continue
        breakage, own = judge.breakage(regression), judge.own_cell(regression)
        if own and regression.state == RegressionState.OPEN and breakage.fails_under_new_ids(own):
            # A new regression takes over, with the new ids.
            regression.state, regression.open_key, regression.closed_in = RegressionState.RETIRED, None, run.id
            continue
        ending, cell = judge.ending_of(regression)
        if ending:
            end(regression, run, ending)
            if cell and ending.state is RegressionState.FIXED and run.request.bisect:
                _search_for_the_fix(session, run, regression, cell, continued)
        elif own and regression.state != RegressionState.OPEN and _is_back(regression, breakage, own):
            reopen(regression)
    session.flush()


def _is_back(regression: RegressionRow, breakage: Breakage, cell: CellResult) -> bool:
    """Whether the tests fail for the old reason. Any other failure gets a regression of its own."""
    if regression.state == RegressionState.CAPPED and breakage.caps_in(cell):
        return False
    if regression.state == RegressionState.CAPPED and Fate.FAILED in breakage.fates_in(cell):
        return True
    tests = set(regression.tests)
    return any(failure.test in tests and failure.signature == regression.signature for failure in cell.result.failing)


def _search_for_the_fix(
    session: Session, run: RunRow, regression: RegressionRow, cell: CellResult, continued: dict[int, SearchRow]
) -> None:
    """`continued` holds the searches that this run has carried on already, which regressions may share."""
    search = regression.search
    if search is None or not _moved_on(culprits_of(regression, search), search, cell):
        return
    if search.id not in continued:
        later = cell.end.but(revision=search.question.bad.revision)
        question = search.question.but(later=later, now=moment(run.started))
        continued[search.id] = searches.open_search(session, run, question, continues=search)
    regression.search = continued[search.id]


def _moved_on(culprits: Sequence[Culprit], search: SearchRow, cell: CellResult) -> bool:
    """Whether a newer release of a culprit may be what fixed it, so that the search should find which."""
    failing = search.question.bad.lock
    return (
        search.state == SearchStatus.DONE
        and failing is not None
        and any(
            culprit.kind == "package"
            and still_applies(culprit, cell)
            and failing.labels.get(culprit.in_lock) != cell.labels.get(culprit.in_lock)
            for culprit in culprits
        )
    )


def name_fixes(session: Session, run: RunRow) -> None:
    """Once the run's searches are over, credits each fix to the release that they found, if any."""
    for regression in session.scalars(select(RegressionRow).filter_by(closed_in=run.id, state=RegressionState.FIXED)):
        if regression.ending:
            regression.ending = with_proven_fix(regression.ending, culprits_of(regression, regression.search))


def review_unexplained_fixes(session: Session) -> None:
    """Judges again what an older version stored as fixed, which it also did for a skipped test or a cap."""
    unexplained = select(RegressionRow).filter_by(state=RegressionState.FIXED, ending=None)
    for regression_id in session.scalars(unexplained.with_only_columns(RegressionRow.id)).all():
        regression = session.get_one(RegressionRow, regression_id)
        run = session.get(RunRow, regression.closed_in) if regression.closed_in else None
        ending = RunJudge(session, run).ending_of(regression)[0] if run else None
        if ending and ending.state is RegressionState.FIXED:
            ending = with_proven_fix(ending, culprits_of(regression, regression.search))
        regression.state, regression.ending = ending.state if ending else RegressionState.RETIRED, ending
        session.flush()
        reset_cache(session)  # the results that it loaded
