"""Connections, transactions, migrations and the clock, for SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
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
SCHEMA = "0006"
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
    """The database's time, so that no worker's or replica's clock matters."""
    return float(session.execute(select(_Now())).scalar_one())


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def insert_if_absent(session: Session, table: Any) -> Insert:
    """For rows that two replicas may add at the same moment."""
    if _is_sqlite(session):
        return sqlite.insert(table).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql  # slow to import

    return postgresql.insert(table).on_conflict_do_nothing()


def serialize(session: Session, name: str) -> None:
    """Until it ends, no other transaction gets past this name. SQLite has one writer anyway."""
    if not _is_sqlite(session):
        session.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))


def url_of(file: Path) -> str:
    """A path may hold ? and %, which mean something else in a URL."""
    return URL.create("sqlite", database=str(file)).render_as_string()


def _parse(text: str) -> URL:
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
    def __init__(self, url: str) -> None:
        self.url = _parse(url)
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
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            raise JaxwatchError(f"Cannot {doing} the database {self}: {getattr(error, 'orig', error)}") from None

    def schema(self) -> str | None:
        """None for a database that jaxwatch has never written to."""
        with self.explaining("open"), self.engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()

    def migrate(self) -> None:
        file = Path(self.url.database or "")
        with self.explaining("open"):
            if self.is_sqlite:
                file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{file}.lock") if self.is_sqlite else nullcontext():
                refuse_newer(found := self.schema())
                if found and found != SCHEMA and self.is_sqlite:
                    with (
                        closing(sqlite3.connect(file)) as source,
                        closing(sqlite3.connect(f"{file}.{found}.bak")) as backup,
                    ):
                        source.backup(backup)
                if found != SCHEMA:
                    self.upgrade("head")

    def upgrade(self, schema: str) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        scripts = files("jaxwatch_migrations")
        config.set_main_option("script_location", str(scripts).replace("%", "%%"))
        with self.writing() as session:
            serialize(session, "migrations")
            config.attributes["connection"] = session.connection()
            command.upgrade(config, schema)
            if schema in ("head", SCHEMA):
                # Not in a migration, since it reads results through the tables as this version declares them.
                from jaxwatch_service.runs.regression_endings import review_unexplained_fixes

                review_unexplained_fixes(session)

    def close(self) -> None:
        self.engine.dispose()


def refuse_newer(schema: str | None) -> None:
    if schema and schema > SCHEMA:
        raise UsageError(
            f"The database was written by a newer jaxwatch (schema {schema}; this one knows {SCHEMA}). "
            "Upgrade jaxwatch, or restore a backup from before."
        )


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock at once: upgrading a read lock later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
