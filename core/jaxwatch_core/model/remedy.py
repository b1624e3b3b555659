"""A remedy: a change that makes a culprit's tests pass again, with the jobs that prove it."""

from collections.abc import Iterable
from enum import StrEnum

from jaxwatch_core.model.base import Model, digest
from jaxwatch_core.model.edits import ChangedUse
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.names import Place


class RemedyKind(StrEnum):
    """The kinds of remedy, best first."""

    REWRITE = "rewrite"  # of the project's own code
    DECLARE = "declare"  # a package that nothing brings in any more
    UPGRADE = "upgrade"
    EXCLUDE = "exclude"  # the bad releases, since a later one passes
    VARIABLE = "variable"
    FIXER = "fixer"  # whatever the user's own command changed
    CAP = "cap"  # which only postpones the work


class Check(Model):
    """One job of a remedy's proof."""

    job: int
    where: str  # such as "the good end (jax 0.5.0)"
    is_whole_suite: bool  # otherwise it ran the culprit's tests
    passed: int
    failed: int  # none of these passed there without the remedy
    packages: dict[str, str] = {}  # all that was installed


class Remedy(Model):
    """A change to a project's code, requirements or variables that has been proved."""

    kind: RemedyKind
    summary: str  # the change, such as "jax.tree_map → jax.tree.map" or "jaxley>=0.14.0"
    cause: Change | None = None  # None for a rewrite of names that have broken no test
    tests: tuple[str, ...] = ()  # that it makes pass
    requirements: tuple[str, ...] = ()
    env: dict[str, str] = {}
    changed: tuple[ChangedUse, ...] = ()
    unreached: tuple[Place, ...] | None = None  # the changed lines that no test reached; None if that is not known
    touched_tests: tuple[str, ...] = ()  # by a fixer
    notes: tuple[str, ...] = ()
    # The rest describes the source as it was proved, which also had the remedies that came before this one.
    together_with: tuple[str, ...] = ()  # their summaries
    diff: str = ""
    revision: str = ""  # that the diff applies to, as people are shown it
    proof: tuple[Check, ...] = ()
    search: int | None = None  # that proved it

    @property
    def diff_path(self) -> str | None:
        """The path at which a server gives the exact bytes of `diff`."""
        return f"/api/v1/searches/{self.search}/diff?digest={digest(self.diff)}" if self.search and self.diff else None


def is_a_fix(remedies: Iterable[Remedy]) -> bool:
    """Whether some remedies are more than a cap."""
    return any(remedy.kind is not RemedyKind.CAP for remedy in remedies)
