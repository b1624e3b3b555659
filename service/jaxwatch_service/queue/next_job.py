"""Chooses the next job for a worker, and the waiting workers to wake when jobs are queued.

A worker is *warm* for a job if it has built the job's environment lately, so that its cache holds the packages.
"""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.protocol.worker import WorkerState
from jaxwatch_core.scheduling.priority import Lane
from jaxwatch_service.context import Service
from jaxwatch_service.queue import lanes, workers
from jaxwatch_service.queue.workers import Fleet
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, WorkerRow

_WARM_SECONDS = 7 * 24 * 3600
_JOBS_CONSIDERED = 20  # at the front of each lane
_MOST_PASSED_OVER = 5
_KEPT_FOR_A_WARM_WORKER_SECONDS = 2


def _warm_workers(session: Session, jobs: Sequence[JobRow], time: float) -> dict[str | None, set[int]]:
    """Returns the ids of the workers that are warm for each of these jobs' environments."""
    builds = (
        select(JobRow.environment, AttemptRow.worker_id)
        .join(AttemptRow)
        .where(JobRow.environment.in_({job.environment for job in jobs}), AttemptRow.state == AttemptState.DONE)
        .where(AttemptRow.started > time - _WARM_SECONDS)
    )
    warm: dict[str | None, set[int]] = {job.environment: set() for job in jobs}
    for environment, worker_id in session.execute(builds.distinct()):
        warm[environment].add(worker_id)
    return warm


def worth_waking(session: Session, service: Service, waiting: Collection[str]) -> set[str]:
    """Chooses among the keys of waiting workers: about one for each job that they could take, warm workers first."""
    due = lanes.due_lanes(session, service.owner)
    if not due:
        return set()
    fleet = Fleet(session, service)
    recent = workers.seen_within(session, service, workers.RESTART_SECONDS)
    idle = [worker for worker in recent if worker.key in waiting and worker.offer.state == WorkerState.READY]
    chosen: set[str] = set()
    for lane in due:
        takers = [worker for worker in idle if worker.key not in chosen and fleet.should_take(worker, lane.demand)]
        if len(takers) > 1:
            jobs = session.scalars(lanes.jobs_in(session, lane, service.owner).limit(_JOBS_CONSIDERED)).all()
            warm_ids = set[int]().union(*_warm_workers(session, jobs, now(session)).values())
            takers = sorted(takers, key=lambda worker: worker.id not in warm_ids)[: len(jobs)]
        chosen.update(worker.key for worker in takers)
    return chosen


def _by_preference(
    session: Session, fleet: Fleet, worker: WorkerRow, lane: Lane, jobs: Sequence[JobRow]
) -> Iterator[JobRow]:
    """Yields the jobs that this worker may take, starting with those for which it is warm.

    A job that was only just queued is left to another worker that is warm for it and could start it at once.
    """
    if not jobs or jobs[0].environment is None or jobs[0].passed_over >= _MOST_PASSED_OVER:
        yield from jobs
        return
    warm = _warm_workers(session, jobs, worker.last_seen)

    def is_kept_for_another(job: JobRow) -> bool:
        warm_ids = warm[job.environment]
        if not warm_ids or worker.id in warm_ids or worker.last_seen - job.queued >= _KEPT_FOR_A_WARM_WORKER_SECONDS:
            return False
        return any(peer.id in warm_ids and fleet.could_start(peer, lane.demand) for peer in fleet.ready)

    for job in sorted(jobs, key=lambda job: worker.id not in warm[job.environment]):
        if not is_kept_for_another(job):
            yield job


def _lock_job_in(session: Session, service: Service, fleet: Fleet, worker: WorkerRow, lane: Lane) -> JobRow | None:
    """Locks and returns the job of this lane that suits the worker best."""
    queued = lanes.jobs_in(session, lane, service.owner)
    front = session.scalars(queued.limit(_JOBS_CONSIDERED)).all()
    for preferred in _by_preference(session, fleet, worker, lane, front):
        job = lanes.lock_first_job(session, queued.where(JobRow.id == preferred.id))
        if job is None:
            continue  # another worker is taking it
        if job is not front[0]:
            oldest = lanes.lock_first_job(session, queued.where(JobRow.id == front[0].id))
            if oldest:
                oldest.passed_over += 1
        return job
    if len(front) == _JOBS_CONSIDERED:  # other workers are taking all of those, but the lane may hold more
        return lanes.lock_first_job(session, queued.where(JobRow.id > front[-1].id))
    return None


def lock_next_job(session: Session, service: Service, worker: WorkerRow) -> JobRow | None:
    """Locks and returns the job that this worker should run next, if there is one. The job is still queued."""
    fleet = Fleet(session, service)
    for lane in lanes.lanes_in_turn(session, service.owner, lambda required: fleet.should_take(worker, required)):
        if job := _lock_job_in(session, service, fleet, worker, lane):
            return job
    return None
