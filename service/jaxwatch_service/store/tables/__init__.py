"""The schema, with one module for each subject. Import tables from here, which declares all of them.

A change to a table needs a migration: CONTRIBUTING.md has the steps. Times are the database's, in seconds since 1970.
A foreign key to a row that retention deletes needs an index, or each deletion reads the whole table that points to it.
"""

from jaxwatch_service.store.tables.advice import AdviceRow
from jaxwatch_service.store.tables.base import Table
from jaxwatch_service.store.tables.github import CommitRow, CommitRunRow, DeliveryRow, HeadRow, OutboxRow, RepositoryRow
from jaxwatch_service.store.tables.jobs import AttemptRow, JobRow, LaunchRow, WorkerRow
from jaxwatch_service.store.tables.operations import CursorRow, TokenRow
from jaxwatch_service.store.tables.regressions import RegressionOccurrenceRow, RegressionRow
from jaxwatch_service.store.tables.results import (
    DurationsRow,
    FailureRow,
    LockRow,
    ObservationRow,
    ResultObservationsRow,
    ResultRow,
    RosterRow,
    TestRow,
)
from jaxwatch_service.store.tables.runs import CellRow, RunRow, SearchRow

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
    "RegressionOccurrenceRow",
    "RegressionRow",
    "RepositoryRow",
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
