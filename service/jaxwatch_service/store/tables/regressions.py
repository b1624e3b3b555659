"""The tables of regressions, and of the runs in which each showed."""

from sqlalchemy import (
    ColumnElement,
    ForeignKey,
    Index,
    case,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from jaxwatch_core.model.lock import Change
from jaxwatch_core.regressions.slowdown_rules import SIGNATURE
from jaxwatch_core.regressions.states import RegressionEnding, RegressionKind, RegressionState
from jaxwatch_service.store.tables.base import EnumText, Packed, Table
from jaxwatch_service.store.tables.runs import CellRow, SearchRow


class RegressionRow(Table):
    """Tests of one cell that passed somewhere comparable, and that now fail with one signature or run slower."""

    __tablename__ = "regressions"
    __table_args__ = (
        Index(None, "project", "id"),
        Index(None, "state", "id"),
        Index(None, "project", "state"),
    )

    project: Mapped[str]
    ref: Mapped[str]
    signature: Mapped[str]
    # A digest of the cell, ref, signature and first test, so that it cannot be opened twice.
    open_key: Mapped[str | None] = mapped_column(unique=True)
    state: Mapped[RegressionState] = mapped_column(EnumText(RegressionState), default=RegressionState.OPEN)
    ending: Mapped[RegressionEnding | None] = mapped_column(Packed(RegressionEnding))
    times_reopened: Mapped[int] = mapped_column(default=0, server_default="0")
    has_passed: Mapped[bool]  # without a known pass, it is a regression only once it has a culprit
    error: Mapped[str]
    tests: Mapped[list[str]] = mapped_column(Packed(list[str]))
    # Tests that passed before, and that its failed imports, suite or install kept from running.
    blocked: Mapped[list[str] | None] = mapped_column(Packed(list[str]), deferred=True)
    changes: Mapped[tuple[Change, ...]] = mapped_column(Packed(tuple[Change, ...]))  # to the lock, since the last pass
    cell_id: Mapped[int] = mapped_column(ForeignKey("cells.id"), index=True)  # where it was first seen
    closed_in: Mapped[int | None] = mapped_column(ForeignKey("runs.id"), index=True)  # the run that ended it
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"), index=True)  # its latest search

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
    __table_args__ = (
        Index(None, "regression_id", "run_id"),
        Unique("run_id", "regression_id"),
    )

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    regression_id: Mapped[int] = mapped_column(ForeignKey("regressions.id"))
    search_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"), index=True)

    regression: Mapped[RegressionRow] = relationship()
    search: Mapped[SearchRow | None] = relationship()
