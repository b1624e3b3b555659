"""Projects whose suites come from a matrix.yaml in their own repository.

It is the file that `jaxwatch run` reads on a laptop. A server takes from it only the project at the repository's root,
and of that only what `project_config` holds. The indexes, the schedule and the rest stay the operator's.
"""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from jaxwatch_core.matrix.config import Config, reading_matrix
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.grants import check_grants
from jaxwatch_core.matrix.model import MatrixFile
from jaxwatch_core.matrix.project_config import ProjectConfig, RepositoryFile, build_project_config, repository_file_of
from jaxwatch_core.matrix.server_config import project_entry
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.recipe import Source
from jaxwatch_core.model.upstreams import repository_of
from jaxwatch_core.protocol.results import BYTES_AS_TEXT


@lru_cache(1000)
def project_in_file(name: str, location: str, terms: RepositoryFile, text: str | None) -> ProjectConfig:
    """Reads a project from its repository's file, as a `SourceResult` has it. Raises a UsageError with the line."""
    if text is None:
        raise UsageError(f"This revision has no {terms.path}, from which the server takes the suites.")
    with reading_matrix(terms.path, text.encode(BYTES_AS_TEXT)) as (matrix, file):
        written_name = _name_in(matrix, name, location, terms.path)
        project, place = matrix.projects[written_name], ("projects", written_name)
        if project.config:
            raise ConfigError((*place, "config"), "Only the server's own matrix.yaml can name another file.")
        check_grants(project, terms.grants, place)
        config = build_project_config(name, project, file, place)
    suites = {
        suite_name: suite.but(runs_on=tuple(dict.fromkeys((*terms.runs_on, *suite.runs_on))))
        for suite_name, suite in config.suites.items()
    }
    return config.but(suites=suites, repository_file=terms)


def _name_in(matrix: MatrixFile, name: str, location: str, path: str) -> str:
    """Returns the name that a file gives to the project which is its own repository."""

    def is_this_repository(source: str) -> bool:
        if hosted := repository_of(source):
            return hosted.lower() == (repository_of(location) or "").lower()
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), source)) == "."

    own = [written for written, project in matrix.projects.items() if is_this_repository(project.source.strip())]
    if name in own or len(own) == 1:
        return name if name in own else own[0]
    if own:
        raise ConfigError(("projects",), f"Several projects are this repository. Call the one for the server '{name}'.")
    root = posixpath.relpath("/", f"/{posixpath.dirname(path)}")
    raise ConfigError(("projects",), f"No project is this repository. The server tests the one with `source: {root}`.")


@dataclass(frozen=True)
class KnownRepository:
    """What a server has learnt of a project that has its own file."""

    project: str
    text: str | None  # of the last valid file on the project's own ref
    repository: str | None  # OWNER/NAME, if it was admitted by a pattern
    clone_url: str | None


def name_when_admitted(repository: str) -> str:
    """Returns the name of a repository's project. An owner's name has no dot, so no two are the same."""
    return repository.lower().replace("/", ".")[:100]


def with_repositories(config: Config, repositories: Iterable[KnownRepository]) -> Config:
    """Returns the operator's configuration with the admitted projects, and with the last known suites of each."""
    entries, projects = dict(config.server.projects), dict(config.projects)
    listed = {
        (entry.github.repository or repository_of(entry.source.location) or "").lower() for entry in entries.values()
    }
    for known in repositories:
        name = known.project
        repository = known.repository or ""
        admission = config.server.admission_of(repository)
        if admission and known.clone_url and name not in entries and repository.lower() not in listed:
            project = admission.project_for(repository, known.clone_url)
            entry = project_entry(name, project, Source(kind="git", location=known.clone_url))
            entries[name] = replace(entry, is_admitted=True)
            projects[name] = ProjectConfig(name=name, suites={}, repository_file=repository_file_of(project))
        if name in projects and (terms := projects[name].repository_file):
            with suppress(UsageError):  # as when a grant has been taken back
                projects[name] = project_in_file(name, entries[name].source.location, terms, known.text)
    return Config(replace(config.server, projects=entries), projects)
