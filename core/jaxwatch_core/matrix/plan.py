"""From a project's configuration to its cells."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.axes import MAX_CELLS, PYTHON, Axes, Combination, Effort, combinations
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.model import Inclusion, Suite
from jaxwatch_core.matrix.xla_flags import FLAG_VARIABLES, join_flags, render_flags
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.base import Model, UsageError
from jaxwatch_core.model.choices import GIT, end_of_day, is_exact, releases_in_range
from jaxwatch_core.model.recipe import Cell, Install, Recipe
from jaxwatch_core.model.releases import Listing, parse_version
from jaxwatch_core.model.text import suggest
from jaxwatch_core.redaction.credentials import without_credentials

MAX_JOBS = 50_000
MAX_RUN_CHARACTERS = 200_000_000
_COPIED_FROM_THE_SUITE = (
    *("groups", "setup", "cuda", "image", "secrets", "persist", "parse_absl_flags"),
    *("runs_on", "workdir", "timeout", "shards", "pytest", "run", "junit"),
)


class Selection(Model):
    """What a person may change for one run. Commands, sources and indexes are never among it."""

    suites: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    trigger: v.Trigger | None = None
    ref: v.Ref | None = None
    pins: dict[v.Package, v.Axis[v.Choice]] = {}
    python: tuple[v.Python, ...] = ()
    accelerators: tuple[v.Device, ...] = ()

    @property
    def is_whole(self) -> bool:
        return dict(self) == dict(Selection())

    def is_triggered(self, cell: Cell) -> bool:
        return not self.trigger or cell.triggers is None or self.trigger in cell.triggers

    def would_take(self, cell: Cell) -> bool:
        """Whether it is sure to select this cell, for as long as the matrix has it."""
        return self.but(trigger=None).is_whole and self.is_triggered(cell)

    def takes(self, suite: str, tags: Collection[str]) -> bool:
        own = {tag.lower() for tag in tags}
        return (not self.suites or suite in self.suites) and all(tag.lower() in own for tag in self.tags)


@dataclass
class Plan:
    cells: list[Cell] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # releases in a range that have no cell, with the reason


def matching_projects(
    known: Mapping[str, Mapping[str, Collection[str]]], projects: Sequence[str], selection: Selection
) -> list[str]:
    """`known` gives each project's suites, with their tags."""

    def check(kind: str, asked: Iterable[str], names: Collection[str]) -> None:
        if unknown := next((word for word in asked if word not in names), None):
            raise UsageError(f"There is no {kind} '{unknown}'. {suggest(unknown, names)}".strip())

    check("project", projects, known)
    chosen = {name: known[name] for name in projects or known}
    check("suite", selection.suites, {suite: None for suites in chosen.values() for suite in suites})
    tags = {tag.lower(): None for suites in chosen.values() for own in suites.values() for tag in own}
    check("tag", map(str.lower, selection.tags), tags)
    return [name for name, suites in chosen.items() if any(selection.takes(*suite) for suite in suites.items())]


def selected_projects(config: Config, projects: Sequence[str], selection: Selection) -> list[str]:
    return matching_projects({name: project.tags for name, project in config.projects.items()}, projects, selection)


