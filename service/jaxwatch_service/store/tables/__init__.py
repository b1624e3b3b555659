"""The schema. Importing this package declares every table. A change here needs a migration."""

from jaxwatch_service.store.tables.advice import AdviceRow, ObservationRow, ResultObservationsRow
from jaxwatch_service.store.tables.github import CommitRow, CommitRunRow, CursorRow, DeliveryRow, HeadRow, OutboxRow
from jaxwatch_service.store.tables.history import DurationsRow
from jaxwatch_service.store.tables.runs import (
    AttemptRow,
    CellRow,
    FailureRow,
    JobRow,
    LaunchRow,
    LockRow,
    Packed,
    RegressionOccurrenceRow,
    RegressionRow,
    ResultRow,
    RosterRow,
    RunRow,
    SearchRow,
    Table,
    TestRow,
    TokenRow,
    WorkerRow,
)

__all__ = [
    "AdviceRow",
    "AttemptRow",
    "CellRow",
    "CommitRow",
    "CommitRunRow",
    "CursorRow",
    "DeliveryRow",
    "DurationsRow",
    "FailureRow",
    "HeadRow",
    "JobRow",
    "LaunchRow",
    "LockRow",
    "ObservationRow",
    "OutboxRow",
    "Packed",
    "RegressionOccurrenceRow",
    "RegressionRow",
    "ResultObservationsRow",
    "ResultRow",
    "RosterRow",
    "RunRow",
    "SearchRow",
    "Table",
    "TestRow",
    "TokenRow",
    "WorkerRow",
]
