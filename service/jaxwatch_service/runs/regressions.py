"""Turns a run's failures into regressions, and starts a search for each regression whose cause is not yet known.

The rules for which failures count, and for where a search starts, are in `jaxwatch_core.regressions.detect`. This
module loads their inputs and stores their decisions. `regression_endings` deals with tests that no longer fail.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.detect import (
    SearchStart,
    SuspectedRegression,
    find_suspected_regressions,
    plan_searches,
    still_applies,
    was_proved_for,
)
from jaxwatch_core.regressions.later_outcomes import blocked_tests
from jaxwatch_core.regressions.setup_problems import as_regressed
from jaxwatch_core.regressions.states import RegressionKind, RegressionState
from jaxwatch_core.search.spec import FindCulprit
from jaxwatch_service.context import Service
from jaxwatch_service.queries.past_results import culprits_of, earlier_results, forget_cell_results, load_cell_result
from jaxwatch_service.runs import searches
from jaxwatch_service.runs.regression_endings import is_tried_past_its_cap
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.results import save_result
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, RegressionOccurrenceRow, RegressionRow, RunRow, SearchRow


class _Occurrence(NamedTuple):
    """A group of failures in this run, with the regression that holds it."""

    suspicion: SuspectedRegression
    regression: RegressionRow


def reconsider_setup_problems(session: Session, run: RunRow) -> None:
    """Makes `failed` each `needs_setup` cell whose tests passed elsewhere, and have lost a package through no edit."""
    rows = session.scalars(select(CellRow).where(CellRow.run_id == run.id)).all()
    suspects = [row for row in rows if row.result and row.result.status is Status.NEEDS_SETUP]
    if not suspects:
        return
    cells = [load_cell_result(session, row) for row in rows]
    for row in suspects:
        if failed := as_regressed(
            load_cell_result(session, row), cells, lambda cell: earlier_results(session, run, cell)
        ):
            row.result = save_result(session, run.project, failed)
    session.flush()
    forget_cell_results(session)


def record_failures(session: Session, service: Service, run: RunRow) -> None:
    """Compares a run's cells with their history, once every cell has its result.

    Each group of failures joins an open regression or opens a new one. A regression keeps its last search if that
    still explains it, and otherwise gets a new search.
    """
    if run.is_side_run and not run.request.bisect:
        return  # a side run's regressions are stored only to hold its searches
    cells = session.scalars(select(CellRow).where(CellRow.run_id == run.id)).all()
    if all(cell.result and cell.result.status.is_green for cell in cells):
        return

    open_regressions = _open_regressions(session, run, cells)
    suspected = _find_suspected(session, run, cells, open_regressions)
    occurrences = [_store_regression(session, run, suspicion, open_regressions) for suspicion in suspected]

    for occurrence in occurrences:
        if not _last_search_applies(service, run, occurrence):
            occurrence.regression.search = None
    if run.request.bisect:
        _start_searches(session, run, occurrences)
    for _, regression in occurrences:
        session.add(RegressionOccurrenceRow(run_id=run.id, regression=regression, search=regression.search))


def _open_regressions(session: Session, run: RunRow, cells: Sequence[CellRow]) -> dict[int, RegressionRow]:
    """Returns the regressions that the run's failures may belong to, by id. A side run looks at the project's own."""
    ref = OWN_REF if run.is_side_run else run.ref
    query = select(RegressionRow).where(
        RegressionRow.project == run.project,
        RegressionRow.ref == ref,
        RegressionRow.state.in_((RegressionState.OPEN, RegressionState.CAPPED)),
        RegressionRow.kind == RegressionKind.FAILURE,
    )
    by_key = {row.key: row.cell for row in cells}
    return {
        regression.id: regression
        for regression in session.scalars(query)
        if regression.state == RegressionState.OPEN
        or is_tried_past_its_cap(regression, by_key.get(regression.cell.key))
    }


def _find_suspected(
    session: Session, run: RunRow, cells: Sequence[CellRow], open_regressions: Mapping[int, RegressionRow]
) -> list[SuspectedRegression]:
    """Groups the run's failures by cell, signature and last pass, and matches each group with any open regression."""
    regression_holding = {
        (regression.cell.key, regression.signature, test): regression.id
        for regression in open_regressions.values()
        for test in regression.tests
    }
    results = {cell.key: load_cell_result(session, cell) for cell in cells}
    return find_suspected_regressions(
        list(results.values()), lambda cell: earlier_results(session, run, cell), regression_holding
    )


