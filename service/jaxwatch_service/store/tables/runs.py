"""The tables of runs, their cells and their searches."""

from typing import TYPE_CHECKING

from sqlalchemy import (
    ForeignKey,
    Index,
    false,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from jaxwatch_core.matrix.plan import PlanInputs, Selection
from jaxwatch_core.model.recipe import Cell, Revision
from jaxwatch_core.model.runs import RunScope, RunState, RunTrigger
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search_kinds.stored import AnySpec, StoredReport, StoredSpec
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_core.views.scans import ScanRequest
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables.base import EnumText, Packed, Table
from jaxwatch_service.store.tables.results import ResultRow

if TYPE_CHECKING:
    from jaxwatch_service.store.tables.jobs import JobRow


class RunRow(Table):
    """A project's cells, tested at one revision. A run that `jaxwatch bisect` starts has one search and no cells."""

    __tablename__ = "runs"
    __table_args__ = (
        Index(None, "project", "ref", "id"),
        Index(None, "project", "ref", "trigger", "id"),
        Index(None, "project", "state", "id"),
        Index(None, "state", "id"),
        Index(None, "trigger", "id"),
        Index(None, "state", "owner"),
        Index(None, "project", "id"),
    )

    project: Mapped[str]
    trigger: Mapped[RunTrigger] = mapped_column(EnumText(RunTrigger))
    ref: Mapped[str]  # a RunScope, as text
    series: Mapped[str | None]  # a newer run of the same series supersedes it
    owner: Mapped[str]  # the embedded service that drives it; empty for a server
    state: Mapped[RunState] = mapped_column(EnumText(RunState), default=RunState.RUNNING)
    request: Mapped[RunRequest] = mapped_column(Packed(RunRequest | SearchRequest | ScanRequest))
    # The project's configuration, from which the cells are planned. None if the run was given its cells instead.
    plan_inputs: Mapped[PlanInputs | None] = mapped_column(Packed(PlanInputs), deferred=True)
    # Its revision is fixed, but its cells are only those that were expected, and have no jobs yet.
    awaits_plan: Mapped[bool] = mapped_column(default=False, server_default=false())
    dropped: Mapped[list[str]] = mapped_column(Packed(list[str]))  # why each release that has no cell was left out
    revision: Mapped[Revision | None] = mapped_column(Packed(Revision))  # None until the source has been fetched
    problem: Mapped[str] = mapped_column(default="")  # why it could not start, or was stopped
    has_news: Mapped[bool] = mapped_column(default=False)  # a job has ended since the reconciler last looked
    compared: Mapped[bool] = mapped_column(default=False)  # its cells have been compared with their history
    # It runs some cells of a commit again.
    is_repeat: Mapped[bool] = mapped_column(default=False, server_default=false())
    started: Mapped[float]
    tended: Mapped[float]  # when its embedded service last showed that it is alive
    finished: Mapped[float | None]

    @property
    def scope(self) -> RunScope:
        return RunScope.parse(self.ref)

    @property
    def is_side_run(self) -> bool:
        """Whether the run is partial, or for a pull request, a push to another branch, or source that is not trusted.

        A side run may use the searches of the project's regressions, but never changes those regressions. It stores
        its own as `retired`.
        """
        is_trusted = self.revision is not None and self.revision.trusted
        return not (self.scope.tracks_regressions and is_trusted)

    @property
    def selection(self) -> Selection | None:
        """Which cells the run asked for. It is None for a repeat and for `--failed`, whose requests do not say."""
        return None if self.is_repeat or self.request.failed else self.request.selection

    @property
    def covers_whole_matrix(self) -> bool:
        """Whether the run has every cell that its trigger starts: it is no repeat, and nobody narrowed it."""
        if self.is_repeat or self.request.is_partial:
            return False
        return self.request.selection.but(trigger=None, ref=None).is_whole


class CellRow(Table):
    """One cell of one run."""

    __tablename__ = "cells"
    __table_args__ = (Index(None, "key", "id"), Index(None, "row", "id"))

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    key: Mapped[str]  # the same for this cell in every run
    row: Mapped[str]  # the same for cells that differ only in their package choices
    cell: Mapped[Cell] = mapped_column(Packed(Cell))
    # None until its jobs have ended.
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), index=True)

    run: Mapped[RunRow] = relationship()
    result: Mapped[ResultRow | None] = relationship()
    jobs: Mapped[list["JobRow"]] = relationship(order_by="JobRow.id", viewonly=True)


class SearchRow(Table):
    """A search for a culprit, a slowdown or bounds. Its probes are jobs, and it is replayed from their results."""

    __tablename__ = "searches"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    # The earlier search whose probes it also uses.
    continues_id: Mapped[int | None] = mapped_column(ForeignKey("searches.id"), index=True)
    state: Mapped[SearchStatus] = mapped_column(EnumText(SearchStatus), default=SearchStatus.RUNNING)
    question: Mapped[AnySpec] = mapped_column(Packed(StoredSpec), deferred=True)
    findings: Mapped[SearchReport] = mapped_column(Packed(StoredReport), default=SearchReport())
    history_from: Mapped[int]  # the search may use the results of the attempts with ids from this one
    history_to: Mapped[int]  # up to this one

    run: Mapped[RunRow] = relationship()
