"""Connections, transactions, migrations and the clock."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import Connection, Double, create_engine, event, inspect, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement

from jaxwatch_core.base import JaxwatchError, UsageError
from jaxwatch_core.credentials import redact

# Known here so that a current database opens without importing Alembic. A test keeps it true.
SCHEMA = "0001"
_BUSY_SECONDS = 120


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "(julianday('now') - 2440587.5) * 86400.0"


def now(session: Session) -> float:
    """The database's time, so that no worker's or replica's clock matters."""
    return float(session.execute(select(_Now())).scalar_one())


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Database:
    def __init__(self, url: str) -> None:
        try:
            if not url.startswith("sqlite:///") or url.endswith(("///", ":memory:")):
                raise ArgumentError("expected sqlite:///PATH")
            self.engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, pool_size=10, max_overflow=-1)
        except ArgumentError as error:
            raise UsageError(f"JAXWATCH_DATABASE_URL is '{redact(url)}': {error}.") from None
        self.file = Path(self.engine.url.database or "")
        event.listen(self.engine, "connect", _configure_sqlite)
        event.listen(self.engine, "begin", _begin_sqlite)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def migrate(self) -> None:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{self.file}.lock"):
                with self.engine.connect() as connection:
                    found = _schema_of(connection)
                if found != SCHEMA:
                    self._upgrade(found)
        except (DBAPIError, sqlite3.Error, OSError) as error:
            raise JaxwatchError(f"Cannot open the database {self.file}: {getattr(error, 'orig', error)}") from None

    def _upgrade(self, found: str | None) -> None:
        from alembic import command
        from alembic.config import Config

        if found and found > SCHEMA:
            raise UsageError(f"{self.file} was written by a newer jaxwatch (schema {found}). Upgrade jaxwatch.")
        if found:
            with (
                closing(sqlite3.connect(self.file)) as source,
                closing(sqlite3.connect(f"{self.file}.{found}.bak")) as backup,
            ):
                source.backup(backup)
        config = Config()
        config.set_main_option(
            "script_location", str(files("jaxwatch_migrations") / "env.py").removesuffix("/env.py").replace("%", "%%")
        )
        with self._writer.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        self.engine.dispose()


def _schema_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock at once: upgrading a read lock later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
