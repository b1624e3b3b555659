"""Stores what the service learns of projects from their repositories: that they are admitted, and their suites."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from jaxwatch_core.matrix.repository_file import KnownRepository
from jaxwatch_service.store.database import insert_if_absent
from jaxwatch_service.store.tables import RepositoryRow


def version_of_repositories(session: Session) -> object:
    """Returns a value that changes whenever `load_repositories` would give something else."""
    columns = (RepositoryRow.id, RepositoryRow.repository, RepositoryRow.clone_url, RepositoryRow.read_by)
    return [*map(tuple, session.execute(select(*columns).order_by(RepositoryRow.id)))]


def load_repositories(session: Session) -> tuple[KnownRepository, ...]:
    rows = session.scalars(select(RepositoryRow).order_by(RepositoryRow.id))
    return tuple(KnownRepository(row.project, row.matrix_file, row.repository, row.clone_url) for row in rows)


def _add_if_absent(session: Session, project: str) -> None:
    session.execute(insert_if_absent(session, RepositoryRow).values(project=project, read_by=-1))


def save_admission(session: Session, project: str, repository: str | None, clone_url: str | None) -> None:
    """Records that a repository is a project, or with None, that it no longer is."""
    _add_if_absent(session, project)
    session.execute(update(RepositoryRow).filter_by(project=project).values(repository=repository, clone_url=clone_url))


def save_matrix_file(session: Session, project: str, text: str, run_id: int) -> None:
    """Stores a project's file, unless a later run has stored one."""
    _add_if_absent(session, project)
    older = update(RepositoryRow).where(RepositoryRow.project == project, RepositoryRow.read_by < run_id)
    session.execute(older.values(matrix_file=text, read_by=run_id))
