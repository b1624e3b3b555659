"""What an inquiry is asked, and what its probes show."""

from typing import Literal

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.observations import Deprecation
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import SearchSpec


class AdviceSpec(Model):
    """About one row of cells: a suite on one Python and accelerator, with one set of variables."""

    title: str
    locks: tuple[str, ...] = ()  # of its cells, by identity
    bounds: bool = False
    deprecations: tuple[Deprecation, ...] = ()
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()
    has_nightly: bool = False


class Tried(Model):
    version: str
    passes: bool
    job: int | None  # None: a search for a culprit showed it, and kept no job
    error: str = ""
    tests: tuple[str, ...] = ()
    test_count: int | None = None
    line: str | None = None
    workaround: Evidence | None = None  # shows the variables
    is_whole_suite: bool = True  # False: only the tests that a culprit broke were run
    outdated_run: int | None = None  # the run that tried it, if the source has changed since


class Survey(Model):
    """The releases of one package on which a suite was run."""

    package: str
    row: str
    releases: tuple[str, ...] = ()  # all that there are, in order
    tried: tuple[Tried, ...] = ()  # in order
    untestable: tuple[str, ...] = ()
    unimportable: tuple[str, ...] = ()  # those of them that ran, and failed in their own import
    always_failing: tuple[str, ...] = ()  # tests that pass nowhere, and so count against no release
    problem: str = ""  # why nothing can be concluded
    unexplained: tuple[Tried, ...] = ()  # a later run's failing cells, which no search has traced to any package


class FirstRelease(Model):
    """The first release in which something is so."""

    what: Literal["warns", "removed", "unread", "rejected"]
    subject: str  # a deprecation's topic, a variable or a flag
    package: str
    release: str
    last_without: str | None  # None: no release was found in which it is not so
    is_exact: bool  # no release lies between the two
    newest: str  # the label of the newest build in which it was seen
    evidence: tuple[Evidence, ...]
    label: str = ""  # of the build in which it first is so, which for an XLA flag is jaxlib's


class AdviceProbeResults(Model):
    surveys: tuple[Survey, ...] = ()
    onsets: tuple[FirstRelease, ...] = ()
    problems: tuple[str, ...] = ()
    lacks_surveys: bool = False  # it was to find bounds, and ended before it could tell of which packages


class FindBounds(SearchSpec):
    """Asks for the probes that advice rests on. Its `bad` end is the environment to vary, and need not fail."""

    kind: Literal["bounds"] = "bounds"
    inquiry: AdviceSpec


class BoundsReport(SearchReport):
    """The report of a `FindBounds` that has come to its end."""

    learned: AdviceProbeResults
