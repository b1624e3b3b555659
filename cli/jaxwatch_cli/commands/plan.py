"""`jaxwatch plan`: checks matrix.yaml, and lists its cells with their versions, without running them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jaxwatch_cli.matrix_file import check_folders, load_config
from jaxwatch_cli.output.console import error_console, print_json, write
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.plan import Plan, Selection, selected_projects
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.choices import WORDS, is_range
from jaxwatch_core.model.held_back import distinct
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.releases import Listing, Release
from jaxwatch_core.model.text import count
from jaxwatch_service.runs.planning import planner_for

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex
    from jaxwatch_worker.tasks.preview_versions import Preview


class _IndexIsDown(Exception):
    """The index gave no usable answer. A plan then goes on without it."""


class PreviewedCell(PlannedCell):
    """A cell of a plan, with the versions that a run would now give its choices."""

    unresolved: str = ""  # why some of those versions are not known


def _impatient_listing(server: ServerConfig) -> Listing:
    """Returns a listing of the server's index that raises `_IndexIsDown` within seconds if it gets no answer."""

    @cache
    def package_index() -> "PackageIndex":
        from jaxwatch_clients.package_index import PackageIndex  # slow to import, and exact versions need none

        return PackageIndex(server.indexes, server.credentials, patient=False)

    def releases_of(name: str) -> Sequence[Release]:
        try:
            return package_index().releases(name)
        except JaxwatchError as error:
            raise _IndexIsDown(str(error)) from None

    return releases_of


def _cells_of(plans: Sequence[Plan]) -> list[Cell]:
    return [cell for project_plan in plans for cell in project_plan.cells]


def _has_no_version_yet(cell: Cell) -> bool:
    return any(choice in WORDS or is_range(choice) for choice in cell.choices.values())


def _previews(server: ServerConfig, cells: Sequence[Cell], listing: Listing) -> dict[str, "Preview"]:
    """Resolves the choices of the cells as a run would, and returns the results by the cells' keys."""
    if not cells:
        return {}
    # These are slow to import, and exact versions need neither.
    from jaxwatch_cli.settings import load_settings
    from jaxwatch_worker.tasks.preview_versions import VersionPreview

    listing("pytest")  # raises at once if the index is down, which a resolver would try to wait out
    preview = VersionPreview(load_settings().machine(), server.credentials, datetime.now(UTC))
    with error_console().status("Resolving versions"):
        return {cell.key: found for cell, found in zip(cells, preview.of(cells), strict=True)}


def _previewed(cell: Cell, preview: "Preview | None", index_problem: str) -> PreviewedCell:
    shown = PreviewedCell(**dict(PlannedCell.of(cell)))
    if preview is None:
        return shown.but(unresolved=index_problem if _has_no_version_yet(cell) else "")
    chosen = preview.chosen
    return shown.but(
        packages=shown.packages | chosen.versions, held_back=chosen.held_back, unresolved=preview.unresolved
    )


def _unresolved_lines(cells: Sequence[PreviewedCell]) -> list[str]:
    titles: dict[str, list[str]] = {}
    for cell in cells:
        if cell.unresolved:
            titles.setdefault(cell.unresolved, []).append(cell.title)
    return [
        f"Not resolved: {affected[0] if len(affected) == 1 else count(len(affected), 'cell')}. {reason}"
        for reason, affected in titles.items()
    ]


def _cells_and_dropped(
    config: Config, names: Sequence[str], selection: Selection, with_versions: bool
) -> tuple[list[PreviewedCell], list[str]]:
    """Returns the cells, and why any were dropped. If the index is down, words and ranges stay as they are written."""
    listing = _impatient_listing(config.server)

    def plan_projects(expand_ranges: bool) -> list[Plan]:
        planner = replace(planner_for(config.server, datetime.now(UTC)), listing=listing)
        return [planner.plan(config.projects[name], selection, expand_ranges) for name in names]

    previews, index_problem = {}, ""
    try:
        plans = plan_projects(expand_ranges=True)
        if with_versions:
            previews = _previews(config.server, list(filter(_has_no_version_yet, _cells_of(plans))), listing)
    except _IndexIsDown as error:
        plans, index_problem = plan_projects(expand_ranges=False), str(error)
    cells = [_previewed(cell, previews.get(cell.key), index_problem) for cell in _cells_of(plans)]
    return cells, list(dict.fromkeys(reason for project_plan in plans for reason in project_plan.dropped))


def plan(
    file: Path | None, projects: tuple[str, ...], selection: Selection, as_json: bool, with_versions: bool = True
) -> None:
    """Prints the cells that a run with this selection would have, and why any were dropped."""
    config = load_config(file)
    names = selected_projects(config.projects, projects, selection)
    check_folders(config.server, names)
    cells, dropped = _cells_and_dropped(config, names, selection, with_versions)
    lines = [f"Dropped for {reason}" for reason in dropped]
    elsewhere = [name for name in names if config.projects[name].repository_file]
    dropped += [f"{name}: its cells come from its repository. Run `jaxwatch plan` in a clone" for name in elsewhere]
    lines += [f"Not shown for {reason}" for reason in dropped[len(lines) :]]
    if not (cells or elsewhere or config.server.admissions):
        raise UsageError("\n".join([f"{config.server.file.name}: There are no cells to run.", *lines]))
    held_back = distinct(held for cell in cells for held in cell.held_back)
    if as_json:
        print_json({"cells": cells, "dropped": dropped, "held_back": held_back})
        return
    lines += [*_unresolved_lines(cells), *(f"Warning: {held}" for held in held_back)]
    write("\n".join([*(cell.title for cell in cells), *lines, count(len(cells), "cell")]))
