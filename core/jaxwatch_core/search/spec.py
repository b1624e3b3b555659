"""What a search is asked to find. Field names are stored, so they must not change."""

from datetime import datetime
from typing import Literal

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.environment_file import EnvironmentFile
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Recipe, ResolveRequest, Revision

Depth = Literal["release", "commit"]
DEFAULT_BUDGET = 150


class End(Model):
    """An environment from which a search starts."""

    revision: Revision
    wanted: ResolveRequest
    lock: Lock | None = None  # None: the search resolves `wanted`
    cell: str | None = None  # the key of the cell that it is a result of
    python: str | None = None  # None: that of the search's recipe
    file: EnvironmentFile | None = unless_set(None)  # that lists its packages
    undated_pins: tuple[str, ...] = unless_set(())  # the packages that a person pinned, with no date and no file


class EarlierCulprit(Model):
    """A culprit that another search found. This search tries it early."""

    package: str
    first_bad: str
    commit: str | None
    symptom: str


class SearchSpec(Model):
    """The settings of the steps that all kinds of search share. `jaxwatch_core.search_kinds` lists the kinds."""

    recipe: Recipe
    now: datetime
    bad: End
    good: End | None = None  # None: no passing environment is known
    held: tuple[str, ...] = ()  # pins that the search does not move
    depth: Depth = "commit"
    budget: int = DEFAULT_BUDGET  # the most probes that it may run
    precedents: tuple[EarlierCulprit, ...] = ()
    flakiness: dict[str, tuple[int, int]] = {}  # for a test: its earlier green runs, and how many needed a retry

    @property
    def bad_ends(self) -> tuple[End, ...]:
        return (self.bad,)

    @property
    def has_files(self) -> bool:
        """Whether the good or the bad end is an environment file."""
        return bool(self.bad.file or (self.good and self.good.file))

    def other_python(self, python: str | None) -> str | None:
        """Returns a Python as a `Candidate` holds it: None if it is the recipe's own."""
        return None if python == self.recipe.python else python

    def recipe_on(self, python: str | None) -> Recipe:
        """Returns the recipe for a candidate on this Python."""
        if other := self.other_python(python):
            return self.recipe.but(python=other, any_python=False)
        return self.recipe


class FindCulprit(SearchSpec):
    """Asks which change broke the tests that fail at the bad end. With no good end, it steps back through dates."""

    kind: Literal["culprit"] = "culprit"
    tests: tuple[str, ...] | None = None  # None: whatever fails
    other_bad: tuple[End, ...] = ()  # cells that fail alike with other releases, each to be explained too
    later: End | None = None  # a pass beyond the bad end, to find the fix

    @property
    def bad_ends(self) -> tuple[End, ...]:
        return (self.bad, *self.other_bad)


class FindSlowdown(SearchSpec):
    """Asks which change made some metrics worse, between two ends that both pass."""

    kind: Literal["slowdown"] = "slowdown"
    good: End
    metrics: tuple[tuple[str, str], ...]  # the test and the name of each metric that seems worse
