"""What a scan is asked, and what it reports."""

from enum import StrEnum
from typing import Literal

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.names import Skipped
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import SearchSpec


class FindingKind(StrEnum):
    """What is the matter with a use, worst first."""

    REMOVED = "removed"  # the release lacks the name, and the line has no fallback
    TOO_NEW = "too_new"  # the name came after the declared floor, or after the release
    UNDECLARED = "undeclared"  # the import works, or worked, only because another package requires it
    DEPRECATED = "deprecated"  # the release warns of it
    PRIVATE = "private"  # part of the name starts with an underscore


class ScanFinding(Model):
    """One name on one line."""

    kind: FindingKind
    package: str
    name: str  # such as jax.tree_map, or jax.numpy.clip(a_min=) for a keyword
    file: str
    line: int
    cell: int | None = None  # in a notebook, whose lines count from the top of the cell
    since: str | None = None  # the first release that is known to lack it, warn of it, or for `too_new` have it
    previous: str | None = None  # the last release that was read before that one
    replacement: str | None = None  # only if a release names one
    message: str  # a sentence for people
    quote: str = ""  # the release's own error or warning
    dependency: str | None = None  # whose file it is, such as "chex 0.1.90"; None for the project's own


class ScannedRelease(Model):
    """The release of one package that a source was scanned against."""

    package: str
    choice: str
    version: str
    python: str
    declared: str = ""  # the project's bounds on the package
    names: int  # how many of its names the source uses


class Holdback(Model):
    """A dependency that stands in the way of a release."""

    dependency: str
    package: str
    requires: str | None  # its bounds on the package, if they exclude the release
    removed: tuple[str, ...]  # the names that it uses and the release lacks


class Scan(Model):
    """All that a scan found in one project."""

    findings: tuple[ScanFinding, ...] = ()
    requirements: dict[str, str] = {}  # for each package, the releases that have all the names: inferred, not tested
    against: tuple[ScannedRelease, ...] = ()
    held_back_by: tuple[Holdback, ...] = ()
    dependencies: tuple[str, ...] = ()  # that were read too
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    files: int = 0
    lines: int = 0

    @property
    def has_removed_names(self) -> bool:
        return any(finding.kind is FindingKind.REMOVED for finding in self.findings)

    @property
    def is_incomplete(self) -> bool:
        """Whether a file or a release that was to be scanned could not be read."""
        return any(skipped.kind in ("file", "release") for skipped in self.skipped)


class ScanSpec(SearchSpec):
    """Asks for a scan of the source at the `bad` end, which need not fail. That end's choices name more packages."""

    kind: Literal["scan"] = "scan"
    against: dict[str, str] = {}  # the only packages to scan, each with its choice; if empty, all at `latest`
    base: str | None = None  # a commit of the one package in `against`; only what changed since then is reported
    dependencies: bool = False
    is_python_fixed: bool = False  # `latest` is the newest release for the recipe's Python, and not the newest of all


class ScanReport(SearchReport):
    """The report of a scan that has come to its end."""

    scan: Scan
