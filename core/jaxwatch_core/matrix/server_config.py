"""What the operator of a service owns: indexes, credentials, launchers, upstreams, and where each project is.

It holds passwords and webhook URLs, so it is never stored or shown.
"""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.errors import ConfigError, ConfigFile
from jaxwatch_core.matrix.model import Admission, LauncherOptions, MatrixFile, Project, ProjectOnGitHub, UpstreamOptions
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.model.recipe import Indexes, Source
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream, repository_of
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_core.scheduling.launch_rules import Launcher

_REMOTE = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def _with_lower_scheme(text: str) -> str:
    return re.sub(r"^[A-Za-z+]+://", lambda scheme: scheme[0].lower(), text)


def _credentials_in(texts: Iterable[str]) -> Credentials:
    return Credentials.found_in(map(_with_lower_scheme, texts))


@dataclass(frozen=True)
class FileContext:
    """What the meaning of a file depends on, besides its text."""

    folder: PurePath
    user_home: PurePath
    default_index: str

    def locate(self, text: str) -> str:
        """Returns a URL without its credentials, or a path made absolute."""
        if _REMOTE.match(text):
            return without_credentials(_with_lower_scheme(text))
        path = self.user_home / text[2:] if text.startswith("~/") else self.folder / text
        return posixpath.normpath(path)


@dataclass(frozen=True)
class ProjectEntry:
    """What the operator says of one project: where its source is, when it runs, and who hears of the results."""

    name: str
    source: Source
    schedule: str | None
    advise: bool
    github: ProjectOnGitHub
    notify: str | None
    has_own_file: bool = False  # its suites come from its repository
    is_admitted: bool = False  # matrix.yaml has only a pattern for it


@dataclass(frozen=True)
class ServerConfig:
    """The operator's part of matrix.yaml. Its URLs have no credentials: those are kept apart, in `credentials`."""

    indexes: Indexes
    credentials: Credentials = field(default_factory=Credentials)
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    command: CommandSettings = field(default_factory=CommandSettings)
    launchers: tuple[Launcher, ...] = ()
    projects: dict[str, ProjectEntry] = field(default_factory=dict)
    file: ConfigFile = field(default_factory=ConfigFile)
    admissions: dict[str, Admission] = field(default_factory=dict)  # by the pattern for their repositories
    shared_credentials: Credentials = field(default_factory=Credentials)  # of the indexes and the upstreams

    def admission_of(self, repository: str) -> Admission | None:
        """Returns the terms of the first pattern that matches a repository."""
        matching = (terms for name, terms in self.admissions.items() if fnmatchcase(repository.lower(), name.lower()))
        return next(matching, None)

    def credentials_for(self, project: str) -> Credentials:
        """Returns the credentials that a project's jobs may use.

        A repository's own file can name any URL, so it gets none that the operator gave to another project.
        """
        entry = self.projects.get(project)
        if entry and not entry.has_own_file:
            return self.credentials
        own = self.credentials.needed_by(entry.source.location).by_url if entry else {}
        return Credentials(by_url=self.shared_credentials.by_url | own)

    def with_credentials_in(self, texts: Iterable[str]) -> "ServerConfig":
        """Returns a copy that also knows the credentials of the URLs in these texts."""
        return replace(self, credentials=Credentials(by_url=self.credentials.by_url | _credentials_in(texts).by_url))

    def with_index(self, url: str) -> "ServerConfig":
        """Returns a copy that uses this package index, and has forgotten the credentials of the earlier one."""
        kept = {known: secret for known, secret in self.credentials.by_url.items() if known != self.indexes.url}
        indexes = self.indexes.but(url=without_credentials(url))
        return replace(self, indexes=indexes, credentials=Credentials(by_url=kept)).with_credentials_in([url])

    def with_upstream(self, package: str, repo: str, context: FileContext) -> "ServerConfig":
        """Returns a copy that finds a package's history in this repository, and keeps the upstream's other settings."""
        location = context.locate(repo)
        known = self.upstreams.get(package) or BUILT_IN.get(package)
        upstream = known.but(repo=location) if known else Upstream(repo=location)
        return replace(self, upstreams=self.upstreams | {package: upstream}).with_credentials_in([repo])


