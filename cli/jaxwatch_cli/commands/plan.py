"""`jaxwatch plan`: checks matrix.yaml, and lists its cells without running them."""

from datetime import UTC, datetime
from pathlib import Path

from jaxwatch_cli.matrix_file import check_folders, load_config
from jaxwatch_cli.output.console import print_json, say
from jaxwatch_core.matrix.plan import Selection, selected_projects
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.text import count
from jaxwatch_service.runs.planning import planner_for


def plan(file: Path | None, projects: tuple[str, ...], selection: Selection, as_json: bool) -> None:
    """Prints the cells that a run with this selection would have, and why any were dropped."""
    config = load_config(file)
    names = selected_projects(config.projects, projects, selection)
    check_folders(config.server, names)
    planner = planner_for(config.server, datetime.now(UTC))
    plans = [planner.plan(config.projects[name], selection) for name in names]
    cells = [PlannedCell.of(cell) for project_plan in plans for cell in project_plan.cells]
    dropped = list(dict.fromkeys(reason for project_plan in plans for reason in project_plan.dropped))
    lines = [f"Dropped for {reason}" for reason in dropped]
    if not cells:
        raise UsageError("\n".join([f"{config.server.file.name}: There are no cells to run.", *lines]))
    if as_json:
        print_json({"cells": cells, "dropped": dropped})
    else:
        say("\n".join([*(cell.title for cell in cells), *lines, count(len(cells), "cell")]))
