"""Records launches. A launch is a request to a cluster to start one worker, with a token that is good for one job.

This module only changes the store. `clusters.loop` talks to the clusters, and calls it.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.worker import Lease, WorkerInfo, WorkerState
from jaxwatch_core.scheduling.backoff import MOST_ERRORS
from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus, Loss, loss_of
from jaxwatch_core.scheduling.matching import why_unmet
from jaxwatch_service.context import Service
from jaxwatch_service.queue import job_queue, lanes, workers
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.states import AttemptState, LaunchState
from jaxwatch_service.store.tables import JobRow, LaunchRow
from jaxwatch_service.store.tokens import hash_of, new_token

# How long to wait before giving up on the launch of an unknown launcher. The launch may yet start, or belong to a
# replica that has a newer matrix.
_ORPHAN_SECONDS = 3600


@dataclass(frozen=True)
class LaunchRequest:
    """What to ask a cluster for."""

    name: str
    token: str
    accelerator: Accelerator


@dataclass(frozen=True)
class LaunchSnapshot:
    """An open launch, as it was at one moment."""

    id: int
    age: float  # in seconds
    was_seen: bool  # the cluster has listed it at least once


def launch_id_for(session: Session, token: str) -> int | None:
    """Returns the id of the open launch that has this token, if there is one."""
    query = select(LaunchRow.id).where(LaunchRow.token_hash == hash_of(token), LaunchRow.state == LaunchState.OPEN)
    return session.scalar(query)


def open_launches(session: Session, launcher: Launcher) -> dict[str, LaunchSnapshot]:
    """Returns a launcher's open launches, by their names on the cluster."""
    query = select(LaunchRow).where(LaunchRow.state == LaunchState.OPEN, LaunchRow.launcher == launcher.name)
    time = now(session)
    return {
        row.name: LaunchSnapshot(row.id, time - row.created, row.detail is not None) for row in session.scalars(query)
    }


def request_next_launch(session: Session, service: Service, launcher: Launcher) -> LaunchRequest | None:
    """Records a launch for the next job that this launcher should take. The caller must submit it to the cluster.

    A job that a long-running worker could start is left to that worker, which starts it sooner.
    """
    serialize(session, f"launcher {launcher.name}")
    if len(open_launches(session, launcher)) >= launcher.limit:
        return None
    fleet = workers.Fleet(session, service)
    for lane in lanes.lanes_in_turn(session, service.owner, launcher.accelerator_for):
        accelerator = launcher.accelerator_for(lane.demand)
        if not accelerator or fleet.anyone_could_start(lane.demand):
            continue
        if job := lanes.lock_first_job(session, lanes.jobs_in(session, lane, service.owner)):
            name, token = f"jaxwatch-{job.id}-{secrets.token_hex(4)}", new_token()
            job_queue.mark_job_launching(job)
            session.add(
                LaunchRow(job=job, launcher=launcher.name, name=name, token_hash=hash_of(token), created=now(session))
            )
            return LaunchRequest(name, token, accelerator)
    return None


def _lock_launch(session: Session, launch_id: int) -> LaunchRow:
    launch = session.get_one(LaunchRow, launch_id)
    job_queue.lock_rows(session, launch.job.run, launch.job, launch)
    return launch


def claim_launched_job(session: Session, service: Service, launch_id: int, info: WorkerInfo) -> Lease | None:
    """Leases a launch's job to the worker that the cluster started. If that worker is unfit, the launch is lost."""
    launch = _lock_launch(session, launch_id)
    if launch.state != LaunchState.OPEN or launch.attempt_id or launch.job.state != JobState.LAUNCHING:
        raise job_queue.Fenced("This launch's job has been taken or cancelled.")
    if unmet := why_unmet(lanes.parse_requirements(launch.job.demand), [info]):
        reason = f"{launch.launcher} started a worker that cannot take it. {unmet}"
        lose_launch(session, launch_id, Loss(reason, is_final=info.state != WorkerState.SICK))
        return None
    worker = workers.record_worker(session, service, info.but(launched=True))
    lease = job_queue.start_attempt(session, service, worker, launch.job)
    launch.attempt_id = lease.attempt
    return lease


def lose_launch(session: Session, launch_id: int, loss: Loss) -> None:
    """Closes a launch as lost. Its job is queued again, unless another launch would fail too or too many have."""
    launch = _lock_launch(session, launch_id)
    if launch.state != LaunchState.OPEN:
        return
    launch.state, launch.detail = LaunchState.LOST, loss.reason
    job = launch.job
    if launch.attempt:
        job_queue.revoke_attempt(session, launch.attempt, loss.reason)
    elif job.state == JobState.LAUNCHING:
        losses = select(func.count()).where(LaunchRow.job_id == job.id, LaunchRow.state == LaunchState.LOST)
        if loss.is_final or session.execute(losses).scalar_one() >= MOST_ERRORS:
            status = Status.UNAVAILABLE if loss.is_final else Status.ERROR
            job_queue.cancel_jobs(session, job.run, JobRow.id == job.id, NotDone(status=status, reason=loss.reason))
        else:
            job_queue.requeue_job(job, now(session))


def _close_if_over(launch: LaunchRow) -> None:
    """Closes an open launch whose attempt has ended, or whose job no longer waits for it."""
    if launch.attempt:
        is_needed = launch.attempt.state == AttemptState.RUNNING
    else:
        is_needed = launch.job.state == JobState.LAUNCHING
    if launch.state == LaunchState.OPEN and not is_needed:
        launch.state = LaunchState.OVER


def review_launch(
    session: Session, launcher: Launcher, before: LaunchSnapshot, statuses: Mapping[str, LaunchStatus]
) -> None:
    """Brings a launch up to date with the cluster's listing: it may be over, be lost, or have a new detail.

    `before` must be from before the listing. Another replica may since have seen a launch that this listing is too
    old to show, and the launch would then seem to have vanished.
    """
    launch = _lock_launch(session, before.id)
    _close_if_over(launch)
    if launch.state != LaunchState.OPEN:
        return
    status = statuses.get(launch.name)
    if loss := loss_of(launcher, status, before.age, before.was_seen, has_claimed=launch.attempt_id is not None):
        lose_launch(session, before.id, loss)
    elif status:
        launch.detail = status.detail


def give_up_orphans(session: Session, service: Service) -> None:
    """Closes the old launches of launchers that left the matrix while the service was down.

    No loop asks a cluster about these, so their jobs would wait for ever.
    """
    if service.is_embedded:
        return  # an embedded service has no launchers, so every launch would look like an orphan
    orphans = select(LaunchRow.id).join(JobRow).order_by(JobRow.run_id, JobRow.id)
    orphans = orphans.where(
        LaunchRow.state == LaunchState.OPEN,
        LaunchRow.launcher.not_in([launcher.name for launcher in service.launchers]),
        LaunchRow.created < now(session) - _ORPHAN_SECONDS,
    )
    for launch_id in session.scalars(orphans).all():
        launch = _lock_launch(session, launch_id)
        _close_if_over(launch)
        if launch.state == LaunchState.OPEN and not launch.attempt_id:
            lose_launch(
                session, launch_id, Loss(f"Its launch never started, and {launch.launcher} has left the matrix.")
            )
