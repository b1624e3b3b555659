"""Reads workers and the queue into the API's documents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import UNFINISHED_JOB_STATES, JobState, RunState
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.scheduling.matching import JobRequirements, why_unmet
from jaxwatch_core.views.fleet import DeviceView, WaitingJob, WorkerView
from jaxwatch_service.context import SERVER_OWNER, Service
from jaxwatch_service.queue import lanes, workers
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.states import AttemptState, LaunchState
from jaxwatch_service.store.tables import AttemptRow, JobRow, LaunchRow, RunRow, WorkerRow

_WORKER_SHOWN_SECONDS = 3600


def worker_views(session: Session) -> list[WorkerView]:
    """Returns a server's workers that were heard from lately. One that has left shows only while it holds a job."""
    time = now(session)
    running: dict[int, list[AttemptRow]] = {}
    for attempt in session.scalars(select(AttemptRow).where(AttemptRow.state == AttemptState.RUNNING)):
        running.setdefault(attempt.worker_id, []).append(attempt)
    recent = select(WorkerRow).where(
        WorkerRow.last_seen > time - _WORKER_SHOWN_SECONDS, WorkerRow.owner == SERVER_OWNER
    )
    views = []
    for row in session.scalars(recent.order_by(WorkerRow.id)):
        attempts = running.get(row.id, [])
        takes_no_more = row.offer.launched or row.offer.state == WorkerState.GONE
        if attempts or not takes_no_more:
            views.append(_worker_view(row, attempts, time))
    return views


def _worker_view(row: WorkerRow, attempts: Sequence[AttemptRow], time: float) -> WorkerView:
    info = row.offer
    job_holding = {device_id: attempt.job_id for attempt in attempts for device_id in attempt.devices.split(",")}
    is_lost = not info.launched and row.last_seen < time - workers.LIVE_SECONDS
    return WorkerView(
        id=row.key,
        name=info.name,
        slots=info.slots,
        busy=len(attempts),
        labels=info.labels,
        last_seen=moment(row.last_seen),
        state="lost" if is_lost else info.state,
        problem=info.problem,
        containers=info.containers,
        devices=tuple(
            DeviceView(id=device.id, kind=device.kind, model=device.model, job=job_holding.get(device.id))
            for device in info.devices
        ),
    )


def waiting_jobs(
    session: Session, service: Service, after: int | None, limit: int, run: int | None = None, only_paused: bool = False
) -> list[WaitingJob]:
    """Returns the jobs that no worker has taken, oldest first, each with the reason why it waits.

    `only_paused` keeps those that are waiting out an outage.
    """
    time = now(session)
    wanted = (
        select(JobRow).where(JobRow.owner == service.owner, JobRow.id > (after or 0)).order_by(JobRow.id).limit(limit)
    )
    if run:
        wanted = wanted.where(JobRow.run_id == run)
    if only_paused:
        wanted = wanted.where(JobRow.queued > time)
    jobs: list[JobRow] = []
    for state in (JobState.LAUNCHING, JobState.QUEUED):  # one query each, so that both come sorted from an index
        jobs += session.scalars(wanted.where(JobRow.state == state))
    reasons = _WaitReasons(session, service)
    return [_waiting_job(job, reasons, time) for job in sorted(jobs, key=lambda job: job.id)[:limit]]


class _WaitReasons:
    """Says why jobs that are due have not started."""

    def __init__(self, session: Session, service: Service) -> None:
        self._launchers = service.launchers
        self._fleet = workers.Fleet(session, service)
        self._known_workers = workers.known_workers(session, service)
        launches = session.scalars(select(LaunchRow).where(LaunchRow.state == LaunchState.OPEN))
        self._launch_of_job = {launch.job_id: launch for launch in launches}
        self._by_requirements: dict[str, str] = {}

    def reason_for(self, job: JobRow) -> str:
        if launch := self._launch_of_job.get(job.id):
            return f"Starting on {launch.launcher}: {launch.detail or 'submitted'}"
        if job.demand not in self._by_requirements:
            self._by_requirements[job.demand] = self._why_untaken(lanes.parse_requirements(job.demand))
        return self._by_requirements[job.demand]

    def _why_untaken(self, requirements: JobRequirements) -> str:
        if any(requirements.is_met_by(worker.offer) for worker in self._fleet.ready):
            return "The workers that fit are busy."
        for launcher in self._launchers:
            if launcher.accelerator_for(requirements):
                return f"{launcher.name} is at its limit of {launcher.limit} launches, or is failing."
        if not self._known_workers:
            return "No worker is connected."
        return why_unmet(requirements, self._known_workers) or "The workers that fit are draining, or have just gone."


def _waiting_job(job: JobRow, reasons: _WaitReasons, time: float) -> WaitingJob:
    if job.queued > time and job.attempts:  # it is waiting out an outage
        last = job.attempts[-1]
        assert last.result and last.finished
        since, wait = last.finished, math.ceil(job.queued - time)
        reason = f"Next try in {wait} s, after {count(len(job.attempts), 'attempt')}. {last.result.outline.reason}"
    else:
        since, reason = job.queued, reasons.reason_for(job)
    return WaitingJob(
        id=job.id, run=job.run_id, project=job.project, kind=job.kind, queued=moment(since), reason=reason
    )


@dataclass(frozen=True)
class QueueLoad:
    """How much work is under way, across all services that share the database."""

    running_runs: int
    jobs: dict[JobState, int]  # those that have not ended
    oldest_wait: float  # of the queued jobs, in seconds


def queue_load(session: Session) -> QueueLoad:
    runs = session.execute(select(func.count()).where(RunRow.state == RunState.RUNNING)).scalar_one()
    jobs = {
        state: session.execute(select(func.count()).where(JobRow.state == state)).scalar_one()
        for state in UNFINISHED_JOB_STATES
    }
    oldest = session.scalar(select(func.min(JobRow.queued)).where(JobRow.state == JobState.QUEUED))
    return QueueLoad(runs, jobs, max(0, now(session) - oldest) if oldest else 0)
