"""Stores results compactly: locks and test ids once each, and a byte each of outcome and duration per test."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Observations
from jaxwatch_core.model.results import Counts, Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import AnyResult, NotDone, ResolveResult, SuiteResult, job_status
from jaxwatch_core.protocol.tasks import Returns, SuiteTask
from jaxwatch_core.verdict.truncate import thinned
from jaxwatch_service.store.database import insert_if_absent
from jaxwatch_service.store.durations import load_durations, save_durations
from jaxwatch_service.store.outlines import ResultOutline
from jaxwatch_service.store.tables import (
    FailureRow,
    LockRow,
    ObservationRow,
    ResultObservationsRow,
    ResultRow,
    RosterRow,
    TestRow,
)

T = TypeVar("T")
R = TypeVar("R", bound=AnyResult)
# Positions in this tuple are stored: only ever add to its end.
OUTCOME_CODES = (Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED, Outcome.FLAKY, Outcome.KNOWN)
_CODE_OF = {outcome: code for code, outcome in enumerate(OUTCOME_CODES)}
_BATCH = 2000


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


def _interned(
    session: Session,
    table: type[LockRow | RosterRow | ResultObservationsRow],
    key: str,
    content: Callable[[], dict[str, object]],
) -> int:
    existing = select(table.id).where(table.digest == key)
    if found := session.scalar(existing):
        return found
    session.execute(insert_if_absent(session, table).values(digest=key, **content()))
    return session.scalars(existing).one()


def _test_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def known_test_ids(session: Session, project: str, names: Iterable[str]) -> dict[str, int]:
    by_digest = {_test_digest(name): name for name in names}
    query = select(TestRow.digest, TestRow.id).where(TestRow.project == project)
    return {
        by_digest[key]: id
        for batch in batches(list(by_digest))
        for key, id in session.execute(query.where(TestRow.digest.in_(batch)))
    }


def test_names(session: Session, ids: Sequence[int]) -> dict[int, str]:
    names: dict[int, str] = {}
    for batch in batches(sorted(ids)):
        # A suite's tests are mostly numbered in a row, and PostgreSQL plans a long list slowly.
        is_dense, wanted = batch[-1] - batch[0] < 2 * len(batch), set(batch)
        among = TestRow.id.between(batch[0], batch[-1]) if is_dense else TestRow.id.in_(batch)
        names |= {
            id: name for id, name in session.execute(select(TestRow.id, TestRow.name).where(among)) if id in wanted
        }
    return names


def _test_ids(session: Session, project: str, names: Sequence[str]) -> Iterator[int]:
    for batch in batches(names):
        ids = known_test_ids(session, project, batch)
        if new := [name for name in batch if name not in ids]:
            session.execute(
                insert_if_absent(session, TestRow),
                [{"project": project, "digest": _test_digest(one), "name": one} for one in new],
            )
            ids |= known_test_ids(session, project, new)
        yield from map(ids.__getitem__, batch)


def save_result(session: Session, project: str, result: AnyResult) -> ResultRow:
    report = result.report if isinstance(result, SuiteResult) else Report()
    names = sorted(report.outcomes)
    lock = result.lock if isinstance(result, SuiteResult | ResolveResult) else None
    roster_id = None
    lock_id = _interned(session, LockRow, digest(lock), lambda: {"lock": lock}) if lock else None
    if names:
        roster_id = _interned(
            session, RosterRow, digest(project, names), lambda: {"test_ids": list(_test_ids(session, project, names))}
        )
    row = ResultRow(
        status=job_status(result),
        outline=ResultOutline.of(result),
        counts=Counts.of(report.outcomes),
        lock_id=lock_id,
        roster_id=roster_id,
        outcomes=zlib.compress(bytes(_CODE_OF[report.outcomes[name]] for name in names)) if names else None,
    )
    session.add(row)
    session.flush()
    save_durations(session, row.id, names, report.durations)
    if report.metrics or report.remarks != Observations():
        remarks_id = _interned(
            session, ResultObservationsRow, digest(report.remarks), lambda: {"remarks": report.remarks}
        )
        observed = {"result_id": row.id, "remarks_id": remarks_id, "metrics": report.metrics or None}
        session.execute(insert(ObservationRow).values(observed))
    for positions in batches(range(len(report.failures))):
        kept = (thinned(report.failures[at], at) for at in positions)
        session.execute(
            insert(FailureRow), [{"result_id": row.id, "signature": one.signature, "failure": one} for one in kept]
        )
    return row


def roster_names(session: Session, roster_id: int) -> list[str]:
    rosters: dict[int, list[str]] = session.info.setdefault("rosters", {})
    if roster_id not in rosters:
        ids = session.get_one(RosterRow, roster_id).test_ids
        names = test_names(session, ids)
        rosters[roster_id] = [names[id] for id in ids]
    return rosters[roster_id]


def outcome_codes(row: ResultRow) -> bytes:
    return zlib.decompress(row.outcomes) if row.outcomes else b""


def load_failures(session: Session, row: ResultRow, limit: int | None = None) -> tuple[Failure, ...]:
    query = select(FailureRow.failure).where(FailureRow.result_id == row.id).order_by(FailureRow.id).limit(limit)
    return tuple(session.scalars(query))


def load_lock(session: Session, row: ResultRow) -> Lock | None:
    locks: dict[int, Lock] = session.info.setdefault("locks", {})
    if row.lock_id and row.lock_id not in locks:
        locks[row.lock_id] = session.get_one(LockRow, row.lock_id).lock
    return locks.get(row.lock_id or 0)


def _load_remarks(session: Session, remarks_id: int) -> Observations:
    remarks: dict[int, Observations] = session.info.setdefault("remarks", {})
    if remarks_id not in remarks:
        remarks[remarks_id] = session.get_one(ResultObservationsRow, remarks_id).remarks
    return remarks[remarks_id]


def load_outcomes(session: Session, row: ResultRow) -> dict[str, Outcome]:
    names = roster_names(session, row.roster_id) if row.roster_id else []
    return {name: OUTCOME_CODES[code] for name, code in zip(names, outcome_codes(row), strict=True)}


def with_observation(session: Session, report: Report, observed: ObservationRow | None) -> Report:
    if observed is None:
        return report
    return report.but(remarks=_load_remarks(session, observed.remarks_id), metrics=observed.metrics or {})


def load_result(session: Session, row: ResultRow) -> SuiteResult:
    """Loads the whole result of a cell, or of a job that ran a suite."""
    outcomes = load_outcomes(session, row)
    durations = load_durations(session, row.id, list(outcomes))
    report = row.outline.report.but(outcomes=outcomes, durations=durations, failures=load_failures(session, row))
    observed = session.scalar(select(ObservationRow).where(ObservationRow.result_id == row.id))
    return row.outline.suite_result(lock=load_lock(session, row), report=with_observation(session, report, observed))


def load_task_result(session: Session, row: ResultRow, task: Returns[R]) -> R | NotDone:
    """Loads the result of a job of any kind, as the type that the job's task returns."""
    if isinstance(task, SuiteTask):
        return cast(R, load_result(session, row))
    outline = row.outline
    if outline.status is not Status.PASSED:
        return NotDone(status=outline.status, reason=outline.reason, transient=outline.transient)
    stored = (outline.model_extra or {}) | {"lock": load_lock(session, row)}
    # Rows from before schema 0006 also hold the empty fields of every other kind of result.
    return cast(R, task.result_type().model_validate(stored, extra="ignore"))
