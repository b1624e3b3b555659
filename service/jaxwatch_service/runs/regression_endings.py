"""Ends regressions, and opens them again, by what a run's cells show."""

from collections.abc import Sequence
from functools import cache, cached_property

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.detect import still_applies
from jaxwatch_core.regressions.endings import (
    RegressionFacts,
    culprit_tests_inside,
    ending_among,
    ending_in,
    ending_outside_bounds,
    with_proven_fix,
)
from jaxwatch_core.regressions.states import TRACKED, LaterOutcome, RegressionEnding, RegressionKind, RegressionState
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

    def _last_run_seen(self, regression: RegressionRow, before: int | None = None) -> int:
        """Returns the id of the last run in which the regression's tests failed, or 0."""
        newest = select(func.max(RegressionOccurrenceRow.run_id)).filter_by(regression_id=regression.id)
        if before:
            newest = newest.where(RegressionOccurrenceRow.run_id < before)
        return self._session.scalar(newest) or 0

    def is_overtaken(self, regression: RegressionRow) -> bool:
        """Whether a newer run has already opened, seen or ended the regression. Runs can end out of order."""
        return max(regression.cell.run_id, regression.closed_in or 0, self._last_run_seen(regression)) > self._run.id

    def facts_about(self, regression: RegressionRow) -> RegressionFacts:
        """Returns what the core needs to judge a regression by a later result."""

        @cache
        def last_failure() -> CellResult:
            run_id = self._last_run_seen(regression, before=self._run.id)
            row = self._session.scalar(select(CellRow).filter_by(run_id=run_id, key=regression.cell.key))
            return load_cell_result(self._session, row or regression.cell)

        culprits, failed = culprits_of(regression, regression.search), set(regression.tests)
        # Where a file failed to import, the tests that it kept from running are judged in place of the file.
        blocked = {*(regression.blocked or ()), *culprit_tests_inside(culprits, failed)}
        blocking = {container for test in blocked for container in containers(test)}
        tests = sorted((failed - blocking) | blocked)
        return RegressionFacts(tests, culprits, regression.changes, last_failure)

    def row_of(self, regression: RegressionRow) -> list[CellRow]:
        """Returns the run's cells that differ from the regression's at most in their package choices."""
        return [row for row in self._cells.values() if row.row == regression.cell.row]

    def successors(self, regression: RegressionRow) -> list[CellResult]:
        """Returns the cells of a regression's row that the matrix has gained since the regression opened."""
        first_run = regression.cell.run
        selection = first_run.selection
        if selection is None or selection.pins:
            return []  # that run does not show what the matrix held
        row = self.row_of(regression)
        if not row:
            return []
        earlier = set(self._session.scalars(select(CellRow.key).where(CellRow.run_id == first_run.id)))
        gained = (cell for cell in row if cell.key not in earlier and selection.is_triggered(cell.cell))
        return [load_cell_result(self._session, cell) for cell in gained if not cell.cell.outside_bounds]

    def own_cell(self, regression: RegressionRow) -> CellResult | None:
        """Returns this run's result of the cell in which the regression opened, if the run has that cell."""
        row = self._cells.get(regression.cell.key)
        return load_cell_result(self._session, row) if row else None

    def ending_of(self, regression: RegressionRow) -> tuple[RegressionEnding | None, CellResult | None]:
        """Returns the ending that the run shows, and the cell that it was judged by. Either may be None.

        That is the regression's own cell or, if the matrix or the project's bounds have dropped it, another of its row.
        """
        facts, selection = self.facts_about(regression), self._run.selection
        ending = None
        cell = self.own_cell(regression)
        if cell and cell.cell.outside_bounds:
            row = [load_cell_result(self._session, member) for member in self.row_of(regression)]
            ending, cell = ending_outside_bounds(facts, cell, row)
        elif cell:
            ending = ending_in(facts, cell)
        elif selection and selection.would_take(regression.cell.cell):
            is_capped = regression.state == RegressionState.CAPPED
            ending, cell = ending_among(facts, self.successors(regression), is_capped)
        if ending and cell:
            ending = ending.but(job=lookups.representative_job(self._cells[cell.cell.key]))
        return ending, cell


def end_regression(regression: RegressionRow, run: RunRow, ending: RegressionEnding) -> None:
    """Gives a regression the ending's state. If it has that state already, the run that first ended it is kept."""
    earlier = regression.ending
    if earlier is None or regression.state != ending.state:
        regression.ending = ending
        _close(regression, run, ending.state)
    elif earlier.tests != ending.tests or earlier.caps != ending.caps or earlier.bounds != ending.bounds:
        caps_same_packages = [cap.package for cap in earlier.caps] == [cap.package for cap in ending.caps]
        regression.ending = ending.but(trial=earlier.trial if caps_same_packages else None)


def _close(regression: RegressionRow, run: RunRow, state: RegressionState) -> None:
    regression.state = state
    regression.open_key = None
    regression.closed_in = run.id


