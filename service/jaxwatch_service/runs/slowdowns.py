"""Slowdowns as regressions. One shows only once a search has confirmed it, and closes once one has cleared it."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import SLOWDOWN
from jaxwatch_core.regressions.endings import CELL_LEFT, ending_if_unmeasured
from jaxwatch_core.regressions.slowdown_rules import SuspectedSlowdown, hunches, looks_recovered, point_of
from jaxwatch_core.regressions.states import TRACKED, RegressionKind, RegressionState
from jaxwatch_core.search.metrics import Metric
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import SearchSpec
from jaxwatch_service.queries.past_results import culprits_of, earlier_results, load_cell_result
from jaxwatch_service.runs import searches
from jaxwatch_service.runs.regression_endings import RunJudge, end, reopen
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, ObservationRow, RegressionOccurrenceRow, RegressionRow, RunRow


def record_slowdowns(session: Session, run: RunRow) -> None:
    own = select(CellRow).where(CellRow.run_id == run.id)
    measured = own.join(ObservationRow, ObservationRow.result_id == CellRow.result_id).where(
        ObservationRow.metrics.is_not(None)
    )
    cells = {row.key: load_cell_result(session, row) for row in session.scalars(measured)}
    slowdowns = select(RegressionRow).where(
        RegressionRow.project == run.project, RegressionRow.kind == RegressionKind.SLOWDOWN
    )
    tracked = slowdowns.where(RegressionRow.state.in_(TRACKED), RegressionRow.ref == run.ref)
    standing, judge = [] if run.is_side_run else session.scalars(tracked).all(), RunJudge(session, run)
    explained = {(row.cell.key, metric) for row in standing for metric in _follow_up(session, run, row, judge)}
    if not run.request.bisect:
        return
    for hunch in hunches(list(cells.values()), lambda cell: earlier_results(session, run, cell), run.request.advise):
        metrics = [one for one in hunch.metrics if (hunch.bad.cell.key, one) not in explained]
        earlier = session.scalars(slowdowns.filter_by(signature=hunch.signature, ref=run.ref)).all()
        answered = any(
            row.state == RegressionState.OPEN
            or (row.search and not row.search.findings.worth_repeating and not run.request.fresh)
            for row in earlier
        )
        if metrics and not answered:
            _open(session, run, hunch, metrics)


def _open(session: Session, run: RunRow, hunch: SuspectedSlowdown, metrics: Sequence[Metric]) -> None:
    good, bad = hunch.good, hunch.bad
    question = SearchSpec(
        recipe=bad.cell.recipe, now=moment(run.started), good=good.end, bad=bad.end, metrics=tuple(metrics)
    )
    row = RegressionRow(
        project=run.project,
        ref=run.ref,
        signature=hunch.signature,
        state=RegressionState.RETIRED if run.is_side_run else RegressionState.OPEN,
        search=searches.open_search(session, run, question),
        has_passed=False,
        error=f"{SLOWDOWN}: {metrics[0].name} got worse",
        tests=sorted({one.test for one in metrics}),
        changes=difference(good.labels, bad.labels),
        cell_id=bad.id,
    )
    session.add(RegressionOccurrenceRow(run_id=run.id, regression=row, search=row.search))


def _follow_up(session: Session, run: RunRow, row: RegressionRow, judge: RunJudge) -> list[Metric]:
    """Ends the regression, shows it again or has it timed again. Returns the metrics that it still accounts for."""
    search, culprits = row.search, culprits_of(row, row.search)
    assert search
    if search.state == SearchStatus.RUNNING or judge.is_overtaken(row):
        return [Metric(*one) for one in search.question.metrics]
    if not culprits:
        row.state = RegressionState.RETIRED
        return []
    slowdowns = [slowdown for culprit in culprits for slowdown in culprit.slowdowns]
    metrics = [Metric(slowdown.test, slowdown.name) for slowdown in slowdowns]
    ending, cell = judge.ending_of(row)
    if ending and cell and ending.state is RegressionState.FIXED:
        # That its tests pass is no fix for a slowdown. Only timing them again can show one.
        ending = ending_if_unmeasured(ending, metrics, cell) if cell.cell.key == row.cell.key else CELL_LEFT
        if ending is None:
            reopen(row)
    if ending:
        end(row, run, ending)
    if row.state != RegressionState.OPEN or cell is None or not cell.result.report.metrics:
        return []
    bad = search.question.bad
    has_moved = point_of(cell) != (bad.revision.content, bad.lock and bad.lock.identity)
    if run.request.bisect and has_moved and looks_recovered(slowdowns, cell):
        search = searches.open_search(session, run, search.question.but(bad=cell.end, now=moment(run.started)))
    session.add(RegressionOccurrenceRow(run_id=run.id, regression=row, search=search))
    return metrics


def record_search_verdicts(session: Session, run: RunRow) -> None:
    """Once the run's searches are over."""
    seen = (
        select(RegressionOccurrenceRow)
        .join(RegressionRow)
        .where(RegressionOccurrenceRow.run_id == run.id, RegressionRow.kind == RegressionKind.SLOWDOWN)
    )
    for sighting in session.scalars(seen).all():
        row, search = sighting.regression, sighting.search
        if not search or search.run_id != run.id:
            continue
        if found := culprits_of(row, search):
            row.search, row.tests = search, sorted({test for one in found for test in one.tests})
            row.error = found[0].error
        elif row.search is search:
            row.state = RegressionState.RETIRED
        elif search.findings.verdict is SearchVerdict.NOT_REPRODUCED:
            ending, _ = RunJudge(session, run).ending_of(row)
            if ending:
                end(row, run, ending)
                session.delete(sighting)
