"""Writes the logs of some runs into a folder, for those who cannot ask the store, as after a job in CI."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jaxwatch_cli.client import Client
from jaxwatch_clients.service import Refused
from jaxwatch_core.views.runs import RunView

_LONGEST_TITLE = 120


def write_logs(client: Client, runs: Sequence[RunView], folder: Path) -> None:
    """Writes a file for each job of a cell or of a probe, named by the job's number and what it tested."""
    titles: dict[int, str] = {}
    for run in runs:
        # A search may be an earlier run's. The report still names its jobs as the proof.
        searches = [*run.searches, *([run.fix_search] if run.fix_search else [])]
        titles |= {probe.job: f"probe {probe.label}" for search in searches for probe in search.probes}
        titles |= {job: f"{cell.status} {cell.title}" for cell in run.cells for job in cell.jobs}
    folder.mkdir(parents=True, exist_ok=True)
    for job, title in titles.items():
        name = re.sub(r"[^A-Za-z0-9_.]+", "-", title).strip("-")[:_LONGEST_TITLE]
        with suppress(Refused):  # an earlier search's job may have been pruned
            (folder / f"{job}-{name}.log").write_text(client.text(f"/jobs/{job}/log"), encoding="utf-8")
