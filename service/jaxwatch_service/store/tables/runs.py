"""The schema. A change here needs a migration in alembic/versions. Times are the database's, in seconds since 1970."""

import zlib
from enum import StrEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Text,
    TypeDecorator,
    case,
    false,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.engine import Dialect
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.lock import Change, Lock
from jaxwatch_core.model.recipe import Cell, Revision
from jaxwatch_core.model.results import Counts, Failure, Status
from jaxwatch_core.model.runs import JobState, RunScope, RunState, RunTrigger
from jaxwatch_core.protocol.tasks import AnyTask, Task, TestSelection
from jaxwatch_core.protocol.worker import WorkerInfo
from jaxwatch_core.regressions.slowdown_rules import SIGNATURE
from jaxwatch_core.regressions.states import RegressionEnding, RegressionKind, RegressionState
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import SearchSpec
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_service.store.outlines import ResultOutline
from jaxwatch_service.store.states import AttemptState, LaunchState, SearchStatus, TokenScope


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


class Packed(TypeDecorator[Any]):
    """A model, as compressed JSON."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else zlib.compress(_adapter(self.shape).dump_json(value), 1)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else _adapter(self.shape).validate_json(zlib.decompress(value))


class EnumText(TypeDecorator[StrEnum]):
    """A StrEnum in a plain text column. A text that is no member's value raises ValueError, in a query too."""

    impl = Text
    cache_ok = True

    def __init__(self, members: type[StrEnum]) -> None:
        super().__init__()
        self.members = members

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else self.members(value).value

    def process_result_value(self, value: str | None, dialect: Dialect) -> StrEnum | None:
        return None if value is None else self.members(value)


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {int: BigInteger().with_variant(Integer, "sqlite"), float: Double, str: Text}

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class TokenRow(Table):
    __tablename__ = "tokens"

    name: Mapped[str]
    scope: Mapped[TokenScope] = mapped_column(EnumText(TokenScope))
    hash: Mapped[str] = mapped_column(unique=True)
    created: Mapped[float]
    revoked: Mapped[float | None]


class WorkerRow(Table):
    __tablename__ = "workers"

    key: Mapped[str] = mapped_column(unique=True)
    owner: Mapped[str]
    offer: Mapped[WorkerInfo] = mapped_column(Packed(WorkerInfo))
    last_seen: Mapped[float] = mapped_column(index=True)


class LockRow(Table):
    __tablename__ = "locks"

    digest: Mapped[str] = mapped_column(unique=True)
    lock: Mapped[Lock] = mapped_column(Packed(Lock))


class TestRow(Table):
    __tablename__ = "tests"
    __table_args__ = (Unique("project", "digest"),)

    project: Mapped[str]
    digest: Mapped[str]  # ids can be longer than an index entry
    name: Mapped[str]


class RosterRow(Table):
    """The tests that a result covers, shared by all results that cover the same ones."""

    __tablename__ = "rosters"

    digest: Mapped[str] = mapped_column(unique=True)
    test_ids: Mapped[list[int]] = mapped_column(Packed(list[int]))


class ResultRow(Table):
    __tablename__ = "results"

    status: Mapped[Status] = mapped_column(EnumText(Status))
    outline: Mapped[ResultOutline] = mapped_column(Packed(ResultOutline))
    counts: Mapped[Counts] = mapped_column(Packed(Counts))
    lock_id: Mapped[int | None] = mapped_column(ForeignKey("locks.id"))
    roster_id: Mapped[int | None] = mapped_column(ForeignKey("rosters.id"))
    outcomes: Mapped[bytes | None]  # compressed: one byte for each test of the roster


class FailureRow(Table):
    __tablename__ = "failures"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    signature: Mapped[str] = mapped_column(index=True)
    failure: Mapped[Failure] = mapped_column(Packed(Failure))


