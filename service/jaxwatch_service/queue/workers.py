"""Records the workers that the service hears from, and says which of them could take a job."""

from functools import cached_property

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import UNFINISHED_JOB_STATES
from jaxwatch_core.protocol.worker import WorkerInfo, WorkerState
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_service.context import Service
from jaxwatch_service.queue.lanes import parse_requirements
from jaxwatch_service.store.database import insert_if_absent, now
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, WorkerRow

LIVE_SECONDS = 30  # workers describe themselves more often than this
RESTART_SECONDS = 300  # a worker that was here this recently may come back


def record_worker(session: Session, service: Service, info: WorkerInfo) -> WorkerRow:
    """Stores a worker's description of itself, and notes that it is alive now."""
    fields = {"owner": service.owner, "offer": info, "last_seen": now(session)}
    if not session.scalar(update(WorkerRow).where(WorkerRow.key == info.id).values(fields).returning(WorkerRow.id)):
        session.execute(insert_if_absent(session, WorkerRow).values(key=info.id, **fields))
    return session.scalars(select(WorkerRow).where(WorkerRow.key == info.id)).one()


def is_still_ready(session: Session, info: WorkerInfo) -> bool:
    """Whether a worker's state is as `info` says. It may fall sick or start to drain while it waits for a job."""
    latest = session.scalar(select(WorkerRow.offer).where(WorkerRow.key == info.id))
    return latest is None or latest.state == info.state


def seen_within(session: Session, service: Service, seconds: float) -> list[WorkerRow]:
    recent = select(WorkerRow).where(WorkerRow.last_seen > now(session) - seconds, WorkerRow.owner == service.owner)
    return list(session.scalars(recent))


def known_workers(session: Session, service: Service) -> list[WorkerInfo]:
    """Returns the long-running workers that are here or may come back. It returns none if all have said goodbye."""
    workers = [row.offer for row in seen_within(session, service, RESTART_SECONDS) if not row.offer.launched]
    if all(worker.state == WorkerState.GONE for worker in workers):
        return []
    return workers


class Fleet:
    """The long-running workers, and what each is busy with. It reads the store once, when it is first asked."""

    def __init__(self, session: Session, service: Service) -> None:
        self._session = session
        self._service = service
        self._startable: dict[JobRequirements, bool] = {}

    @cached_property
    def ready(self) -> list[WorkerRow]:
        """The workers that are alive and take jobs, whether or not they have a free slot."""
        live = seen_within(self._session, self._service, LIVE_SECONDS)
        return [worker for worker in live if worker.offer.state == WorkerState.READY and not worker.offer.launched]

    @cached_property
    def _running(self) -> dict[int, list[JobRequirements]]:
        running: dict[int, list[JobRequirements]] = {}
        attempts = select(AttemptRow.worker_id, JobRow.demand).join(JobRow)
        for worker_id, requirements in self._session.execute(attempts.where(AttemptRow.state == AttemptState.RUNNING)):
            running.setdefault(worker_id, []).append(parse_requirements(requirements))
        return running

    def _jobs_of(self, worker: WorkerRow) -> list[JobRequirements]:
        return self._running.get(worker.id, [])

    def _spare_devices(self, worker: WorkerRow, requirements: JobRequirements) -> int:
        return requirements.spare_devices(worker.offer, self._jobs_of(worker))

    def _has_the_devices(self, worker: WorkerRow, requirements: JobRequirements) -> bool:
        if not requirements.holds_devices:
            return True
        return self._spare_devices(worker, requirements) >= requirements.accelerator.count

    def could_start(self, worker: WorkerRow, requirements: JobRequirements) -> bool:
        """Whether the worker could start such a job at once."""
        has_a_slot = len(self._jobs_of(worker)) < worker.offer.slots
        return has_a_slot and requirements.is_met_by(worker.offer) and self._has_the_devices(worker, requirements)

    def anyone_could_start(self, requirements: JobRequirements) -> bool:
        if requirements not in self._startable:
            self._startable[requirements] = any(self.could_start(worker, requirements) for worker in self.ready)
        return self._startable[requirements]

    def should_take(self, worker: WorkerRow, requirements: JobRequirements) -> bool:
        """Whether to give such a job to a worker that asks for one, even if the job cannot start there at once."""
        own_jobs = self._jobs_of(worker)
        if not requirements.is_met_by(worker.offer) or any(job.alone for job in own_jobs):
            return False
        if requirements.alone and own_jobs:
            # The job would wait for this worker's others to end, so leave it to any idle worker that fits.
            return not any(requirements.is_met_by(peer.offer) and not self._jobs_of(peer) for peer in self.ready)
        if self._has_the_devices(worker, requirements):
            return True
        # A host whose devices are busy may take one job more, and prepare it meanwhile. That job then gets the
        # devices as they come free, so small jobs cannot keep a big one waiting for ever.
        has_a_job_waiting = self._spare_devices(worker, requirements) < 0
        return not has_a_job_waiting and not self.anyone_could_start(requirements)


def idle_slots(session: Session, service: Service) -> int:
    """Returns how many more jobs the workers and launchers could run now. It is negative if jobs are waiting."""
    unfinished = select(func.count()).where(JobRow.state.in_(UNFINISHED_JOB_STATES), JobRow.owner == service.owner)
    worker_slots = sum(worker.offer.slots for worker in Fleet(session, service).ready)
    launcher_slots = sum(launcher.limit for launcher in service.launchers)
    return worker_slots + launcher_slots - session.execute(unfinished).scalar_one()
