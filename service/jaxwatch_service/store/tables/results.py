"""The tables that hold results. What many results have in common is stored once."""

from sqlalchemy import (
    ForeignKey,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import Mapped, mapped_column

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.observations import Metrics, Observations
from jaxwatch_core.model.results import Counts, Failure, Status
from jaxwatch_service.store.outlines import ResultOutline
from jaxwatch_service.store.tables.base import EnumText, Packed, Table


class LockRow(Table):
    """A lock, shared by all the results that ran on it."""

    __tablename__ = "locks"

    digest: Mapped[str] = mapped_column(unique=True)
    lock: Mapped[Lock] = mapped_column(Packed(Lock))


class TestRow(Table):
    """The name of one of a project's tests. Rosters refer to a test by this row's id."""

    __tablename__ = "tests"
    __table_args__ = (Unique("project", "digest"),)

    project: Mapped[str]
    digest: Mapped[str]  # of the name, which can be too long for an index entry
    name: Mapped[str]


class RosterRow(Table):
    """The tests that a result covers, in order of their names. All results with the same tests share one roster."""

    __tablename__ = "rosters"

    digest: Mapped[str] = mapped_column(unique=True)
    test_ids: Mapped[list[int]] = mapped_column(Packed(list[int]))


class ResultRow(Table):
    """The result of an attempt, a job or a cell. `store.results` saves and loads it, with its parts in other tables."""

    __tablename__ = "results"

    status: Mapped[Status] = mapped_column(EnumText(Status))
    outline: Mapped[ResultOutline] = mapped_column(Packed(ResultOutline))
    counts: Mapped[Counts] = mapped_column(Packed(Counts))
    lock_id: Mapped[int | None] = mapped_column(ForeignKey("locks.id"), index=True)
    roster_id: Mapped[int | None] = mapped_column(ForeignKey("rosters.id"), index=True)
    outcomes: Mapped[bytes | None]  # compressed: one byte for each test of the roster


class FailureRow(Table):
    """One failure of a result."""

    __tablename__ = "failures"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    signature: Mapped[str] = mapped_column(index=True)
    failure: Mapped[Failure] = mapped_column(Packed(Failure))


class DurationsRow(Table):
    """How long each of a result's tests took, encoded by `store.durations`."""

    __tablename__ = "durations"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), unique=True)
    steps: Mapped[bytes]  # one byte for each test of the roster; uncompressed, so that SQL can pick one out


class ResultObservationsRow(Table):
    """The deprecations, options and cases seen during tests. All results that saw the same share one row."""

    __tablename__ = "remarks"
    digest: Mapped[str] = mapped_column(unique=True)
    remarks: Mapped[Observations] = mapped_column(Packed(Observations))


class ObservationRow(Table):
    """Links a result to its observations, and holds its metrics. A result with neither has no such row."""

    __tablename__ = "observations"
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), unique=True)
    remarks_id: Mapped[int] = mapped_column(ForeignKey("remarks.id"), index=True)
    metrics: Mapped[Metrics | None] = mapped_column(Packed(Metrics))
