"""Reads many results at once for advice: without durations, and decoding equal outcomes only once."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.observations import Metrics
from jaxwatch_core.model.results import Outcome, Report
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.store.results import load_failures, load_lock, load_outcomes, with_observations
from jaxwatch_service.store.session_cache import cache_of
from jaxwatch_service.store.tables import ObservationRow, ResultRow


class ResultOverview(SuiteResult):
    """A result without its durations and, if it is green, without the failures that were retried or excused.

    It has every outcome, so `passes`, `failure_of` and `failing` answer as the whole result would.
    """


def metrics_of(session: Session, result_ids: Sequence[int]) -> dict[int, Metrics]:
    """Returns the metrics of those results that have any, by the result's id."""
    measured = select(ObservationRow.result_id, ObservationRow.metrics).where(
        ObservationRow.metrics.is_not(None), ObservationRow.result_id.in_(result_ids)
    )
    return {result_id: metrics or {} for result_id, metrics in session.execute(measured)}


def shared_outcomes(session: Session, row: ResultRow) -> dict[str, Outcome]:
    """Returns a result's outcomes. Results with equal outcomes get the same dict, so do not change it."""
    decoded = cache_of(session).outcomes
    key = (row.roster_id, row.outcomes)
    if key not in decoded:
        decoded[key] = load_outcomes(session, row)
    return decoded[key]


def overviews(session: Session, rows: Sequence[ResultRow]) -> dict[int, ResultOverview]:
    """Loads an overview of each of these results, by the result's id."""
    observed = select(ObservationRow).where(ObservationRow.result_id.in_([row.id for row in rows]))
    links = {link.result_id: link for link in session.scalars(observed)}
    results = {}
    for row in rows:
        failures = load_failures(session, row) if row.status.is_red else ()
        report = row.outline.report.complete(Report, outcomes=shared_outcomes(session, row), failures=failures)
        report = with_observations(session, report, links.get(row.id))
        results[row.id] = row.outline.complete(ResultOverview, load_lock(session, row), report)
    return results
