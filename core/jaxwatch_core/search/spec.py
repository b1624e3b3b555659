"""What a search is asked, and what it answers."""

from datetime import datetime
from typing import Literal

from jaxwatch_core.advice.probe_results import AdviceSpec
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Recipe, ResolveRequest, Revision

Depth = Literal["release", "commit"]
DEFAULT_BUDGET = 150


class End(Model):
    revision: Revision
    wanted: ResolveRequest
    lock: Lock | None = None
    cell: str | None = None  # the key of the cell that it is a result of


class EarlierCulprit(Model):
    """A culprit that another search found."""

    package: str
    first_bad: str
    commit: str | None
    symptom: str


class SearchSpec(Model):
    recipe: Recipe
    now: datetime
    bad: End
    good: End | None = None  # None: step back through dates
    later: End | None = None  # a pass beyond the bad end, to find the fix
    other_bad: tuple[End, ...] = ()  # cells that fail alike with other releases, each to be explained too
    tests: tuple[str, ...] | None = None  # None: whatever fails
    held: tuple[str, ...] = ()  # pins that stay put when stepping back
    depth: Depth = "commit"
    budget: int = DEFAULT_BUDGET  # executions
    precedents: tuple[EarlierCulprit, ...] = ()
    flakiness: dict[str, tuple[int, int]] = {}  # for a test: its earlier green runs, and how many needed a retry
    metrics: tuple[tuple[str, str], ...] = ()  # each test and name that seems worse, if that is the regression
    inquiry: AdviceSpec | None = None  # if it is asked for advice, and not for a culprit
