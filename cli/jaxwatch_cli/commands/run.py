"""`jaxwatch run`: starts a run for each selected project, follows the runs, and prints the report."""

from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.follow import INTERRUPTED, Followed, follow
from jaxwatch_cli.matrix_file import check_folders, load_config
from jaxwatch_cli.output.console import Hints, print_json
from jaxwatch_cli.output.report import run_document, show_runs
from jaxwatch_cli.settings import Settings, load_settings
from jaxwatch_clients.service import Refused
from jaxwatch_core.github.messages.run_summary import run_summary
from jaxwatch_core.matrix.plan import Selection, matching_projects, selected_projects
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.results import exit_code
from jaxwatch_core.views.requests import RunOptions, RunRequest
from jaxwatch_core.views.runs import ProjectView, RunView


def _start(client: Client, projects: tuple[str, ...], selection: Selection, options: RunOptions) -> Iterator[RunView]:
    """Starts a run for each project that the selection matches. A project with no such cells is passed over."""
    known = {project.name: project.suites for project in client.get(list[ProjectView], "/projects")}
    names, empty = matching_projects(known, projects, selection), []
    for name in names:
        of_project = selection.but(suites=tuple(suite for suite in selection.suites if suite in known[name]))
        try:
            yield client.post(RunView, "/runs", RunRequest(project=name, **dict(of_project), **dict(options)))
        except Refused as refusal:
            if refusal.status != HTTPStatus.CONFLICT:
                raise
            empty.append(str(refusal))
    if len(empty) == len(names):
        raise UsageError("\n".join(empty) or "There are no cells to run.")


def start_and_follow(
    settings: Settings,
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    slots: int | None,
) -> Followed:
    """Starts the runs, on a server or on an embedded service, and follows them to their end."""
    config = None if settings.server else load_config(file)
    if config:
        check_folders(config.server, selected_projects(config.projects, projects, selection))
    options = options.but(depth=options.depth or settings.depth)
    with connect(settings, file, config, slots) as client:
        return follow(client, lambda: _start(client, projects, selection, options))


def run(
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    slots: int | None,
    as_json: bool,
    summary: Path | None,
) -> int:
    """Runs the matrix, prints the report, and returns the exit code."""
    settings = load_settings()
    followed = start_and_follow(settings, file, projects, selection, options, slots)
    if as_json:
        print_json(run_document(followed.runs))
    else:
        show_runs(followed.runs, Hints.of(settings, file))
    if summary:
        with summary.open("a", encoding="utf-8") as markdown:
            markdown.write(run_summary(followed.runs))
    if followed.interrupted:
        raise SystemExit(INTERRUPTED)
    return exit_code(cell.status for run in followed.runs for cell in run.cells if not cell.allow_failure)
