"""Keeps track of what guards the line that is being read, and records the uses on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from jaxwatch_core.model.import_names import is_standard
from jaxwatch_core.model.names import Condition, Has, top_module
from jaxwatch_core.scan.conditions import ALWAYS, NEVER, all_of


class Failure(Enum):
    """How a use fails if its name is missing."""

    MODULE = auto()  # import jax.gone
    IMPORTED_NAME = auto()  # from jax import gone
    ATTRIBUTE = auto()  # jax.gone
    KEYWORD = auto()  # jax.jit(gone=1)


CAUGHT_BY = {
    "ModuleNotFoundError": {Failure.MODULE},
    "ImportError": {Failure.MODULE, Failure.IMPORTED_NAME},
    "AttributeError": {Failure.ATTRIBUTE},
    "TypeError": {Failure.KEYWORD},
    "Exception": set(Failure),
    "BaseException": set(Failure),
}


class Sighting(NamedTuple):
    """One use on one line. `jaxwatch_core.model.names.Use` explains the fields."""

    lookup: str
    inherited: int
    guard: Condition
    is_caught: bool
    is_ambiguous: bool
    failure: Failure
    line: int


class Mention(NamedTuple):
    """A line that names one of the project's functions, or imports one of its modules."""

    guard: Condition
    survived: frozenset[Failure]  # the failures inside it for which that line has a fallback


@dataclass
class TryBlock:
    """The body of a `try`, or of a `with suppress(...)`, while it is being read."""

    handled: set[Failure]  # by any handler
    survived: set[Failure]  # by a handler that does not end by raising
    risks: list[tuple[Failure, Condition]] = field(default_factory=list)  # each way to fail, and when it does
    runs_own_code: bool = False  # which may fail in ways that are not among the risks


@dataclass
class Recorder:
    """The uses of one module's top level, or of one function."""

    guard: Condition = ALWAYS
    try_blocks: list[TryBlock] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)

    @contextmanager
    def under(self, condition: Condition) -> Iterator[None]:
        """Adds a condition to the guard of all that is read inside the block."""
        before = self.guard
        self.guard = all_of(before, condition)
        yield
        self.guard = before

    def mention(self) -> Mention:
        """Notes that the line names the project's own code. A handler of every error is no fallback for all of that."""
        survived: set[Failure] = set()
        for block in self.try_blocks:
            block.runs_own_code = True
            if block.survived != set(Failure):
                survived |= block.survived
        return Mention(self.guard, frozenset(survived))

    def record(
        self,
        lookup: str,
        inherited: int,
        failure: Failure,
        line: int,
        condition: Condition = ALWAYS,
        is_ambiguous: bool = False,
    ) -> None:
        """Records a use, which is made only under `condition`. The standard library is no upstream."""
        guard = all_of(self.guard, condition)
        if guard is NEVER or is_standard(top_module(lookup)):
            return
        is_caught = False
        for block in reversed(self.try_blocks):
            if failure in block.handled:
                block.risks.append((failure, all_of(condition, Has(lookup=lookup, is_negated=True))))
            if failure in block.survived:
                is_caught = True
                break
        self.sightings.append(Sighting(lookup, inherited, guard, is_caught, is_ambiguous, failure, line))
