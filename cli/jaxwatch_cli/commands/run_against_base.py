"""`jaxwatch run --base`: runs the matrix, and answers only for the failures that the base does not have."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path

from jaxwatch_cli.base_checkout import Base
from jaxwatch_cli.client import Client
from jaxwatch_cli.commands.run import Output, load_local_config, start_runs
from jaxwatch_cli.embedded import embedded_service
from jaxwatch_cli.follow import INTERRUPTED, follow
from jaxwatch_cli.matrix_file import located
from jaxwatch_cli.output.console import Hints, print_json, write
from jaxwatch_cli.output.report import run_document, show_runs
from jaxwatch_cli.output.verdict import Verdict, show_verdict, verdict_document
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.service import Refused
from jaxwatch_core.github.checks import overall_check
from jaxwatch_core.github.markdown import code
from jaxwatch_core.github.messages.commit_report import commit_report
from jaxwatch_core.github.triage import triage
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.results import exit_code
from jaxwatch_core.views.requests import RunOptions, RunRequest
from jaxwatch_core.views.runs import RunView, deciding_cells
from jaxwatch_service.context import NoCells
from jaxwatch_service.github.working_tree import Comparison


class _Rounds:
    """Follows the runs of a comparison, round by round: the working tree, its base, the retests and their base."""

    def __init__(self, client: Client, comparison: Comparison, base: Base, folder: Path) -> None:
        self._client, self._comparison = client, comparison
        self._base_config = cache(partial(base.check_out, folder))  # most runs pass, and need no checkout
        self.runs: list[RunView] = []
        self.base_runs: list[RunView] = []
        self.problem = ""  # why the base could not run
        self.interrupted = False

    def start(self, request: RunRequest) -> RunView:
        """Does what `POST /runs` would, for a run of the working tree."""
        try:
            return self._view(self._comparison.start(request))
        except NoCells as error:
            raise Refused(HTTPStatus.CONFLICT, str(error)) from None

    def _view(self, run: int) -> RunView:
        return self._client.get(RunView, f"/runs/{run}")

    def _follow(self, starting: Iterable[RunView]) -> list[RunView]:
        if self.interrupted:
            return []
        followed = follow(self._client, lambda: iter(starting))
        self.interrupted = followed.interrupted
        return followed.runs

    def _starting_bases(self) -> Iterator[RunView]:
        if self.problem or not self._comparison.lacking_a_base():
            return
        write("Running the base, to compare.", stderr=True)
        try:
            started = self._comparison.start_bases(self._base_config())
        except JaxwatchError as error:
            self.problem = str(error)  # so its failures stay unjudged, and count
            return
        yield from map(self._view, started)

    def _starting_retests(self) -> Iterator[RunView]:
        yield from map(self._view, self._comparison.start_retests())

    def follow_all(self, starting: Iterable[RunView]) -> None:
        """Follows the working tree's runs as they start, and then whichever runs their results call for."""
        self.runs = self._follow(starting)
        self.base_runs = self._follow(self._starting_bases())
        # A retest's advice would only repeat that of the whole run.
        self.runs += [run.but(advice=None) for run in self._follow(self._starting_retests())]
        self.base_runs += self._follow(self._starting_bases())


def run_against_base(
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions,
    slots: int | None,
    output: Output,
    ref: str,
) -> int:
    """Runs the matrix and the base of its failures, prints the report and the verdict, and returns the exit code."""
    settings = load_settings()
    if settings.server:
        raise UsageError("--base tests this machine's working tree. Unset JAXWATCH_SERVER.")
    config, base = load_local_config(file, projects, selection), Base.find(located(file), ref)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxwatch-base-")))
        service, connection = stack.enter_context(embedded_service(settings, file, config, slots))
        client, comparison = Client(connection, settings.outage_seconds), Comparison(service, base.commit[:10])
        rounds = _Rounds(client, comparison, base, folder)
        rounds.follow_all(start_runs(client, projects, selection, settings.as_defaults_of(options), post=rounds.start))
        cells = comparison.checked_cells()
    conclusion, title = overall_check(cells, required=(), command="")
    verdict = Verdict(base.commit, conclusion == "success", title, rounds.problem, triage(cells).failures)
    if output.as_json:
        print_json(run_document(rounds.runs) | {"base": run_document(rounds.base_runs) | verdict_document(verdict)})
    else:
        hints = Hints.of(settings, file)
        show_runs(rounds.runs, hints)
        show_verdict(verdict, hints)
    notes = [f"Compared with the base, {code(base.commit[:10])}."]
    if rounds.problem:
        notes.append(f"⚠️ The base could not run: {code(rounds.problem, 1000)}")
    report = commit_report(cells, base.head, title, notes, run_url=lambda _: None, is_pull=True)
    output.write_files(settings, file, report + "\n", [*rounds.runs, *rounds.base_runs])
    if rounds.interrupted:
        raise SystemExit(INTERRUPTED)
    return 0 if verdict.passed else exit_code(cell.status for cell in deciding_cells(rounds.runs)) or 1
