"""Decides which cell a run tests in place of one that is outside the project's own bounds.

Such a cell fails no run. If nothing took its place, a project that adds `jax<0.6` to a matrix of `jax: latest` would
be green without testing the jax that its users get.
"""

from collections.abc import Sequence

from jaxwatch_core.model.choices import DECLARED, LATEST
from jaxwatch_core.model.recipe import Cell


def stand_ins(row: Sequence[Cell]) -> list[Cell]:
    """Returns the cells that a row lacks, once all of its own have their results.

    A `latest` always gets one, since it is there to test the newest release that users get. Any other choice gets one
    only if the row has no other cell that must pass.
    """
    required = [cell for cell in row if not cell.allow_failure]
    outside = [cell for cell in required if cell.outside_bounds]
    if len(outside) < len(required):
        outside = [cell for cell in outside if LATEST in _choices_outside(cell).values()]
    by_key = {stand_in.key: stand_in for stand_in in map(_within_bounds, outside)}
    present = {cell.key for cell in row}
    return [stand_in for key, stand_in in by_key.items() if key not in present]


def _choices_outside(cell: Cell) -> dict[str, str]:
    return {name: cell.choices[name] for bound in cell.outside_bounds for name in cell.choices_behind(bound.package)}


def _within_bounds(cell: Cell) -> Cell:
    """Returns the cell with `declared` for each choice that is outside the bounds."""
    choices = cell.choices | dict.fromkeys(_choices_outside(cell), DECLARED)
    return cell.but(choices=choices, broken_bounds=(), stands_in_for=cell.stands_in_for or cell.key)
