"""Chooses the next job for a worker."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, lru_cache

from sqlalchemy import Select, bindparam, func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import UNFINISHED_JOB_STATES, JobState
from jaxwatch_core.protocol.worker import WorkerInfo, WorkerState
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_core.scheduling.priority import Lane, in_turn
from jaxwatch_service.context import Service
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, WorkerRow

LIVE_SECONDS = 30  # workers describe themselves more often than this
_RESTART_SECONDS = 300  # a worker that was here this recently may be back
_RECENT_ATTEMPTS = 50
_WARM_SECONDS = 7 * 24 * 3600
_LOOK_AHEAD = 20
_MOST_PASSED_OVER = 5
_KEPT_FOR_A_WARM_WORKER_SECONDS = 2

demand_from = lru_cache(1024)(JobRequirements.model_validate_json)
_NEXT_LANE = (
    select(JobRow.lane, JobRow.project, JobRow.priority, JobRow.demand, JobRow.queued)
    .where(JobRow.state == JobState.QUEUED, JobRow.owner == bindparam("owner"), JobRow.lane > bindparam("after"))
    .where(JobRow.queued <= bindparam("now"))
    .order_by(JobRow.lane, JobRow.id)
    .limit(1)
)


def lanes(session: Session, owner: str) -> list[Lane]:
    """The lanes that have a job which is due.

    Hops along the index, so that the cost follows the number of lanes and not of jobs.
    """
    found: list[Lane] = []
    fixed = {"owner": owner, "now": now(session)}
    while head := session.execute(_NEXT_LANE, fixed | {"after": found[-1].name if found else ""}).first():
        found.append(Lane(head.lane, head.project, head.priority, demand_from(head.demand), head.queued))
    return found


def lanes_in_turn(session: Session, owner: str, takes: Callable[[JobRequirements], object]) -> list[Lane]:
    open_lanes = [lane for lane in lanes(session, owner) if takes(lane.demand)]
    running: Counter[str] = Counter()
    recent: Counter[str] = Counter()
    if len({lane.project for lane in open_lanes}) > 1:
        running.update(
            session.scalars(
                select(JobRow.project).where(
                    JobRow.state.in_((JobState.LAUNCHING, JobState.RUNNING)), JobRow.owner == owner
                )
            )
        )
        recent.update(
            session.scalars(
                select(JobRow.project).join(AttemptRow).order_by(AttemptRow.id.desc()).limit(_RECENT_ATTEMPTS)
            )
        )
    return in_turn(open_lanes, now(session), running, recent) if len(open_lanes) > 1 else open_lanes


def jobs_in(session: Session, lane: Lane, owner: str) -> Select[JobRow]:
    """A lane's jobs, oldest first, without those that are waiting out an outage."""
    return (
        select(JobRow)
        .where(JobRow.state == JobState.QUEUED, JobRow.owner == owner, JobRow.lane == lane.name)
        .where(JobRow.queued <= now(session))
        .order_by(JobRow.id)
    )


def take_first(session: Session, jobs: Select[JobRow]) -> JobRow | None:
    locked = jobs.limit(1).with_for_update(key_share=True, skip_locked=True)
    return session.scalar(locked.execution_options(populate_existing=True))


def _workers_since(session: Session, service: Service, seconds: float) -> list[WorkerRow]:
    recent = select(WorkerRow).where(WorkerRow.last_seen > now(session) - seconds, WorkerRow.owner == service.owner)
    return list(session.scalars(recent))


def known_offers(session: Session, service: Service) -> list[WorkerInfo]:
    offers = [
        worker.offer for worker in _workers_since(session, service, _RESTART_SECONDS) if not worker.offer.launched
    ]
    return offers if any(offer.state != WorkerState.GONE for offer in offers) else []


