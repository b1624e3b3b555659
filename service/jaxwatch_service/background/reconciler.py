"""The loop that moves runs along. All that it needs is in the database, so it can stop and start at any point."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunState
from jaxwatch_service.context import Service
from jaxwatch_service.queue import job_queue, launches
from jaxwatch_service.runs import lifecycle, searches
from jaxwatch_service.store.tables import RunRow

logger = logging.getLogger(__name__)
TICK_SECONDS = 0.5


@contextmanager
def stopping_run_on_fault(service: Service, run_id: int) -> Iterator[None]:
    """Stops a run with the status `error` if jaxwatch itself fails on it, so that one run cannot block the others."""
    try:
        yield
    except (OperationalError, InterfaceError, TimeoutError):
        raise  # the database is in trouble, not the run
    except Exception as error:
        logger.exception("Run %s cannot go on", run_id, extra={"action": "run.failed", "run": run_id})
        with service.database.writing() as session:
            reason = f"A fault in jaxwatch: {type(error).__name__}. The service's log has the traceback."
            lifecycle.stop_run(session, session.get_one(RunRow, run_id), Status.ERROR, reason)


def advance_runs(service: Service) -> None:
    """Advances each of this service's runs in which a job has ended."""
    with_news = select(RunRow.id).filter_by(state=RunState.RUNNING, owner=service.owner, has_news=True)
    with service.database.reading() as session:
        run_ids = session.scalars(with_news).all()
    for run_id in run_ids:
        with stopping_run_on_fault(service, run_id):
            _advance(service, run_id)
        service.jobs_queued.notify()
        service.runs_changed.notify()


def _advance(service: Service, run_id: int) -> None:
    with service.database.writing() as session:
        running = select(RunRow).where(RunRow.id == run_id, RunRow.state == RunState.RUNNING)
        run = session.scalar(running.with_for_update(key_share=True, skip_locked=True))
        if run is None:
            return  # whoever holds the run either advances it or leaves `has_news` set
        lifecycle.advance_run(session, service, run)
    if run.awaits_plan:
        service.wake_planner.set()
    if run.state != RunState.RUNNING:
        fields = {"action": "run.finished", "run": run_id, "project": run.project, "trigger": run.trigger}
        logger.info("Run %s of %s has finished", run_id, run.project, extra=fields)


def run_maintenance(service: Service, expire_leases: bool = True) -> None:
    """Does the work that the passing of time calls for, such as taking jobs back from workers that have gone."""
    service.learn_of_repositories()
    # Each step has a transaction of its own, so that each takes its locks on runs in rising order.
    with service.database.writing() as session:
        has_requeued = expire_leases and job_queue.expire_leases(session, service)
    steps = (launches.give_up_orphans, job_queue.cancel_unmatched_jobs, lifecycle.heartbeat_runs, searches.forget_ended)
    for step in steps:
        with service.database.writing() as session:
            step(session, service)
    if has_requeued:
        service.jobs_queued.notify()


def reconcile_until_closed(service: Service) -> None:
    """Advances runs whenever a job ends, and runs the maintenance on each tick."""
    started, last_tick = time.monotonic(), 0.0
    while not service.closing.is_set():
        service.wake_reconciler.clear()
        try:
            if time.monotonic() - last_tick >= TICK_SECONDS:
                last_tick = time.monotonic()
                # Workers could not renew their leases while the service was down, so they first get time to do so.
                run_maintenance(service, expire_leases=last_tick - started > service.policy.lease_seconds)
            advance_runs(service)
        except Exception:
            logger.exception(
                "The reconciler failed, and will try again", extra={"action": "chore.failed", "chore": "Reconciling"}
            )
        service.wake_reconciler.wait(TICK_SECONDS)
