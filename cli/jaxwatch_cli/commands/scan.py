"""`jaxwatch scan`: says which upstream names a source uses that a release lacks, without running the source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxwatch_cli.arguments import as_usage_error
from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.follow import INTERRUPTED, follow
from jaxwatch_cli.gc_tuning import share_one_heap
from jaxwatch_cli.matrix_file import DEFAULT_FILE, check_folders, file_context, load_config, project_name_for
from jaxwatch_cli.output.console import Hints, print_json, say
from jaxwatch_cli.output.scan import show_scans
from jaxwatch_cli.scripts.code import SUFFIXES, read_script
from jaxwatch_cli.scripts.files import Uses
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.matrix.config import Config, config_for_source
from jaxwatch_core.matrix.plan import check_names
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import LATEST, parse_pin
from jaxwatch_core.model.recipe import Source, SourceFiles
from jaxwatch_core.reports.scan_report import annotations, scan_document, scan_of
from jaxwatch_core.views.runs import ProjectView, RunView
from jaxwatch_core.views.scans import ScanRequest


@dataclass(frozen=True)
class ScanOptions:
    """The command's arguments, as they were given."""

    source: str | None
    file: Path | None
    projects: Sequence[str]
    against: Sequence[str]
    python: str | None
    ref: str | None
    dependencies: bool
    as_json: bool
    annotate: bool
    slots: int | None


def _choices(against: Sequence[str]) -> dict[str, str]:
    """Reads the values of `--against`. A bare name stands for its latest release."""
    choices: dict[str, str] = {}
    for value in against:
        package, choice = parse_pin(value if any(sign in value for sign in "=<>~") else f"{value}=={LATEST}")
        if choices.setdefault(package, choice) != choice:
            raise UsageError(f"--against has two versions of {package}. Keep one.")
    return choices


def _start(client: Client, projects: Sequence[str], request: ScanRequest) -> Iterator[RunView]:
    known = [project.name for project in client.get(list[ProjectView], "/projects")]
    check_names("project", projects, known)
    if not known:
        raise UsageError("There are no projects to scan.")
    for name in dict.fromkeys(projects or known):
        yield client.post(RunView, "/scans", request.but(project=name))


def _folder_here(config: Config | None, project: str) -> str | None:
    """Returns the path from the current folder to a project's, if the project is inside it."""
    source = config.server.projects[project].source if config else None
    if source and source.kind == "folder" and Path(source.location).is_relative_to(Path.cwd()):
        return Path(source.location).relative_to(Path.cwd()).as_posix()
    return None


def _config_for(source: str) -> Config:
    """Returns the configuration of one source. A script or a notebook comes with the modules that it imports."""
    name, path = project_name_for(source), Path(source).expanduser()
    config = config_for_source(name, source, file_context(Path()))
    if path.suffix not in SUFFIXES or path.is_dir() or config.server.projects[name].source.kind != "folder":
        return config
    script = read_script(path, may_be_for_a_newer_python=True)
    folder, imported = script.path.parent, Uses(project=None)
    imported.follow(script)
    beside = sorted(module.name for module in {script.path, *imported.local_paths} if module.parent == folder)
    files = Source(kind="folder", location=str(folder), files=SourceFiles(kept=tuple(beside)))
    projects = {name: replace(config.server.projects[name], source=files)}
    return replace(config, server=replace(config.server, projects=projects))


def _source_and_file(options: ScanOptions, has_server: bool) -> tuple[str | None, Path | None]:
    """Returns the source to scan, or else None and the matrix file, which may be given in SOURCE's place."""
    source, file = options.source, options.file
    if source and source.endswith((".yaml", ".yml")):
        return None, Path(source)
    if source and options.projects:
        raise UsageError("Give a SOURCE, or --project for one in the matrix file, but not both.")
    has_matrix = has_server or file or options.projects or DEFAULT_FILE.exists()
    return source or (None if has_matrix else "."), file


def scan(options: ScanOptions) -> int:
    """Scans, shows the findings, and returns the exit code: 1 for a removed name, or 3 for an incomplete scan."""
    settings = load_settings()
    source, file = _source_and_file(options, bool(settings.server))
    with as_usage_error():
        request = ScanRequest(
            project="",
            against=_choices(options.against),
            python=(options.python,) if options.python else (),
            ref=options.ref,
            dependencies=options.dependencies,
        )
    config: Config | None
    if source:
        settings = settings.model_copy(update={"server": None})  # a server reads only what its own file says
        config = _config_for(source)
    else:
        config = None if settings.server else load_config(file)
    if config:
        check_names("project", options.projects, config.projects)
        check_folders(config.server, options.projects or config.projects)
    share_one_heap()  # each job's thread parses sources or tables, and then frees them
    with connect(settings, file, config, options.slots) as client:
        followed = follow(client, lambda: _start(client, options.projects, request))
    if followed.interrupted:
        return INTERRUPTED
    runs = followed.runs
    if options.as_json:
        print_json(scan_document(runs))
    else:
        show_scans(runs, Hints.of(settings, file))
        for run in runs if options.annotate else ():
            for line in annotations(scan_of(run), _folder_here(config, run.project)):
                say(line)
    if any(scan_of(run).has_removed_names for run in runs):
        return 1
    return 3 if any(scan_of(run).is_incomplete for run in runs) else 0
