"""The rewrites that may make a project's code work on a release that broke it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.edits import CodeEdit
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Failure
from jaxwatch_core.search.state import SearchState


@dataclass(frozen=True)
class RewriteGoal:
    """The releases of one package on which a source must work. Each is a version, `nightly` or `git:COMMIT`."""

    revision: Revision
    package: str
    oldest: str  # the project's floor or the good end's release, whichever is older
    last_good: str
    first_bad: str
    newest: str  # the bad end's
    failures: Sequence[Failure] = ()  # on `first_bad`


@dataclass(frozen=True)
class Rewrite:
    """Edits that are to be tried together."""

    edits: tuple[CodeEdit, ...]
    floor: str | None = None  # the first release on which they work, if that is after the goal's `oldest`
    notes: tuple[str, ...] = ()


def rewrites_for(state: SearchState, goal: RewriteGoal) -> Iterator[Rewrite]:
    """Yields the rewrites of what broke between `last_good` and `first_bad`, likeliest first. May suspend."""
    yield from ()


def rewrites_ahead(state: SearchState, goal: RewriteGoal, with_deprecated: bool) -> Iterator[Rewrite]:
    """Yields the rewrites of what `newest` has removed or deprecated, though no test fails of it. May suspend."""
    yield from ()
