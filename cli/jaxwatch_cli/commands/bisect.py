import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxwatch_cli.arguments import as_usage_error
from jaxwatch_cli.client import connect
from jaxwatch_cli.follow import INTERRUPTED, follow
from jaxwatch_cli.matrix_file import check_folders, load_config, surroundings_of
from jaxwatch_cli.output.console import Hints, print_json
from jaxwatch_cli.output.report import findings_of, show_search
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.matrix.config import Config, build_config
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.matrix.yaml_reader import Document
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.views.requests import EndRequest, RunOptions, SearchRequest
from jaxwatch_core.views.runs import RunView


@dataclass(frozen=True)
class Subject:
    """What to search: a source and how to test it, or a project of the matrix file."""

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

    @property
    def changes_the_suite(self) -> bool:
        options = (self.index, self.timeout, self.requirements, self.extras, self.env, self.upstreams, self.pytest)
        return self.parse_absl_flags or any(options)


def _assignments(option: str, values: tuple[str, ...]) -> dict[str, str]:
    if wrong := next((value for value in values if "=" not in value), None):
        raise UsageError(f"{option} takes NAME=VALUE, not '{wrong}'.")
    return dict(value.split("=", 1) for value in values)


def _name_for(source: str) -> str:
    if source.lower().startswith("pypi:"):
        last = re.split(r"[^\w.-]", source[len("pypi:") :].strip())[0]
    else:
        last = Path(source).resolve().name.removesuffix(".git")
    return re.sub(r"[^\w.+ -]", "-", last).lstrip(".+ -")[:100] or "project"


def _with_options(subject: Subject, name: str, document: Any, suites: tuple[str, ...]) -> Any:
    """The matrix file, with the options laid over one project's suites."""
    project = document["projects"][name]
    project = {"source": project} if isinstance(project, str) else dict(project)
    changed = {}
    for suite_name, written in (project.get("suites") or {"tests": None}).items():
        suite = {key: project[key] for key in ("requirements", "extras") if project.get(key)} | (written or {})
        matrix = suite.get("matrix") or {}
        suite["matrix"] = matrix | {"env": (matrix.get("env") or {}) | _assignments("--env", subject.env)}
        own = suite.get("requirements") or []
        suite["requirements"] = [*([own] if isinstance(own, str) else own), *subject.requirements]
        extras = [extra for listed in subject.extras for extra in listed.split(",")]
        given = {"extras": extras, "timeout": subject.timeout, "pytest": list(subject.pytest)}
        if subject.parse_absl_flags:
            given["parse_absl_flags"] = "true"
        changed[suite_name] = (
            suite | {key: value for key, value in given.items() if value}
            if not suites or suite_name in suites
            else written
        )
    return document | {
        "index": subject.index or document.get("index"),
        "projects": {name: project | {"suites": changed}},
    }


def _configure(subject: Subject, suites: tuple[str, ...]) -> tuple[str, Config]:
    if subject.source:
        name, folder = _name_for(subject.source), Path()
        document: Any = {"projects": {name: subject.source}}
    else:
        config, name = load_config(subject.file), subject.project or ""
        config.project(name)
        document, folder = config.document.value, Path(config.file).parent
    document = _with_options(subject, name, document, suites)
    here, upstreams = surroundings_of(Path()), dict(document.get("upstreams") or {})
    for package, repo in _assignments("--upstream", subject.upstreams).items():
        if "://" not in repo and here.locate(repo).startswith("/") and not Path(here.locate(repo)).is_dir():
            raise UsageError(f"--upstream {package}: there is no folder {here.locate(repo)}.")
        declared = upstreams.get(package)
        upstreams[package] = (declared if isinstance(declared, dict) else {}) | {
            "repo": repo if "://" in repo else here.locate(repo)
        }
    try:
        with as_usage_error():
            config = build_config("", Document(document | {"upstreams": upstreams}), surroundings_of(folder))
    except ConfigError as mistake:
        raise UsageError(str(mistake)) from None
    check_folders(config, [name])
    return name, config


def _held(requirements: tuple[str, ...]) -> tuple[dict[str, tuple[str]], tuple[str, ...]]:
    """`--with jax==V` is a pin, and so sets the date. Other bounds hold against any release that the search tries."""
    pins, constraints = {}, []
    for line in requirements:
        try:
            requirement = Requirement(without_credentials(line))
        except InvalidRequirement:
            continue  # a file or a path
        exact = [
            bound.version for bound in requirement.specifier if bound.operator == "==" and "*" not in bound.version
        ]
        if canonicalize_name(requirement.name) == "jax" and exact:
            pins["jax"] = (exact[0],)
        elif requirement.specifier:
            requirement.extras = set()
            constraints.append(str(requirement))
    return pins, tuple(constraints)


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
    if bool(subject.source) == bool(subject.project):
        raise UsageError("Give a SOURCE, or --project for one in the matrix file, but not both.")
    settings = load_settings()
    if subject.source or subject.changes_the_suite:
        settings = settings.model_copy(update={"server": None})  # a server runs only what its own file says
    name, config = (subject.project or "", None) if settings.server else _configure(subject, selection.suites)
    pins, constraints = _held(subject.requirements)
    with as_usage_error():
        request = SearchRequest(
            project=name,
            good=good,
            bad=bad or EndRequest(),
            fixed=fixed,
            **dict(selection.but(pins=pins)),
            **dict(options.but(depth=options.depth or settings.depth)),
        )
    with connect(settings, subject.file, config, slots, constraints) as client:
        followed = follow(client, lambda: iter([client.post(RunView, "/searches", request)]))
        findings = findings_of(followed.runs[0]) if followed.runs else None
        if findings and as_json:
            print_json(findings)
        elif findings:
            show_search(findings, Hints.of(settings, subject.file))
    if followed.interrupted or not findings:
        return INTERRUPTED
    return (
        0
        if findings.verdict is SearchVerdict.FOUND
        else 3
        if findings.worth_repeating and not findings.executions
        else 1
    )
