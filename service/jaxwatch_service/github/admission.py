"""Finds the projects of the repository that an event is about, and admits the repository if a pattern covers it."""

from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote

from jaxwatch_core.github.events import Repository
from jaxwatch_core.matrix.repository_file import name_when_admitted
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.commits import projects_in
from jaxwatch_service.store.repositories import save_admission


def projects_at(
    service: Service, github: GitHub, repository: Repository, refs: Iterable[str]
) -> dict[str, ProjectEntry]:
    """Returns the repository's projects. One that only a pattern covers counts if any of these refs has its file.

    GitHub is asked for the file, so that no worker clones the repositories that do not take part.
    """
    service.learn_of_repositories()
    known = projects_in(service.server_config, repository)
    admission = service.server_config.admission_of(repository.full_name)
    if admission is None or not all(entry.is_admitted for entry in known.values()):
        return known
    if not any(_has_file(github, repository, admission.config, ref) for ref in refs):
        return {}
    if not known:
        _set_admitted(service, repository, True)
    return projects_in(service.server_config, repository)


def dismiss(service: Service, github: GitHub, repository: Repository) -> None:
    """Ends the admission of a repository if its default branch has no file now. Its history stays."""
    is_admitted = any(entry.is_admitted for entry in projects_in(service.server_config, repository).values())
    if is_admitted and not projects_at(service, github, repository, [repository.default_branch]):
        _set_admitted(service, repository, False)


def _set_admitted(service: Service, repository: Repository, is_admitted: bool) -> None:
    name = repository.full_name
    with service.database.writing() as session:
        save_admission(session, name_when_admitted(name), name if is_admitted else None, repository.clone_url)
    service.learn_of_repositories()


def _has_file(github: GitHub, repository: Repository, path: str, ref: str) -> bool:
    try:
        github.call("GET", repository.full_name, f"/contents/{quote(path)}?ref={quote(ref, safe='')}")
    except GitHubError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True
