"""Where each recurring chore has got to."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import insert_if_absent
from jaxwatch_service.store.tables import CursorRow


def lock_cursor(session: Session, name: str, first: float = 0) -> CursorRow:
    """Locked, so that of several replicas only one acts on it."""
    mark = select(CursorRow).where(CursorRow.name == name).with_for_update().execution_options(populate_existing=True)
    if found := session.scalar(mark):
        return found
    session.execute(insert_if_absent(session, CursorRow).values(name=name, at=first, detail=""))
    return session.scalars(mark).one()
