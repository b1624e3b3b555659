"""What the planner is asked for, and what it gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.edits import CodeEdit
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import Failure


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
    warnings: Sequence[str] = ()  # of the package's deprecations, as the tests met them before the break


@dataclass(frozen=True)
class Rewrite:
    """Edits that are to be tried together. One with no edits only carries notes."""

    edits: tuple[CodeEdit, ...]
    floor: str | None = None  # the first release on which they work, if that is after the goal's `oldest`
    notes: tuple[str, ...] = ()
    requires: tuple[str, str] | None = None  # a package to which a name has moved, and a version that has the name


def together(rewrites: Iterable[Rewrite]) -> Rewrite:
    rewrites = list(rewrites)
    return Rewrite(
        edits=tuple(edit for rewrite in rewrites for edit in rewrite.edits),
        floor=max((rewrite.floor for rewrite in rewrites if rewrite.floor), key=parse_version, default=None),
        notes=tuple(dict.fromkeys(note for rewrite in rewrites for note in rewrite.notes)),
        requires=next((rewrite.requires for rewrite in rewrites if rewrite.requires), None),
    )
