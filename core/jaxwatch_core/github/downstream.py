"""Which projects an upstream's pull request may run, and which of their cells it did not."""

from collections.abc import Collection, Sequence
from enum import StrEnum

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.choices import DECLARED, LATEST
from jaxwatch_core.model.recipe import Cell


class WhyNotRun(StrEnum):
    """Why a command on an upstream's pull request ran none of a suite's cells."""

    NOT_SELECTED = "not_selected"  # by the command's words, or the default tags
    NOT_TRIGGERED = "not_triggered"
    NOT_USED = "not_used"  # the project's recent locks lack the package
    NO_CELLS = "no_cells"


class Suite(Model):
    """A suite of a downstream project."""

    project: str
    name: str
    why_not_run: WhyNotRun  # if none of its cells runs
    cells: tuple[PlannedCell, ...]


class Downstream(Model):
    """All that a command could have run. It names only projects that the pull request's readers may see."""

    suites: tuple[Suite, ...]
    has_hidden_projects: bool = False

    @property
    def projects(self) -> set[str]:
        return {suite.project for suite in self.suites}

    def limited_to(self, projects: Collection[str]) -> "Downstream":
        """Drops the suites of all other projects, for when a project is no longer public."""
        suites = tuple(suite for suite in self.suites if suite.project in projects)
        return Downstream(suites=suites, has_hidden_projects=self.has_hidden_projects or suites != self.suites)


def suite_of(project: str, name: str, cells: Collection[Cell], uses_the_package: bool) -> Suite:
    """Describes a downstream suite, with the reason to give if none of its cells runs."""
    if not cells:
        why = WhyNotRun.NO_CELLS
    elif not uses_the_package:
        why = WhyNotRun.NOT_USED
    elif any(cell.triggers is None or "comment" in cell.triggers for cell in cells):
        why = WhyNotRun.NOT_SELECTED
    else:
        why = WhyNotRun.NOT_TRIGGERED
    return Suite(project=project, name=name, why_not_run=why, cells=tuple(map(PlannedCell.of, cells)))


def cells_not_run(suite: Suite, ran: Sequence[PlannedCell], package: str) -> list[PlannedCell]:
    """Returns the suite's cells that no cell in `ran` stands for.

    The cells that ran had the pull request's `package`, the command's pins, and otherwise today's releases. So one of
    them stands for each cell that has the same setting, and holds no other package at another version.
    """

    def held_packages(cell: PlannedCell) -> dict[str, str]:
        return {
            name: choice
            for name, choice in cell.choices.items()
            if name != package and choice not in (LATEST, DECLARED)
        }

    covered = [(cell.setting, held_packages(cell)) for cell in ran]
    return [cell for cell in suite.cells if (cell.setting, held_packages(cell)) not in covered]
