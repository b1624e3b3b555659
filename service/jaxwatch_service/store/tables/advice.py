"""What advice is made from, and the advice itself."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.model.observations import Metrics, Observations
from jaxwatch_service.store.tables.runs import Packed, Table


class ResultObservationsRow(Table):
    """Shared by all results that have the same ones."""

    __tablename__ = "remarks"
    digest: Mapped[str] = mapped_column(unique=True)
    remarks: Mapped[Observations] = mapped_column(Packed(Observations))


class ObservationRow(Table):
    """Of a result that has remarks or metrics."""

    __tablename__ = "observations"
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), unique=True)
    remarks_id: Mapped[int] = mapped_column(ForeignKey("remarks.id"), index=True)
    metrics: Mapped[Metrics | None] = mapped_column(Packed(Metrics))


class AdviceRow(Table):
    __tablename__ = "advice"
    __table_args__ = (Index(None, "project", "ref", "is_searched", "run_id"),)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), unique=True)
    project: Mapped[str]
    ref: Mapped[str]
    is_searched: Mapped[bool]
    advice: Mapped[Advice] = mapped_column(Packed(Advice))
