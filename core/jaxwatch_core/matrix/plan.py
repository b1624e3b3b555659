"""Expands a project's configuration into cells."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.axes import (
    ACCELERATOR,
    MAX_CELLS,
    PYTHON,
    Axes,
    Combination,
    Effort,
    IncludeRule,
    combinations,
)
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.grants import accelerator_refusal
from jaxwatch_core.matrix.project_config import ProjectConfig, SuiteConfig
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.matrix.xla_flags import FLAG_VARIABLES, join_flags, render_flags
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.base import Model, UsageError, unless_set
from jaxwatch_core.model.choices import GIT, RELEASE, end_of_day, is_exact, releases_in_range
from jaxwatch_core.model.recipe import Cell, Indexes, Recipe, Source
from jaxwatch_core.model.releases import Listing, parse_version
from jaxwatch_core.model.text import suggest
from jaxwatch_core.model.upstreams import Upstream

MAX_JOBS = 50_000
MAX_RUN_CHARACTERS = 200_000_000
_COPIED_FROM_THE_SUITE = (
    *("groups", "requirements", "install", "setup", "cuda", "image", "secrets", "persist", "parse_absl_flags"),
    *("runs_on", "workdir", "timeout", "shards", "pytest", "run", "junit", "works_out_requirements"),
)


class Selection(Model):
    """What a person may change for one run. Commands, sources and indexes are never among it."""

    suites: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    trigger: v.Trigger | None = None
    ref: v.Ref | None = None
    pins: dict[v.Package, v.Axis[v.Choice]] = {}
    narrowing_pins: tuple[v.Package, ...] = unless_set(())  # those of `pins` that only pick a cell of the matrix
    python: tuple[v.Python, ...] = ()
    accelerators: tuple[v.Device, ...] = ()

    @property
    def is_whole(self) -> bool:
        """Whether the selection changes nothing, and so takes the whole matrix."""
        return dict(self) == dict(Selection())

    def is_triggered(self, cell: Cell) -> bool:
        """Returns whether the cell runs for this selection's trigger. With no trigger, every cell does."""
        return not self.trigger or cell.triggers is None or self.trigger in cell.triggers

    def would_take(self, cell: Cell) -> bool:
        """Returns whether the selection is sure to take this cell, for as long as the matrix has the cell."""
        return self.but(trigger=None).is_whole and self.is_triggered(cell)

    def takes(self, suite: str, tags: Collection[str]) -> bool:
        """Returns whether the selection takes a suite of this name and these tags."""
        suite_tags = {tag.lower() for tag in tags}
        return (not self.suites or suite in self.suites) and all(tag.lower() in suite_tags for tag in self.tags)


def check_names(kind: str, asked: Iterable[str], known: Collection[str]) -> None:
    """Refuses the first name that is not known, and suggests a similar one."""
    for name in asked:
        if name and name not in known:
            raise UsageError(f"There is no {kind} '{name}'. {suggest(name, known)}".strip())


def matching_projects(
    known: Mapping[str, Mapping[str, Collection[str]] | None], projects: Sequence[str], selection: Selection
) -> list[str]:
    """Returns those of `projects`, or of all, in which the selection may take a suite. Refuses a name that is unknown.

    `known` gives each project's suites with their tags, or None if only the tested revision will tell.
    """
    check_names("project", projects, known)
    chosen = {name: known[name] for name in projects or known}
    if None not in chosen.values():
        check_selection([suite for project in chosen.values() for suite in (project or {}).items()], selection)
    return [
        name
        for name, project in chosen.items()
        if project is None or any(selection.takes(suite, tags) for suite, tags in project.items())
    ]


def check_selection(suites: Collection[tuple[str, Collection[str]]], selection: Selection) -> None:
    """Refuses a suite or a tag that is not among these suites, which are given with their tags."""
    check_names("suite", selection.suites, dict.fromkeys(suite for suite, _ in suites))
    every_tag = dict.fromkeys(tag.lower() for _, tags in suites for tag in tags)
    check_names("tag", map(str.lower, selection.tags), every_tag)


def selected_projects(known: Mapping[str, ProjectConfig], projects: Sequence[str], selection: Selection) -> list[str]:
    """Does what `matching_projects` does, for projects whose configuration is at hand."""
    return matching_projects({name: project.fixed_tags for name, project in known.items()}, projects, selection)


class ExpandedRange(Model):
    """The releases that the index had in a range such as `last 3`, for one Python."""

    package: str
    choice: str
    python: str
    versions: tuple[str, ...]
    dropped: tuple[str, ...]  # why each other release in the range cannot be installed


class PlanInputs(Model):
    """Everything but the selection that decides a project's cells. A run stores it, so it holds no credentials."""

    project: ProjectConfig
    source: Source
    indexes: Indexes
    upstreams: dict[str, Upstream]
    default_python: str
    now: datetime
    # What the index has answered so far. Planning again gives the same cells, even if a release has come out since.
    ranges: tuple[ExpandedRange, ...] = ()


