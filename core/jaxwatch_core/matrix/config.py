"""Reads matrix.yaml into its two parts: the operator's configuration, and each project's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError

from jaxwatch_core.matrix.errors import ConfigError, ConfigFile, from_validation
from jaxwatch_core.matrix.model import MatrixFile, Project
from jaxwatch_core.matrix.project_config import ProjectConfig, build_project_config
from jaxwatch_core.matrix.server_config import FileContext, ServerConfig, build_server_config
from jaxwatch_core.matrix.yaml_reader import LineError, read_document
from jaxwatch_core.model.base import UsageError


@dataclass(frozen=True)
class Config:
    """The two parts of one matrix.yaml, which are loaded and replaced together. Both list the same projects."""

    server: ServerConfig
    projects: dict[str, ProjectConfig]

    @cached_property
    def has_repositories(self) -> bool:
        """Whether some projects, or their suites, are not in this file."""
        return bool(self.server.admissions) or any(project.repository_file for project in self.projects.values())


def parse_config(file_name: str, content: bytes, context: FileContext) -> Config:
    """Checks the content of a matrix.yaml. Raises a UsageError that gives the line of each mistake."""
    with reading_matrix(file_name, content) as (matrix, file):
        return _split(matrix, file, context)


@contextmanager
def reading_matrix(file_name: str, content: bytes) -> Iterator[tuple[MatrixFile, ConfigFile]]:
    """Gives a file's keys. A mistake in them, or a ConfigError from the block, becomes a UsageError with its line."""
    try:
        file = ConfigFile(file_name, read_document(content))
    except LineError as error:
        raise UsageError(f"{file_name}:{error.line}: {error}") from None
    try:
        matrix = MatrixFile.model_validate(file.document.value)
        if not (matrix.projects or matrix.admit):
            raise ConfigError(
                ("projects",), "This key is required. Add it, as in `projects: {my-project: {source: .}}`."
            )
        yield matrix, file
    except ValidationError as error:
        raise file.explain(*from_validation(error.errors())) from None
    except ConfigError as error:
        raise file.explain(error) from None


def _split(matrix: MatrixFile, file: ConfigFile, context: FileContext) -> Config:
    server = build_server_config(matrix, file, context)
    projects = {
        name: build_project_config(name, project, file, ("projects", name)) for name, project in matrix.projects.items()
    }
    return Config(server, projects)


def config_for_source(name: str, source: str, context: FileContext) -> Config:
    """Returns the configuration of one project that has no file: a source, with the default for everything else."""
    try:
        return _split(MatrixFile(projects={name: Project(source=source)}), ConfigFile(), context)
    except ValidationError as error:
        raise ConfigFile().explain(*from_validation(error.errors())) from None
    except ConfigError as error:
        raise ConfigFile().explain(error) from None
