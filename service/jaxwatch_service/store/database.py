"""Connections, transactions, migrations and the clock, for SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import URL, Connection, Double, Insert, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement

from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.redaction.credentials import redact

# Known here so that a current database opens without importing Alembic. A test keeps it true.
SCHEMA = "0008"
_BUSY_SECONDS = 120


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "(julianday('now') - 2440587.5) * 86400.0"


@compiles(_Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "extract(epoch FROM clock_timestamp())"


def now(session: Session) -> float:
    """Returns the database's time in seconds since 1970, so that no worker's or replica's clock matters."""
    return float(session.execute(select(_Now())).scalar_one())


def moment(seconds: float) -> datetime:
    """Turns a stored time into a datetime in UTC."""
    return datetime.fromtimestamp(seconds, UTC)


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def insert_if_absent(session: Session, table: Any) -> Insert:
    """Returns an INSERT that skips a row whose unique key is taken. Two replicas may add the same row at once."""
    if _is_sqlite(session):
        return sqlite.insert(table).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql  # slow to import

    return postgresql.insert(table).on_conflict_do_nothing()


def serialize(session: Session, name: str) -> None:
    """Takes the lock with this name until the transaction ends. SQLite needs none, as it has one writer at a time."""
    if not _is_sqlite(session):
        session.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))


def url_of(file: Path) -> str:
    """Returns the URL of a SQLite file. A path may hold ? and %, which mean something else in a URL."""
    return URL.create("sqlite", database=str(file)).render_as_string()


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url
    raise UsageError(f"JAXWATCH_DATABASE_URL is '{redact(text)}'. Write sqlite:///PATH or postgresql://USER@HOST/NAME.")


class Database:
    """A pool of connections to one SQLite file or PostgreSQL database. Call `migrate` before any other use."""

    def __init__(self, url: str) -> None:
        self.url = _parse_url(url)
        self.is_sqlite = self.url.drivername == "sqlite"
        if self.is_sqlite:
            self.engine = create_engine(
                self.url, connect_args={"timeout": _BUSY_SECONDS}, pool_size=10, max_overflow=-1
            )
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            try:
                self.engine = create_engine(self.url, pool_size=15, max_overflow=30, pool_pre_ping=True)
            except ImportError:
                raise UsageError("PostgreSQL needs a driver: install jaxwatch with its `postgres` extra.") from None
        self._writer = self.engine.execution_options(writes=True)

    def __str__(self) -> str:
        return str(self.url.database if self.is_sqlite else self.url.set(query={}))  # a query may hold a password

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Opens a session that commits nothing, and that holds up no writer."""
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Opens a transaction, which commits unless the block raises. Its rows can still be read afterwards."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        """Opens a transaction for changing the schema. Replicas that start together take turns at it."""
        with self.writing() as session:
            serialize(session, "migrations")
            yield session.connection()

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Turns a driver's error into a message for the user: "Cannot ACTION the database ..."."""
        try:
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            raise JaxwatchError(f"Cannot {action} the database {self}: {getattr(error, 'orig', error)}") from None

    def schema(self) -> str | None:
        """Returns the number of the last migration applied, or None if jaxwatch has never written here."""
        with self.explaining("open"), self.engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()

    def migrate(self) -> None:
        """Creates the database, or brings it to this version's schema. A SQLite file is first copied to a backup."""
        file = Path(self.url.database or "")
        with self.explaining("open"), ExitStack() as locks:
            if self.is_sqlite:
                file.parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(filelock.FileLock(f"{file}.lock"))
            stored_schema = self.schema()
            refuse_newer(stored_schema)
            if stored_schema == SCHEMA:
                return
            if stored_schema and self.is_sqlite:
                _copy_sqlite(file, Path(f"{file}.{stored_schema}.bak"))
            self.upgrade("head")

    def upgrade(self, schema: str) -> None:
        """Applies the migrations up to this one, all in one transaction. See `jaxwatch_migrations/env.py`."""
        from alembic import command  # slow to import
        from alembic.config import Config

        config = Config()
        scripts = files("jaxwatch_migrations")
        config.set_main_option("script_location", str(scripts).replace("%", "%%"))
        with self.migrating() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, schema)

    def close(self) -> None:
        self.engine.dispose()


def _copy_sqlite(file: Path, copy: Path) -> None:
    with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def refuse_newer(schema: str | None) -> None:
    """Raises UsageError for a schema from a later version, whose rows this version would misread."""
    if schema and schema > SCHEMA:
        raise UsageError(
            f"The database was written by a newer jaxwatch (schema {schema}; this one knows {SCHEMA}). "
            "Upgrade jaxwatch, or restore a backup from before."
        )


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` begins the transactions
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock at once: upgrading a read lock later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