class RunRow(Table):
    __tablename__ = "runs"
    __table_args__ = (Index(None, "state", "owner"), Index(None, "project", "id"))

    project: Mapped[str]
    trigger: Mapped[RunTrigger] = mapped_column(EnumText(RunTrigger))
    ref: Mapped[str]  # a RunScope, as text
    series: Mapped[str | None]  # a newer run of the same series supersedes it
    owner: Mapped[str]  # the embedded service that tends it, or empty for a server
    state: Mapped[RunState] = mapped_column(EnumText(RunState), default=RunState.RUNNING)
    request: Mapped[RunRequest] = mapped_column(Packed(RunRequest | SearchRequest))
    dropped: Mapped[list[str]] = mapped_column(Packed(list[str]))
    revision: Mapped[Revision | None] = mapped_column(Packed(Revision))
    problem: Mapped[str] = mapped_column(default="")
    has_news: Mapped[bool] = mapped_column(default=False)  # a job has ended since the reconciler last looked
    compared: Mapped[bool] = mapped_column(default=False)
    is_repeat: Mapped[bool] = mapped_column(default=False, server_default=false())  # of some cells of a commit
    started: Mapped[float]
    tended: Mapped[float]
    finished: Mapped[float | None]

    @property
    def scope(self) -> RunScope:
        return RunScope.parse(self.ref)

    @property
    def is_side_run(self) -> bool:
        """Whether the run is for a pull request, a push to another branch, or source that is not trusted.

        A side run may use the searches of the project's regressions, but it opens and ends none of them.
        """
        is_trusted = self.revision is not None and self.revision.trusted
        return not (self.scope.tracks_regressions and is_trusted)

    @property
    def selection(self) -> Selection | None:
        """None for a repeat, whose request does not say which cells it has."""
        return None if self.is_repeat else self.request.selection

    @property
    def covers_whole_matrix(self) -> bool:
        """It was narrowed by nothing but its trigger."""
        return not self.is_repeat and self.request.selection.but(trigger=None, ref=None).is_whole


