"""`jaxwatch bisect`: searches for the change that broke a source's tests, or one suite of a project."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from jaxwatch_cli.arguments import as_usage_error
from jaxwatch_cli.client import connect
from jaxwatch_cli.follow import INTERRUPTED, follow
from jaxwatch_cli.matrix_file import check_folders, file_context, load_config
from jaxwatch_cli.output.console import Hints, print_json
from jaxwatch_cli.output.report import search_report_of, show_search
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.config import Config, config_for_source
from jaxwatch_core.matrix.plan import Selection, check_names
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.matrix.starter import project_name_from
from jaxwatch_core.model.base import Model, UsageError
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.views.request_to_spec import pins_in
from jaxwatch_core.views.requests import EndRequest, RunOptions, SearchRequest, SuiteOverrides
from jaxwatch_core.views.runs import RunView


@dataclass(frozen=True)
class Subject:
    """What to search, as the options give it: a source and how to test it, or a project of the matrix file."""

    source: str | None
    project: str | None
    file: Path | None
    index: str | None
    timeout: str | None
    parse_absl_flags: bool
    requirements: tuple[str, ...]
    extras: tuple[str, ...]
    env: tuple[str, ...]
    upstreams: tuple[str, ...]
    pytest: tuple[str, ...]


class _ServerOptions(Model):
    """The options that change what an operator owns, checked as matrix.yaml's keys are."""

    index: v.Url | None
    upstreams: v.ByPackage[v.Text]


def _assignments(option: str, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise UsageError(f"{option} takes NAME=VALUE, not '{value}'.")
    return dict(value.split("=", 1) for value in values)


def _project_name(subject: Subject) -> str:
    """Returns the name that --project gives, or else one made from the source's package, folder or repository."""
    if not subject.source:
        return subject.project or ""
    if subject.source.lower().startswith("pypi:"):
        requirement = subject.source[len("pypi:") :].strip()
        return project_name_from(re.split(r"[^\w.-]", requirement)[0])
    return project_name_from(Path(subject.source).resolve().name.removesuffix(".git"))


def _suite_overrides(subject: Subject) -> SuiteOverrides | None:
    """Returns what the options change in the suite, or None if they change nothing."""
    with as_usage_error():
        overrides = SuiteOverrides(
            requirements=subject.requirements,
            env=_assignments("--env", subject.env),
            extras=tuple(extra for listed in subject.extras for extra in listed.split(",")),
            pytest=subject.pytest,
            timeout=subject.timeout or None,
            parse_absl_flags=subject.parse_absl_flags,
        )
    return None if overrides == SuiteOverrides() else overrides


def _with_server_options(server: ServerConfig, subject: Subject) -> ServerConfig:
    """Returns the server's configuration with --index and --upstream applied, and the credentials in --with."""
    with as_usage_error():
        options = _ServerOptions(index=subject.index or None, upstreams=_assignments("--upstream", subject.upstreams))
    if options.index:
        server = server.with_index(options.index)
    here = file_context(Path())
    for package, repo in options.upstreams.items():
        location = here.locate(repo)
        if "://" not in repo and location.startswith("/") and not Path(location).is_dir():
            raise UsageError(f"--upstream {package}: there is no folder {location}.")
        server = server.with_upstream(package, repo, here)
    return server.with_credentials_in(subject.requirements)


def _embedded_config(subject: Subject, name: str) -> Config:
    """Returns the configuration for the service inside this command."""
    if subject.source:
        config = config_for_source(name, subject.source, file_context(Path()))
    else:
        config = load_config(subject.file)
        check_names("project", [name], config.projects)
    config = replace(config, server=_with_server_options(config.server, subject))
    check_folders(config.server, [name])
    return config


def _exit_code(report: SearchReport) -> int:
    if report.verdict is SearchVerdict.FOUND:
        return 0
    could_not_start = report.worth_repeating and not report.executions
    return 3 if could_not_start else 1


def bisect(
    subject: Subject,
    good: EndRequest | None,
    bad: EndRequest | None,
    fixed: EndRequest | None,
    selection: Selection,
    options: RunOptions,
    slots: int | None,
    as_json: bool,
) -> int:
    """Runs the search, shows what it found, and returns the exit code."""
    if bool(subject.source) == bool(subject.project):
        raise UsageError("Give a SOURCE, or --project for one in the matrix file, but not both.")
    settings, name, overrides = load_settings(), _project_name(subject), _suite_overrides(subject)
    if subject.source or overrides or subject.index or subject.upstreams:
        settings = settings.model_copy(update={"server": None})  # a server runs only what its own file says
    config = None if settings.server else _embedded_config(subject, name)
    with as_usage_error():
        request = SearchRequest(
            project=name,
            good=good,
            bad=bad or EndRequest(),
            fixed=fixed,
            overrides=overrides,
            **dict(selection.but(pins=pins_in(overrides))),
            **dict(options.but(depth=options.depth or settings.depth)),
        )
    with connect(settings, subject.file, config, slots) as client:
        followed = follow(client, lambda: iter([client.post(RunView, "/searches", request)]))
        report = search_report_of(followed.runs[0]) if followed.runs else None
        if report and as_json:
            print_json(report)
        elif report:
            show_search(report, Hints.of(settings, subject.file))
    if followed.interrupted or not report:
        return INTERRUPTED
    return _exit_code(report)
