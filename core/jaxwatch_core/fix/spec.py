"""What a search for remedies is asked, and what it reports. Field names are stored, so they must not change."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.remedy import Remedy
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import FindCulprit, SearchSpec


class FixOptions(Model):
    """What `jaxwatch fix` asks for, beyond the remedies that any culprit gets."""

    deprecations: bool = False  # also rewrite deprecated names. That is done anyway if nothing is broken.
    fixer: str | None = None  # a command for what no rule mends; a server refuses it


class Subject(Model):
    """One suite at its bad end, with the culprits that were found for it. A cell that passes has none."""

    search: FindCulprit  # its recipe and its pins
    name: str  # of the bad end
    bad_job: int  # a run of the whole suite there
    good_job: int | None = None
    culprits: tuple[Culprit, ...] = ()

    @property
    def jobs(self) -> set[int]:
        """The earlier jobs whose locks and results the search starts from."""
        proofs = (job for culprit in self.culprits for job in (culprit.proof.good_job, culprit.proof.bad_job))
        return {job for job in (self.bad_job, self.good_job, *proofs) if job}


class FindFix(SearchSpec):
    """Asks for remedies that hold for all the subjects together. The revision to fix is that of the `bad` end."""

    kind: Literal["fix"] = "fix"
    subjects: tuple[Subject, ...]
    asked: FixOptions | None = None  # None: nobody ran `fix`, so only the culprits are remedied


class FixVerdict(StrEnum):
    """How far the remedies go."""

    FIXED = "fixed"  # every test that broke passes at the bad end, with no cap
    PARTLY_FIXED = "partly_fixed"
    NOT_FIXED = "not_fixed"  # no remedy but a cap was proved


class Fix(Model):
    """The remedies that were proved. `diff`, `requirements` and `env` are all of them together."""

    verdict: FixVerdict = FixVerdict.NOT_FIXED
    culprits: tuple[Culprit, ...] = ()  # with those that only showed once another was mended
    remedies: tuple[Remedy, ...] = ()
    diff: str = ""
    requirements: tuple[str, ...] = ()
    env: dict[str, str] = {}
    patch: Patch = Patch()  # the diff, with the checksum of each file that it was tested on
    still_failing: tuple[str, ...] = ()  # the first of the tests that fail at a bad end with all the remedies
    notes: tuple[str, ...] = ()

    def proved_by(self, search: int) -> "Fix":
        """Returns the fix with its search's id on each remedy. A replay does not know that id."""

        def numbered(remedies: Sequence[Remedy]) -> tuple[Remedy, ...]:
            return tuple(remedy.but(search=search) for remedy in remedies)

        culprits = tuple(culprit.but(remedies=numbered(culprit.remedies)) for culprit in self.culprits)
        return self.but(remedies=numbered(self.remedies), culprits=culprits)

    def uncovered(self, known: Iterable[Culprit]) -> list[Culprit]:
        """Returns the culprits that only showed once those that were `known` had been mended."""
        causes = {culprit.cause for culprit in known}
        return [culprit for culprit in self.culprits if culprit.cause not in causes]


class FixReport(SearchReport):
    """The report of a search for remedies. Its `culprits` stay empty, since other searches have reported those."""

    fix: Fix


def with_remedies(culprits: Iterable[Culprit], remedied: Sequence[Culprit]) -> tuple[Culprit, ...]:
    """Returns the culprits, each with the remedies that its cause has in `remedied`, if it is there."""
    by_cause = {culprit.cause: culprit.remedies for culprit in remedied}
    return tuple(culprit.but(remedies=by_cause.get(culprit.cause, culprit.remedies)) for culprit in culprits)
