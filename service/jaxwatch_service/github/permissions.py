"""Who may give commands, and which projects an upstream's pull requests may run."""

from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote

from jaxwatch_core.github.events import Repository, User
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.upstreams import repository_of
from jaxwatch_service.github.client import GitHub, GitHubError


def may_command(github: GitHub, repository: Repository, user: User, projects: Iterable[ProjectEntry]) -> bool:
    """Returns whether a user has write permission, or is in the `allow` list of each of the repository's projects.

    It asks GitHub for the permission, because a comment's `author_association` says nothing of write access.
    """
    if user.is_bot:
        return False
    allow_lists = [{login.lower() for login in project.github.allow} for project in projects]
    if allow_lists and all(user.login.lower() in logins for logins in allow_lists):
        return True
    try:
        answer = github.call("GET", repository.full_name, f"/collaborators/{quote(user.login, safe='')}/permission")
    except GitHubError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return answer.get("permission") in ("admin", "maintain", "write")


def _is_the_public_index(indexes: Indexes) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return indexes.url.rstrip("/") == PYPI_SIMPLE_ENDPOINT.rstrip("/") and not (indexes.find_links or indexes.nightly)


def may_take_part(project: ProjectEntry, upstream: Repository, indexes: Indexes, github: GitHub) -> bool:
    """Returns whether an upstream's pull requests may run a project.

    Their comments show the project's tests and errors, and a fork's build can read its source. So a public upstream
    gets only projects that are declared or known to be public. That a source needs no password proves nothing: a
    worker may have credentials of its own, or be inside a network.
    """
    source, declared = project.source, project.github.public
    if upstream.private:
        return True
    if declared is not None:
        return declared
    if source.kind == "pypi":
        return "@" not in source.location and _is_the_public_index(indexes)
    if source.kind == "git" and upstream.shares_a_host_with(source.location):
        name = repository_of(source.location)
        return name is not None and github.is_public(name, asking_as=upstream.full_name)
    return False
