"""A `latest` that stands for an older release than the newest, and what keeps it there."""

from collections.abc import Iterable
from enum import StrEnum

from jaxwatch_core.model.base import Model


class HoldCause(StrEnum):
    """What keeps the newest release out of a cell."""

    PYTHON = "python"  # the cell's Python cannot install it
    PROJECT = "project"  # one of the project's own bounds on another package, such as `numpy<2`
    PACKAGE = "package"  # another package's requirements, or its pin in the matrix


class HeldBack(Model):
    """A package whose `latest` is not its newest release. A pass of such a cell says nothing about the newest."""

    package: str
    version: str
    newest: str
    cause: HoldCause
    by: str  # the Python's version, the project's requirement, or the other package
    reason: str  # in words that follow the newest version, such as "needs Python >=3.12"

    def __str__(self) -> str:
        return f"{self.package} is held back at {self.version}: {self.newest} {self.reason}"


def distinct(held: Iterable[HeldBack]) -> tuple[HeldBack, ...]:
    """Drops the repeats that come from many cells, and keeps the order."""
    return tuple({str(held_back): held_back for held_back in held}.values())
