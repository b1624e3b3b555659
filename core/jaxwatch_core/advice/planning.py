"""Decides which searches `jaxwatch advise` makes once a run's cells are in."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.deprecations import uses_by_topic
from jaxwatch_core.advice.checks.rejected_flags import xla_flags_of
from jaxwatch_core.advice.probe_results import AdviceSpec, FindBounds, RangeEnd
from jaxwatch_core.model.choices import DECLARED, FLOOR, LATEST, NIGHTLY
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.regressions.cell_result import group_by_row
from jaxwatch_core.search.spec import End

Row = Sequence[CellResultWithJob]  # cells that differ only in their package choices

_MOST_DEPRECATIONS_DATED = 20


def plan_advice_searches(
    cells: Sequence[CellResultWithJob], packages: Sequence[str], now: datetime
) -> Iterator[FindBounds]:
    """Yields at most one search for each row.

    Only some rows search for bounds, which are those of `packages` if any are given. Each deprecation, variable and
    flag is dated once, by the first row that has it.
    """
    rows = group_by_row(cells)
    bounds_rows = _rows_to_search_for_bounds(list(rows.values()))
    topics = list(uses_by_topic(cells))[:_MOST_DEPRECATIONS_DATED]
    matrix_has_nightly = any(NIGHTLY in cell.cell.choices.values() for cell in cells)
    planned: set[str] = set()  # topics, variables and flags
    for key in sorted(rows, key=lambda key: key not in bounds_rows):
        row = rows[key]
        recipe = row[0].cell.recipe
        warnings = [uses[0].warning for topic, uses in uses_by_topic(row).items() if topic in topics]
        variables = [name for name, value in recipe.env.items() if value is not None]
        spec = AdviceSpec(
            title=row[0].row_title,
            locks=tuple(cell.result.lock.identity for cell in row if cell.result.lock),
            bounds=key in bounds_rows,
            packages=tuple(packages),
            only_end=_only_end(row, [rows[searched] for searched in bounds_rows]),
            deprecations=tuple(warning for warning in warnings if warning.topic not in planned),
            variables=tuple(variable for variable in variables if variable not in planned),
            xla_flags=tuple(flag for flag in xla_flags_of(row[0]) if flag not in planned),
            has_nightly=bool(recipe.indexes.nightly) or matrix_has_nightly,
        )
        planned.update((warning.topic for warning in warnings), variables, spec.xla_flags)
        if spec.bounds or spec.deprecations or spec.variables or spec.xla_flags:
            yield FindBounds(recipe=recipe, now=now, bad=_starting_end(row), inquiry=spec)


def _rows_to_search_for_bounds(rows: Sequence[Row]) -> set[str]:
    """Picks, for each suite, a row on its oldest Python and one on its newest, and any whose cells disagree."""
    by_suite: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row[0].cell.recipe.accelerator.kind != "cpu"):
        if not all(cell.cell.allow_failure for cell in row):
            by_suite.setdefault(row[0].cell.recipe.suite, []).append(row)
    chosen = []
    for suite_rows in by_suite.values():
        on_first_device = [
            row for row in suite_rows if row[0].cell.recipe.accelerator == suite_rows[0][0].cell.recipe.accelerator
        ]
        chosen.append(min(on_first_device, key=lambda row: parse_version(row[0].python)))
        chosen.append(max(suite_rows, key=lambda row: parse_version(row[0].python)))
        chosen += [row for row in suite_rows if _cells_disagree(row)]
    return {row[0].cell.row for row in chosen}


def _only_end(row: Row, searched_rows: Sequence[Row]) -> RangeEnd | None:
    """Returns the one end that a row tests, if another row of its suite tests the other, as in the matrix of `init`."""

    def end_of(cells: Row) -> RangeEnd | None:
        choices = {choice for cell in cells for choice in cell.cell.choices.values()} - {DECLARED}
        return RangeEnd(*choices) if choices in ({FLOOR}, {LATEST}) else None

    suite = row[0].cell.recipe.suite
    ends = {end_of(searched) for searched in searched_rows if searched[0].cell.recipe.suite == suite}
    return end_of(row) if ends.issuperset(RangeEnd) else None


def _cells_disagree(row: Row) -> bool:
    green = [cell for cell in row if cell.result.status.is_green]
    return 0 < len(green) < len(row)


def _starting_end(row: Row) -> End:
    """Returns the row's first cell, with each package that the row varies left to the project's own bounds."""
    choices = {}
    for cell in row:
        for name, choice in cell.cell.choices.items():
            is_constant = all(sibling.cell.choices.get(name) == choice for sibling in row)
            choices[name] = choice if is_constant else DECLARED
    end = row[0].end
    return end.but(wanted=end.wanted.but(choices=choices))
