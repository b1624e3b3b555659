"""One package's releases, each as an environment with the companions of its time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jaxwatch_core.model.choices import is_exact
from jaxwatch_core.model.releases import Release, obstacle, offered, parse_version
from jaxwatch_core.protocol.tasks import SelectionScope
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.state import SearchState


def releases_to_bound(listed: Sequence[Release]) -> list[Release]:
    """Those that a resolver would pick from, and the yanked ones, which a pin still installs."""
    usual = offered(listed)
    return [release for release in listed if release.is_final or release in usual]


@dataclass
class PackageReleases:
    state: SearchState
    package: str
    held: dict[str, str] = field(default_factory=dict)

    @cached_property
    def releases(self) -> list[Release]:
        return releases_to_bound(self.state.releases(self.package))

    @cached_property
    def versions(self) -> list[str]:
        """Those that this Python can install, as far as the index says."""
        python = self.state.spec.recipe.python
        return [one.version for one in self.releases if not obstacle(self.package, one, python, self.state.releases)]

    def at(self, choice: str) -> Candidate | None:
        end = self.state.spec.bad
        wanted = end.wanted.but(choices=end.wanted.choices | self.held | {self.package: choice})
        point = self.state.resolve(end.revision, wanted)
        if point is None or (is_exact(choice) and not self.holds(point, choice)):
            return None
        return self.labelled(point)

    def holds(self, point: Candidate, version: str) -> bool:
        """Whether the lock has exactly this release. A pin of 1.2 may resolve to 1.2+cpu, which is another."""
        locked = self.version_in(point)
        return locked is not None and parse_version(locked) == parse_version(version)

    def labelled(self, point: Candidate) -> Candidate:
        self.state.progress.label(point, f"{self.package} {point.lock.labels.get(self.package)}")
        return point

    def version_in(self, point: Candidate | None) -> str | None:
        return point.lock.releases.get(self.package) if point else None

    @cached_property
    def whole_runs(self) -> dict[str, list[Probe]]:
        """By release, in any company."""
        found: dict[str, list[Probe]] = {}
        for trial in (*self.state.history, *self.state.probes):
            if (
                trial.only.breadth is SelectionScope.SUITE
                and (version := self.version_in(trial.candidate)) in self.versions
            ):
                found.setdefault(str(version), []).append(trial)
        return found
