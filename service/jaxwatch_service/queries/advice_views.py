"""Reads stored advice."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.advice.merge import carried_forward, with_bounds_of
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.tables import AdviceRow, RunRow

_RUNS_CONSULTED = 30


def advice_of_run(session: Session, run_id: int) -> Advice | None:
    return session.scalar(select(AdviceRow.advice).where(AdviceRow.run_id == run_id))


def last_searched(session: Session, project: str, ref: str = OWN_REF) -> Advice | None:
    """Returns the project's newest advice that came from a search for bounds."""
    searched = select(AdviceRow.advice).filter_by(project=project, ref=ref, is_searched=True)
    return session.scalar(searched.order_by(AdviceRow.run_id.desc()).limit(1))


def _first_advice(session: Session, runs: Iterable[RunRow]) -> Advice | None:
    return next(filter(None, (advice_of_run(session, run.id) for run in runs)), None)


def advice_of_project(session: Session, project: str, ref: str = OWN_REF) -> Advice | None:
    """Returns the advice of the project's newest run of the whole matrix, brought up to date.

    A later run of only some cells has read newer source, so the bounds are taken from that run.
    """
    recent = session.scalars(lookups.matrix_runs(project, ref).limit(_RUNS_CONSULTED)).all()
    newest = _first_advice(session, (run for run in recent if not run.is_repeat)) or _first_advice(session, recent)
    if newest is None:
        return None
    whole = _first_advice(session, (run for run in recent if run.covers_whole_matrix)) or newest
    return with_bounds_of(whole, carried_forward(newest, last_searched(session, project, ref)))
