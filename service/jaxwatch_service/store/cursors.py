"""Records how far each recurring background task has got."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import insert_if_absent
from jaxwatch_service.store.tables import CursorRow


def lock_cursor(session: Session, name: str, first: float = 0) -> CursorRow:
    """Returns the cursor with this name, locked, so that only one of several replicas acts on it.

    A cursor that does not exist yet is created at the time `first`.
    """
    query = select(CursorRow).where(CursorRow.name == name).with_for_update().execution_options(populate_existing=True)
    if cursor := session.scalar(query):
        return cursor
    session.execute(insert_if_absent(session, CursorRow).values(name=name, at=first, detail=""))
    return session.scalars(query).one()


def has_cursor(session: Session, name: str) -> bool:
    return session.scalar(select(CursorRow.id).where(CursorRow.name == name)) is not None


def delete_cursors(session: Session, prefix: str, before: float) -> None:
    """Deletes the cursors whose names start with this prefix, and whose time is before this one."""
    session.execute(delete(CursorRow).where(CursorRow.name.startswith(prefix), CursorRow.at < before))


def time_of_cursor(session: Session, name: str) -> float:
    """Returns a cursor's time without locking it, or 0 if there is no such cursor."""
    return session.scalar(select(CursorRow.at).where(CursorRow.name == name)) or 0
