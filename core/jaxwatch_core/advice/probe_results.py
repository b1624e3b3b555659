"""What one search of `jaxwatch advise` is asked to find, and what its probes show."""

from enum import StrEnum
from typing import Literal

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.observations import Deprecation
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import SearchSpec


class RangeEnd(StrEnum):
    """One end of the range of a package's releases."""

    FLOOR = "floor"
    LATEST = "latest"


class AdviceSpec(Model):
    """What to find out about one row of cells: a suite on one Python and accelerator, with one set of variables."""

    title: str  # of the row
    locks: tuple[str, ...] = ()  # the identities of its cells' locks
    bounds: bool = False  # whether to search for floors and caps
    packages: tuple[str, ...] = ()  # whose bounds to search, if not the project's run-time dependencies
    only_end: RangeEnd | None = None  # if a row on another Python answers for the other end
    deprecations: tuple[Deprecation, ...] = ()
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()
    has_nightly: bool = False


class TriedRelease(Model):
    """Whether a suite passed on one release of a package, and how it failed if not."""

    version: str
    passes: bool
    job: int | None  # None if a search for a culprit showed the result, and kept no job
    error: str = ""
    tests: tuple[str, ...] = ()
    test_count: int | None = None
    line: str | None = None
    workaround: Evidence | None = None  # its `shows` holds the variables, such as JAX_OLD=1
    is_whole_suite: bool = True  # False if only some tests were run, which had failed elsewhere
    outdated_run: int | None = None  # the run that tried the release, if the source has changed since


class PackageResults(Model):
    """How one row's suite did on the releases of one package."""

    package: str
    row: str  # its title
    releases: tuple[str, ...] = ()  # all that there are, oldest first
    tried: tuple[TriedRelease, ...] = ()  # oldest first
    untestable: tuple[str, ...] = ()
    unimportable: tuple[str, ...] = ()  # the untestable releases that ran, and failed in their own import
    always_failing: tuple[str, ...] = ()  # tests that pass nowhere, and so count against no release
    problem: str = ""  # why nothing can be concluded
    unexplained: tuple[TriedRelease, ...] = ()  # a later run's failing cells, which no search has traced to a package


class UpstreamChange(StrEnum):
    """Something that a package starts to do in one of its releases."""

    WARNS = "warns"  # of a deprecation
    REMOVED = "removed"  # it no longer has a deprecated name
    UNREAD = "unread"  # it no longer reads a variable
    REJECTED = "rejected"  # it rejects an XLA flag


class FirstRelease(Model):
    """The first release of a package that has a change, such as the first that warns of `jax.tree_map`."""

    what: UpstreamChange
    subject: str  # a deprecation's topic, a variable or a flag
    package: str
    release: str
    last_without: str | None  # None if no release without the change was found
    is_exact: bool  # no release lies between `last_without` and `release`
    newest: str  # the label of the newest build in which the change was seen
    evidence: tuple[Evidence, ...]
    label: str = ""  # of the first build with the change, which for an XLA flag is jaxlib's


class AdviceProbeResults(Model):
    """All that one search of `jaxwatch advise` found."""

    surveys: tuple[PackageResults, ...] = ()  # one for each package whose bounds were searched
    onsets: tuple[FirstRelease, ...] = ()  # one for each change that was dated
    problems: tuple[str, ...] = ()
    lacks_surveys: bool = False  # the search was to find bounds, and ended before it knew of which packages


class FindBounds(SearchSpec):
    """Asks for the probes that advice rests on. Its `bad` end is the environment to vary, and need not fail."""

    kind: Literal["bounds"] = "bounds"
    inquiry: AdviceSpec


class BoundsReport(SearchReport):
    """The report of a `FindBounds` that has come to its end."""

    learned: AdviceProbeResults
