"""Names each cause's issue, and finds the issues that have been opened for a project's causes."""

import json

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_service.store.tables import CursorRow, OutboxRow

# With a project's name, it names the cursor whose detail maps each announced cause to its regressions.
ANNOUNCEMENTS = "announcements of "


def issue_key(project: str, cause: str) -> str:
    """Returns the key of a cause's issue in the outbox."""
    return f"issue {digest(project, cause)}"


def issue_numbers(session: Session, project: str) -> dict[str, int]:
    """Returns the number of each issue that GitHub has created and that may still change, by its cause."""
    announced = session.scalar(select(CursorRow.detail).filter_by(name=f"{ANNOUNCEMENTS}{project}"))
    causes = {issue_key(project, cause): cause for cause in json.loads(announced or "{}")}
    issues = session.execute(select(OutboxRow.key, OutboxRow.remote_id).where(OutboxRow.key.in_(causes)))
    return {causes[key]: number for key, number in issues if number is not None}
