"""`jaxwatch run`: starts a run for each selected project, follows the runs, and prints the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from pathlib import Path

from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.commands.pytest_arguments import with_paths_from_root
from jaxwatch_cli.follow import INTERRUPTED, Followed, ShowRuns, follow
from jaxwatch_cli.log_files import write_logs
from jaxwatch_cli.matrix_file import check_folders, load_config
from jaxwatch_cli.output.console import Hints, print_json, write
from jaxwatch_cli.output.report import run_document, show_conclusions, show_results, show_runs
from jaxwatch_cli.settings import Settings, load_settings
from jaxwatch_clients.service import Refused
from jaxwatch_core.github.messages.run_summary import run_summary
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.plan import Selection, matching_projects, selected_projects
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.views.requests import RunOptions, RunRequest
from jaxwatch_core.views.runs import ProjectView, RunView, exit_code_of_runs


@dataclass(frozen=True)
class Part:
    """Which tests of each cell the command line asks for. By default, all."""

    failed: bool = False
    pytest: tuple[str, ...] = ()


_ALL_TESTS = Part()


@dataclass(frozen=True)
class Output:
    """In which form the report is printed, and which files are written beside it."""

    as_json: bool
    summary: Path | None
    logs: Path | None

    def write_files(self, settings: Settings, file: Path | None, markdown: str, runs: Sequence[RunView]) -> None:
        """Adds the Markdown to the summary, and writes the logs of the runs, if those were asked for."""
        if self.summary:
            with self.summary.open("a", encoding="utf-8") as summary:
                summary.write(markdown)
        if self.logs:
            with connect(settings, file) as client:
                write_logs(client, runs, self.logs)


def start_runs(
    client: Client,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    part: Part = _ALL_TESTS,
    post: Callable[[RunRequest], RunView] | None = None,
) -> Iterator[RunView]:
    """Starts a run for each project that the selection matches. A project with no such cells is passed over.

    `post` starts one run, in place of `POST /runs`.
    """
    known = {project.name: project for project in client.get(list[ProjectView], "/projects")}
    tags = {name: None if project.config else project.suites for name, project in known.items()}
    names = matching_projects(tags, projects, selection)
    empty = []
    for name in names:
        suites = tuple(suite for suite in selection.suites if known[name].config or suite in known[name].suites)
        of_project = selection.but(suites=suites)
        pytest = with_paths_from_root(part.pytest, known[name].source)
        request = RunRequest(project=name, failed=part.failed, pytest=pytest, **dict(of_project), **dict(options))
        try:
            yield post(request) if post else client.post(RunView, "/runs", request)
        except Refused as refusal:
            if refusal.status == HTTPStatus.FORBIDDEN and pytest:
                raise UsageError(str(refusal)) from None
            if refusal.status != HTTPStatus.CONFLICT:
                raise
            empty.append(str(refusal))
    if len(empty) < len(names):
        return
    if not part.failed:
        raise UsageError("\n".join(empty) or "There are no cells to run.")
    # As with pytest's --lf. So the loop ends in a whole run, and running nothing is never taken for a pass.
    write("No failure is left from earlier runs, so --failed leaves nothing out.", stderr=True)
    yield from start_runs(client, projects, selection, options, replace(part, failed=False), post)


def load_local_config(file: Path | None, projects: tuple[str, ...], selection: Selection) -> Config:
    """Reads the matrix file for a run on this machine, which must have the folders of the selected projects."""
    config = load_config(file)
    check_folders(config.server, selected_projects(config.projects, projects, selection))
    return config


def start_and_follow(
    settings: Settings,
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    slots: int | None,
    part: Part = _ALL_TESTS,
    on_culprits: ShowRuns | None = None,
) -> Followed:
    """Starts the runs, on a server or on an embedded service, and follows them to their end."""
    config = None if settings.server else load_local_config(file, projects, selection)
    options = settings.as_defaults_of(options)
    with connect(settings, file, config, slots) as client:
        return follow(client, lambda: start_runs(client, projects, selection, options, part), on_culprits)


def run(
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    slots: int | None,
    output: Output,
    part: Part,
) -> int:
    """Runs the matrix, prints the report, and returns the exit code."""
    settings = load_settings()
    hints = Hints.of(settings, file)
    on_culprits = None if output.as_json else partial(show_results, hints=hints)
    followed = start_and_follow(settings, file, projects, selection, options, slots, part, on_culprits)
    if output.as_json:
        print_json(run_document(followed.runs))
    elif followed.has_shown_culprits:
        show_conclusions(followed.runs, hints)
    else:
        show_runs(followed.runs, hints)
    output.write_files(settings, file, run_summary(followed.runs), followed.runs)
    if followed.interrupted:
        raise SystemExit(INTERRUPTED)
    return exit_code_of_runs(followed.runs)
