"""The loop that plans runs once their source is fetched. It is apart from the reconciler, as it may read the index."""

import logging

from sqlalchemy import select

from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.runs import RunState
from jaxwatch_service.background.reconciler import TICK_SECONDS, stopping_run_on_fault
from jaxwatch_service.context import Service
from jaxwatch_service.runs.planning import plan_run
from jaxwatch_service.store.tables import CommitRunRow, RunRow

logger = logging.getLogger(__name__)


def _plan(service: Service, run_id: int, is_at_a_commit: bool) -> None:
    if is_at_a_commit:
        from jaxwatch_service.github.commit_runs import as_asked  # an embedded service has no use for it

        plan_run(service, run_id, as_asked)
    else:
        plan_run(service, run_id)


def plan_runs(service: Service) -> None:
    """Plans each of this service's runs that awaits its plan. A run that meets an outage is left for the next call."""
    unplanned = select(RunRow.id).filter_by(state=RunState.RUNNING, owner=service.owner, awaits_plan=True)
    with service.database.reading() as session:
        run_ids = session.scalars(unplanned.order_by(RunRow.id)).all()
        with_an_ask = select(CommitRunRow.run_id).where(CommitRunRow.run_id.in_(run_ids), CommitRunRow.ask.is_not(None))
        at_commits = set(session.scalars(with_an_ask)) if run_ids else set()
    for run_id in run_ids:
        with stopping_run_on_fault(service, run_id):
            try:
                _plan(service, run_id, is_at_a_commit=run_id in at_commits)
            except Outage as error:
                fields = {"action": "chore.failed", "chore": "Planning", "run": run_id}
                logger.warning("Planning run %s is waiting out an outage: %s", run_id, error, extra=fields)
        service.wake_reconciler.set()
        service.jobs_queued.notify()
        service.runs_changed.notify()


def plan_until_closed(service: Service) -> None:
    """Plans runs whenever the reconciler has fixed a revision, and looks on each tick for any that were left."""
    while not service.closing.is_set():
        service.wake_planner.clear()
        with service.logging_failure("Planning"):
            plan_runs(service)
        service.wake_planner.wait(TICK_SECONDS)
