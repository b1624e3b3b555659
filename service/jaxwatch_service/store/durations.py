"""Stores each test's duration in one byte: a step on a scale from a millisecond to eight hours, 7% apart."""

import math
from collections.abc import Mapping, Sequence

from sqlalchemy import LargeBinary, func, insert, select
from sqlalchemy.orm import Session

from jaxwatch_service.store.tables import DurationsRow

_UNTIMED = 0  # the step of a test that has no duration
_SHORTEST = 0.001
_RATIO = 1.07
_SECONDS = {step: float(f"{_SHORTEST * _RATIO ** (step - 1):.3g}") for step in range(1, 256)}


def _step(seconds: float | None) -> int:
    if seconds is None or math.isnan(seconds):
        return _UNTIMED
    on_the_scale = min(max(seconds, _SHORTEST), _SECONDS[255])
    return 1 + round(math.log(on_the_scale / _SHORTEST, _RATIO))


def save_durations(session: Session, result_id: int, roster: Sequence[str], durations: Mapping[str, float]) -> None:
    if durations:
        steps = bytes(_step(durations.get(test)) for test in roster)
        session.execute(insert(DurationsRow).values(result_id=result_id, steps=steps))


def load_durations(session: Session, result_id: int, roster: Sequence[str]) -> dict[str, float]:
    steps = session.scalar(select(DurationsRow.steps).where(DurationsRow.result_id == result_id)) if roster else None
    return {test: _SECONDS[step] for test, step in zip(roster, steps or b"", strict=False) if step != _UNTIMED}


def durations_at(session: Session, result_ids: Sequence[int], position: int) -> dict[int, float]:
    """Returns the duration of the test at one position in the results' rosters, by the result's id."""
    step = func.substr(DurationsRow.steps, position + 1, 1, type_=LargeBinary)
    rows = session.execute(select(DurationsRow.result_id, step).where(DurationsRow.result_id.in_(result_ids)))
    return {result_id: _SECONDS[byte[0]] for result_id, byte in rows if byte[0] != _UNTIMED}
