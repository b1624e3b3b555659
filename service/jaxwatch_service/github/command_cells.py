"""The cells that a command asks for."""

from collections.abc import Collection
from datetime import datetime

from jaxwatch_core.github.commands import Command, CommandMistake
from jaxwatch_core.github.downstream import Suite, suite_of
from jaxwatch_core.matrix.axes import is_kind_of
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.releases import find
from jaxwatch_core.model.text import nearest
from jaxwatch_service.context import Service
from jaxwatch_service.github.commits import cells_for
from jaxwatch_service.queries.past_results import locked_packages
from jaxwatch_service.runs.planning import planner_for


def required_cells(service: Service, config: Config, projects: Collection[str]) -> list[Cell]:
    """What a pull request starts by itself, or else what a bare command does."""
    return cells_for(service, projects, trigger="pull_request") or cells_asked(service, config, projects, Command())


def check_pins(service: Service, config: Config, projects: Collection[str], command: Command, now: datetime) -> None:
    """A comment may choose among a project's own packages, and never bring in another."""
    if not command.pins:
        return
    with service.database.reading() as session:
        known = {name for project in projects for name in locked_packages(session, project)[0]}
    known |= {name for cell in cells_for(service, projects) for name in cell.choices}
    listing = planner_for(config, now).listing
    for name, choices in command.pins.items():
        if name not in known:
            raise CommandMistake(name, "is not in this project's lock", nearest(name, known))
        for version in filter(is_exact, choices):
            if not find(listing(name), version):
                meant = nearest(version, [release.version for release in listing(name)])
                raise CommandMistake(f"{name}=={version}", "is not on the index", meant and f"{name}=={meant}")


def cells_asked(service: Service, config: Config, projects: Collection[str], command: Command) -> list[Cell]:
    def planned(**selection: object) -> list[Cell]:
        cells = cells_for(service, projects, trigger="comment", pins=command.pins, **selection)
        return [cell for cell in cells if command.takes(cell, config.command)]

    asked = planned()

    def on(accelerator: str) -> list[Cell]:
        """The matrix's own cells for an accelerator if it has any, and otherwise the same suites on it."""
        own = [cell for cell in asked if is_kind_of(str(cell.recipe.accelerator), accelerator)]
        return own or planned(accelerators=[accelerator])

    return [cell for one in command.accelerators for cell in on(one)] if command.accelerators else asked


def _users_of(service: Service, projects: Collection[str], package: str) -> list[str]:
    """With those that have no lock yet, and so may use it."""
    with service.database.reading() as session:
        locked = {name: locked_packages(session, name)[0] for name in projects}
    return [name for name, used in locked.items() if package in used or not used]


def downstream_cells(
    service: Service, config: Config, projects: Collection[str], command: Command, package: str
) -> list[Cell]:
    """One cell of each suite, on today's packages: the matrix's old pins would seldom install beside a new commit."""
    suites: dict[tuple[str, str], Cell] = {}
    for cell in cells_asked(service, config, _users_of(service, projects, package), command):
        kept = {name: choice for name, choice in cell.choices.items() if name in command.pins}
        suites.setdefault(
            (cell.recipe.project, cell.recipe.suite), cell.but(choices=kept, as_of=None, allow_failure=False)
        )
    return list(suites.values())


def downstream_suites(service: Service, config: Config, projects: Collection[str], package: str) -> list[Suite]:
    """Every suite of the projects, whether or not a command selects it."""
    users, suites = _users_of(service, projects, package), []
    for project in projects:
        cells = cells_for(service, [project])
        for name in config.projects[project].suites:
            own = [cell for cell in cells if cell.recipe.suite == name]
            suites.append(suite_of(project, name, own, uses_the_package=project in users))
    return suites
