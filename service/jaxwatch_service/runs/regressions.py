"""Opens regressions when a run's cells are in, and starts their searches."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.regressions.detect import (
    CellResult,
    SearchStart,
    SuspectedRegression,
    leads_for,
    still_applies,
    suspicions,
    was_proved_for,
)
from jaxwatch_core.regressions.fates import blocked_tests
from jaxwatch_core.regressions.states import RegressionKind, RegressionState
from jaxwatch_core.search.spec import SearchSpec
from jaxwatch_service.context import Service
from jaxwatch_service.queries.past_results import _GREEN, culprits_of, earlier_results, load_cell_result
from jaxwatch_service.runs import searches
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, RegressionOccurrenceRow, RegressionRow, RunRow, SearchRow


def record_failures(session: Session, service: Service, run: RunRow) -> None:
    standing = select(RegressionRow).where(
        RegressionRow.project == run.project, RegressionRow.state == RegressionState.OPEN
    )
    standing = standing.where(RegressionRow.kind == RegressionKind.FAILURE)
    aside = run.is_side_run
    if aside and not run.request.bisect:
        return
    regressions = {
        row.id: row for row in session.scalars(standing.where(RegressionRow.ref == (OWN_REF if aside else run.ref)))
    }
    rows = session.scalars(select(CellRow).where(CellRow.run_id == run.id)).all()
    if all(row.result and row.result.status in _GREEN for row in rows):
        return
    cells = {row.key: load_cell_result(session, row) for row in rows}
    pasts: dict[str, list[CellResult]] = {}

    def past(cell: Cell) -> list[CellResult]:
        pasts[cell.key] = earlier_results(session, run, cell)
        return pasts[cell.key]

    holding = {(row.cell.key, row.signature, test): row.id for row in regressions.values() for test in row.tests}
    found = suspicions(list(cells.values()), past, holding)
    seen = [(one, _record(session, run, regressions.get(one.regression or 0), one)) for one in found]
    unanswered = []
    for suspicion, row in seen:
        if not (row.search and _stands(service, run, row, suspicion)):
            row.search = None
            if run.request.bisect and suspicion.is_searchable:
                unanswered.append((suspicion, row))
    started: dict[SearchStart, SearchRow] = {}
    for position, lead in leads_for([suspicion for suspicion, _ in unanswered]).items():
        if lead not in started:
            started[lead] = searches.open_search(session, run, _question(run, lead, pasts[lead.bad.cell.key]))
        unanswered[position][1].search = started[lead]
    session.add_all(RegressionOccurrenceRow(run_id=run.id, regression=row, search=row.search) for _, row in seen)


def _record(
    session: Session, run: RunRow, standing: RegressionRow | None, suspicion: SuspectedRegression
) -> RegressionRow:
    cell, good = suspicion.cell, suspicion.good
    aside = run.is_side_run
    row = standing
    if row is None or aside:
        key = digest(cell.cell.key, run.ref, suspicion.signature, min(failure.test for failure in suspicion.failures))
        row = RegressionRow(
            project=run.project,
            ref=run.ref,
            signature=suspicion.signature,
            open_key=None if aside else key,
            state=RegressionState.RETIRED if aside else RegressionState.OPEN,
            search=standing.search if standing and aside else None,
            has_passed=bool(good or suspicion.later),
            error=suspicion.failures[0].headline,
            changes=difference(good.labels, cell.labels) if good and cell.labels else (),
            cell_id=cell.id,
        )
    failed = {failure.test for failure in suspicion.failures}
    if good and not failed.issubset(row.tests or ()):
        row.blocked = sorted({*(row.blocked or ()), *blocked_tests(failed, good.result, cell.result)})
    row.tests = sorted(failed.union(row.tests or ()))
    session.add(row)
    return row


def _stands(service: Service, run: RunRow, row: RegressionRow, suspicion: SuspectedRegression) -> bool:
    """Whether the regression's last search is still the answer."""
    search, request = row.search, run.request
    assert search
    if search.state == SearchStatus.RUNNING:
        return search.run.owner == service.owner
    culprits, question = culprits_of(row, search), search.question
    if search.findings.worth_repeating or not all(still_applies(culprit, suspicion.cell) for culprit in culprits):
        return False
    knows_more = (suspicion.good and not question.good and not culprits) or (suspicion.later and not question.later)
    goes_deeper = request.depth == "commit" and question.depth == "release" and culprits
    has_moved = not was_proved_for(suspicion.cell, culprits, question)
    return not (request.bisect and (request.fresh or knows_more or goes_deeper or has_moved))


def _question(run: RunRow, lead: SearchStart, past: Sequence[CellResult]) -> SearchSpec:
    flakiness = {}
    for test in lead.tests:
        outcomes = [
            one
            for earlier in past
            if not earlier.result.reused_from and (one := earlier.result.report.outcomes.get(test))
        ]
        if green := sum(outcome.is_pass for outcome in outcomes):
            flakiness[test] = (green, outcomes.count(Outcome.FLAKY))
    return SearchSpec(
        recipe=lead.bad.cell.recipe,
        now=moment(run.started),
        bad=lead.bad.end,
        other_bad=tuple(cell.end for cell in lead.other_bad),
        good=lead.good.end if lead.good else None,
        later=lead.later.end if lead.later else None,
        tests=tuple(lead.tests),
        flakiness=flakiness,
    )