@dataclass
class Planner:
    config: Config
    listing: Listing
    this_python: str
    now: datetime
    effort: Effort = field(default_factory=Effort)

    def plan(self, name: str, selection: Selection) -> Plan:
        try:
            return self._plan(name, selection)
        except ConfigError as mistake:
            raise self.config.explain(mistake) from None

    def _plan(self, name: str, selection: Selection) -> Plan:
        project = self.config.project(name)
        if selection.ref and project.source.kind == "pypi":
            raise UsageError(f"Project '{name}' is an sdist, which has no refs.")
        defaults: Axes = {PYTHON: (self.this_python,), ("accelerator",): ("cpu",)}
        overrides: Axes = {("packages", package): choices for package, choices in selection.pins.items()}
        overrides |= {PYTHON: selection.python} if selection.python else {}
        overrides |= {("accelerator",): selection.accelerators} if selection.accelerators else {}
        cells: dict[str, Cell] = {}
        dropped: dict[str, None] = {}
        jobs = stored = 0
        for suite_name, suite in project.suites.items():
            if not selection.takes(suite_name, suite.options.tags):
                continue
            at = suite.matrix.location

            def expand(package: str, choice: str, python: str, at: Location = at) -> list[str]:
                versions, reasons = releases_in_range(package, choice, python, self.listing)
                if not versions and not reasons:
                    raise ConfigError((*at, "packages", package), self._nothing_in_range(package, choice))
                dropped.update(dict.fromkeys(f"Python {python}: {reason}" for reason in reasons))
                return versions

            names_python = any(
                PYTHON in axes for axes in (overrides, suite.matrix.axes, *(one for one, _ in suite.matrix.include))
            )
            base = self._recipe(name, suite_name, suite.options, selection.ref).but(any_python=not names_python)
            size = len(base.model_dump_json())
            for combination, inclusion in combinations(suite.matrix, defaults, overrides, expand, self.effort):
                cell = _cell(base, suite.options, combination, inclusion)
                for package, choice in cell.choices.items():
                    if choice.startswith(GIT) and not base.upstream(package):
                        raise ConfigError((*at, "packages", package), f"Add {package}'s `repo` under `upstreams`.")
                if selection.is_triggered(cell) and cells.setdefault(_identity(cell), cell) is cell:
                    jobs += base.shards
                stored += base.shards * (
                    size + sum(len(name) + len(text or "") for name, text in cell.recipe.env.items())
                )
                _check_size(at, len(cells), jobs, stored)
        return Plan(list(cells.values()), list(dropped))

    def _nothing_in_range(self, package: str, choice: str) -> str:
        if not (releases := self.listing(package)):
            return f"The index has no package '{package}'. Check its spelling, and `index`."
        return f"No unyanked release is in {choice}. They run from {releases[0].version} to {releases[-1].version}."

    def _recipe(self, name: str, suite_name: str, suite: Suite, ref: str | None) -> Recipe:
        project = self.config.projects[name]
        return Recipe(
            project=name,
            suite=suite_name,
            source=project.source.but(ref=ref or project.source.ref),
            indexes=self.config.indexes,
            upstreams=self.config.upstreams,
            python=self.this_python,
            requirements=tuple(map(without_credentials, suite.requirements)),
            cpu_extras=suite.extras.get("cpu", ()),
            install=Install(**suite.install.model_dump()),
            exit_code_only=suite.report == "exit-code",
            known_failures=tuple(
                known.test
                for known in project.options.known_failures
                if not known.until or end_of_day(known.until, self.now) >= self.now
            ),
            **{key: getattr(suite, key) for key in _COPIED_FROM_THE_SUITE},
        )


def _check_size(at: Location, cells: int, jobs: int, characters: int) -> None:
    if cells > MAX_CELLS:
        raise ConfigError(at, f"The project has more than {MAX_CELLS:,} cells. Narrow an axis.")
    if jobs > MAX_JOBS:
        raise ConfigError(
            at, f"The project's shards make more than {MAX_JOBS:,} jobs. Lower `shards`, or narrow an axis."
        )
    if characters > MAX_RUN_CHARACTERS:
        limit = f"{MAX_RUN_CHARACTERS:,} characters of commands and variables"
        raise ConfigError(at, f"The project's jobs hold more than {limit} in all. Move long scripts into files.")


def _identity(cell: Cell) -> str:
    """One cell, however its versions are spelt: 0.6 is 0.6.0."""
    spelt = {name: hash(parse_version(choice)) if is_exact(choice) else choice for name, choice in cell.choices.items()}
    return f"{cell.row} {sorted(spelt.items())}"


def _cell(base: Recipe, suite: Suite, combination: Combination, inclusion: Inclusion | None) -> Cell:
    env = {axis[1]: value for axis, value in combination.items() if axis[0] == "env"}
    for key, variable in FLAG_VARIABLES.items():
        if flags := join_flags(env.get(variable), render_flags(combination.get((key,), {}))):
            env[variable] = flags
        elif env.get(variable) is not None:
            del env[variable]
    accelerator = v.parse_accelerator(combination["accelerator",])
    return Cell(
        recipe=base.but(
            python=combination[PYTHON], accelerator=accelerator, extras=suite.extras.get(accelerator.kind, ()), env=env
        ),
        choices={axis[1]: value for axis, value in combination.items() if axis[0] == "packages"},
        as_of=combination.get(("as_of",)),
        tags=suite.tags,
        triggers=inclusion.triggers if inclusion and inclusion.triggers is not None else suite.triggers,
        allow_failure=bool(inclusion and inclusion.allow_failure),
    )
