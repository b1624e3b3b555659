"""The script that Alembic runs for each of its commands.

jaxwatch passes in a connection whose transaction it holds. The `alembic` command passes none, so this script opens
the database that JAXWATCH_DATABASE_URL names. Either way, an upgrade is one transaction.
"""

import os
from contextlib import closing
from typing import Literal

from alembic import context
from alembic.autogenerate.api import AutogenContext
from alembic.migration import MigrationContext
from alembic.operations.ops import MigrationScript
from alembic.util import CommandError
from sqlalchemy import Connection, TypeDecorator
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import Table


def _number_revision(_context: MigrationContext, _revision: object, scripts: list[MigrationScript]) -> None:
    """Gives a new revision the next number. jaxwatch compares these to tell which of two schemas is newer."""
    newest = context.script.get_current_head() or "0"
    scripts[0].rev_id = f"{int(newest) + 1:04}"


def _render_stored_type(kind: str, item: object, _context: AutogenContext) -> str | Literal[False]:
    """Writes a `Packed` or `EnumText` column as its SQL type, so that no migration depends on today's models."""
    if kind == "type" and isinstance(item, TypeDecorator):
        return f"sa.{item.impl_instance!r}"
    return False  # Alembic's own rendering


def _update_old_rows(connection: Connection) -> None:
    """Mends what older versions stored.

    This is not in a migration, because it reads results through the tables as this version declares them. So it can
    run only once the schema is the newest.
    """
    from jaxwatch_service.runs.regression_endings import review_unexplained_fixes  # a new database has no use for it

    with Session(connection) as session:
        review_unexplained_fixes(session)
        session.flush()


def _run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=Table.metadata,
        render_as_batch=True,
        render_item=_render_stored_type,
        process_revision_directives=_number_revision,
    )
    migration = context.get_context()
    before = migration.get_current_revision()
    context.run_migrations()
    after = migration.get_current_revision()
    if before not in (None, after) and after == context.script.get_current_head():
        _update_old_rows(connection)


def _run_on_own_connection() -> None:
    url = os.environ.get("JAXWATCH_DATABASE_URL")
    if not url:
        raise CommandError("Set JAXWATCH_DATABASE_URL to the database to use, such as sqlite:////tmp/scratch.db.")
    try:
        with closing(Database(url)) as database, database.explaining("open"), database.migrating() as connection:
            _run(connection)
    except JaxwatchError as error:
        raise CommandError(str(error)) from None


if "connection" in context.config.attributes:
    _run(context.config.attributes["connection"])
else:
    _run_on_own_connection()
