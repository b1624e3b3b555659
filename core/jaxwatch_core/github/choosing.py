"""Chooses the cells that a push, a pull request or a command runs at a commit, and those that its check requires.

A project's suites may come from the commit itself. So an event leaves only an `Ask`, which becomes cells once the
source has been fetched. The same function gives a preview at once, from the suites that are known by then.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from jaxwatch_core.github.commands import Command, CommandMistake, Verb, parse_command
from jaxwatch_core.matrix.axes import is_kind_of
from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.filters import suites_left_out
from jaxwatch_core.matrix.plan import Expander, Selection
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.runs import RunTrigger


class Ask(Model):
    """What is to run at one commit, for one project."""

    is_pull: bool  # of a pull request or a merge group, and not of a push
    branch: str | None = None  # for the suites' `branches`
    has_a_pull_request: bool = False  # a push leaves to that pull request the cells that it starts
    is_queued: bool = False  # nobody can comment on a merge group, so all that it requires starts by itself
    automatic: bool = False  # the cells that the event starts by itself, unless they have run at the commit
    anew: bool = False  # even those that have
    words: tuple[str, ...] | None = None  # of a command
    comment: int | None = None  # the id of that command's comment
    other_suites: dict[str, dict[str, tuple[str, ...]]] = {}  # with their tags, for the command's other projects
    again: tuple[str, ...] = ()  # the keys of cells, which run if the matrix still has them
    beside_the_matrix: tuple[Cell, ...] = ()  # cells that run as their suites are defined now

    @property
    def for_nothing(self) -> "Ask":
        """An ask for the same commit that takes no cell."""
        return Ask(**{name: getattr(self, name) for name in ("is_pull", "branch", "has_a_pull_request", "is_queued")})


class Asker(Model):
    """Someone who gave a command, and is owed its result."""

    login: str
    comment: int
    command: str
    wants_a_fix: bool = False


class CommitMatrix(Model):
    """A project's matrix at one commit, as one of its runs found it. Cells are given by their keys."""

    cells: frozenset[str]
    required: frozenset[str]  # for the check to succeed
    left_out: dict[str, str] = {}  # the suites that a filter leaves out, each with its key
    new: frozenset[str] = frozenset()  # the cells that the base's matrix lacks
    removed: tuple[str, ...] = ()  # the titles of the cells that the base requires, and that this commit does not
    changed: tuple[str, ...] | None = None  # the paths that differ from the base, if they are known
    refusal: str = ""  # in Markdown: why the run's command started nothing


@dataclass(frozen=True)
class SoFar:
    """What a commit has already, of one project."""

    running: Collection[str] = ()
    started: Collection[str] = ()  # cells that are running or have ended, and were not cancelled
    required: Collection[str] | None = None  # None before the first run
    on_an_older_base: Collection[str] = ()  # cells that ended on a merge with another commit of the base


