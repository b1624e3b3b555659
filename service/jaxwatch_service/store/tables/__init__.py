"""The schema. Importing this package declares every table. A change here needs a migration."""

from jaxwatch_service.store.tables.advice import AdviceRow, ObservationRow, RemarksRow
from jaxwatch_service.store.tables.github import CommitRow, CommitRunRow, DeliveryRow, HeadRow, MarkRow, OutboxRow
from jaxwatch_service.store.tables.history import DurationsRow
from jaxwatch_service.store.tables.runs import (
    AttemptRow,
    CellRow,
    FailureRow,
    JobRow,
    LaunchRow,
    LockRow,
    Packed,
    RegressionRow,
    ResultRow,
    RosterRow,
    RunRow,
    SearchRow,
    SightingRow,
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
    "DeliveryRow",
    "DurationsRow",
    "FailureRow",
    "HeadRow",
    "JobRow",
    "LaunchRow",
    "LockRow",
    "MarkRow",
    "ObservationRow",
    "OutboxRow",
    "Packed",
    "RegressionRow",
    "RemarksRow",
    "ResultRow",
    "RosterRow",
    "RunRow",
    "SearchRow",
    "SightingRow",
    "Table",
    "TestRow",
    "TokenRow",
    "WorkerRow",
]
