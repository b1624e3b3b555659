"""A candidate is an environment that a search can test, and a probe is one test run on a candidate."""

from dataclasses import dataclass

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.script import ExpectedOutput
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.replay.stored_results import Span

CandidateKey = tuple[str, str, str | None]
_BEFORE_THE_SEARCH = Span(0, 0)


@dataclass(frozen=True)
class Candidate:
    """A revision of the project, with the exact packages to test it on."""

    revision: Revision
    lock: Lock
    python: str | None = None  # None: that of the search's recipe

    @property
    def key(self) -> CandidateKey:
        """Equal for candidates with the same source, the same packages and the same Python."""
        return self.revision.content, self.lock.identity, self.python


@dataclass(frozen=True)
class Probe:
    """One run of some tests on a candidate. It is `fresh` if this search ran it, and otherwise comes from history."""

    job: int
    candidate: Candidate
    only: TestSelection
    result: SuiteResult
    fresh: bool = False
    variation: str = ""  # how the run differed from the spec's recipe, such as "on the CPU"
    span: Span = _BEFORE_THE_SEARCH
    expected_output: ExpectedOutput | None = None  # what its script had to print
