"""What the store keeps so that history can be read and pruned at a cost that does not grow with it."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from jaxwatch_service.store.tables.runs import (
    AttemptRow,
    CellRow,
    JobRow,
    LaunchRow,
    RegressionOccurrenceRow,
    RegressionRow,
    ResultRow,
    RunRow,
    SearchRow,
    Table,
)


class DurationsRow(Table):
    __tablename__ = "durations"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), unique=True)
    steps: Mapped[bytes]  # one byte for each test of the roster; uncompressed, so that SQL can pick one out


Index(None, RunRow.project, RunRow.ref, RunRow.id)
Index(None, RunRow.project, RunRow.ref, RunRow.trigger, RunRow.id)
Index(None, RunRow.project, RunRow.state, RunRow.id)
Index(None, RunRow.state, RunRow.id)
Index(None, RunRow.trigger, RunRow.id)
Index(None, JobRow.state, JobRow.id)
Index(None, RegressionRow.project, RegressionRow.id)
Index(None, RegressionRow.state, RegressionRow.id)
Index(None, RegressionRow.search_id)
Index(None, RegressionOccurrenceRow.regression_id, RegressionOccurrenceRow.run_id)
# Without these, deleting one row would read the whole of each table that may point to it.
Index(None, AttemptRow.result_id)
Index(None, CellRow.result_id)
Index(None, JobRow.result_id)
Index(None, LaunchRow.attempt_id)
Index(None, RegressionRow.cell_id)
Index(None, ResultRow.lock_id)
Index(None, ResultRow.roster_id)
Index(None, SearchRow.continues_id)
Index(None, RegressionOccurrenceRow.search_id)
