"""Makes and restores backups. A backup is a SQLite file with every row, whichever kind of database it is for."""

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


def _stored_tables(connection: Connection) -> list[Table]:
    """Returns the tables as the database has them, with each before those that point to it.

    These are not the tables that this version declares, so any schema can be copied, and packed models stay bytes.
    """
    metadata = MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def _copy_rows(source: Database, target: Connection, tables: list[Table]) -> None:
    # One snapshot for all tables, while the service goes on writing. SQLite gives every reader one.
    snapshot = {} if source.is_sqlite else {"isolation_level": "REPEATABLE READ"}
    with source.engine.execution_options(**snapshot).connect() as reading:
        for table in tables:
            rows = reading.execute(select(table).order_by(table.c.id).execution_options(yield_per=_ROWS_AT_A_TIME))
            for batch in rows.partitions():
                target.execute(table.insert(), [row._asdict() for row in batch])


def _open_file(file: Path) -> closing[Database]:
    return closing(Database(url_of(file)))


def back_up(database: Database, file: Path) -> None:
    """Copies the database into a new file. It keeps the schema that it has, so it can be taken before an upgrade."""
    if file.exists():
        raise UsageError(f"{file} exists already. Choose another name, or remove it.")
    schema = database.schema()
    refuse_newer(schema)
    if schema is None:
        raise UsageError(f"jaxwatch has stored nothing in {database}.")
    # The file gets its name only once it is whole.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".jaxwatch-backup-") as folder:
        partial = Path(folder, "backup.db")
        partial.touch(mode=0o600)
        with database.explaining("back up"), _open_file(partial) as backup:
            backup.upgrade(schema)
            with backup.writing() as session:
                _copy_rows(database, session.connection(), _stored_tables(session.connection()))
        partial.rename(file)


def restore(database: Database, file: Path) -> None:
    """Fills the database from a backup of this or an older schema, in one transaction. The file is not changed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _open_file(Path(shutil.copyfile(file, Path(folder, "backup.db")))) as backup,
    ):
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
    """Replaces the target's rows with the backup's. It refuses if the target holds any run or token."""
    tables = [table for table in _stored_tables(target) if table.name in Declared.metadata.tables]
    if any(target.scalar(select(table.c.id).limit(1)) for table in tables if table.name in _SIGNS_OF_USE):
        raise UsageError(
            "The database already has runs or tokens. "
            "Restore into an empty one: another JAXWATCH_HOME or JAXWATCH_DATABASE_URL."
        )
    for table in reversed(tables):
        target.execute(table.delete())  # what an idle service has noted
    _copy_rows(backup, target, tables)
    if target.dialect.name == "postgresql":
        for table in tables:  # new rows must get ids after those that were copied
            target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), func.max(table.c.id))))
