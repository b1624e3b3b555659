"""Turns a package choice into the release that a source is scanned against."""

from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT, LATEST, NIGHTLY, is_exact
from jaxwatch_core.model.names import Skipped
from jaxwatch_core.model.releases import find_release, offered_releases
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.scan.findings import ScanSpec
from jaxwatch_core.scan.history import PackageHistory, ReadRelease


@dataclass
class Target:
    """A package's history, and the position in it of the release to scan against."""

    history: PackageHistory
    choice: str  # as it was asked for
    position: int
    bounds: SpecifierSet  # the project's own
    notes: tuple[str, ...] = ()

    @property
    def release(self) -> ReadRelease | Skipped:
        """The release's answers, or why it could not be read. May suspend."""
        choice = self.history.choices[self.position]
        result = self.history.result_of(choice)
        if isinstance(result, NotDone):
            return Skipped(kind="release", name=f"{self.history.package} {choice}", reason=result.reason)
        return result

    def unread_base(self, base: str) -> Skipped | None:
        """Says why the commit to compare with could not be read, if it was needed and could not."""
        if base not in self.history.unreadable:
            return None
        release = replace(self, position=self.history.include(base)).release
        return release if isinstance(release, Skipped) else None


def find_target(history: PackageHistory, choice: str, bounds: SpecifierSet, spec: ScanSpec) -> Target | Skipped:
    """Returns the release that a choice stands for. A range stands for its newest. May suspend."""
    package = history.package
    if spec.base:
        history.choices[:] = [spec.base]  # no release says anything of what changed between two commits
    if choice == NIGHTLY or choice.startswith(GIT):
        return Target(history, choice, history.include(choice), bounds)
    if not history.listed:
        return Skipped(kind="release", name=package, reason="The index has no such package.")
    if choice == LATEST or choice.startswith("last "):
        return _latest(history, choice, bounds, spec)
    if is_exact(choice):
        release = find_release(history.listed, choice)
        version = release.version if release else None
    else:
        allowed = list((bounds if choice in (FLOOR, DECLARED) else SpecifierSet(choice)).filter(history.choices))
        version = next(iter(allowed if choice == FLOOR else reversed(allowed)), None)
    if version is None:
        return Skipped(kind="release", name=f"{package} {choice}", reason="The index has no such release.")
    return Target(history, choice, history.include(version), bounds)


def _latest(history: PackageHistory, choice: str, bounds: SpecifierSet, spec: ScanSpec) -> Target | Skipped:
    """Returns the newest release. If it takes an older one for lack of a Python, the target says so."""
    package, python = history.package, spec.recipe.python
    offered = offered_releases(history.listed) or list(history.listed)
    newest = offered[-1]
    target = Target(history, choice, history.include(newest.version), bounds)
    reason = history.obstacle_on(python, newest)
    on_own_python = [release for release in offered if not history.obstacle_on(python, release)]
    if not reason or not on_own_python:
        return target
    if not spec.is_python_fixed:
        result = history.result_of(newest.version)
        if not (isinstance(result, NotDone) and result.status is Status.UNAVAILABLE):
            return target
        reason = f"{reason}, which this worker lacks"
    version = on_own_python[-1].version
    position = history.include(version)
    del history.choices[position + 1 :]
    note = f"{package} {version} is not the latest release: {newest.version} {reason}."
    return Target(history, choice, position, bounds, (note,))
