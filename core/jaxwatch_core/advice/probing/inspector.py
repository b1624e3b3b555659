"""Finds the first release that lacks a name, ignores a variable or rejects an XLA flag. It runs no tests to do so."""

from dataclasses import dataclass
from functools import cached_property, partial

from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.advice.probing.first_release import ReleaseCheck, find_first_release
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.model.choices import LATEST, NIGHTLY
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import InspectTask
from jaxwatch_core.scan.history import PackageHistory


@dataclass
class Inspector:
    """Has workers look inside the releases of one package.

    Names are looked up in each release's cached table, as in a scan. Variables and flags need the project's
    environment. Each task asks about all of its kind, so that one job for each release answers for all of them.
    """

    releases: PackageReleases
    has_nightly: bool
    names: tuple[str, ...] = ()  # dotted, such as jax.tree_map
    variables: tuple[str, ...] = ()
    xla_flags: tuple[str, ...] = ()

    def find_first_without(
        self, change: UpstreamChange, subject: str, sought: str, oldest: str | None = None
    ) -> FirstRelease | None:
        """Returns the first release without `sought`, which is one of the names, variables or flags. May suspend.

        `oldest` is a release that is known to have it. If the latest release still has it, the nightly is checked.
        """
        releases = self.releases
        releases.state.progress.start_stage(f"looking for {sought} in later releases")
        check = partial(self._check_name if sought in self.names else self._check_setting, sought)
        latest = releases.version_in(releases.candidate_for(LATEST))
        first = None
        if latest and latest in releases.versions:
            first = find_first_release(releases, change, subject, check, newest=latest, oldest=oldest)
        if first is None and self.has_nightly:
            first = find_first_release(releases, change, subject, check, newest=NIGHTLY, oldest=oldest)
        return first

    @cached_property
    def _history(self) -> PackageHistory:
        history = PackageHistory(self.releases.state, self.releases.package, required=())
        history.ask_about(map(_lookup_for, self.names))
        return history

    def _check_name(self, name: str, choice: str) -> ReleaseCheck | None:
        """Asks one release whether it has a name. Returns None if that cannot be told."""
        release = self._history.result_of(choice)
        if isinstance(release, NotDone) or (is_present := release.may_have(_lookup_for(name))) is None:
            return None
        label = f"{self.releases.package} {release.names.label}"
        return ReleaseCheck(has_change=not is_present, job=self._history.job_of(choice), label=label)

    def _check_setting(self, sought: str, choice: str) -> ReleaseCheck | None:
        """Asks one release whether it reads a variable or takes a flag. Returns None if that cannot be told."""
        state = self.releases.state
        candidate = self.releases.candidate_for(choice)
        if candidate is None:
            return None
        task = InspectTask(
            recipe=state.spec.recipe,
            revision=candidate.revision,
            lock=candidate.lock,
            variables=self.variables,
            xla_flags=self.xla_flags,
        )
        result = state.ask_or_abort(task)
        is_present = None if isinstance(result, NotDone) else result.inspection.holds.get(sought)
        if is_present is None:
            return None
        # XLA is part of jaxlib, whose version may be lower than jax's.
        is_in_jaxlib = sought in self.xla_flags and "jaxlib" in candidate.lock.by_name
        package = "jaxlib" if is_in_jaxlib else self.releases.package
        label = f"{package} {candidate.lock.labels.get(package)}"
        return ReleaseCheck(has_change=not is_present, job=state.job_of(task), label=label)


def _lookup_for(name: str) -> str:
    """Returns the lookup that reaches a dotted name from its top module. A step may be an attribute or a submodule."""
    return name.replace(".", ":", 1)
