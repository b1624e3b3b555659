"""The tables of the queue: workers, jobs, attempts and launches."""

from sqlalchemy import (
    ForeignKey,
    Index,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import Mapped, mapped_column, relationship

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.tasks import AnyTask, Task, TestSelection
from jaxwatch_core.protocol.worker import AttemptProgress, WorkerInfo
from jaxwatch_service.store.states import AttemptState, LaunchState
from jaxwatch_service.store.tables.base import EnumText, Packed, Table
from jaxwatch_service.store.tables.results import ResultRow
from jaxwatch_service.store.tables.runs import RunRow


class WorkerRow(Table):
    """A worker that the service has heard from."""

    __tablename__ = "workers"

    key: Mapped[str] = mapped_column(unique=True)  # the id that the worker chose for itself
    owner: Mapped[str]  # as on a run
    offer: Mapped[WorkerInfo] = mapped_column(Packed(WorkerInfo))  # its latest description of itself
    last_seen: Mapped[float] = mapped_column(index=True)


class JobRow(Table):
    """A task in the queue. Only `queue.job_queue` changes its state."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "state", "id"),
        Unique("search_id", "key"),
        Index(None, "state", "owner", "lane", "id"),
        Index(None, "run_id", "state"),
    )

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    # Set if it runs a cell, or one shard of a cell.
    cell_id: Mapped[int | None] = mapped_column(ForeignKey("cells.id"), index=True)
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"))  # set if a search asked for it
    key: Mapped[str | None]  # a digest of its task, by which whoever asked for it finds it again
    kind: Mapped[str]  # its task's `kind`
    task: Mapped[AnyTask] = mapped_column(Packed(Task), deferred=True)
    context: Mapped[str | None] = mapped_column(index=True)  # for tests: a digest of the recipe and the source
    owner: Mapped[str]  # its run's
    project: Mapped[str]
    demand: Mapped[str]  # its JobRequirements, as JSON
    priority: Mapped[int]  # lower goes first
    lane: Mapped[str]  # a digest of `project`, `demand` and `priority`
    environment: Mapped[str | None] = mapped_column(index=True)  # equal for jobs that can share downloads
    passed_over: Mapped[int] = mapped_column(default=0)  # times that a later job went first, to a worker ready for it
    state: Mapped[JobState] = mapped_column(EnumText(JobState), default=JobState.QUEUED)
    queued: Mapped[float]  # when it became due, or will: no worker gets it sooner
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), index=True)

    run: Mapped[RunRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()
    attempts: Mapped[list["AttemptRow"]] = relationship(order_by="AttemptRow.id", back_populates="job")


class AttemptRow(Table):
    """One worker's try at a job, with the lease that the worker holds meanwhile."""

    __tablename__ = "attempts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    worker_id: Mapped[int] = mapped_column(ForeignKey("workers.id"), index=True)
    token_hash: Mapped[str]
    only: Mapped[TestSelection] = mapped_column(Packed(TestSelection))  # the tests that it ran: a retry runs fewer
    state: Mapped[AttemptState] = mapped_column(EnumText(AttemptState), default=AttemptState.RUNNING, index=True)
    phase: Mapped[str] = mapped_column(default="starting")
    progress: Mapped[AttemptProgress | None] = mapped_column(Packed(AttemptProgress), deferred=True)
    devices: Mapped[str] = mapped_column(default="")  # the ids of those that it holds, joined by commas
    started: Mapped[float]
    expires: Mapped[float]  # when the lease lapses, unless a heartbeat renews it
    finished: Mapped[float | None]
    reuse_key: Mapped[str | None] = mapped_column(index=True)  # set if the tests really ran, on trusted source
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), index=True)
    log: Mapped[str] = mapped_column(Packed(str), default="", deferred=True)

    job: Mapped[JobRow] = relationship(back_populates="attempts")
    worker: Mapped[WorkerRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()


class LaunchRow(Table):
    """A request to a cluster to start a worker for one job."""

    __tablename__ = "launches"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    launcher: Mapped[str]
    name: Mapped[str] = mapped_column(unique=True)  # on the cluster
    token_hash: Mapped[str] = mapped_column(unique=True)
    state: Mapped[LaunchState] = mapped_column(EnumText(LaunchState), default=LaunchState.OPEN, index=True)
    detail: Mapped[str | None]  # what the cluster last said of it; None until the cluster has listed it
    created: Mapped[float]
    # Set once its worker has claimed the job.
    attempt_id: Mapped[int | None] = mapped_column(ForeignKey("attempts.id"), index=True)

    job: Mapped[JobRow] = relationship()
    attempt: Mapped[AttemptRow | None] = relationship()
