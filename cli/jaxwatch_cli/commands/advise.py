from pathlib import Path
from urllib.parse import quote

from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.commands.run import following_runs
from jaxwatch_cli.follow import INTERRUPTED
from jaxwatch_cli.output.advice import show_advice
from jaxwatch_cli.output.console import Hints, print_json, write
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.views.requests import RunOptions


def _stored(client: Client, projects: tuple[str, ...]) -> list[Advice | None]:
    if projects:
        return [client.get(Advice, f"/projects/{quote(name, safe='')}/advice") for name in projects]
    if not (found := client.get(list[Advice], "/advice")):
        raise UsageError("No advice is stored yet. Leave out --stored.")
    return list(found)


def advise(
    file: Path | None,
    projects: tuple[str, ...],
    selection: Selection,
    options: RunOptions | None,
    slots: int | None,
    form: str,
    check: bool,
) -> int:
    """With no options it runs nothing, and shows what is stored."""
    settings = load_settings()
    if options is None:
        with connect(settings, file) as client:
            found = _stored(client, projects)
    else:
        followed = following_runs(settings, file, projects, selection, options, slots)
        if followed.interrupted:
            raise SystemExit(INTERRUPTED)
        found = [run.advice for run in followed.runs]
        for run in (one for one in followed.runs if not one.advice):
            reason = run.problem or next((cell.reason for cell in run.cells if cell.reason), "")
            write(f"No advice for {run.project}, since none of its cells could be tested. {reason}", stderr=True)
    given = [advice for advice in found if advice]
    if form == "json":
        print_json({"projects": given})
    for advice in given if form != "json" else ():
        if form == "diff":
            print(advice.diff, end="")
        else:
            show_advice(advice, Hints.of(settings, file))
    if check and any(one.severity != "note" for advice in given for one in advice.findings):
        return 1
    return 0 if given and len(given) == len(found) and not any(advice.gaps for advice in given) else 3
