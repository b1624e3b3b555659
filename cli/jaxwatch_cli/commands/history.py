"""`jaxwatch history` and `jaxwatch log`: show what is stored."""

import sys
from pathlib import Path

from jaxwatch_cli.client import Client, connect
from jaxwatch_cli.output.console import Hints, print_json, say
from jaxwatch_cli.output.fix import show_fix
from jaxwatch_cli.output.history import show_overview, show_test_history
from jaxwatch_cli.output.report import run_document, search_report_of, show_runs, show_search
from jaxwatch_cli.output.scan import show_scans
from jaxwatch_cli.settings import NothingStored, load_settings
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.scan_report import scan_document
from jaxwatch_core.views.runs import HistoryEntry, RegressionView, RunSummary, RunView


def history(
    file: Path | None, test: str | None, project: str | None, run: int | None, limit: int, as_json: bool
) -> None:
    """Shows one run, one test's results, or else the recent runs and open regressions."""
    if test and test.endswith((".yaml", ".yml")) and Path(test).is_file():
        file, test = Path(test), None  # as the other commands take it
    settings = load_settings()
    hints = Hints.of(settings, file)
    try:
        with connect(settings, file) as client:
            if run:
                _show_run(client.get(RunView, f"/runs/{run}"), hints, as_json)
            elif test:
                entries = client.get(list[HistoryEntry], "/history", test=test, project=project, limit=limit)
                if as_json:
                    print_json({"results": entries})
                else:
                    show_test_history(test, entries)
            else:
                _show_overview(client, project, limit, hints, as_json)
    except NothingStored as nothing:
        if run or test:
            raise
        if as_json:
            print_json({"runs": [], "regressions": []})
        else:
            say(str(nothing))


def _show_run(run: RunView, hints: Hints, as_json: bool) -> None:
    if run.trigger == "scan":
        if as_json:
            print_json(scan_document([run]))
        else:
            show_scans([run], hints)
    elif run.trigger == "bisect":
        if as_json:
            print_json(search_report_of(run))
        else:
            show_search(search_report_of(run), hints)
            show_fix(run, hints)
    else:
        if as_json:
            print_json(run_document([run]))
        else:
            show_runs([run], hints)


def _show_overview(client: Client, project: str | None, limit: int, hints: Hints, as_json: bool) -> None:
    runs = client.get(list[RunSummary], "/runs", project=project, limit=limit)
    regressions, capped = (
        client.get(list[RegressionView], "/regressions", project=project, state=state.value, limit=1000)
        for state in (RegressionState.OPEN, RegressionState.CAPPED)
    )
    if as_json:
        print_json({"runs": runs, "regressions": [*regressions, *capped]})
    else:
        show_overview(runs, regressions, capped, hints)


def log(file: Path | None, job: int) -> None:
    with connect(load_settings(), file) as client:
        sys.stdout.write(strip_control_codes(client.text(f"/jobs/{job}/log")))
