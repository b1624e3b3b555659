"""Reads how far a run's jobs have got: those that are running, or that were when the run was cancelled."""

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import JobState, RunState
from jaxwatch_core.protocol.worker import AttemptProgress
from jaxwatch_core.reports.task_names import describe_task
from jaxwatch_core.views.runs import JobProgress
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, ResultRow, RunRow

_MOST_JOBS = 200


def jobs_in_progress(session: Session, run: RunRow) -> tuple[JobProgress, ...]:
    """Returns the run's jobs that have started and have no result of their own, oldest first."""
    if run.state == RunState.FINISHED:
        return ()
    attempts = select(AttemptRow).join(JobRow).where(JobRow.run_id == run.id)
    if run.state == RunState.RUNNING:
        attempts = attempts.where(JobRow.state == JobState.RUNNING, AttemptRow.state == AttemptState.RUNNING)
    else:
        attempts = attempts.join(ResultRow, JobRow.result).where(ResultRow.status == Status.CANCELLED)
    loaded = session.scalars(attempts.options(undefer(AttemptRow.progress)).order_by(AttemptRow.id).limit(_MOST_JOBS))
    return tuple(map(_progress_of, {attempt.job_id: attempt for attempt in loaded}.values()))


def _progress_of(attempt: AttemptRow) -> JobProgress:
    job = attempt.job
    failed = [tried.result for tried in job.attempts if tried.result and tried.result.status.is_red]
    return JobProgress(
        **dict(attempt.progress or AttemptProgress()),
        job=job.id,
        cell=job.cell_id,
        task="" if job.kind == "test" else describe_task(job.task),
        phase=attempt.phase,
        retry_of=failed[0].outline.reason if failed else "",
    )
