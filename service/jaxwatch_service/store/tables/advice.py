"""The table of each run's advice."""

from sqlalchemy import (
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column

from jaxwatch_core.advice.findings import Advice
from jaxwatch_service.store.tables.base import Packed, Table


class AdviceRow(Table):
    """The advice that a finished run gave."""

    __tablename__ = "advice"
    __table_args__ = (Index(None, "project", "ref", "is_searched", "run_id"),)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), unique=True)
    project: Mapped[str]
    ref: Mapped[str]
    is_searched: Mapped[bool]  # the run covered the whole matrix, and searched for bounds
    advice: Mapped[Advice] = mapped_column(Packed(Advice))
