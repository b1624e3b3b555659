"""Reads stored advice."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.combining import carried_forward
from jaxwatch_core.advice.findings import Advice
from jaxwatch_service import reading
from jaxwatch_service.store.advice_tables import AdviceRow

_RUNS_CONSULTED = 30


def advice_of_run(session: Session, run_id: int) -> Advice | None:
    return session.scalar(select(AdviceRow.advice).where(AdviceRow.run_id == run_id))


def last_searched(session: Session, project: str, ref: str = "") -> Advice | None:
    searched = select(AdviceRow.advice).filter_by(project=project, ref=ref, is_searched=True)
    return session.scalar(searched.order_by(AdviceRow.run_id.desc()).limit(1))


def advice_of_project(session: Session, project: str, ref: str = "") -> Advice | None:
    """That of its newest run, passing over those that were narrowed to some cells."""
    recent = session.scalars(reading.matrix_runs(project, ref).limit(_RUNS_CONSULTED))
    runs = sorted(recent, key=lambda run: not run.speaks_for_its_ref)
    newest = next(filter(None, (advice_of_run(session, run.id) for run in runs)), None)
    return newest and carried_forward(newest, last_searched(session, project, ref))
