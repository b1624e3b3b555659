"""A suite's cells as a grid of versions."""

from collections.abc import Sequence

from jaxwatch_cli.output.console import Piece, show_table
from jaxwatch_cli.output.statuses import verdict
from jaxwatch_core.views.runs import CellView

_MOST_COLUMNS = 5


def show_grid(cells: Sequence[CellView]) -> None:
    """One package's versions run across, if they fit. Whatever else differs runs down."""
    names = list(dict.fromkeys(name for cell in cells for name in cell.choices))
    values = {name: list(dict.fromkeys(cell.choices.get(name, "") for cell in cells)) for name in names}
    across = next((name for name in reversed(names) if 1 < len(values[name]) <= _MOST_COLUMNS), None)
    down = [name for name in names if name != across]
    shared = set.intersection(*(set(cell.setting) for cell in cells))

    def heading(choice: str) -> str:
        versions = {
            cell.versions.get(across or "", "") for cell in cells if cell.choices.get(across or "", "") == choice
        }
        return f"{across} {versions.pop() if len(versions) == 1 else choice}" if across else "result"

    columns = values[across] if across else [""]
    rows: dict[object, list[Piece]] = {}
    for cell in cells:
        setting = " ".join(part for part in cell.setting if part not in shared or part == cell.setting[0])
        labels = [*(cell.versions.get(name, "") for name in down), setting]
        row = rows.setdefault(tuple(labels), [*labels, *[""] * len(columns)])
        row[len(labels) + columns.index(cell.choices.get(across or "", ""))] = verdict(cell)
    show_table([*down, "", *map(heading, columns)], rows.values())