@dataclass(frozen=True)
class Plan:
    """The cells that a selection takes from a project."""

    cells: list[Cell]
    dropped: list[str]  # releases in a range that have no cell, with the reason
    inputs: PlanInputs  # from which the same cells can be planned again, without the index


@dataclass
class Planner:
    """Plans projects with one server's sources, indexes and upstreams, under one shared limit on effort."""

    server: ServerConfig
    listing: Listing
    default_python: str
    now: datetime
    effort: Effort = field(default_factory=Effort)

    def plan(self, project: ProjectConfig, selection: Selection, expand_ranges: bool = True) -> Plan:
        """Returns the cells that the selection takes from one of the server's projects.

        Without `expand_ranges` the index is not asked, and a range stays one cell, which can be shown but not run.
        """
        inputs = self.inputs_for(project, selection.ref)
        return plan_cells(inputs, selection, self.listing if expand_ranges else None, self.effort)

    def inputs_for(self, project: ProjectConfig, ref: str | None = None) -> PlanInputs:
        """Returns what decides the cells of one of the server's projects, at a ref or else at its own."""
        source = self.server.projects[project.name].source
        if ref and source.kind == "pypi":
            raise UsageError(f"Project '{project.name}' is an sdist, which has no refs.")
        return PlanInputs(
            project=project,
            source=source.but(ref=ref or source.ref),
            indexes=self.server.indexes,
            upstreams=self.server.upstreams,
            default_python=self.default_python,
            now=self.now,
        )


@dataclass
class Expander:
    """Plans several selections of one project, all with the same releases for each range."""

    inputs: PlanInputs
    listing: Listing
    dropped: dict[str, None] = field(default_factory=dict)

    def cells(self, selection: Selection) -> list[Cell]:
        plan = plan_cells(self.inputs, selection, self.listing)
        self.inputs = plan.inputs
        self.dropped |= dict.fromkeys(plan.dropped)
        return plan.cells

    def plan_of(self, cells: Iterable[Cell]) -> Plan:
        return Plan(list(cells), list(self.dropped), self.inputs)


def plan_cells(inputs: PlanInputs, selection: Selection, listing: Listing | None, effort: Effort | None = None) -> Plan:
    """Returns the cells that the selection takes. `listing` is called only for ranges that `inputs` does not have."""
    try:
        return _Expansion(inputs, selection, listing, effort or Effort()).plan()
    except ConfigError as error:
        raise inputs.project.file.explain(error) from None


class _Expansion:
    """One project's plan while it is being made."""

    def __init__(self, inputs: PlanInputs, selection: Selection, listing: Listing | None, effort: Effort) -> None:
        self._inputs = inputs
        self._selection = selection
        self._listing = listing
        self._effort = effort
        self._ranges = {(known.package, known.choice, known.python): known for known in inputs.ranges}
        self._cells: dict[str, Cell] = {}
        self._dropped: dict[str, None] = {}
        self._jobs = 0
        self._characters = 0

    def plan(self) -> Plan:
        for name, suite in self._inputs.project.suites.items():
            if self._selection.takes(name, suite.tags):
                self._add_suite(name, suite)
        inputs = self._inputs.but(ranges=tuple(self._ranges.values()))
        return Plan(list(self._cells.values()), list(self._dropped), inputs)

    def _add_suite(self, name: str, suite: SuiteConfig) -> None:
        base = self._base_recipe(name, suite)
        base_size = len(base.model_dump_json())
        for cell in self._cells_of(suite, base):
            identity = _identity(cell)
            if self._selection.is_triggered(cell) and identity not in self._cells:
                self._cells[identity] = cell
                self._jobs += suite.shards
            env_size = sum(len(variable) + len(value or "") for variable, value in cell.recipe.env.items())
            self._characters += suite.shards * (base_size + env_size)
            _check_size(suite.matrix.location, len(self._cells), self._jobs, self._characters)

    def _cells_of(self, suite: SuiteConfig, base: Recipe) -> Iterator[Cell]:
        matrix = suite.matrix
        defaults: Axes = {PYTHON: (self._inputs.default_python,), ACCELERATOR: ("cpu",)}
        expand = partial(self._expand_range, matrix.location)
        asked_pins = tuple(name for name in self._selection.pins if name not in self._selection.narrowing_pins)
        for combination, inclusion in combinations(matrix, defaults, _overrides(self._selection), expand, self._effort):
            cell = _cell(base, suite, combination, inclusion).but(asked_pins=asked_pins)
            self._check_accelerator(cell, matrix.location)
            if cell.as_of == RELEASE and base.source.kind != "pypi":
                raise ConfigError((*matrix.location, "as_of"), "Only a `pypi:` source has a `release`. Write a date.")
            for package, choice in cell.choices.items():
                if choice.startswith(GIT) and not base.upstream(package):
                    message = f"Add {package}'s `repo` under `upstreams`."
                    raise ConfigError((*matrix.location, "packages", package), message)
            yield cell

    def _check_accelerator(self, cell: Cell, location: Location) -> None:
        terms = self._inputs.project.repository_file
        if terms and (refusal := accelerator_refusal(cell.recipe.accelerator, terms.grants)):
            is_asked_by_hand = bool(self._selection.accelerators)
            raise UsageError(refusal) if is_asked_by_hand else ConfigError((*location, "accelerator"), refusal)

    def _expand_range(self, location: Location, package: str, choice: str, python: str) -> tuple[str, ...]:
        if self._listing is None:
            return (choice,)
        key = (package, choice, python)
        if key not in self._ranges:
            versions, dropped = releases_in_range(package, choice, python, self._listing)
            if not versions and not dropped:
                raise ConfigError((*location, "packages", package), _why_range_is_empty(package, choice, self._listing))
            self._ranges[key] = ExpandedRange(
                package=package, choice=choice, python=python, versions=tuple(versions), dropped=tuple(dropped)
            )
        self._dropped |= dict.fromkeys(f"Python {python}: {reason}" for reason in self._ranges[key].dropped)
        return self._ranges[key].versions

    def _base_recipe(self, name: str, suite: SuiteConfig) -> Recipe:
        """Returns what the recipes of all the suite's cells share."""
        inputs = self._inputs
        return Recipe(
            project=inputs.project.name,
            suite=name,
            source=inputs.source,
            indexes=inputs.indexes,
            upstreams=inputs.upstreams,
            python=inputs.default_python,
            any_python=not (self._selection.python or suite.matrix.values_of(PYTHON)),
            cpu_extras=suite.extras.get("cpu", ()),
            exit_code_only=suite.report == "exit-code",
            known_failures=tuple(
                known.test
                for known in inputs.project.known_failures
                if not known.until or end_of_day(known.until, inputs.now) >= inputs.now
            ),
            **{key: getattr(suite, key) for key in _COPIED_FROM_THE_SUITE},
        )


