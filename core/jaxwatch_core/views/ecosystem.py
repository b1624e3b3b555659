"""The ecosystem: what the latest scan of each project found against one choice of upstream releases."""

from collections.abc import Mapping
from enum import StrEnum

from jaxwatch_core.matrix import values as v
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.names import Skipped
from jaxwatch_core.scan.findings import FindingKind
from jaxwatch_core.views.runs import RunSummary


def against_text(against: Mapping[str, str]) -> str:
    """Returns a scan's choices as one text, such as `jax==nightly`. A scan that names no package is `latest`."""
    return " ".join(f"{package}=={choice}" for package, choice in sorted(against.items())) or LATEST


class EcosystemRequest(Model):
    """Asks for a scan of every project in the matrix."""

    against: dict[v.Package, v.Choice] = {}  # as in one project's scan


class ScanOutcome(StrEnum):
    """What a project's latest scan comes to, worst first."""

    USES_REMOVED_NAMES = "uses_removed_names"
    INCOMPLETE = "incomplete"  # it found no removed name, but could not read or check everything
    RUNNING = "running"
    NOT_SCANNED = "not_scanned"
    NO_REMOVED_NAME = "no_removed_name"
    USES_NO_NAME = "uses_no_name"


class ScannedProject(Model):
    """One project and its latest scan."""

    project: str
    outcome: ScanOutcome
    run: RunSummary | None = None
    releases: str = ""  # that it was scanned against, which for `latest` or a branch depend on the day
    removed: tuple[str, ...] = ()
    requirements: dict[str, str] = {}  # inferred, not tested
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()


class NameUser(Model):
    """A project in which a name was found."""

    project: str
    run: int
    message: str
    places: tuple[str, ...]


class SharedFinding(Model):
    """The findings of one kind about one name, in all the projects."""

    kind: FindingKind
    name: str
    message: str  # empty if it differs between the projects
    projects: tuple[NameUser, ...]


class Ecosystem(Model):
    """Who would break against some releases, by name. All of it is inferred from names, and none is tested."""

    against: str  # empty if nothing has been scanned
    scanned_against: tuple[str, ...]  # the values of `against` that recent scans have, newest first
    headline: str
    projects: tuple[ScannedProject, ...]  # worst first
    names: tuple[SharedFinding, ...]  # by kind, and then those that most projects use
