"""What a project owns: its suites, their axes, and its known failures.

A run stores this configuration, so the URLs in its requirements have no credentials.
"""

import re
from collections.abc import Collection

from pydantic import Field

from jaxwatch_core.matrix.axes import SuiteMatrix, suite_matrix
from jaxwatch_core.matrix.errors import ConfigError, ConfigFile
from jaxwatch_core.matrix.model import Admission, Grants, KnownFailure, Project, Suite
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Install
from jaxwatch_core.redaction.credentials import without_credentials


class SuiteConfig(Model):
    """A suite, with the project's values filled in where it sets none. `model.Suite` describes each key."""

    extras: dict[str, tuple[str, ...]]  # for each kind of accelerator
    groups: tuple[str, ...]
    requirements: tuple[str, ...]
    install: Install
    setup: tuple[str, ...]
    image: str | None
    cuda: int | None
    secrets: tuple[str, ...]  # the names of variables, never their values
    persist: tuple[str, ...]
    parse_absl_flags: bool
    runs_on: tuple[str, ...]
    workdir: str
    shards: int
    timeout: float
    matrix: SuiteMatrix
    pytest: str
    run: str | None
    junit: tuple[str, ...]
    report: str
    tags: tuple[str, ...]
    triggers: tuple[str, ...] | None
    works_out_requirements: bool = False
    branches: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()


class RepositoryFile(Model):
    """The file in a project's repository that defines its suites, and the operator's terms for it."""

    path: str
    grants: Grants
    runs_on: tuple[str, ...]  # for every suite


class ProjectConfig(Model):
    """One project's part of matrix.yaml."""

    name: str
    suites: dict[str, SuiteConfig]
    known_failures: tuple[KnownFailure, ...] = ()
    # With this, the suites are those of one revision. There are none until a revision has been read.
    repository_file: RepositoryFile | None = None
    # For the line numbers in errors. It is left out when stored, since it holds the whole file, with its passwords.
    file: ConfigFile = Field(default_factory=ConfigFile, exclude=True, repr=False)

    @property
    def tags(self) -> dict[str, tuple[str, ...]]:
        """The tags of each suite."""
        return {name: suite.tags for name, suite in self.suites.items()}

    @property
    def fixed_tags(self) -> dict[str, tuple[str, ...]] | None:
        """The tags of each suite, or None if another revision may have other suites."""
        return None if self.repository_file else self.tags

    def with_only(self, suites: Collection[str]) -> "ProjectConfig":
        """Returns a copy that has none but these suites."""
        return self.but(suites={name: suite for name, suite in self.suites.items() if name in suites})


def build_project_config(name: str, project: Project, file: ConfigFile, location: Location) -> ProjectConfig:
    """Takes the project's own part from its section, which is at `location` in the file.

    Raises ConfigError for keys that do not fit together.
    """
    if project.config:
        return ProjectConfig(name=name, suites={}, repository_file=repository_file_of(project, location))
    if "grants" in project.model_fields_set:
        raise ConfigError((*location, "grants"), "Grants are for a repository's own file. Add `config: matrix.yaml`.")
    suites = {suite_name: _suite(project, suite_name, location) for suite_name in project.suites}
    return ProjectConfig(name=name, suites=suites, known_failures=project.known_failures, file=file)


def repository_file_of(project: Project, location: Location = ()) -> RepositoryFile:
    """Returns the file that a project's `config` names. Raises ConfigError for a key that would have no effect."""
    assert project.config
    for key in sorted(project.model_fields_set - {*Admission.model_fields, "source", "ref"}):
        allowing = " To let it use this, list it under `grants`." if key in ("secrets", "image", "matrix") else ""
        raise ConfigError((*location, key), f"With `config`, this key is the repository's to set.{allowing}")
    if project.source.lower().startswith("pypi:"):
        raise ConfigError((*location, "config"), "Only a repository or a folder can have its own matrix.")
    return RepositoryFile(path=project.config, grants=project.grants, runs_on=project.runs_on)


def _suite(project: Project, name: str, project_location: Location) -> SuiteConfig:
    written, location = project.suites[name], (*project_location, "suites", name)
    inherited = (project.model_fields_set & Suite.model_fields.keys()) - written.model_fields_set
    suite = written.but(**{key: getattr(project, key) for key in inherited})
    if suite.shards > 1 and (suite.junit or suite.report == "exit-code"):
        raise ConfigError((*location, "shards"), "Only pytest's tests can be split. Set `shards: 1` for this suite.")
    converted = {
        "works_out_requirements": _leaves_requirements_open(suite, written.model_fields_set | inherited),
        "requirements": tuple(map(without_credentials, suite.requirements)),
        "install": Install(**dict(suite.install)),
        "matrix": suite_matrix(project.matrix, written.matrix, (*project_location, "matrix"), (*location, "matrix")),
    }
    return SuiteConfig(**dict(suite) | converted)


def _leaves_requirements_open(suite: Suite, written_keys: Collection[str]) -> bool:
    """Whether a suite has tests, and does not say what they need: by a key, an image, or an install of its own."""
    commands = (*suite.setup, suite.run or "")
    installs = any(re.search(r"\b(pip3?|poetry|pdm|conda) +install\b|\buv +sync\b", command) for command in commands)
    sets_a_key = any(key in written_keys for key in ("extras", "groups", "requirements", "image"))
    return not (sets_a_key or installs or suite.report == "exit-code")
