"""`jaxwatch bisect`: searches for the change that broke a script, a source's tests, or one suite of a project."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxwatch_cli.arguments import as_usage_error, end_from, selection_from
from jaxwatch_cli.client import connect
from jaxwatch_cli.follow import INTERRUPTED, Followed, follow
from jaxwatch_cli.matrix_file import check_folders, file_context, load_config, project_name_for
from jaxwatch_cli.output.console import Hints, print_json, write
from jaxwatch_cli.output.fix import show_fix
from jaxwatch_cli.output.report import search_report_of, show_search
from jaxwatch_cli.scripts.prepare import Given, Prepared, prepare
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.config import Config, config_for_source
from jaxwatch_core.matrix.plan import Selection, check_names
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.model.base import Model, UsageError
from jaxwatch_core.model.mentions import missing_module
from jaxwatch_core.model.recipe import Source
from jaxwatch_core.model.script import SameOutput
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_core.scripts.requirements import names_in
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.views.request_to_spec import pins_in
from jaxwatch_core.views.requests import EndRequest, RunOptions, SearchRequest, SuiteOverrides
from jaxwatch_core.views.runs import RunView


@dataclass(frozen=True)
class Subject:
    """What to search, as the options give it: a source and how to test it, or a project of the matrix file."""

    source: str | None = None
    project: str | None = None
    file: Path | None = None
    index: str | None = None
    timeout: str | None = None
    parse_absl_flags: bool = False
    command: str | None = None
    same_output: bool = False
    tolerance: float | None = None
    requirements: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    upstreams: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # after --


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
    return project_name_for(subject.source) if subject.source else subject.project or ""


def _same_output(subject: Subject) -> SameOutput | None:
    if subject.tolerance is not None and not subject.same_output:
        raise UsageError("--tolerance goes with --same-output.")
    if subject.tolerance is not None and not 0 <= subject.tolerance < math.inf:
        raise UsageError("--tolerance takes a share of 0 or more, such as 1e-3.")
    return SameOutput(tolerance=subject.tolerance) if subject.same_output else None


def _packages_on_the_index(server: ServerConfig, names: Sequence[str]) -> set[str]:
    from jaxwatch_clients.package_index import PackageIndex  # slow to import

    index = PackageIndex(server.indexes, server.credentials)
    index.prefetch(names)
    return {name for name in names if index.releases(name)}


def _python_of(end: EndRequest) -> str | None:
    return end.python or (end.file.python if end.file else None)


def _prepare(subject: Subject, config: Config, name: str, ends: Sequence[EndRequest], selection: Selection) -> Prepared:
    """Decides how to run the subject's script, notebook or command, if it has one."""
    of_files = {package for end in ends if end.file for package in end.file.names}
    given = Given(
        command=subject.command,
        arguments=subject.arguments,
        same_output=_same_output(subject),
        pythons=[*selection.python, *filter(None, map(_python_of, ends))],
        packages={*of_files, *(package for end in ends for package in end.pins), *names_in(subject.requirements)},
        on_the_index=partial(_packages_on_the_index, config.server),
    )
    source = config.server.projects[name].source
    is_local = subject.source and source.kind == "folder"
    path = Path(subject.source or "").expanduser() if is_local else None
    if path and selection.ref and path.is_file():
        raise UsageError("A script runs as it is on disk. To run it at a --ref, give its repository and --run COMMAND.")
    return prepare(None if selection.ref else path, given)


def _with_prepared_source(config: Config, name: str, prepared: Prepared) -> Config:
    """Returns the configuration with the folder and the files that go with a script as the project's source."""
    if prepared.root is None:
        return config
    source = Source(kind="folder", location=str(prepared.root), files=prepared.files)
    projects = {name: replace(config.server.projects[name], source=source)}
    return replace(config, server=replace(config.server, projects=projects).with_credentials_in(prepared.requirements))


