"""The record of launches: one worker, started on a cluster, with a token for one job."""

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
from jaxwatch_service.queue import job_queue, next_job
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.states import AttemptState, LaunchState
from jaxwatch_service.store.tables import JobRow, LaunchRow
from jaxwatch_service.store.tokens import hash_of, new_token

# Not at once: the launch may yet start, or belong to a replica that has a newer matrix.
_ORPHAN_SECONDS = 3600


@dataclass(frozen=True)
class LaunchRequest:
    """What to ask a cluster for."""

    name: str
    token: str
    accelerator: Accelerator


@dataclass(frozen=True)
class LaunchSnapshot:
    """A launch as it stood at one moment."""

    id: int
    age: float
    was_seen: bool


def launch_id_for(session: Session, token: str) -> int | None:
    return session.scalar(
        select(LaunchRow.id).where(LaunchRow.token_hash == hash_of(token), LaunchRow.state == LaunchState.OPEN)
    )


def open_launches(session: Session, launcher: Launcher) -> dict[str, LaunchSnapshot]:
    rows = select(LaunchRow).where(LaunchRow.state == LaunchState.OPEN, LaunchRow.launcher == launcher.name)
    time = now(session)
    return {
        row.name: LaunchSnapshot(row.id, time - row.created, row.detail is not None) for row in session.scalars(rows)
    }


def request_next_launch(session: Session, service: Service, launcher: Launcher) -> LaunchRequest | None:
    """Standing workers come first, since they start at once."""
    serialize(session, f"launcher {launcher.name}")
    if len(open_launches(session, launcher)) >= launcher.limit:
        return None
    fleet = next_job.Fleet(session, service)
    for lane in next_job.lanes_in_turn(session, service.owner, launcher.accelerator_for):
        accelerator = launcher.accelerator_for(lane.demand)
        if not accelerator or fleet.anyone_could_start(lane.demand):
            continue
        if job := next_job.take_first(session, next_job.jobs_in(session, lane, service.owner)):
            order = LaunchRequest(f"jaxwatch-{job.id}-{secrets.token_hex(4)}", new_token(), accelerator)
            job.state = JobState.LAUNCHING
            session.add(
                LaunchRow(
                    job=job,
                    launcher=launcher.name,
                    name=order.name,
                    token_hash=hash_of(order.token),
                    created=now(session),
                )
            )
            return order
    return None


def _locked(session: Session, launch_id: int) -> LaunchRow:
    launch = session.get_one(LaunchRow, launch_id)
    job_queue.lock_rows(session, launch.job.run, launch.job, launch)
    return launch


def claim_launched_job(session: Session, service: Service, launch_id: int, offer: WorkerInfo) -> Lease | None:
    launch = _locked(session, launch_id)
    if launch.state != LaunchState.OPEN or launch.attempt_id or launch.job.state != JobState.LAUNCHING:
        raise job_queue.Fenced("This launch's job has been taken or cancelled.")
    if reason := why_unmet(next_job.demand_from(launch.job.demand), [offer]):
        lose_launch(
            session,
            launch_id,
            Loss(
                f"{launch.launcher} started a worker that cannot take it. {reason}",
                is_final=offer.state != WorkerState.SICK,
            ),
        )
        return None
    lease = job_queue.start_attempt(
        session, service, job_queue.record_worker(session, service, offer.but(launched=True)), launch.job
    )
    launch.attempt_id = lease.attempt
    return lease


def lose_launch(session: Session, launch_id: int, loss: Loss) -> None:
    launch = _locked(session, launch_id)
    if launch.state != LaunchState.OPEN:
        return
    launch.state, launch.detail, job = LaunchState.LOST, loss.reason, launch.job
    if launch.attempt:
        job_queue.revoke_attempt(session, launch.attempt, loss.reason)
    elif job.state == JobState.LAUNCHING:
        losses = session.execute(
            select(func.count()).where(LaunchRow.job_id == job.id, LaunchRow.state == LaunchState.LOST)
        ).scalar_one()
        if loss.is_final or losses >= MOST_ERRORS:
            status = Status.UNAVAILABLE if loss.is_final else Status.ERROR
            job_queue.cancel_jobs(session, job.run, JobRow.id == job.id, NotDone(status=status, reason=loss.reason))
        else:
            job.state, job.queued = JobState.QUEUED, now(session)


def _still_awaited(session: Session, launch_id: int) -> LaunchRow | None:
    """Closes the launch if its job has moved on."""
    launch = _locked(session, launch_id)
    if launch.state != LaunchState.OPEN:
        return None
    if launch.attempt.state != AttemptState.RUNNING if launch.attempt else launch.job.state != JobState.LAUNCHING:
        launch.state = LaunchState.OVER
        return None
    return launch


def review_launch(
    session: Session, launcher: Launcher, before: LaunchSnapshot, sightings: Mapping[str, LaunchStatus]
) -> None:
    """`before` is from before the listing: what another replica has seen since may be newer than the listing is."""
    if not (launch := _still_awaited(session, before.id)):
        return
    sighting = sightings.get(launch.name)
    if loss := loss_of(launcher, sighting, before.age, before.was_seen, has_claimed=launch.attempt_id is not None):
        lose_launch(session, before.id, loss)
    elif sighting:
        launch.detail = sighting.detail


def give_up_orphans(session: Session, service: Service) -> None:
    """No cluster can be asked about the launches of a launcher that left the matrix while the service was down."""
    if service.owner:
        return
    orphans = select(LaunchRow.id).join(JobRow).order_by(JobRow.run_id, JobRow.id)
    orphans = orphans.where(
        LaunchRow.state == LaunchState.OPEN,
        LaunchRow.launcher.not_in([one.name for one in service.launchers]),
        LaunchRow.created < now(session) - _ORPHAN_SECONDS,
    )
    for launch_id in session.scalars(orphans).all():
        if (launch := _still_awaited(session, launch_id)) and not launch.attempt_id:
            lose_launch(
                session, launch_id, Loss(f"Its launch never started, and {launch.launcher} has left the matrix.")
            )
