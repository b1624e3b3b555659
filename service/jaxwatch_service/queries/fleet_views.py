"""Reads workers and the queue into the API's documents."""

import math
from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.scheduling.matching import why_unmet
from jaxwatch_core.views.fleet import DeviceView, WaitingJob, WorkerView
from jaxwatch_service.context import Service
from jaxwatch_service.queue import lanes, workers
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.states import AttemptState, LaunchState
from jaxwatch_service.store.tables import AttemptRow, JobRow, LaunchRow, WorkerRow

_WORKER_SHOWN_SECONDS = 3600


def worker_views(session: Session) -> list[WorkerView]:
    time = now(session)
    running: dict[int, list[AttemptRow]] = {}
    for attempt in session.scalars(select(AttemptRow).where(AttemptRow.state == AttemptState.RUNNING)):
        running.setdefault(attempt.worker_id, []).append(attempt)
    views = []
    recent = select(WorkerRow).where(WorkerRow.last_seen > time - _WORKER_SHOWN_SECONDS, WorkerRow.owner == "")
    for row in session.scalars(recent.order_by(WorkerRow.id)):
        offer, attempts = row.offer, running.get(row.id, [])
        if attempts or not (offer.launched or offer.state == WorkerState.GONE):
            holders = {device: attempt.job_id for attempt in attempts for device in attempt.devices.split(",")}
            is_lost = not offer.launched and row.last_seen < time - workers.LIVE_SECONDS
            view = WorkerView(
                id=row.key,
                name=offer.name,
                slots=offer.slots,
                busy=len(attempts),
                labels=offer.labels,
                last_seen=moment(row.last_seen),
                state="lost" if is_lost else offer.state,
                problem=offer.problem,
                containers=offer.containers,
                devices=tuple(
                    DeviceView(id=one.id, kind=one.kind, model=one.model, job=holders.get(one.id))
                    for one in offer.devices
                ),
            )
            views.append(view)
    return views


def waiting_jobs(
    session: Session, service: Service, after: int | None, limit: int, run: int | None = None, only_paused: bool = False
) -> list[WaitingJob]:
    """Oldest first. `only_paused` keeps those that are waiting out an outage."""
    time = now(session)
    fleet, offers = workers.Fleet(session, service), workers.known_workers(session, service)
    launched = select(LaunchRow).where(LaunchRow.state == LaunchState.OPEN)
    launching = {
        one.job_id: f"Starting on {one.launcher}: {one.detail or 'submitted'}" for one in session.scalars(launched)
    }

    @cache
    def reason(text: str) -> str:
        demand = lanes.parse_requirements(text)
        if any(demand.is_met_by(worker.offer) for worker in fleet.ready):
            return "The workers that fit are busy."
        if launcher := next((one for one in service.launchers if one.accelerator_for(demand)), None):
            return f"{launcher.name} is at its limit of {launcher.limit} launches, or is failing."
        if not offers:
            return "No worker is connected."
        return why_unmet(demand, offers) or "The workers that fit are draining, or have just gone."

    def view(job: JobRow) -> WaitingJob:
        since, why = job.queued, launching.get(job.id) or reason(job.demand)
        if job.queued > time and job.attempts:
            last = job.attempts[-1]
            assert last.result and last.finished
            since, wait = last.finished, math.ceil(job.queued - time)
            why = f"Next try in {wait} s, after {count(len(job.attempts), 'attempt')}. {last.result.outline.reason}"
        return WaitingJob(
            id=job.id, run=job.run_id, project=job.project, kind=job.kind, queued=moment(since), reason=why
        )

    wanted = select(JobRow).where(JobRow.owner == service.owner, JobRow.id > (after or 0))
    if run:
        wanted = wanted.where(JobRow.run_id == run)
    if only_paused:
        wanted = wanted.where(JobRow.queued > time)
    jobs = [
        job
        for state in (JobState.LAUNCHING, JobState.QUEUED)
        for job in session.scalars(wanted.where(JobRow.state == state).order_by(JobRow.id).limit(limit))
    ]
    return [view(job) for job in sorted(jobs, key=lambda job: job.id)[:limit]]
