"""Lays cells out along two axes, with one panel for each combination of the others."""

import re
from collections.abc import Iterable, Sequence

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.text import suggest
from jaxwatch_core.views.dashboard import CellFilter, Grid, GridPanel
from jaxwatch_core.views.runs import CellView

_FIXED_AXES = ("python", "accelerator", "suite")
_UNSET = "–"


def in_version_order(values: Iterable[str]) -> tuple[str, ...]:
    """0.9 before 0.10, and numbers before words."""

    def parts(value: str) -> list[tuple[int, int, str]]:
        return [(0, len(one), one) if one.isdigit() else (1, 0, one) for one in re.findall(r"\d+|\D+", value)]

    return tuple(sorted(set(values), key=parts))


def _coordinates(cell: CellView) -> dict[str, str]:
    packages = {name: cell.packages[name] for name in ("jax",) if name in cell.packages} | cell.versions
    return {
        **{f"package {name}" if name in _FIXED_AXES else name: version for name, version in packages.items()},
        **{axis: getattr(cell, axis) for axis in _FIXED_AXES},
        **{f"${name}": value for name, value in cell.env.items()},
        **({"as of": cell.as_of} if cell.as_of else {}),
    }


def _usual_axes(cells: Sequence[CellView], axes: dict[str, tuple[str, ...]]) -> list[str]:
    """Packages that the matrix varies, jax first; then whatever else varies; then its other packages."""
    chosen = {name for cell in cells for name in cell.choices}
    return sorted(axes, key=lambda axis: (len(axes[axis]) == 1, axis not in chosen, axis != "jax"))


def lay_out(
    cells: Sequence[CellView], wanted: CellFilter, x: str = "", y: str = "", problems_only: bool = False
) -> Grid:
    places = [_coordinates(cell) for cell in cells]
    names = dict.fromkeys(axis for place in places for axis in place)
    axes = {axis: in_version_order(place.get(axis, _UNSET) for place in places) for axis in names}
    if not cells:
        return Grid(axes={}, x=x, y=y, panels=())
    if unknown := next((axis for axis in (x, y) if axis and axis not in axes), None):
        raise UsageError(f"These cells have no axis '{unknown}'. {suggest(unknown, axes)}")
    usual = _usual_axes(cells, axes)
    x = x or next(axis for axis in usual if axis != y)
    y = y if y and y != x else next(axis for axis in usual if axis != x)
    # Where the matrix does not choose jax, its version follows from the rest, and would only split panels.
    derived = set() if any("jax" in cell.choices for cell in cells) else {"jax"}
    others = [axis for axis in axes if axis not in (x, y, *derived)]

    panels: dict[tuple[str, ...], dict[tuple[str, str], list[CellView]]] = {}
    for cell, place in zip(cells, places, strict=True):
        if wanted.takes(cell) and not (problems_only and cell.status == "passed"):
            panel = panels.setdefault(tuple(place.get(axis, _UNSET) for axis in others), {})
            panel.setdefault((place.get(y, _UNSET), place.get(x, _UNSET)), []).append(cell)
    order = sorted(panels, key=lambda key: [axes[axis].index(one) for axis, one in zip(others, key, strict=True)])
    return Grid(
        axes=axes, x=x, y=y, panels=tuple(_panel(dict(zip(others, key, strict=True)), panels[key]) for key in order)
    )


def _panel(setting: dict[str, str], cells: dict[tuple[str, str], list[CellView]]) -> GridPanel:
    rows, columns = in_version_order(row for row, _ in cells), in_version_order(column for _, column in cells)
    return GridPanel(
        setting={axis: value for axis, value in setting.items() if value != _UNSET},
        rows=rows,
        columns=columns,
        cells=tuple(tuple(tuple(cells.get((row, column), ())) for column in columns) for row in rows),
    )
