"""Reads many results at once for advice: without durations, and decoding equal outcomes only once."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.observations import Metrics
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.store.results import load_failures, load_lock, load_outcomes, with_observation
from jaxwatch_service.store.tables import ObservationRow, ResultRow


def metrics_of(session: Session, result_ids: Sequence[int]) -> dict[int, Metrics]:
    measured = select(ObservationRow.result_id, ObservationRow.metrics).where(ObservationRow.metrics.is_not(None))
    return {
        id: metrics or {} for id, metrics in session.execute(measured.where(ObservationRow.result_id.in_(result_ids)))
    }


def shared_outcomes(session: Session, row: ResultRow) -> dict[str, Outcome]:
    """The same object for results with the same outcomes."""
    known: dict[object, dict[str, Outcome]] = session.info.setdefault("outcomes", {})
    if (key := (row.roster_id, row.outcomes)) not in known:
        known[key] = load_outcomes(session, row)
    return known[key]


def overviews(session: Session, rows: Sequence[ResultRow]) -> dict[int, SuiteResult]:
    observed = select(ObservationRow).where(ObservationRow.result_id.in_([row.id for row in rows]))
    observations, results = {one.result_id: one for one in session.scalars(observed)}, {}
    for row in rows:
        failures = load_failures(session, row) if row.outline.status.is_red else ()
        report = row.outline.report.but(outcomes=shared_outcomes(session, row), failures=failures)
        report = with_observation(session, report, observations.get(row.id))
        results[row.id] = row.outline.suite_result(lock=load_lock(session, row), report=report)
    return results