def build_server_config(matrix: MatrixFile, file: ConfigFile, context: FileContext) -> ServerConfig:
    """Takes the operator's part from a matrix file. Raises ConfigError for keys that do not fit together."""
    index = matrix.index or context.default_index
    shared_urls = [index, matrix.nightly_index or "", *matrix.find_links]
    shared_urls += [upstream.repo or "" for upstream in matrix.upstreams.values()]
    return ServerConfig(
        indexes=Indexes(
            url=without_credentials(index),
            nightly=matrix.nightly_index and without_credentials(matrix.nightly_index),
            find_links=tuple(map(context.locate, matrix.find_links)),
        ),
        credentials=_credentials_in([*shared_urls, *_urls_of_projects(matrix)]),
        shared_credentials=_credentials_in(shared_urls),
        admissions=matrix.admit,
        upstreams={name: _upstream(name, options, context) for name, options in matrix.upstreams.items()},
        command=CommandSettings(
            word=matrix.github.command, tag_groups=matrix.github.tag_groups, defaults=matrix.github.defaults
        ),
        launchers=tuple(_launcher(name, options, context) for name, options in matrix.launchers.items()),
        projects={
            name: project_entry(name, project, _source(name, project, context))
            for name, project in matrix.projects.items()
        },
        file=file,
    )


def _urls_of_projects(matrix: MatrixFile) -> list[str]:
    texts = []
    for project in matrix.projects.values():
        texts += [project.source, *project.requirements]
        texts += [line for suite in project.suites.values() for line in suite.requirements]
    return texts


def _upstream(name: str, options: UpstreamOptions, context: FileContext) -> Upstream:
    given: dict[str, Any] = options.model_dump(exclude_unset=True)
    if options.repo:
        given["repo"] = context.locate(options.repo)
    given["patches"] = tuple(patch if _COMMIT.fullmatch(patch) else context.locate(patch) for patch in options.patches)
    if name in BUILT_IN:
        return BUILT_IN[name].but(**given)
    if not options.repo:
        raise ConfigError(("upstreams", name), "This upstream is not built in. Add its `repo`.")
    return Upstream(**given)


def _launcher(name: str, options: LauncherOptions, context: FileContext) -> Launcher:
    accelerators = tuple(map(parse_accelerator, options.accelerators))
    pod = options.pod and context.locate(options.pod)
    return Launcher(name=name, **dict(options) | {"accelerators": accelerators, "pod": pod})


def _source(name: str, project: Project, context: FileContext) -> Source:
    text = project.source.strip()
    if text.lower().startswith("pypi:"):
        if project.ref:
            raise ConfigError(("projects", name, "ref"), "An sdist has no refs. Give its version in `source`.")
        try:
            return Source(kind="pypi", location=str(Requirement(text[len("pypi:") :])))
        except InvalidRequirement:
            raise ConfigError(("projects", name, "source"), "Write pypi:NAME or pypi:NAME==VERSION.") from None
    kind = "git" if _REMOTE.match(text) else "folder"
    return Source(kind=kind, location=context.locate(text).removeprefix("git+"), ref=project.ref)


def project_entry(name: str, project: Project, source: Source) -> ProjectEntry:
    """Takes the operator's part from a project's section."""
    github = project.github
    for key, is_set in (("issues", github.issues), ("fix_pull_requests", github.fix_pull_requests)):
        if is_set and not (github.repository or repository_of(project.source)):
            raise ConfigError(
                ("projects", name, "github", key), "`source` names no repository. Add `repository: OWNER/NAME`."
            )
    if github.fix_pull_requests and source.kind != "git":
        raise ConfigError(
            ("projects", name, "github", "fix_pull_requests"),
            "A pull request needs a tested commit of the repository. Give its git URL as `source`.",
        )
    return ProjectEntry(
        name=name,
        source=source,
        schedule=project.schedule,
        advise=project.advise,
        github=project.github,
        notify=project.notify,
        has_own_file=project.config is not None,
    )
