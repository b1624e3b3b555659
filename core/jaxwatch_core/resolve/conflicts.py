"""Finds which of a cell's requirements rules a release out, by asking the solver about ever more of them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.held_back import HoldCause
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.resolve.by_date import SolverQuery


@dataclass(frozen=True)
class Demand:
    """One line of a cell's query, and who is to blame if it conflicts with a release."""

    line: str
    cause: HoldCause
    label: str  # what people are shown of it, since a line's URL may hold a password or a path
    is_constraint: bool = False

    @property
    def in_words(self) -> str:
        return f"the project's own {self.label}" if self.cause is HoldCause.PROJECT else self.label


def demands_of(query: SolverQuery, pinned: Collection[str]) -> list[Demand]:
    """Splits a query into demands: first each package with no bounds, then the `pinned` ones, then the bounds.

    In that order, a bound of the project's is blamed only if the release would install without it.
    """
    packages, pins, bounds = [], [], []
    lines = [*((line, False) for line in query.requirements), *((line, True) for line in query.constraints)]
    for line, is_constraint in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # only a folder or a URL
            packages.append(Demand(line, HoldCause.PACKAGE, line.rstrip("/").rpartition("/")[2], is_constraint))
            continue
        name = requirement.name
        if not requirement.specifier:
            packages.append(Demand(line, HoldCause.PACKAGE, name, is_constraint))
        elif name in pinned:
            pins.append(Demand(line, HoldCause.PACKAGE, line, is_constraint))
        else:
            bounds.append(Demand(line, HoldCause.PROJECT, line, is_constraint))
            if not is_constraint:
                requirement.specifier = SpecifierSet()
                packages.append(Demand(str(requirement), HoldCause.PACKAGE, name))
    return [*packages, *pins, *bounds]


def first_conflict(pin: str, demands: Sequence[Demand], solve: Callable[[SolverQuery], object]) -> Demand | None:
    """Returns the first demand that cannot be met together with the pin and the demands before it.

    Returns None if the pin cannot be installed even alone, or if no demand is to blame.
    """

    def conflicts(length: int) -> bool:
        requirements = [demand.line for demand in demands[:length] if not demand.is_constraint]
        constraints = [demand.line for demand in demands[:length] if demand.is_constraint]
        try:
            solve(SolverQuery([pin, *requirements], constraints))
        except Uninstallable:
            return True
        return False

    length = bisect_left(range(len(demands) + 1), True, key=conflicts)
    return demands[length - 1] if 0 < length <= len(demands) else None
