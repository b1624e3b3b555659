"""Takes jobs away from the workers whose token has been revoked."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_service.queue import job_queue
from jaxwatch_service.store.states import AttemptState
from jaxwatch_service.store.tables import AttemptRow, JobRow, TokenRow, WorkerRow


def revoked_among(session: Session, token_ids: Collection[int]) -> set[int]:
    """Returns the ids of those tokens that have been revoked."""
    return set(session.scalars(select(TokenRow.id).where(TokenRow.id.in_(token_ids), TokenRow.revoked.is_not(None))))


def take_back_jobs(session: Session) -> int:
    """Requeues the jobs of workers whose token is revoked, and returns how many. Their results will be refused.

    Call it in the transaction that revokes the token, so that no result can come in between.
    """
    session.flush()  # waits for claims that hold the token's row, so that their attempts are seen below
    running = (
        select(AttemptRow, WorkerRow.offer).join(WorkerRow).join(JobRow).where(AttemptRow.state == AttemptState.RUNNING)
    )
    held = session.execute(running.order_by(JobRow.run_id, JobRow.id)).all()
    revoked = revoked_among(session, {worker.token_id for _, worker in held if worker.token_id})
    taken = [(attempt, worker) for attempt, worker in held if worker.token_id in revoked]
    for attempt, worker in taken:
        job_queue.take_back_attempt(session, attempt, f"The token of the worker {worker.name} was revoked.")
    return len(taken)
