"""Finds the first release that gives a deprecation warning, by running the tests that meet it on earlier releases."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.advice.probing.first_release import ReleaseCheck, find_first_release
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.model.mentions import mentioned_versions
from jaxwatch_core.model.observations import Deprecation, Observations
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.probe import Probe


def find_first_warning(releases: PackageReleases, warning: Deprecation, tests: Sequence[str]) -> FirstRelease | None:
    """Returns the first release that gives a warning, or None if no run of the whole suite has met it. May suspend.

    `tests` are those of all the package's deprecations, so that one probe answers for each.
    """
    releases.state.abort_if_a_probe_could_not_run()
    releases.state.progress.start_stage(f"dating the warnings of {releases.package}")
    known_to_warn = lowest_known_to_warn(releases, warning)
    likely = releases_named_in(warning.message, releases.versions)
    if known_to_warn is None:
        return None
    check = _WarningCheck(releases, warning, tests).check
    return find_first_release(releases, UpstreamChange.WARNS, warning.topic, check, newest=known_to_warn, likely=likely)


def lowest_known_to_warn(releases: PackageReleases, warning: Deprecation) -> str | None:
    """Returns the lowest release on which a run of the whole suite has met the warning. May suspend."""
    for version in releases.versions:
        if any(_warns(probe, warning) for probe in releases.whole_runs.get(version, ())):
            return version
    return None


def releases_named_in(message: str, versions: Sequence[str]) -> list[str]:
    """Returns the releases that a message names, as in "deprecated as of v0.8.2", and the one before each."""
    named = {parse_version(version) for version in mentioned_versions(message)}
    found = []
    for previous, version in pairwise(versions):
        if parse_version(version) in named:
            found += [previous, version]
    return found


def _warns(probe: Probe, warning: Deprecation) -> bool:
    return any(met.topic == warning.topic for met in probe.result.report.remarks.deprecations)


@dataclass
class _WarningCheck:
    """Checks releases for one warning."""

    releases: PackageReleases
    warning: Deprecation
    tests: Sequence[str]

    def check(self, version: str) -> ReleaseCheck | None:
        """Answers from a stored run of the whole suite if it can, and otherwise runs the tests. May suspend."""
        if stored := self._read(self.releases.whole_runs.get(version, ())):
            return stored
        candidate = self.releases.candidate_for(version)
        if candidate is None:
            return None
        state = self.releases.state
        probes = [probe for probe in state.probes_of(candidate) if probe.fresh and self._ran_the_tests(probe)]
        if not probes:
            state.require_runs([(candidate, self._selection())])
        return self._read(probes)

    def _selection(self) -> TestSelection:
        if not all(self.tests):
            return TestSelection()  # a warning came outside any test, so only the whole suite is sure to meet it
        return TestSelection(tests=tuple(self.tests), breadth=SelectionScope.TESTS)

    def _ran_the_tests(self, probe: Probe) -> bool:
        return all(probe.only.covers(test) for test in self.tests)

    def _read(self, probes: Sequence[Probe]) -> ReleaseCheck | None:
        """Returns the first probe that warns, or else the first whose silence can be believed."""
        for probe in probes:
            if _warns(probe, self.warning):
                return ReleaseCheck(has_change=True, job=probe.job, label=self._label(probe))
        for probe in probes:
            if self._would_have_warned(probe):
                return ReleaseCheck(has_change=False, job=probe.job, label=self._label(probe))
        return None

    def _label(self, probe: Probe) -> str:
        package = self.releases.package
        return f"{package} {probe.candidate.lock.labels.get(package)}"

    def _would_have_warned(self, probe: Probe) -> bool:
        """Whether a probe would have recorded the warning, had its release given it."""
        report = probe.result.report
        # An older jaxwatch kept no observations, so its results are silent whatever the release did.
        kept_observations = probe.fresh or report.remarks != Observations()
        # Another release of the package that makes the deprecated call may not make it.
        has_same_caller = self.releases.held.items() <= probe.candidate.lock.labels.items()
        test = self.warning.test or next(iter(report.outcomes), "")
        return kept_observations and has_same_caller and probe.result.passes(test)