class Fleet:
    """The standing workers, and what each is busy with."""

    def __init__(self, session: Session, service: Service) -> None:
        self._session = session
        self._service = service
        self._startable: dict[JobRequirements, bool] = {}

    @cached_property
    def ready(self) -> list[WorkerRow]:
        live = _workers_since(self._session, self._service, LIVE_SECONDS)
        return [worker for worker in live if worker.offer.state == WorkerState.READY and not worker.offer.launched]

    @cached_property
    def _running(self) -> dict[int, list[JobRequirements]]:
        running: dict[int, list[JobRequirements]] = {}
        attempts = (
            select(AttemptRow.worker_id, JobRow.demand).join(JobRow).where(AttemptRow.state == AttemptState.RUNNING)
        )
        for worker_id, demand in self._session.execute(attempts):
            running.setdefault(worker_id, []).append(demand_from(demand))
        return running

    def spare_devices(self, worker: WorkerRow, demand: JobRequirements) -> int:
        return demand.spare_devices(worker.offer, self._running.get(worker.id, ()))

    def could_start(self, worker: WorkerRow, demand: JobRequirements) -> bool:
        has_a_slot = len(self._running.get(worker.id, ())) < worker.offer.slots
        return (
            has_a_slot
            and demand.is_met_by(worker.offer)
            and (not demand.holds_devices or self.spare_devices(worker, demand) >= demand.accelerator.count)
        )

    def anyone_could_start(self, demand: JobRequirements) -> bool:
        if demand not in self._startable:
            self._startable[demand] = any(self.could_start(worker, demand) for worker in self.ready)
        return self._startable[demand]

    def should_take(self, worker: WorkerRow, demand: JobRequirements) -> bool:
        """A host whose devices are busy may take one job more, and prepare it meanwhile.

        That job then gets the devices as they come free, so small jobs cannot keep a big one waiting for ever.
        """
        if not demand.is_met_by(worker.offer) or any(one.alone for one in self._running.get(worker.id, ())):
            return False
        if demand.alone and worker.id in self._running:
            return all(other.id in self._running or not demand.is_met_by(other.offer) for other in self.ready)
        if not demand.holds_devices or (spare := self.spare_devices(worker, demand)) >= demand.accelerator.count:
            return True
        return spare >= 0 and not self.anyone_could_start(demand)


def idle_slots(session: Session, service: Service) -> int:
    unfinished = select(func.count()).where(JobRow.state.in_(UNFINISHED_JOB_STATES), JobRow.owner == service.owner)
    slots = sum(worker.offer.slots for worker in Fleet(session, service).ready)
    return slots + sum(launcher.limit for launcher in service.launchers) - session.execute(unfinished).scalar_one()


def _builders(session: Session, jobs: Sequence[JobRow], time: float) -> set[tuple[str | None, int]]:
    """The environments of these jobs, with the workers that have built them lately."""
    builders = (
        select(JobRow.environment, AttemptRow.worker_id)
        .join(AttemptRow)
        .where(JobRow.environment.in_({job.environment for job in jobs}), AttemptRow.state == AttemptState.DONE)
        .where(AttemptRow.started > time - _WARM_SECONDS)
    )
    return {(one, builder) for one, builder in session.execute(builders.distinct())}


def worth_waking(session: Session, service: Service, waiting: Collection[str]) -> set[str]:
    """Of the keys of waiting workers, about one for each job that they could take, with warm workers first."""
    queued = lanes(session, service.owner)
    if not queued:
        return set()
    fleet, chosen = Fleet(session, service), set[str]()
    idle = [one for one in _workers_since(session, service, _RESTART_SECONDS) if one.key in waiting]
    idle = [one for one in idle if one.offer.state == WorkerState.READY]
    for lane in queued:
        takers = [one for one in idle if one.key not in chosen and fleet.should_take(one, lane.demand)]
        if len(takers) > 1:
            jobs = session.scalars(jobs_in(session, lane, service.owner).limit(_LOOK_AHEAD)).all()
            warm = {builder for _, builder in _builders(session, jobs, now(session))}
            takers = sorted(takers, key=lambda one: one.id not in warm)[: len(jobs)]
        chosen.update(one.key for one in takers)
    return chosen


def _by_preference(
    session: Session, fleet: Fleet, worker: WorkerRow, lane: Lane, jobs: Sequence[JobRow]
) -> Iterator[JobRow]:
    """Jobs whose environment this worker has built go first, and those that an idle one has built are left to it."""
    if not jobs or jobs[0].environment is None or jobs[0].passed_over >= _MOST_PASSED_OVER:
        yield from jobs
        return
    warm = _builders(session, jobs, worker.last_seen)
    for job in sorted(jobs, key=lambda job: (job.environment, worker.id) not in warm):
        elsewhere = {builder for one, builder in warm if one == job.environment}
        is_new = worker.last_seen - job.queued < _KEPT_FOR_A_WARM_WORKER_SECONDS
        if worker.id in elsewhere or not (
            is_new
            and elsewhere
            and any(other.id in elsewhere and fleet.could_start(other, lane.demand) for other in fleet.ready)
        ):
            yield job


def next_job(session: Session, service: Service, worker: WorkerRow) -> JobRow | None:
    fleet = Fleet(session, service)
    for lane in lanes_in_turn(session, service.owner, lambda demand: fleet.should_take(worker, demand)):
        queued = jobs_in(session, lane, service.owner)
        jobs = session.scalars(queued.limit(_LOOK_AHEAD)).all()
        for candidate in _by_preference(session, fleet, worker, lane, jobs):
            if job := take_first(session, queued.where(JobRow.id == candidate.id)):
                if job is not jobs[0] and (head := take_first(session, queued.where(JobRow.id == jobs[0].id))):
                    head.passed_over += 1
                return job
        if len(jobs) == _LOOK_AHEAD and (job := take_first(session, queued.where(JobRow.id > jobs[-1].id))):
            return job  # other workers were taking all of those
    return None
