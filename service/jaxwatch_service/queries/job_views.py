"""Reads jobs, their attempts and their logs into the API's documents."""

import json
from collections.abc import Sequence

from sqlalchemy.orm import Session, selectinload

from jaxwatch_core.model.results import Counts
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.views.runs import AttemptView, FailureGroup, FailurePlace, FailureView, JobSummary, JobView
from jaxwatch_service.context import Service
from jaxwatch_service.queries import failure_views, fleet_views, lookups
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.results import load_failures, load_lock
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow


def job_summary(job: JobRow) -> JobSummary:
    status = job.result.status if job.result else None
    return JobSummary(id=job.id, run=job.run_id, kind=job.kind, state=job.state, status=status)


def newest_jobs(
    session: Session, before: int | None, limit: int, *, run: int | None, search: int | None, state: JobState | None
) -> Sequence[JobRow]:
    """Returns one page of jobs, with their results loaded. A filter that is None takes all."""
    query = lookups.newest_first(JobRow, before, run_id=run, search_id=search, state=state)
    return session.scalars(query.options(selectinload(JobRow.result)).limit(limit)).all()


def _attempt_view(attempt: AttemptRow) -> AttemptView:
    result = attempt.result
    return AttemptView(
        id=attempt.id,
        worker=attempt.worker.offer.name,
        status=result.outline.status if result else None,
        phase=attempt.phase,
        reason=result.outline.reason if result else "",
        tests=result.counts if result else Counts(),
        started=moment(attempt.started),
        finished=moment(attempt.finished) if attempt.finished else None,
    )


def _why_waiting(session: Session, service: Service, job: JobRow) -> str:
    if job.state not in (JobState.QUEUED, JobState.LAUNCHING):
        return ""
    from_this_one = fleet_views.waiting_jobs(session, service, after=job.id - 1, limit=1)
    return next((waiting.reason for waiting in from_this_one if waiting.id == job.id), "")


def job_view(session: Session, service: Service, job: JobRow) -> JobView:
    """Returns all that is known of a job, with any credentials removed from its task."""
    result = job.result
    failures = load_failures(session, result, lookups.MOST_FAILURES_SHOWN) if result else ()
    return JobView(
        **dict(job_summary(job)),
        project=job.run.project,
        cell=lookups.planned_cell(session, session.get_one(CellRow, job.cell_id)) if job.cell_id else None,
        search=job.search_id,
        waiting=_why_waiting(session, service, job),
        reason=result.outline.reason if result else "",
        notes=result.outline.notes if result else (),
        tests=result.counts if result else Counts(),
        reused_from=result.outline.reused_from if result else None,
        task=json.loads(redact(job.task.model_dump_json())),
        attempts=tuple(map(_attempt_view, job.attempts)),
        lock=load_lock(session, result) if result else None,
        failures=tuple(map(FailureView.of, failures)),
    )


def job_failures(session: Session, job: JobRow) -> list[FailureGroup]:
    return failure_views.failure_groups(
        session, [(FailurePlace(cell="", job=job.id), job.result)] if job.result else []
    )


def job_log(job: JobRow) -> str:
    """Returns a job's log without control codes. If the job had several attempts, each gets a heading."""
    if len(job.attempts) == 1:
        return strip_control_codes(job.attempts[0].log)
    logs = (f"══ attempt {number}\n{attempt.log}" for number, attempt in enumerate(job.attempts, 1))
    return strip_control_codes("".join(logs))
