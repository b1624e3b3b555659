"""One package's releases, each as an environment with its dependencies as of its date."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.releases import Release, obstacle, offered_releases, parse_version
from jaxwatch_core.protocol.tasks import SelectionScope
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.state import SearchState


def releases_to_bound(listed: Sequence[Release]) -> list[Release]:
    """Returns the releases that a resolver would pick from, and the yanked ones, which a pin still installs."""
    resolvable = offered_releases(listed)
    return [release for release in listed if release.is_final or release in resolvable]


def is_whole_suite(probe: Probe) -> bool:
    return probe.only.breadth is SelectionScope.SUITE


@dataclass
class PackageReleases:
    """Lists a package's releases, makes a candidate for each, and finds the runs that each has had."""

    state: SearchState
    package: str
    held: dict[str, str] = field(default_factory=dict)  # pins of other packages, for every candidate

    @cached_property
    def listed(self) -> list[Release]:
        """All the releases that bounds have to account for, oldest first. May suspend."""
        return releases_to_bound(self.state.releases(self.package))

    @cached_property
    def versions(self) -> list[str]:
        """The versions that this Python can install, as far as the index says. May suspend."""
        python, listing = self.state.python or self.state.spec.recipe.python, self.state.releases
        return [release.version for release in self.listed if not obstacle(self.package, release, python, listing)]

    def candidate_for(self, choice: str) -> Candidate | None:
        """Returns the candidate for a version or a choice such as `latest`, or None if none resolves. May suspend."""
        end = self.state.spec.bad
        wanted = end.wanted.but(choices=end.wanted.choices | self.held | {self.package: choice})
        candidate = self.state.resolve(end.revision, wanted)
        if candidate is None or (is_exact(choice) and not self.has_release(candidate, choice)):
            return None
        self.label(candidate)
        return candidate

    def has_release(self, candidate: Candidate, version: str) -> bool:
        """Whether a candidate has exactly this release. A pin of 1.2 may resolve to 1.2+cpu, which is another."""
        locked = self.version_in(candidate)
        return locked is not None and parse_version(locked) == parse_version(version)

    def label(self, candidate: Candidate) -> None:
        """Names a candidate after its release, for the table of probes that people see."""
        label = f"{self.package} {candidate.lock.labels.get(self.package)}"
        self.state.progress.label(candidate, f"{label} on Python {candidate.python}" if candidate.python else label)

    def version_in(self, candidate: Candidate | None) -> str | None:
        return candidate.lock.releases.get(self.package) if candidate else None

    @cached_property
    def probes(self) -> list[Probe]:
        """Every run on this Python, from history and from this search."""
        probes = (*self.state.history, *self.state.probes)
        return [probe for probe in probes if probe.candidate.python == self.state.python]

    @cached_property
    def whole_runs(self) -> dict[str, list[Probe]]:
        """The runs of the whole suite on each release, whichever versions the other packages had. May suspend."""
        by_version: dict[str, list[Probe]] = {}
        for probe in filter(is_whole_suite, self.probes):
            version = self.version_in(probe.candidate)
            if version in self.versions:
                by_version.setdefault(str(version), []).append(probe)
        return by_version
