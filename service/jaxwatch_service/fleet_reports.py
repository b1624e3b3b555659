"""Reads workers and the queue into the API's documents."""

from collections import Counter

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.fleet import Demand
from jaxwatch_core.fleet_views import WaitingJob, WorkerView
from jaxwatch_service import queue
from jaxwatch_service.context import Service
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.tables import AttemptRow, JobRow, WorkerRow

_WORKER_SHOWN_SECONDS = 3600


def worker_views(session: Session) -> list[WorkerView]:
    busy = Counter(session.scalars(select(AttemptRow.worker_id).where(AttemptRow.state == "running")))
    recent = select(WorkerRow).where(WorkerRow.last_seen > now(session) - _WORKER_SHOWN_SECONDS, WorkerRow.owner == "")
    return [
        WorkerView(
            id=row.key,
            name=row.offer.name,
            slots=row.offer.slots,
            busy=busy[row.id],
            labels=row.offer.labels,
            last_seen=moment(row.last_seen),
        )
        for row in session.scalars(recent.order_by(WorkerRow.id))
    ]


def waiting_jobs(session: Session, service: Service, after: int | None, limit: int) -> list[WaitingJob]:
    """Oldest first."""
    offers = [worker.offer for worker in queue.live_workers(session, service)]

    def reason(job: JobRow) -> str:
        demand = Demand.model_validate_json(job.demand)
        if not offers:
            return "No worker is connected."
        return "The workers are busy." if any(map(demand.is_met_by, offers)) else f"No worker has {demand}."

    queued = select(JobRow).where(JobRow.state == "queued", JobRow.owner == service.owner, JobRow.id > (after or 0))
    return [
        WaitingJob(
            id=job.id,
            run=job.run_id,
            project=job.run.project,
            kind=job.kind,
            queued=moment(job.queued),
            reason=reason(job),
        )
        for job in session.scalars(queued.order_by(JobRow.id).limit(limit))
    ]
