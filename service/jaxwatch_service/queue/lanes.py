"""Reads the queue by lanes. A lane holds the queued jobs of one project with one priority and equal requirements.

A worker that can take one job of a lane can take any of them, so scheduling looks at lanes and not at each job.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_core.scheduling.priority import Lane, order_lanes
from jaxwatch_service.store.database import now
from jaxwatch_service.store.tables import AttemptRow, JobRow

_RECENT_ATTEMPTS = 50

parse_requirements = lru_cache(1024)(JobRequirements.model_validate_json)  # from a job's `demand`
_OLDEST_OF_NEXT_LANE = (
    select(JobRow.lane, JobRow.project, JobRow.priority, JobRow.demand, JobRow.queued)
    .where(JobRow.state == JobState.QUEUED, JobRow.owner == bindparam("owner"), JobRow.lane > bindparam("after"))
    .where(JobRow.queued <= bindparam("now"))
    .order_by(JobRow.lane, JobRow.id)
    .limit(1)
)


def due_lanes(session: Session, owner: str) -> list[Lane]:
    """Returns the lanes that have a job which is due.

    It hops along the index from lane to lane, so its cost follows the number of lanes and not of jobs.
    """
    lanes: list[Lane] = []
    parameters = {"owner": owner, "now": now(session), "after": ""}
    while job := session.execute(_OLDEST_OF_NEXT_LANE, parameters).first():
        lanes.append(Lane(job.lane, job.project, job.priority, parse_requirements(job.demand), job.queued))
        parameters["after"] = job.lane
    return lanes


def lanes_in_turn(session: Session, owner: str, takes: Callable[[JobRequirements], object]) -> list[Lane]:
    """Returns the due lanes whose requirements `takes` accepts, in the order in which they should be served."""
    lanes = [lane for lane in due_lanes(session, owner) if takes(lane.demand)]
    if len(lanes) <= 1:
        return lanes
    running: Counter[str] = Counter()
    recent: Counter[str] = Counter()
    if len({lane.project for lane in lanes}) > 1:  # only then does each project's share matter
        projects = select(JobRow.project)
        is_under_way = JobRow.state.in_((JobState.LAUNCHING, JobState.RUNNING))
        running.update(session.scalars(projects.where(is_under_way, JobRow.owner == owner)))
        recent.update(session.scalars(projects.join(AttemptRow).order_by(AttemptRow.id.desc()).limit(_RECENT_ATTEMPTS)))
    return order_lanes(lanes, now(session), running, recent)


def jobs_in(session: Session, lane: Lane, owner: str) -> Select[JobRow]:
    """Returns a query for a lane's jobs, oldest first, without those that are waiting out an outage."""
    return (
        select(JobRow)
        .where(JobRow.state == JobState.QUEUED, JobRow.owner == owner, JobRow.lane == lane.name)
        .where(JobRow.queued <= now(session))
        .order_by(JobRow.id)
    )


def lock_first_job(session: Session, jobs: Select[JobRow]) -> JobRow | None:
    """Locks and returns the first of these jobs that no other transaction has locked."""
    locked = jobs.limit(1).with_for_update(key_share=True, skip_locked=True)
    return session.scalar(locked.execution_options(populate_existing=True))
