"""Keeps the parts of results that a session has decoded, since many results share them."""

from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.regressions.cell_result import CellResult


@dataclass
class SessionCache:
    """What one session has decoded so far, by the id of its row. It ends with the session.

    None of these rows is ever updated, so an entry cannot go stale. The only reason to drop one is to free memory.
    """

    locks: dict[int, Lock] = field(default_factory=dict)
    observations: dict[int, Observations] = field(default_factory=dict)
    roster_test_ids: dict[int, list[int]] = field(default_factory=dict)
    roster_names: dict[int, list[str]] = field(default_factory=dict)
    # By the roster's id and the encoded outcomes, so that results with equal outcomes share one dict.
    outcomes: dict[tuple[int | None, bytes | None], dict[str, Outcome]] = field(default_factory=dict)
    cell_results: dict[int, CellResult] = field(default_factory=dict)


def cache_of(session: Session) -> SessionCache:
    if SessionCache not in session.info:
        reset_cache(session)
    cache: SessionCache = session.info[SessionCache]
    return cache


def reset_cache(session: Session) -> None:
    """Gives the session an empty cache, which frees all that it had decoded."""
    session.info[SessionCache] = SessionCache()
