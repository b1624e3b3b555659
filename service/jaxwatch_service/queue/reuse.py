"""Lets a recent pass stand in for a job that could differ from it only by chance.

Such jobs have the same *reuse key*. A worker works out the key, asks for a pass with it, and then reports that pass
in place of running the tests. The service checks the report, and copies the stored result.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone, SuiteResult
from jaxwatch_service.context import Service
from jaxwatch_service.store.database import now
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import AttemptRow, ResultRow


def find_reusable_attempt(session: Session, service: Service, key: str) -> AttemptRow | None:
    """Returns the latest attempt that ran tests with this key, if it is recent and its job passed without a retry.

    So a failure voids every earlier pass with the same key.
    """
    latest = session.scalar(
        select(AttemptRow).where(AttemptRow.reuse_key == key).order_by(AttemptRow.finished.desc()).limit(1)
    )
    if latest is None or latest.result is None or latest.job.result is None:
        return None
    is_recent = now(session) - (latest.finished or 0) < service.policy.reuse_seconds
    is_clean = latest.result.status == Status.PASSED and latest.job.result.status == Status.PASSED
    return latest if is_recent and is_clean else None


def load_reused_pass(session: Session, reported: SuiteResult) -> SuiteResult | NotDone:
    """Returns the stored pass that a worker says it reused, or an error if no such pass has the reported key."""
    earlier = session.scalar(
        select(ResultRow)
        .join(AttemptRow)
        .where(AttemptRow.job_id == reported.reused_from, AttemptRow.reuse_key == reported.reuse_key)
        .where(ResultRow.status == Status.PASSED)
    )
    if earlier is None:
        return NotDone(status=Status.ERROR, reason=f"Job {reported.reused_from} has no pass to reuse.")
    return load_result(session, earlier).but(reused_from=reported.reused_from, lock=reported.lock)
