"""The loop that moves runs along. All that it needs is in the database, so it can stop and start at any point."""

import logging
import time

from sqlalchemy import select
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunState
from jaxwatch_service.context import Service
from jaxwatch_service.queue import job_queue, launches
from jaxwatch_service.runs import lifecycle, searches
from jaxwatch_service.store.tables import RunRow

logger = logging.getLogger(__name__)
_TICK_SECONDS = 0.5


def advance_runs(service: Service) -> None:
    waiting = select(RunRow.id).where(RunRow.state == RunState.RUNNING, RunRow.owner == service.owner, RunRow.has_news)
    with service.database.reading() as session:
        run_ids = session.scalars(waiting).all()
    for run_id in run_ids:
        try:
            with service.database.writing() as session:
                # A replica that holds the run now leaves has_news set if it does not deal with it.
                free = select(RunRow).where(RunRow.id == run_id, RunRow.state == RunState.RUNNING)
                if run := session.scalar(free.with_for_update(key_share=True, skip_locked=True)):
                    lifecycle.advance(session, service, run)
            if run and run.state != RunState.RUNNING:
                fields = {"action": "run.finished", "run": run_id, "project": run.project, "trigger": run.trigger}
                logger.info("Run %s of %s has finished", run_id, run.project, extra=fields)
        except (OperationalError, InterfaceError, TimeoutError):
            raise  # the database is in trouble, not the run
        except Exception as error:
            logger.exception("Run %s cannot go on", run_id, extra={"action": "run.failed", "run": run_id})
            with service.database.writing() as session:
                reason = f"A fault in jaxwatch: {type(error).__name__}. The service's log has the traceback."
                lifecycle.stop_run(session, session.get_one(RunRow, run_id), Status.ERROR, reason)
        service.jobs_queued.ring()
        service.runs_changed.ring()


def keep_house(service: Service, expire: bool = True) -> None:
    # Apart, so that each takes its locks on runs in rising order.
    with service.database.writing() as session:
        requeued = expire and job_queue.expire_leases(session, service)
    for chore in (launches.give_up_orphans, job_queue.cancel_unmatched_jobs, lifecycle.tend, searches.forget_ended):
        with service.database.writing() as session:
            chore(session, service)
    if requeued:
        service.jobs_queued.ring()


def reconcile_until_closed(service: Service) -> None:
    started, last_tick = time.monotonic(), 0.0
    while not service.closing.is_set():
        service.news.clear()
        try:
            if time.monotonic() - last_tick >= _TICK_SECONDS:
                last_tick = time.monotonic()
                # Workers could not renew their leases while the service was down.
                keep_house(service, expire=last_tick - started > service.policy.lease_seconds)
            advance_runs(service)
        except Exception:
            logger.exception(
                "The reconciler failed, and will try again", extra={"action": "chore.failed", "chore": "Reconciling"}
            )
        service.news.wait(_TICK_SECONDS)
