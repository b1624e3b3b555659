"""Saves results compactly, and loads them whole.

Each lock and each test's name is stored once. A result points to its *roster*, the list of the tests that it covers,
and holds one byte of outcome and one byte of duration for each of them.

There are three cheaper ways to read a result, each with a type of its own: `outlines`, `bulk_results` and `excerpts`.
"""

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
from jaxwatch_core.suite_status.truncate import truncated
from jaxwatch_service.store.database import insert_if_absent
from jaxwatch_service.store.durations import load_durations, save_durations
from jaxwatch_service.store.outlines import ResultOutline
from jaxwatch_service.store.session_cache import cache_of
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
    """Cuts a list into pieces that are short enough for one SQL statement."""
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


def _shared_row_id(
    session: Session,
    table: type[LockRow | RosterRow | ResultObservationsRow],
    key: str,
    content: Callable[[], dict[str, object]],
) -> int:
    """Returns the id of the row with this digest. Only if there is none does it call `content`, and insert one."""
    existing = select(table.id).where(table.digest == key)
    if row_id := session.scalar(existing):
        return row_id
    session.execute(insert_if_absent(session, table).values(digest=key, **content()))
    return session.scalars(existing).one()


def _test_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def known_test_ids(session: Session, project: str, names: Iterable[str]) -> dict[str, int]:
    """Returns the id of each of these tests that some result of the project has covered."""
    by_digest = {_test_digest(name): name for name in names}
    query = select(TestRow.digest, TestRow.id).where(TestRow.project == project)
    return {
        by_digest[key]: test_id
        for batch in batches(list(by_digest))
        for key, test_id in session.execute(query.where(TestRow.digest.in_(batch)))
    }


def test_names(session: Session, test_ids: Sequence[int]) -> dict[int, str]:
    """Returns the name of each of these tests, by its id."""
    names: dict[int, str] = {}
    for batch in batches(sorted(test_ids)):
        # A suite's tests mostly have consecutive ids, and PostgreSQL plans a range much faster than a long list.
        is_dense = batch[-1] - batch[0] < 2 * len(batch)
        among = TestRow.id.between(batch[0], batch[-1]) if is_dense else TestRow.id.in_(batch)
        wanted = set(batch)
        rows = session.execute(select(TestRow.id, TestRow.name).where(among))
        names |= {test_id: name for test_id, name in rows if test_id in wanted}
    return names


def _register_tests(session: Session, project: str, names: Sequence[str]) -> list[int]:
    """Returns the ids of these tests in order, and first stores the names that are new."""
    test_ids: list[int] = []
    for batch in batches(names):
        known = known_test_ids(session, project, batch)
        if new := [name for name in batch if name not in known]:
            rows = [{"project": project, "digest": _test_digest(name), "name": name} for name in new]
            session.execute(insert_if_absent(session, TestRow), rows)
            known |= known_test_ids(session, project, new)
        test_ids += [known[name] for name in batch]
    return test_ids


def _save_roster(session: Session, project: str, names: Sequence[str]) -> int:
    return _shared_row_id(
        session, RosterRow, digest(project, names), lambda: {"test_ids": _register_tests(session, project, names)}
    )


def _save_observations(session: Session, result_id: int, report: Report) -> None:
    if not report.metrics and report.remarks == Observations():
        return
    shared = _shared_row_id(session, ResultObservationsRow, digest(report.remarks), lambda: {"remarks": report.remarks})
    link = {"result_id": result_id, "remarks_id": shared, "metrics": report.metrics or None}
    session.execute(insert(ObservationRow).values(link))


def _save_failures(session: Session, result_id: int, failures: Sequence[Failure]) -> None:
    for positions in batches(range(len(failures))):
        kept = (truncated(failures[position], position) for position in positions)
        rows = [{"result_id": result_id, "signature": failure.signature, "failure": failure} for failure in kept]
        session.execute(insert(FailureRow), rows)


def save_result(session: Session, project: str, result: AnyResult) -> ResultRow:
    """Stores a result of any kind, and returns its row for an attempt, a job or a cell to point to."""
    report = result.report if isinstance(result, SuiteResult) else Report()
    lock = result.lock if isinstance(result, SuiteResult | ResolveResult) else None
    names = sorted(report.outcomes)
    row = ResultRow(status=job_status(result), outline=ResultOutline.of(result), counts=Counts.of(report.outcomes))
    if lock:
        row.lock_id = _shared_row_id(session, LockRow, digest(lock), lambda: {"lock": lock})
    if names:
        row.roster_id = _save_roster(session, project, names)
        row.outcomes = zlib.compress(bytes(_CODE_OF[report.outcomes[name]] for name in names))
    session.add(row)
    session.flush()
    save_durations(session, row.id, names, report.durations)
    _save_observations(session, row.id, report)
    _save_failures(session, row.id, report.failures)
    return row


def roster_names(session: Session, roster_id: int) -> list[str]:
    """Returns the names of a roster's tests, in the order of a result's bytes."""
    rosters = cache_of(session).roster_names
    if roster_id not in rosters:
        test_ids = session.get_one(RosterRow, roster_id).test_ids
        names = test_names(session, test_ids)
        rosters[roster_id] = [names[test_id] for test_id in test_ids]
    return rosters[roster_id]


def outcome_codes(row: ResultRow) -> bytes:
    """Returns one byte for each test of the result's roster: the position of its outcome in `OUTCOME_CODES`."""
    return zlib.decompress(row.outcomes) if row.outcomes else b""


def load_failures(session: Session, row: ResultRow, limit: int | None = None) -> tuple[Failure, ...]:
    query = select(FailureRow.failure).where(FailureRow.result_id == row.id).order_by(FailureRow.id).limit(limit)
    return tuple(session.scalars(query))


def load_lock(session: Session, row: ResultRow) -> Lock | None:
    if row.lock_id is None:
        return None
    locks = cache_of(session).locks
    if row.lock_id not in locks:
        locks[row.lock_id] = session.get_one(LockRow, row.lock_id).lock
    return locks[row.lock_id]


def load_outcomes(session: Session, row: ResultRow) -> dict[str, Outcome]:
    names = roster_names(session, row.roster_id) if row.roster_id else []
    return {name: OUTCOME_CODES[code] for name, code in zip(names, outcome_codes(row), strict=True)}


def with_observations(session: Session, report: Report, link: ObservationRow | None) -> Report:
    """Returns the report with the observations and metrics that `link` holds for its result."""
    if link is None:
        return report
    observations = cache_of(session).observations
    if link.remarks_id not in observations:
        observations[link.remarks_id] = session.get_one(ResultObservationsRow, link.remarks_id).remarks
    return report.but(remarks=observations[link.remarks_id], metrics=link.metrics or {})


def load_result(session: Session, row: ResultRow) -> SuiteResult:
    """Loads the whole result of a cell, or of a job that ran a suite."""
    outcomes = load_outcomes(session, row)
    durations = load_durations(session, row.id, list(outcomes))
    report = row.outline.report.complete(
        Report, outcomes=outcomes, durations=durations, failures=load_failures(session, row)
    )
    link = session.scalar(select(ObservationRow).where(ObservationRow.result_id == row.id))
    return row.outline.complete(SuiteResult, load_lock(session, row), with_observations(session, report, link))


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
