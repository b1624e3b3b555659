"""The cells that a command in a comment asks for. These functions may read the index."""

from collections.abc import Collection
from datetime import datetime

from jaxwatch_core.github.choosing import cells_asked
from jaxwatch_core.github.commands import Command, CommandMistake
from jaxwatch_core.github.downstream import Suite, suite_of
from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.releases import find_release
from jaxwatch_core.model.text import nearest
from jaxwatch_service.context import Service
from jaxwatch_service.github.commit_runs import expander_for
from jaxwatch_service.github.commits import cells_for
from jaxwatch_service.queries.past_results import locked_packages
from jaxwatch_service.runs.planning import planner_for


def check_pins(service: Service, projects: Collection[str], command: Command, now: datetime) -> None:
    """Refuses a pin that the index lacks, or that would bring in a package that none of the projects uses."""
    if not command.pins:
        return
    with service.database.reading() as session:
        known = {name for project in projects for name in locked_packages(session, project)[0]}
    known |= {name for cell in cells_for(service, projects) for name in cell.choices}
    if not known and any(service.project_configs[name].repository_file for name in projects):
        raise CommandMistake(
            next(iter(command.pins)), "cannot be pinned until the project's own branch has been tested"
        )
    listing = planner_for(service.server_config, now).listing
    for name, choices in command.pins.items():
        if name not in known:
            raise CommandMistake(name, "is not in this project's lock", nearest(name, known))
        for version in filter(is_exact, choices):
            if not find_release(listing(name), version):
                meant = nearest(version, [release.version for release in listing(name)])
                raise CommandMistake(f"{name}=={version}", "is not on the index", meant and f"{name}=={meant}")


def _users_of(service: Service, projects: Collection[str], package: str) -> list[str]:
    """Returns the projects that use a package, with those that have no lock yet and so may use it."""
    with service.database.reading() as session:
        locked = {name: locked_packages(session, name)[0] for name in projects}
    return [name for name, used in locked.items() if package in used or not used]


def downstream_cells(service: Service, projects: Collection[str], command: Command, package: str) -> list[Cell]:
    """Returns one cell of each suite that a command on an upstream's pull request takes.

    The cells use today's packages, because the matrix's old pins would seldom install beside a new commit.
    """
    by_suite: dict[tuple[str, str], Cell] = {}
    expanders = [expander_for(service, service.project_configs[name]) for name in _users_of(service, projects, package)]
    settings = service.server_config.command
    for cell in (cell for expander in expanders for cell in cells_asked(expander, settings, command)):
        pinned = {name: choice for name, choice in cell.choices.items() if name in command.pins}
        on_todays_packages = cell.but(choices=pinned, as_of=None, allow_failure=False)
        by_suite.setdefault((cell.recipe.project, cell.recipe.suite), on_todays_packages)
    return list(by_suite.values())


def downstream_suites(service: Service, projects: Collection[str], package: str) -> list[Suite]:
    """Returns every suite of the projects, whether or not a command selects it."""
    users = _users_of(service, projects, package)
    suites = []
    for project in projects:
        cells = cells_for(service, [project])
        for name in service.project_configs[project].suites:
            suite_cells = [cell for cell in cells if cell.recipe.suite == name]
            suites.append(suite_of(project, name, suite_cells, uses_the_package=project in users))
    return suites