class CellRow(Table):
    __tablename__ = "cells"
    __table_args__ = (Index(None, "key", "id"), Index(None, "row", "id"))

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    key: Mapped[str]
    row: Mapped[str]
    cell: Mapped[Cell] = mapped_column(Packed(Cell))
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))

    run: Mapped[RunRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()
    jobs: Mapped[list["JobRow"]] = relationship(order_by="JobRow.id", viewonly=True)


class SearchRow(Table):
    __tablename__ = "searches"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    continues_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"))
    state: Mapped[SearchStatus] = mapped_column(EnumText(SearchStatus), default=SearchStatus.RUNNING)
    question: Mapped[SearchSpec] = mapped_column(Packed(SearchSpec), deferred=True)
    findings: Mapped[SearchReport] = mapped_column(Packed(SearchReport), default=SearchReport())
    history_from: Mapped[int]  # the attempts with ids in this range count as history
    history_to: Mapped[int]

    run: Mapped[RunRow] = relationship()


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        Unique("search_id", "key"),
        Index(None, "state", "owner", "lane", "id"),
        Index(None, "run_id", "state"),
    )

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    cell_id: Mapped[int | None] = mapped_column(ForeignKey("cells.id"), index=True)
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"))
    key: Mapped[str | None]
    kind: Mapped[str]
    task: Mapped[AnyTask] = mapped_column(Packed(Task), deferred=True)
    context: Mapped[str | None] = mapped_column(index=True)  # for tests: the recipe and the source
    owner: Mapped[str]
    project: Mapped[str]
    demand: Mapped[str]
    priority: Mapped[int]
    lane: Mapped[str]  # a digest of the three above
    environment: Mapped[str | None] = mapped_column(index=True)
    passed_over: Mapped[int] = mapped_column(default=0)  # times that a later job went first, to a worker ready for it
    state: Mapped[JobState] = mapped_column(EnumText(JobState), default=JobState.QUEUED)
    queued: Mapped[float]
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))

    run: Mapped[RunRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()
    attempts: Mapped[list["AttemptRow"]] = relationship(order_by="AttemptRow.id", back_populates="job")


class AttemptRow(Table):
    __tablename__ = "attempts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    worker_id: Mapped[int] = mapped_column(ForeignKey("workers.id"), index=True)
    token_hash: Mapped[str]
    only: Mapped[TestSelection] = mapped_column(Packed(TestSelection))
    state: Mapped[AttemptState] = mapped_column(EnumText(AttemptState), default=AttemptState.RUNNING, index=True)
    phase: Mapped[str] = mapped_column(default="starting")
    devices: Mapped[str] = mapped_column(default="")
    started: Mapped[float]
    expires: Mapped[float]
    finished: Mapped[float | None]
    reuse_key: Mapped[str | None] = mapped_column(index=True)
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))
    log: Mapped[str] = mapped_column(Packed(str), default="", deferred=True)

    job: Mapped[JobRow] = relationship(back_populates="attempts")
    worker: Mapped[WorkerRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()


class LaunchRow(Table):
    """A worker that a cluster was asked to start, for one job."""

    __tablename__ = "launches"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    launcher: Mapped[str]
    name: Mapped[str] = mapped_column(unique=True)  # on the cluster
    token_hash: Mapped[str] = mapped_column(unique=True)
    state: Mapped[LaunchState] = mapped_column(EnumText(LaunchState), default=LaunchState.OPEN, index=True)
    detail: Mapped[str | None]  # the cluster's last word on it
    created: Mapped[float]
    attempt_id: Mapped[int | None] = mapped_column(ForeignKey("attempts.id"))

    job: Mapped[JobRow] = relationship()
    attempt: Mapped[AttemptRow | None] = relationship()


class RegressionRow(Table):
    __tablename__ = "regressions"
    __table_args__ = (Index(None, "project", "state"),)

    project: Mapped[str]
    ref: Mapped[str]
    signature: Mapped[str]
    open_key: Mapped[str | None] = mapped_column(unique=True)  # of the cell, ref, signature and first test
    state: Mapped[RegressionState] = mapped_column(EnumText(RegressionState), default=RegressionState.OPEN)
    ending: Mapped[RegressionEnding | None] = mapped_column(Packed(RegressionEnding))
    times_reopened: Mapped[int] = mapped_column(default=0, server_default="0")
    has_passed: Mapped[bool]  # without a known pass, it is a regression only once it has a culprit
    error: Mapped[str]
    tests: Mapped[list[str]] = mapped_column(Packed(list[str]))
    # Tests that passed before, and that its failed imports, suite or install kept from running.
    blocked: Mapped[list[str] | None] = mapped_column(Packed(list[str]), deferred=True)
    changes: Mapped[tuple[Change, ...]] = mapped_column(Packed(tuple[Change, ...]))
    cell_id: Mapped[int] = mapped_column(ForeignKey("cells.id"))  # where it was first seen
    closed_in: Mapped[int | None] = mapped_column(ForeignKey("runs.id"), index=True)
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"))

    cell: Mapped[CellRow] = relationship()
    search: Mapped[SearchRow | None] = relationship()

    @hybrid_property
    def kind(self) -> RegressionKind:
        """Whether tests fail or got slower. It works in queries too. The signature's prefix is where this is stored."""
        return RegressionKind.SLOWDOWN if self.signature.startswith(SIGNATURE) else RegressionKind.FAILURE

    @kind.inplace.expression
    @classmethod
    def _kind_in_sql(cls) -> ColumnElement[RegressionKind]:
        return case((cls.signature.startswith(SIGNATURE), RegressionKind.SLOWDOWN), else_=RegressionKind.FAILURE)


class RegressionOccurrenceRow(Table):
    """A run in which a regression showed, with the search that explained it then."""

    __tablename__ = "sightings"
    __table_args__ = (Unique("run_id", "regression_id"),)

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    regression_id: Mapped[int] = mapped_column(ForeignKey("regressions.id"))
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"))

    regression: Mapped[RegressionRow] = relationship()
    search: Mapped[SearchRow | None] = relationship()