def _why_range_is_empty(package: str, choice: str, listing: Listing) -> str:
    if not (releases := listing(package)):
        return f"The index has no package '{package}'. Check its spelling, and `index`."
    oldest, newest = releases[0].version, releases[-1].version
    return f"No unyanked release of {package} matches {choice}. Its releases run from {oldest} to {newest}."


def _overrides(selection: Selection) -> Axes:
    """Returns the axes that a selection puts in place of the matrix's."""
    axes: Axes = {("packages", package): choices for package, choices in selection.pins.items()}
    if selection.python:
        axes[PYTHON] = selection.python
    if selection.accelerators:
        axes[ACCELERATOR] = selection.accelerators
    return axes


def _check_size(location: Location, cells: int, jobs: int, characters: int) -> None:
    if cells > MAX_CELLS:
        raise ConfigError(location, f"The project has more than {MAX_CELLS:,} cells. Narrow an axis.")
    if jobs > MAX_JOBS:
        raise ConfigError(
            location, f"The project's shards make more than {MAX_JOBS:,} jobs. Lower `shards`, or narrow an axis."
        )
    if characters > MAX_RUN_CHARACTERS:
        limit = f"{MAX_RUN_CHARACTERS:,} characters of commands and variables"
        raise ConfigError(location, f"The project's jobs hold more than {limit} in all. Move long scripts into files.")


def _identity(cell: Cell) -> str:
    """Returns a text that is equal for the same cell, however its versions are spelt: 0.6 is 0.6.0."""
    choices = {
        name: hash(parse_version(choice)) if is_exact(choice) else choice for name, choice in cell.choices.items()
    }
    return f"{cell.row} {sorted(choices.items())}"


def _variables(combination: Combination) -> dict[str, str | None]:
    """Returns a combination's variables, with its XLA and libtpu flags added to the variables that carry them."""
    env = {axis[1]: value for axis, value in combination.items() if axis[0] == "env"}
    for key, variable in FLAG_VARIABLES.items():
        if flags := join_flags(env.get(variable), render_flags(combination.get((key,), {}))):
            env[variable] = flags
        elif env.get(variable) is not None:
            del env[variable]
    return env


def _cell(base: Recipe, suite: SuiteConfig, combination: Combination, inclusion: IncludeRule | None) -> Cell:
    """Returns the cell for one combination of the matrix's values."""
    accelerator = v.parse_accelerator(combination[ACCELERATOR])
    recipe = base.but(
        python=combination[PYTHON],
        accelerator=accelerator,
        extras=suite.extras.get(accelerator.kind, ()),
        env=_variables(combination),
    )
    return Cell(
        recipe=recipe,
        choices={axis[1]: value for axis, value in combination.items() if axis[0] == "packages"},
        as_of=combination.get(("as_of",)),
        tags=suite.tags,
        triggers=inclusion.triggers if inclusion and inclusion.triggers is not None else suite.triggers,
        allow_failure=bool(inclusion and inclusion.allow_failure),
    )