def reopen_regression(regression: RegressionRow) -> None:
    if regression.state != RegressionState.OPEN:
        regression.state = RegressionState.OPEN
        regression.ending = None
        regression.closed_in = None
        regression.times_reopened += 1


def is_tried_past_its_cap(regression: RegressionRow, cell: Cell | None) -> bool:
    """Whether a person's own pin took a capped regression's cell past the project's bounds, which still hold."""
    is_by_hand = cell is not None and bool(cell.broken_bounds) and not cell.outside_bounds
    return is_by_hand and regression.state == RegressionState.CAPPED


def update_states(session: Session, run: RunRow) -> None:
    """Brings the state of each tracked regression up to date, before the run's failures are compared with them."""
    if run.is_side_run:
        return
    tracked = select(RegressionRow).where(
        RegressionRow.project == run.project,
        RegressionRow.ref == run.ref,
        RegressionRow.state.in_(TRACKED),
        RegressionRow.kind == RegressionKind.FAILURE,
    )
    judge = RunJudge(session, run)
    continued: dict[int, SearchRow] = {}
    for regression in session.scalars(tracked.order_by(RegressionRow.id)).all():
        if judge.is_overtaken(regression):
            continue
        facts, own_cell = judge.facts_about(regression), judge.own_cell(regression)
        if own_cell and regression.state == RegressionState.OPEN and facts.fails_under_new_ids(own_cell):
            # A new regression takes over, with the new ids.
            _close(regression, run, RegressionState.RETIRED)
            continue
        if is_tried_past_its_cap(regression, own_cell.cell if own_cell else None):
            continue
        ending, cell = judge.ending_of(regression)
        if ending:
            end_regression(regression, run, ending)
            if cell and ending.state is RegressionState.FIXED and run.request.bisect:
                _search_for_the_fix(session, run, regression, cell, continued)
        elif own_cell and regression.state != RegressionState.OPEN and _fails_again(regression, facts, own_cell):
            reopen_regression(regression)
    session.flush()


def _fails_again(regression: RegressionRow, facts: RegressionFacts, cell: CellResult) -> bool:
    """Whether the tests fail for the old reason. Any other failure gets a regression of its own."""
    if regression.state == RegressionState.CAPPED:
        if facts.caps_in(cell):
            return False  # the culprit is still kept out
        if LaterOutcome.FAILED in facts.outcomes_in(cell):
            return True
    tests = set(regression.tests)
    return any(failure.test in tests and failure.signature == regression.signature for failure in cell.result.failing)


def _search_for_the_fix(
    session: Session, run: RunRow, regression: RegressionRow, cell: CellResult, continued: dict[int, SearchRow]
) -> None:
    """Continues a fixed regression's search up to the passing cell, to find the release with the fix.

    `continued` holds the searches that this run has continued already, by their old ids, since regressions share them.
    """
    search = regression.search
    if search is None or not _has_another_release_of_a_culprit(culprits_of(regression, search), search, cell):
        return
    if search.id not in continued:
        later = cell.end.but(revision=search.question.bad.revision)
        spec = search.question.but(later=later, now=moment(run.started))
        continued[search.id] = searches.open_search(session, run, spec, continues=search)
    regression.search = continued[search.id]


def _has_another_release_of_a_culprit(culprits: Sequence[Culprit], search: SearchRow, cell: CellResult) -> bool:
    """Whether the passing cell has a culprit's package past the breakage, at another release than the failing one."""
    failing = search.question.bad.lock
    if search.state != SearchStatus.DONE or failing is None:
        return False
    in_the_cell = [culprit for culprit in culprits if culprit.kind == "package" and still_applies(culprit, cell)]
    return any(failing.labels.get(culprit.in_lock) != cell.labels.get(culprit.in_lock) for culprit in in_the_cell)


def credit_fixes(session: Session, run: RunRow) -> None:
    """Credits each fix to the release that a search found, if any. Call it once the run's searches are over."""
    for regression in session.scalars(select(RegressionRow).filter_by(closed_in=run.id, state=RegressionState.FIXED)):
        if regression.ending:
            regression.ending = with_proven_fix(regression.ending, culprits_of(regression, regression.search))


def review_unexplained_fixes(session: Session) -> None:
    """Judges again each regression that an older jaxwatch stored as fixed. It also called a skip or a cap a fix."""
    unexplained = select(RegressionRow).filter_by(state=RegressionState.FIXED, ending=None)
    for regression_id in session.scalars(unexplained.with_only_columns(RegressionRow.id)).all():
        regression = session.get_one(RegressionRow, regression_id)
        run = session.get(RunRow, regression.closed_in) if regression.closed_in else None
        ending = RunJudge(session, run).ending_of(regression)[0] if run else None
        if ending and ending.state is RegressionState.FIXED:
            ending = with_proven_fix(ending, culprits_of(regression, regression.search))
        regression.state = ending.state if ending else RegressionState.RETIRED
        regression.ending = ending
        session.flush()
        reset_cache(session)  # or else every result that was loaded would stay in memory
