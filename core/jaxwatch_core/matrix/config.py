"""A checked matrix.yaml, with its paths made absolute and its credentials set apart."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import ValidationError

from jaxwatch_core.matrix.axes import SuiteMatrix, suite_matrix
from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.errors import ConfigError, from_validation, report
from jaxwatch_core.matrix.model import LauncherOptions, MatrixFile, Project, Suite, UpstreamOptions
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.matrix.yaml_reader import Document, LineError, read_document
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.recipe import Indexes, Source
from jaxwatch_core.model.text import suggest
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream, repository_of
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_core.scheduling.launch_rules import Launcher

_REMOTE = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def _with_lower_scheme(text: str) -> str:
    return re.sub(r"^[A-Za-z+]+://", lambda scheme: scheme[0].lower(), text)


@dataclass(frozen=True)
class FileContext:
    """What the meaning of a file depends on, besides its text."""

    folder: PurePath
    user_home: PurePath
    default_index: str

    def locate(self, text: str) -> str:
        if _REMOTE.match(text):
            return without_credentials(_with_lower_scheme(text))
        path = self.user_home / text[2:] if text.startswith("~/") else self.folder / text
        return posixpath.normpath(path)


@dataclass(frozen=True)
class SuiteConfig:
    options: Suite  # with the project's values filled in
    matrix: SuiteMatrix


@dataclass(frozen=True)
class ProjectConfig:
    options: Project
    source: Source
    suites: dict[str, SuiteConfig]

    @property
    def tags(self) -> dict[str, tuple[str, ...]]:
        return {name: suite.options.tags for name, suite in self.suites.items()}


@dataclass(frozen=True)
class Config:
    file: str
    document: Document
    indexes: Indexes
    upstreams: dict[str, Upstream]
    command: CommandSettings
    launchers: tuple[Launcher, ...]
    projects: dict[str, ProjectConfig]
    credentials: Credentials

    def project(self, name: str) -> ProjectConfig:
        if name not in self.projects:
            raise UsageError(f"There is no project '{name}'. {suggest(name, self.projects)}")
        return self.projects[name]

    def explain(self, mistake: ConfigError) -> UsageError:
        return report(self.file, self.document, [mistake])


def parse_config(file: str, content: bytes, surroundings: FileContext) -> Config:
    try:
        document = read_document(content)
    except LineError as error:
        raise UsageError(f"{file}:{error.line}: {error}") from None
    try:
        return build_config(file, document, surroundings)
    except ValidationError as error:
        raise report(file, document, from_validation(error.errors())) from None
    except ConfigError as mistake:
        raise report(file, document, [mistake]) from None


def build_config(file: str, document: Document, surroundings: FileContext) -> Config:
    parsed = MatrixFile.model_validate(document.value)
    index = parsed.index or surroundings.default_index
    urls = [index, parsed.nightly_index or "", *parsed.find_links]
    urls += [upstream.repo or "" for upstream in parsed.upstreams.values()]
    for project in parsed.projects.values():
        urls += [project.source, *project.requirements]
        urls += [line for suite in project.suites.values() for line in suite.requirements]
    return Config(
        file=file,
        document=document,
        indexes=Indexes(
            url=without_credentials(index),
            nightly=parsed.nightly_index and without_credentials(parsed.nightly_index),
            find_links=tuple(map(surroundings.locate, parsed.find_links)),
        ),
        upstreams={name: _upstream(name, options, surroundings) for name, options in parsed.upstreams.items()},
        command=CommandSettings(
            word=parsed.github.command, tag_groups=parsed.github.tag_groups, defaults=parsed.github.defaults
        ),
        launchers=tuple(_launcher(name, options, surroundings) for name, options in parsed.launchers.items()),
        projects={name: _project(name, project, surroundings) for name, project in parsed.projects.items()},
        credentials=Credentials.found_in(map(_with_lower_scheme, urls)),
    )


def _upstream(name: str, options: UpstreamOptions, surroundings: FileContext) -> Upstream:
    given: dict[str, Any] = options.model_dump(exclude_unset=True)
    if options.repo:
        given["repo"] = surroundings.locate(options.repo)
    given["patches"] = tuple(
        patch if _COMMIT.fullmatch(patch) else surroundings.locate(patch) for patch in options.patches
    )
    if name in BUILT_IN:
        return BUILT_IN[name].but(**given)
    if not options.repo:
        raise ConfigError(("upstreams", name), "This upstream is not built in. Add its `repo`.")
    return Upstream(**given)


def _launcher(name: str, options: LauncherOptions, surroundings: FileContext) -> Launcher:
    accelerators, pod = (
        tuple(map(parse_accelerator, options.accelerators)),
        options.pod and surroundings.locate(options.pod),
    )
    return Launcher(name=name, **dict(options) | {"accelerators": accelerators, "pod": pod})


def _source(name: str, project: Project, surroundings: FileContext) -> Source:
    text = project.source.strip()
    if text.lower().startswith("pypi:"):
        if project.ref:
            raise ConfigError(("projects", name, "ref"), "An sdist has no refs. Give its version in `source`.")
        try:
            return Source(kind="pypi", location=str(Requirement(text[len("pypi:") :])))
        except InvalidRequirement:
            raise ConfigError(("projects", name, "source"), "Write pypi:NAME or pypi:NAME==VERSION.") from None
    kind = "git" if _REMOTE.match(text) else "folder"
    return Source(kind=kind, location=surroundings.locate(text).removeprefix("git+"), ref=project.ref)


def _project(name: str, project: Project, surroundings: FileContext) -> ProjectConfig:
    if project.github.issues and not (project.github.repository or repository_of(project.source)):
        raise ConfigError(
            ("projects", name, "github", "issues"), "`source` names no repository. Add `repository: OWNER/NAME`."
        )
    suites = {}
    for suite_name, suite in project.suites.items():
        at = ("projects", name, "suites", suite_name)
        inherited = (project.model_fields_set & Suite.model_fields.keys()) - suite.model_fields_set
        options = suite.but(**{key: getattr(project, key) for key in inherited})
        if options.shards > 1 and (options.junit or options.report == "exit-code"):
            raise ConfigError((*at, "shards"), "Only pytest's tests can be split. Set `shards: 1` for this suite.")
        matrix = suite_matrix(project.matrix, suite.matrix, ("projects", name, "matrix"), (*at, "matrix"))
        suites[suite_name] = SuiteConfig(options, matrix)
    return ProjectConfig(project, _source(name, project, surroundings), suites)
