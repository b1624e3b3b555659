"""Spares accelerators: a failure that also shows on the CPU is searched there, and only confirmed on the device.

If a GPU cell fails because jax removed a name, the dozen probes of the bisection run on the CPU. The GPU runs the last
good and the first bad release once each.
"""

from dataclasses import dataclass, replace

from jaxwatch_core.model.results import Failure
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.commits import CommitFinding, find_upstream_commit
from jaxwatch_core.search.steps.environment import EnvironmentSearch, IsolatedRelease


def _resolved_for(state: SearchState, bracket: Bracket) -> Bracket | None:
    """Returns the same two environments for the state's accelerator, if they still differ there. May suspend."""
    good, bad = map_in_parallel(
        lambda side: candidate_locks.with_revision(state, side.lock, side.revision), bracket.candidates
    )
    return replace(bracket, good=good, bad=bad) if good and bad and good.key != bad.key else None


def _shows_the_failure(bisector: Bisector, bracket: Bracket, labels: list[str], failure: Failure) -> bool:
    """Whether one run on each side gives a pass, and a failure like this one. May suspend."""
    for candidate, label in zip(bracket.candidates, labels, strict=True):
        bisector.state.progress.label(candidate, label)
    if not_run := [candidate for candidate in bracket.candidates if not bisector.fresh_probes_of(candidate)]:
        bisector.require_runs(*not_run)
    found = bisector.failure(bracket.bad)
    is_alike = found is not None and (found.kind, found.place) == (failure.kind, failure.place)
    return is_alike and bool(bisector.tally(bracket.good).fresh_passes and bisector.tally(bracket.bad).fresh_fails)


def _moved_in(bracket: Bracket) -> set[str]:
    return set(candidate_locks.moved(bracket.good.lock, bracket.bad.lock))


@dataclass(frozen=True)
class CpuFirstSearch:
    """A release that was found on the CPU and confirmed on the device."""

    cpu_bisector: Bisector
    on_cpu: IsolatedRelease
    on_device: IsolatedRelease

    def find_commit(self, device_bisector: Bisector, failure: Failure) -> CommitFinding | None:
        """Finds the commit on the CPU too, or returns None if the device does not confirm it. May suspend."""
        package = self.on_cpu.package
        finding = find_upstream_commit(self.cpu_bisector, failure, package, self.on_cpu.bracket)
        if not finding.commit or not finding.last_good:
            return finding
        base, shas = self.on_device.bracket.good, (finding.last_good.sha, finding.commit.sha)
        parent, commit = (replace(base, lock=base.lock.overlaid(package, sha)) for sha in shas)
        bracket = Bracket(parent, commit)
        device_bisector.state.progress.start_stage("confirming the commit on the device")
        if _shows_the_failure(device_bisector, bracket, [f"{package} {sha[:10]}" for sha in shas], failure):
            return replace(finding, bracket=bracket)
        return None


def search_on_cpu_first(search: EnvironmentSearch, ends: Bracket) -> CpuFirstSearch | None:
    """Finds the release on the CPU, or returns None if the search has to run on the cell's own device. May suspend."""
    bisector, device = search.bisector, search.state
    if device.spec.recipe.accelerator.kind == "cpu":
        return None
    cpu_bisector = replace(bisector, state=device.on_cpu, placed={})
    try:
        device.progress.start_stage("trying the failure on the CPU")
        cpu_ends = _resolved_for(device.on_cpu, ends)
        if not cpu_ends or not _shows_the_failure(cpu_bisector, cpu_ends, ["good end", "bad end"], search.failure):
            return None
        failure = cpu_bisector.failure(cpu_ends.bad) or search.failure
        cpu_bisector = replace(cpu_bisector, expected=failure)
        blame = replace(search, bisector=cpu_bisector, failure=failure).blame(cpu_ends)
    except NoCulprit:
        return None
    device.progress.start_stage("confirming the two releases on the device")
    bracket = _resolved_for(device, blame.bracket)
    # The device's own packages may have moved with the culprit, and then the bracket would not isolate it.
    if not bracket or _moved_in(bracket) != _moved_in(blame.bracket):
        return None
    labels = [f"{blame.package} {candidate.lock.labels.get(blame.package)}" for candidate in bracket.candidates]
    if not _shows_the_failure(bisector, bracket, labels, cpu_bisector.failure(blame.bracket.bad) or failure):
        return None
    return CpuFirstSearch(cpu_bisector, blame, replace(blame, bracket=bracket))