class Chooser:
    """Chooses among one project's cells. Its methods may read the index, and raise UsageError for a broken matrix."""

    def __init__(
        self, expander: Expander, settings: CommandSettings, ask: Ask, changed: Collection[str] | None = None
    ) -> None:
        self._expander, self._settings, self._ask = expander, settings, ask
        self._project = expander.inputs.project
        self._left_out = suites_left_out(self._project, ask.branch, changed)
        self._matrix = {cell.key: cell for cell in expander.cells(Selection())}
        self._automatic = self._started_by_the_event()
        # Where a pull request starts nothing, its check waits for a command.
        self._unfiltered = self._automatic or (cells_asked(expander, settings, Command()) if ask.is_pull else [])
        if ask.is_queued:
            self._automatic = self._unfiltered

    def _started_by_the_event(self) -> list[Cell]:
        on_pulls = self._expander.cells(Selection(trigger=RunTrigger.PULL_REQUEST))
        if self._ask.is_pull:
            return on_pulls
        spared = {cell.key for cell in on_pulls} if self._ask.has_a_pull_request else set()
        return [cell for cell in self._expander.cells(Selection(trigger=RunTrigger.PUSH)) if cell.key not in spared]

    def _filtered(self, cells: Iterable[Cell]) -> list[Cell]:
        return [cell for cell in cells if cell.recipe.suite not in self._left_out]

    def _must_pass(self) -> dict[str, Cell]:
        """Returns the required cells that can fail the check, whichever files have changed."""
        for_other_branches = suites_left_out(self._project, self._ask.branch, None)
        cells = (cell for cell in self._unfiltered if cell.recipe.suite not in for_other_branches)
        return {cell.key: cell for cell in cells if not cell.allow_failure}

    def matrix(self) -> CommitMatrix:
        """Returns the commit's matrix, with nothing of its base."""
        suites = {cell.recipe.suite for cell in self._unfiltered}
        return CommitMatrix(
            cells=frozenset(self._matrix),
            required=frozenset(cell.key for cell in self._filtered(self._unfiltered)),
            left_out={suite: key for suite, key in self._left_out.items() if suite in suites},
        )

    def matrix_beside(self, base: "Chooser | None") -> CommitMatrix:
        """Returns the commit's matrix, and how it differs from the base's. `base` is None if that has no valid one."""
        if base is None:
            return self.matrix().but(new=frozenset(self._matrix))
        kept = self._must_pass()
        removed = [PlannedCell.of(cell).title for key, cell in base._must_pass().items() if key not in kept]
        return self.matrix().but(new=frozenset(self._matrix.keys() - base._matrix.keys()), removed=tuple(removed))

    def cells(self, so_far: SoFar) -> list[Cell]:
        """Returns the cells to start. Raises CommandMistake for a command that takes none of this project's."""
        ask = self._ask
        cells = [self._matrix[key] for key in ask.again if key in self._matrix]
        cells += [cell for earlier in ask.beside_the_matrix for cell in self._as_defined_now(earlier)]
        if ask.words is not None:
            cells += self._commanded(ask.words, so_far)
        # A cell that has come into the matrix may replace one that failed, so the check cannot do without it.
        cells += [
            cell
            for cell in self._filtered(self._automatic)
            if ask.automatic or (so_far.required is not None and cell.key not in so_far.required)
            if ask.anew or cell.key not in so_far.started
        ]
        # Passes on two merges do not show that either merge passes. A retest keeps to its own cell's merge.
        if cells and not all(cell.retests for cell in cells):
            outdated = (cell for cell in self._filtered(self._automatic) if cell.key in so_far.on_an_older_base)
            cells = [*outdated, *cells]
        return list({cell.key: cell for cell in cells}.values())

    def _commanded(self, words: Collection[str], so_far: SoFar) -> list[Cell]:
        suites = self._ask.other_suites | {self._project.name: self._project.tags}
        command = parse_command(list(words), self._settings, suites)
        asked = cells_asked(self._expander, self._settings, command)
        if command.is_bare:
            asked += self._filtered(self._unfiltered)
        if not asked:
            raise no_suite_matches(command, self._settings)
        cells = [self._matrix.get(cell.key, cell.but(is_extra=True)).but(asked_pins=cell.asked_pins) for cell in asked]
        # A cell that is running for another reason will bring no fix.
        return [cell for cell in cells if command.verb is Verb.FIX or cell.key not in so_far.running]

    def _as_defined_now(self, earlier: Cell) -> Iterator[Cell]:
        """Yields a cell that the matrix does not list, with its suite's present definition, if the suite is there."""
        recipe = earlier.recipe
        selection = Selection(
            suites=(recipe.suite,),
            python=() if recipe.any_python else (recipe.python,),
            accelerators=(str(recipe.accelerator),),
            pins={name: (choice,) for name, choice in earlier.choices.items()},
        )
        marks = {name: getattr(earlier, name) for name in ("asked_pins", "is_extra", "retests", "stands_in_for")}
        cells = (cell.but(**marks) for cell in self._expander.cells(selection))
        yield from (cell for cell in cells if cell.key == earlier.key)


def no_suite_matches(command: Command, settings: CommandSettings) -> CommandMistake:
    words = sorted(word for words in command.groups.values() for word in words)
    return CommandMistake(" ".join(words) or settings.word, "matches no suite that a comment may start")


def cells_asked(expander: Expander, settings: CommandSettings, command: Command) -> list[Cell]:
    """Returns the cells that a command takes from one project.

    For an accelerator, those are the matrix's own cells on it if there are any, and otherwise the same suites on it.
    """

    def taken(*accelerators: str) -> list[Cell]:
        selection = Selection(trigger=RunTrigger.COMMENT, pins=command.pins, accelerators=accelerators)
        return [cell for cell in expander.cells(selection) if command.takes(cell, settings)]

    in_the_matrix = taken()
    if not command.accelerators:
        return in_the_matrix
    asked = []
    for accelerator in command.accelerators:
        already_on_it = [cell for cell in in_the_matrix if is_kind_of(str(cell.recipe.accelerator), accelerator)]
        asked += already_on_it or taken(accelerator)
    return asked


def still_counts(cell: Cell, latest: CommitMatrix) -> bool:
    """Whether a cell that ran at a commit is in the commit's latest matrix, or was added for one that is."""
    return not latest.cells.isdisjoint((cell.key, cell.stands_in_for, cell.retests))
