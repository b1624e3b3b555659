"""Opens, follows and ends the regressions whose tests got slower.

One measurement is only a hint. So a slowdown is shown only once a search has timed both ends by turns and confirmed
it, and it is fixed only once another such search no longer finds it.
"""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import SLOWDOWN
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.endings import CELL_LEFT, ending_if_unmeasured, kept_out
from jaxwatch_core.regressions.slowdown_rules import (
    SuspectedSlowdown,
    find_suspected_slowdowns,
    looks_recovered,
    source_and_lock,
)
from jaxwatch_core.regressions.states import TRACKED, RegressionKind, RegressionState
from jaxwatch_core.search.metrics import Metric
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import FindSlowdown
from jaxwatch_service.queries.past_results import culprits_of, earlier_results, load_cell_result
from jaxwatch_service.runs import searches
from jaxwatch_service.runs.regression_endings import RunJudge, end_regression, reopen_regression
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, ObservationRow, RegressionOccurrenceRow, RegressionRow, RunRow


def record_slowdowns(session: Session, run: RunRow) -> None:
    """Brings the known slowdowns up to date with a run's metrics, and starts a search for each new suspect."""
    explained = _follow_known_slowdowns(session, run)
    if not run.request.bisect:
        return
    cells = _cells_with_metrics(session, run)
    past = partial(earlier_results, session, run)
    for suspected in find_suspected_slowdowns(cells, past, thorough=run.request.advise):
        metrics = [metric for metric in suspected.metrics if (suspected.bad.cell.key, metric) not in explained]
        if metrics and not _was_searched(session, run, suspected):
            _open_slowdown(session, run, suspected, metrics)


def _slowdowns_of_ref(run: RunRow) -> Select[RegressionRow]:
    return select(RegressionRow).where(
        RegressionRow.project == run.project,
        RegressionRow.ref == run.ref,
        RegressionRow.kind == RegressionKind.SLOWDOWN,
    )


def _cells_with_metrics(session: Session, run: RunRow) -> list[CellResult]:
    measured = (
        select(CellRow)
        .join(ObservationRow, ObservationRow.result_id == CellRow.result_id)
        .where(CellRow.run_id == run.id, ObservationRow.metrics.is_not(None))
    )
    by_key = {
        row.key: load_cell_result(session, row) for row in session.scalars(measured) if not row.cell.outside_bounds
    }
    return list(by_key.values())


def _was_searched(session: Session, run: RunRow, suspected: SuspectedSlowdown) -> bool:
    """Whether the same two ends have an open regression, or an earlier search that this run need not repeat."""
    for regression in session.scalars(_slowdowns_of_ref(run).filter_by(signature=suspected.signature)).all():
        if regression.state == RegressionState.OPEN:
            return True
        if regression.search and not regression.search.findings.worth_repeating and not run.request.fresh:
            return True
    return False


def _open_slowdown(session: Session, run: RunRow, suspected: SuspectedSlowdown, metrics: Sequence[Metric]) -> None:
    """Stores a suspected slowdown as a regression, with the search that will confirm or clear it."""
    good, bad = suspected.good, suspected.bad
    spec = FindSlowdown(
        recipe=bad.cell.recipe, now=moment(run.started), good=good.end, bad=bad.end, metrics=tuple(metrics)
    )
    regression = RegressionRow(
        project=run.project,
        ref=run.ref,
        signature=suspected.signature,
        state=RegressionState.RETIRED if run.is_side_run else RegressionState.OPEN,
        search=searches.open_search(session, run, spec),
        has_passed=False,  # so it is not shown until its search has named a culprit
        error=f"{SLOWDOWN}: {metrics[0].name} got worse",
        tests=sorted({metric.test for metric in metrics}),
        changes=difference(good.labels, bad.labels),
        cell_id=bad.id,
    )
    session.add(RegressionOccurrenceRow(run_id=run.id, regression=regression, search=regression.search))


