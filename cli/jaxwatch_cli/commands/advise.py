"""`jaxwatch advise`: runs the matrix with the search for bounds, or reads stored advice."""

from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.commands.run import start_and_follow
from jaxwatch_cli.follow import INTERRUPTED
from jaxwatch_cli.output.advice import show_advice
from jaxwatch_cli.output.console import Hints, print_json, write
from jaxwatch_cli.output.report import run_document, show_runs
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.advice.findings import Advice, Severity
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.views.requests import RunOptions
from jaxwatch_core.views.runs import RunView


class Output(Enum):
    """What `advise` prints."""

    TEXT = auto()
    JSON = auto()
    DIFF = auto()


def _stored(client: Client, projects: tuple[str, ...]) -> list[Advice | None]:
    if projects:
        return [client.get(Advice, f"/projects/{quote(name, safe='')}/advice") for name in projects]
    if not (found := client.get(list[Advice], "/advice")):
        raise UsageError("No advice is stored yet. Leave out --stored.")
    return list(found)


def _print_diff(given: list[Advice]) -> None:
    """Prints the diff for `patch`. If it is empty because no bounds were searched, says so on stderr."""
    for advice in given:
        print(advice.diff, end="")
        if advice.searched_in is None:
            write(
                f"There is no diff for {advice.project} until `jaxwatch advise` has searched its bounds.", stderr=True
            )


def _show_unfinished(runs: list[RunView], output: Output, hints: Hints) -> None:
    """Prints the results of runs that were stopped. A diff from half a search could be wrong, so none is printed."""
    if output is Output.JSON:
        print_json({"projects": [run.advice for run in runs if run.advice], **run_document(runs)})
    elif output is Output.TEXT:
        show_runs(runs, hints)


def advise(
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions | None,
    slots: int | None,
    output: Output,
    check: bool,
) -> int:
    """Prints advice, and returns the exit code: 1 for findings under `check`, and 3 if the advice is incomplete.

    With no `options` it runs nothing, and shows what is stored.
    """
    settings = load_settings()
    if options is None:
        with connect(settings, file) as client:
            found = _stored(client, projects)
    else:
        followed = start_and_follow(settings, file, projects, selection, options, slots)
        if followed.interrupted:
            _show_unfinished(followed.runs, output, Hints.of(settings, file))
            raise SystemExit(INTERRUPTED)
        found = [run.advice for run in followed.runs]
        for run in followed.runs:
            if run.advice:
                continue
            reason = run.problem or next((cell.reason for cell in run.cells if cell.reason), "")
            write(f"No advice for {run.project}, since none of its cells could be tested. {reason}", stderr=True)
    given = [advice for advice in found if advice]
    if output is Output.JSON:
        print_json({"projects": given})
    elif output is Output.DIFF:
        _print_diff(given)
    else:
        for advice in given:
            show_advice(advice, Hints.of(settings, file))
    if check and any(finding.severity is not Severity.NOTE for advice in given for finding in advice.findings):
        return 1
    return 0 if given and len(given) == len(found) and not any(advice.gaps for advice in given) else 3
