"""Lays cells out along two axes, with one panel for each combination of the others."""

import re
from collections.abc import Iterable, Sequence

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.text import suggest
from jaxwatch_core.views.dashboard import CellFilter, Grid, GridPanel
from jaxwatch_core.views.runs import CellView

_FIXED_AXES = ("python", "accelerator", "suite")
_UNSET = "–"


def in_version_order(values: Iterable[str]) -> tuple[str, ...]:
    """Sorts the different values so that 0.9 comes before 0.10, and numbers before words."""

    def sort_key(value: str) -> list[tuple[int, int, str]]:
        parts = re.findall(r"\d+|\D+", value)
        return [(0, len(part), part) if part.isdigit() else (1, 0, part) for part in parts]

    return tuple(sorted(set(values), key=sort_key))


def _coordinates(cell: CellView) -> dict[str, str]:
    """Returns a cell's value on each axis. jax is an axis wherever it is installed, chosen by the matrix or not."""
    jax = {"jax": cell.packages["jax"]} if "jax" in cell.packages else {}
    coordinates = {}
    for package, version in (jax | cell.versions).items():
        axis = f"package {package}" if package in _FIXED_AXES else package
        coordinates[axis] = version
    coordinates |= {axis: getattr(cell, axis) for axis in _FIXED_AXES}
    coordinates |= {f"${name}": value for name, value in cell.env.items()}
    if cell.as_of:
        coordinates["as of"] = cell.as_of
    return coordinates


def _choose_axes(cells: Sequence[CellView], axes: dict[str, tuple[str, ...]], x: str, y: str) -> tuple[str, str]:
    """Checks the axes that the reader asked for, and fills in the others.

    The best axes are the packages that the matrix varies, with jax first. Next is whatever else varies, and last are
    the matrix's other packages.
    """
    for axis in (x, y):
        if axis and axis not in axes:
            raise UsageError(f"These cells have no axis '{axis}'. {suggest(axis, axes)}")
    chosen_packages = {name for cell in cells for name in cell.choices}
    best_first = sorted(axes, key=lambda axis: (len(axes[axis]) == 1, axis not in chosen_packages, axis != "jax"))
    if not x:
        x = next(axis for axis in best_first if axis != y)
    if not y or y == x:
        y = next(axis for axis in best_first if axis != x)
    return x, y


def lay_out(
    cells: Sequence[CellView], wanted: CellFilter, x: str = "", y: str = "", problems_only: bool = False
) -> Grid:
    """Arranges cells in a grid with `x` across and `y` down. An axis that is left empty is chosen for the reader."""
    if not cells:
        return Grid(axes={}, x=x, y=y, panels=())
    places = [_coordinates(cell) for cell in cells]
    names = dict.fromkeys(axis for place in places for axis in place)
    axes = {axis: in_version_order(place.get(axis, _UNSET) for place in places) for axis in names}
    x, y = _choose_axes(cells, axes, x, y)
    panel_axes = [axis for axis in axes if axis not in (x, y)]
    if not any("jax" in cell.choices for cell in cells):
        # Where the matrix does not choose jax, its version follows from the rest, and would only split panels.
        panel_axes = [axis for axis in panel_axes if axis != "jax"]

    by_setting: dict[tuple[str, ...], dict[tuple[str, str], list[CellView]]] = {}
    for cell, place in zip(cells, places, strict=True):
        if not wanted.takes(cell) or (problems_only and cell.status is Status.PASSED):
            continue
        panel = by_setting.setdefault(tuple(place.get(axis, _UNSET) for axis in panel_axes), {})
        panel.setdefault((place.get(y, _UNSET), place.get(x, _UNSET)), []).append(cell)

    def position(setting: tuple[str, ...]) -> list[int]:
        return [axes[axis].index(value) for axis, value in zip(panel_axes, setting, strict=True)]

    panels = (
        _panel(dict(zip(panel_axes, setting, strict=True)), by_setting[setting])
        for setting in sorted(by_setting, key=position)
    )
    return Grid(axes=axes, x=x, y=y, panels=tuple(panels))


def _panel(setting: dict[str, str], cells: dict[tuple[str, str], list[CellView]]) -> GridPanel:
    rows = in_version_order(row for row, _ in cells)
    columns = in_version_order(column for _, column in cells)
    return GridPanel(
        setting={axis: value for axis, value in setting.items() if value != _UNSET},
        rows=rows,
        columns=columns,
        cells=tuple(tuple(tuple(cells.get((row, column), ())) for column in columns) for row in rows),
    )