def _store_regression(
    session: Session, run: RunRow, suspicion: SuspectedRegression, open_regressions: Mapping[int, RegressionRow]
) -> _Occurrence:
    """Adds a group of failures to the open regression that it belongs to, or to a new one."""
    known = open_regressions[suspicion.regression] if suspicion.regression else None
    if known is None:
        regression = _new_regression(run, suspicion)
    elif run.is_side_run:
        # A side run must not change the project's regression, so it gets a copy, which shares the search.
        regression = _new_regression(run, suspicion)
        regression.search = known.search
    else:
        regression = known
    failed = {failure.test for failure in suspicion.failures}
    if suspicion.good and not failed.issubset(regression.tests):
        blocked = blocked_tests(failed, suspicion.good.result, suspicion.cell.result)
        regression.blocked = sorted({*(regression.blocked or ()), *blocked})
    regression.tests = sorted(failed.union(regression.tests))
    session.add(regression)
    return _Occurrence(suspicion, regression)


def _new_regression(run: RunRow, suspicion: SuspectedRegression) -> RegressionRow:
    """Returns a regression with no tests yet. A side run's is retired at once, since no later run follows it."""
    bad, good = suspicion.cell, suspicion.good
    regression = RegressionRow(
        project=run.project,
        ref=run.ref,
        signature=suspicion.signature,
        has_passed=bool(good or suspicion.later),
        error=suspicion.failures[0].headline,
        tests=[],
        changes=difference(good.labels, bad.labels) if good and bad.labels else (),
        cell_id=bad.id,
    )
    if run.is_side_run:
        regression.state = RegressionState.RETIRED
    else:
        first_test = min(failure.test for failure in suspicion.failures)
        regression.state = RegressionState.OPEN
        regression.open_key = digest(bad.cell.key, run.ref, suspicion.signature, first_test)
    return regression


def _last_search_applies(service: Service, run: RunRow, occurrence: _Occurrence) -> bool:
    """Whether the regression has a search that explains these failures too, or that will once it has ended."""
    suspicion, regression = occurrence
    search = regression.search
    if search is None:
        return False
    if search.state == SearchStatus.RUNNING:
        return search.run.owner == service.owner  # another command's search may never end
    culprits = culprits_of(regression, search)
    if search.findings.worth_repeating or not all(still_applies(culprit, suspicion.cell) for culprit in culprits):
        return False
    if not run.request.bisect:
        return True  # this run starts no search, so the old one is the best there is
    assert isinstance(search.question, FindCulprit)
    return not (run.request.fresh or _could_find_more(run, suspicion, search.question, culprits))


def _could_find_more(
    run: RunRow, suspicion: SuspectedRegression, last_spec: FindCulprit, culprits: Sequence[Culprit]
) -> bool:
    """Whether a new search could say more than the last one, whose culprits still apply."""
    has_a_first_pass = suspicion.good and not last_spec.good and not culprits
    has_a_newer_pass = suspicion.later and not last_spec.later
    goes_deeper = culprits and run.request.depth == "commit" and last_spec.depth == "release"
    lacks_proof = not was_proved_for(suspicion.cell, culprits, last_spec)
    return bool(has_a_first_pass or has_a_newer_pass or goes_deeper or lacks_proof)


def _start_searches(session: Session, run: RunRow, occurrences: Sequence[_Occurrence]) -> None:
    """Gives a search to each regression that lacks one and can have one. Those with the same ends share a search."""
    unexplained = [
        occurrence
        for occurrence in occurrences
        if occurrence.regression.search is None and occurrence.suspicion.is_searchable
    ]
    opened: dict[SearchStart, SearchRow] = {}
    for position, start in plan_searches([occurrence.suspicion for occurrence in unexplained]).items():
        if start not in opened:
            opened[start] = searches.open_search(session, run, _search_spec(session, run, start))
        unexplained[position].regression.search = opened[start]


def _search_spec(session: Session, run: RunRow, start: SearchStart) -> FindCulprit:
    return FindCulprit(
        recipe=start.bad.cell.recipe,
        now=moment(run.started),
        bad=start.bad.end,
        other_bad=tuple(cell.end for cell in start.other_bad),
        good=start.good.end if start.good else None,
        later=start.later.end if start.later else None,
        tests=tuple(start.tests),
        flakiness=_flakiness(start.tests, earlier_results(session, run, start.bad.cell)),
    )


def _flakiness(tests: Sequence[str], history: Sequence[CellResult]) -> dict[str, tuple[int, int]]:
    """Returns, for each test that has passed before, how often it passed and how many of those needed a retry."""
    reports = [earlier.result.report for earlier in history if not earlier.result.reused_from]
    flakiness = {}
    for test in tests:
        outcomes = [report.outcomes[test] for report in reports if test in report.outcomes]
        passes = [outcome for outcome in outcomes if outcome.is_pass]
        if passes:
            flakiness[test] = (len(passes), passes.count(Outcome.FLAKY))
    return flakiness
