"""A backup is a SQLite file with every row, whichever kind of database it came from or goes to."""

import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, MetaData, Table, func, select

from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_service.store.database import SCHEMA, Database, refuse_newer, url_of
from jaxwatch_service.store.tables import Table as Declared

_ROWS_AT_A_TIME = 200  # a row may hold a log
_SIGNS_OF_USE = ("runs", "tokens")


def _tables(connection: Connection) -> list[Table]:
    """As the database has them, not as this version declares them: packed models then pass as bytes. Parents first."""
    found = MetaData()
    found.reflect(connection)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _copy(source: Database, target: Connection, tables: list[Table]) -> None:
    # One snapshot for all tables, while the service goes on writing. SQLite gives every reader one.
    snapshot = {} if source.is_sqlite else {"isolation_level": "REPEATABLE READ"}
    with source.engine.execution_options(**snapshot).connect() as reading:
        for table in tables:
            rows = reading.execute(select(table).order_by(table.c.id).execution_options(yield_per=_ROWS_AT_A_TIME))
            for some in rows.partitions():
                target.execute(table.insert(), [row._asdict() for row in some])


def _at(file: Path) -> closing[Database]:
    return closing(Database(url_of(file)))


def back_up(database: Database, file: Path) -> None:
    """At the schema that the database has, so that it can be taken before an upgrade."""
    if file.exists():
        raise UsageError(f"{file} exists already. Choose another name, or remove it.")
    refuse_newer(schema := database.schema())
    if schema is None:
        raise UsageError(f"jaxwatch has stored nothing in {database}.")
    # Under another name until it is whole.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".jaxwatch-backup-") as folder:
        partial = Path(folder, "backup.db")
        partial.touch(mode=0o600)
        with database.explaining("back up"), _at(partial) as backup:
            backup.upgrade(schema)
            with backup.writing() as session:
                _copy(database, session.connection(), _tables(session.connection()))
        partial.rename(file)


def restore(database: Database, file: Path) -> None:
    """In one transaction, and only where it would overwrite no run and no token."""
    with tempfile.TemporaryDirectory() as folder, _at(Path(shutil.copyfile(file, Path(folder, "backup.db")))) as backup:
        schema = None
        with suppress(JaxwatchError):
            schema = backup.schema()
        if schema is None:
            raise UsageError(f"{file} is not a backup of jaxwatch's, or is damaged.")
        refuse_newer(schema)
        with database.explaining("restore"):
            backup.upgrade(SCHEMA)
            with database.writing() as session:
                replace_rows(backup, session.connection())


def replace_rows(backup: Database, target: Connection) -> None:
    tables = [table for table in _tables(target) if table.name in Declared.metadata.tables]
    if any(target.scalar(select(table.c.id).limit(1)) for table in tables if table.name in _SIGNS_OF_USE):
        raise UsageError(
            "The database is in use. Restore into an empty one: another JAXWATCH_HOME or JAXWATCH_DATABASE_URL."
        )
    for table in reversed(tables):
        target.execute(table.delete())  # what an idle service has noted
    _copy(backup, target, tables)
    for table in tables if target.dialect.name == "postgresql" else ():
        target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), func.max(table.c.id))))