def _suite_overrides(subject: Subject, prepared: Prepared) -> SuiteOverrides | None:
    """Returns what the options change in the suite, or None if they change nothing."""
    with as_usage_error():
        overrides = SuiteOverrides(
            requirements=subject.requirements,
            declared=prepared.requirements,
            env=_assignments("--env", subject.env),
            extras=tuple(extra for listed in subject.extras for extra in listed.split(",")),
            pytest=prepared.pytest,
            workdir=prepared.workdir,
            run=prepared.run,
            script=prepared.script,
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
    return replace(config, server=_with_server_options(config.server, subject))


def _with_a_hint_on_imports(report: SearchReport) -> SearchReport:
    """Adds a hint to the note of a search without a culprit, if every run of its script lacked the same module."""
    missing = {missing_module(probe.error) for probe in report.probes}
    if report.culprits or not report.notes or len(missing) != 1 or not (module := missing.pop()):
        return report
    hint = f"Add the package that provides {module}, with --with NAME."
    return report.but(notes=(*report.notes[:-1], f"{report.notes[-1]}. {hint}"))


def exit_code_of(report: SearchReport) -> int:
    if report.verdict is SearchVerdict.FOUND:
        return 0
    could_not_start = report.worth_repeating and not report.executions
    return 3 if could_not_start else 1


@dataclass(frozen=True)
class Question:
    """A search, as the options of `bisect` and `fix` give it."""

    subject: Subject
    good: EndRequest | None
    bad: EndRequest | None
    fixed: EndRequest | None
    selection: Selection
    options: RunOptions
    slots: int | None

    @classmethod
    def of(cls, given: Mapping[str, Any], options: RunOptions) -> "Question":
        """Reads the parameters that the two commands share, by their names in `main.py`."""
        subject = Subject(
            source=given["source"],
            project=given["project"],
            file=given["file"],
            index=given["index"],
            timeout=given["timeout"],
            parse_absl_flags=given["parse_absl_flags"],
            command=given["command"],
            same_output=given["same_output"],
            tolerance=given["tolerance"],
            requirements=tuple(given["with_"] or ()),
            extras=tuple(given["extra"] or ()),
            env=tuple(given["env"] or ()),
            upstreams=tuple(given["upstream"] or ()),
            arguments=tuple(given["context"].meta["pytest"]),
        )
        suites, pythons = ([given[name]] if given[name] else None for name in ("suite", "python"))
        good, bad, fixed = (end_from(f"--{name}", given[name]) for name in ("good", "bad", "fixed"))
        selection = selection_from(suites=suites, ref=given["ref"], python=pythons)
        return cls(subject, good, bad, fixed, selection, options, given["slots"])


@dataclass(frozen=True)
class Searched:
    """The run of a search, once it has ended or been interrupted."""

    followed: Followed
    report: SearchReport | None
    hints: Hints


def bisect(question: Question, as_json: bool) -> int:
    """Runs the search, shows what it found, and returns the exit code."""
    searched = search(question, shows_culprits=not as_json)
    if searched.report and as_json:
        print_json(searched.report)
    elif searched.report:
        show_fix(searched.followed.runs[0], searched.hints)
    if searched.followed.interrupted or not searched.report:
        return INTERRUPTED
    return exit_code_of(searched.report)


def search(question: Question, shows_culprits: bool) -> Searched:
    """Runs a search to its end. With `shows_culprits`, it prints the report before it waits for the remedies."""
    subject, selection = question.subject, question.selection
    good, bad, fixed = question.good, question.bad, question.fixed
    if subject.command is not None and not subject.source and not subject.project:
        subject = replace(subject, source=".")
    if bool(subject.source) == bool(subject.project):
        raise UsageError("Give a SOURCE, or --project for one in the matrix file, but not both.")
    settings, name = load_settings(), _project_name(subject)
    prepared, config = Prepared(pytest=subject.arguments), None
    runs_a_script = subject.command is not None or _same_output(subject)
    if subject.source or runs_a_script or _suite_overrides(subject, prepared) or subject.index or subject.upstreams:
        settings = settings.model_copy(update={"server": None})  # a server runs only what its own file says
    if not settings.server:
        config = _embedded_config(subject, name)
        prepared = _prepare(subject, config, name, [end for end in (good, bad, fixed) if end], selection)
        config = _with_prepared_source(config, name, prepared)
        check_folders(config.server, [name])
    for note in prepared.notes:
        write(redact(note), stderr=True)
    if prepared.python:
        selection = selection.but(python=(prepared.python,))
    overrides = _suite_overrides(subject, prepared)
    with as_usage_error():
        request = SearchRequest(
            project=name,
            good=good,
            bad=bad or EndRequest(),
            fixed=fixed,
            overrides=overrides,
            **dict(selection.but(pins=pins_in(overrides))),
            **dict(settings.as_defaults_of(question.options)),
        )
    hints = Hints.of(settings, subject.file)

    def report_of(run: RunView) -> SearchReport:
        report = search_report_of(run)
        return _with_a_hint_on_imports(report) if prepared.script else report

    def show(runs: Sequence[RunView]) -> None:
        if shows_culprits and runs:
            show_search(report_of(runs[0]), hints)

    with connect(settings, subject.file, config, question.slots) as client:
        followed = follow(client, lambda: iter([client.post(RunView, "/searches", request)]), show)
        if not followed.has_shown_culprits:
            show(followed.runs)
    return Searched(followed, report_of(followed.runs[0]) if followed.runs else None, hints)
