"""Prints a suite's cells as a grid of versions."""

from collections.abc import Sequence

from jaxwatch_cli.output.console import Printable, fits_unwrapped, show_table
from jaxwatch_cli.output.statuses import cell_result
from jaxwatch_core.views.runs import CellView

_MOST_COLUMNS = 5


def show_grid(cells: Sequence[CellView]) -> None:
    """Prints one package's versions across, if they fit, and whatever else differs down."""
    packages = list(dict.fromkeys(package for cell in cells for package in cell.choices))
    headings, rows = _grid(cells, packages, _package_to_run_across(cells, packages))
    if not fits_unwrapped(headings, rows):
        headings, rows = _grid(cells, packages, "")
    show_table(headings, rows)


def _grid(cells: Sequence[CellView], packages: Sequence[str], across: str) -> tuple[list[str], list[list[Printable]]]:
    """Returns the headings and the rows, with a column for each choice of `across`, or just one if that is ""."""
    down = [package for package in packages if package != across]
    columns = _choices_of(across, cells)
    shared_setting = set.intersection(*(set(cell.setting) for cell in cells))

    rows: dict[tuple[str, ...], dict[str, Printable]] = {}
    for cell in cells:
        python, *rest = cell.setting
        setting = " ".join([python, *(part for part in rest if part not in shared_setting)])
        labels = (*(cell.versions.get(package, "") for package in down), setting)
        rows.setdefault(labels, {})[cell.choices.get(across, "")] = cell_result(cell)
    return (
        [*down, "", *(_heading(across, choice, cells) for choice in columns)],
        [[*labels, *(results.get(choice, "") for choice in columns)] for labels, results in rows.items()],
    )


def _choices_of(package: str, cells: Sequence[CellView]) -> list[str]:
    """Returns the different choices of a package. A cell that does not choose the package counts as ""."""
    return list(dict.fromkeys(cell.choices.get(package, "") for cell in cells))


def _package_to_run_across(cells: Sequence[CellView], packages: Sequence[str]) -> str:
    """Returns the last package that varies and fits, or "" for a grid of one column."""
    for package in reversed(packages):
        if len(_choices_of(package, cells)) in range(2, _MOST_COLUMNS + 1):
            return package
    return ""


def _heading(package: str, choice: str, cells: Sequence[CellView]) -> str:
    """Names a column by its version if all its cells got the same one, and otherwise by its choice."""
    if not package:
        return "result"
    versions = {cell.versions.get(package, "") for cell in cells if cell.choices.get(package, "") == choice}
    return f"{package} {versions.pop() if len(versions) == 1 else choice}"