def _follow_known_slowdowns(session: Session, run: RunRow) -> set[tuple[str, Metric]]:
    """Updates each tracked slowdown. Returns the cell keys and metrics that these slowdowns still account for."""
    if run.is_side_run:
        return set()
    judge = RunJudge(session, run)
    explained: set[tuple[str, Metric]] = set()
    for regression in session.scalars(_slowdowns_of_ref(run).where(RegressionRow.state.in_(TRACKED))).all():
        metrics = _follow_slowdown(session, run, regression, judge)
        explained.update((regression.cell.key, metric) for metric in metrics)
    return explained


def _follow_slowdown(session: Session, run: RunRow, regression: RegressionRow, judge: RunJudge) -> list[Metric]:
    """Ends a slowdown, or records that it showed again. Returns the metrics that it still accounts for.

    If the run's single measurement looks fast again, a new search times the cell properly.
    """
    search = regression.search
    assert search
    if search.state == SearchStatus.RUNNING or judge.is_overtaken(regression):
        assert isinstance(search.question, FindSlowdown)
        return [Metric(*metric) for metric in search.question.metrics]
    culprits = culprits_of(regression, search)
    if not culprits:
        regression.state = RegressionState.RETIRED
        return []
    slowdowns = [slowdown for culprit in culprits for slowdown in culprit.slowdowns]
    metrics = [Metric(slowdown.test, slowdown.name) for slowdown in slowdowns]
    cell = _update_state(run, regression, metrics, judge)
    if regression.state != RegressionState.OPEN or cell is None or not cell.result.report.metrics:
        return []
    slow_end = search.question.bad
    slow_lock = slow_end.lock.identity if slow_end.lock else None
    has_changed = source_and_lock(cell) != (slow_end.revision.content, slow_lock)
    if run.request.bisect and has_changed and looks_recovered(slowdowns, cell):
        search = searches.open_search(session, run, search.question.but(bad=cell.end, now=moment(run.started)))
    session.add(RegressionOccurrenceRow(run_id=run.id, regression=regression, search=search))
    return metrics


def _update_state(
    run: RunRow, regression: RegressionRow, metrics: Sequence[Metric], judge: RunJudge
) -> CellResult | None:
    """Ends or reopens a slowdown by what became of its tests. Returns the run's cell that shows this, if any."""
    ending, cell = judge.ending_of(regression)
    if cell and cell.cell.outside_bounds:
        ending = kept_out(cell)
    elif ending and cell and ending.state is RegressionState.FIXED:
        # That its tests pass is no fix for a slowdown. Only timing them again can show one.
        ending = ending_if_unmeasured(ending, metrics, cell) if cell.cell.key == regression.cell.key else CELL_LEFT
        if ending is None:
            reopen_regression(regression)
    if ending:
        end_regression(regression, run, ending)
    return cell


def record_search_verdicts(session: Session, run: RunRow) -> None:
    """Confirms, dismisses or ends each slowdown that this run searched. Call it once the run's searches are over."""
    occurrences = (
        select(RegressionOccurrenceRow)
        .join(RegressionRow)
        .where(RegressionOccurrenceRow.run_id == run.id, RegressionRow.kind == RegressionKind.SLOWDOWN)
    )
    for occurrence in session.scalars(occurrences).all():
        regression, search = occurrence.regression, occurrence.search
        if not search or search.run_id != run.id:
            continue
        if culprits := culprits_of(regression, search):
            regression.search = search
            regression.tests = sorted({test for culprit in culprits for test in culprit.tests})
            regression.error = culprits[0].error
        elif regression.search is search:
            regression.state = RegressionState.RETIRED  # its first search did not confirm it
        elif search.findings.verdict is SearchVerdict.NOT_REPRODUCED:
            # It was confirmed once, and is gone now that it has been timed again.
            ending, _ = RunJudge(session, run).ending_of(regression)
            if ending:
                end_regression(regression, run, ending)
                session.delete(occurrence)
