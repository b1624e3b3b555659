"""Spares accelerators: a failure that also shows on the CPU is searched there, and only the answer on the device."""

from dataclasses import dataclass, replace

from jaxwatch_core.model.results import Failure
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket
from jaxwatch_core.search.bisection.candidate_locks import moved
from jaxwatch_core.search.state import Candidate, NoCulprit, SearchState, map_in_parallel
from jaxwatch_core.search.steps.commits import CommitFinding, upstream_commit
from jaxwatch_core.search.steps.packages import Blame, EnvironmentSearch


def _moved_to(state: SearchState, pair: Bracket) -> Bracket | None:
    """The same two environments, for another accelerator."""
    good, bad = map_in_parallel(
        lambda point: candidate_locks.like(state, point.lock, point.revision), (pair.good, pair.bad)
    )
    return replace(pair, good=good, bad=bad) if good and bad and good.key != bad.key else None


def _differs(bisector: Bisector, pair: Bracket, labels: tuple[str, str], failure: Failure) -> bool:
    """Whether one run on each side gives a pass, and a failure like this one."""
    points = (pair.good, pair.bad)
    for point, label in zip(points, labels, strict=True):
        bisector.state.progress.labels.setdefault(point.key, label)
    if unrun := [point for point in points if not any(trial.fresh for trial in bisector.trials(point))]:
        raise bisector.run(*unrun)
    good, bad = map(bisector.tally, points)
    found = bisector.failure(pair.bad)
    is_alike = found is not None and (found.kind, found.place) == (failure.kind, failure.place)
    return bool(good.fresh_passes and bad.fresh_fails) and is_alike


@dataclass(frozen=True)
class CpuFirstSearch:
    cpu_hunt: Bisector
    on_cpu: Blame
    on_device: Blame

    def commit(self, bisector: Bisector, failure: Failure) -> CommitFinding | None:
        """None if the commit has to be searched on the device after all."""
        package = self.on_cpu.package
        finding = upstream_commit(self.cpu_hunt, failure, package, self.on_cpu.pair)
        if not finding.commit or not finding.after:
            return finding
        base, shas = self.on_device.pair.good, (finding.after.sha, finding.commit.sha)
        parent, commit = (Candidate(base.revision, base.lock.overlaid(package, sha)) for sha in shas)
        pair = Bracket(parent, commit)
        bisector.state.progress.stage = "confirming the commit on the device"
        confirmed = _differs(bisector, pair, (f"{package} {shas[0][:10]}", f"{package} {shas[1][:10]}"), failure)
        return replace(finding, pair=pair) if confirmed else None


def rehearse(search: EnvironmentSearch, ends: Bracket) -> CpuFirstSearch | None:
    """None if the search belongs on the device."""
    bisector, device = search.bisector, search.bisector.state
    if device.question.recipe.accelerator.kind == "cpu":
        return None
    cpu_hunt = replace(bisector, state=device.on_cpu, placed={})
    try:
        device.progress.stage = "trying the failure on the CPU"
        cpu_ends = _moved_to(device.on_cpu, ends)
        if not cpu_ends or not _differs(cpu_hunt, cpu_ends, ("good end", "bad end"), search.failure):
            return None
        failure = cpu_hunt.failure(cpu_ends.bad) or search.failure
        cpu_hunt = replace(cpu_hunt, expected=failure)
        blame = replace(search, bisector=cpu_hunt, failure=failure).blame(cpu_ends)
    except NoCulprit:
        return None
    device.progress.stage = "confirming the pair on the device"
    pair = _moved_to(device, blame.pair)
    # The device's own packages may have moved with it, and then the pair would not isolate the culprit.
    if not pair or set(moved(pair.good.lock, pair.bad.lock)) != set(moved(blame.pair.good.lock, blame.pair.bad.lock)):
        return None
    labels = tuple(f"{blame.package} {point.lock.labels.get(blame.package)}" for point in (pair.good, pair.bad))
    if not _differs(bisector, pair, (labels[0], labels[1]), cpu_hunt.failure(blame.pair.bad) or failure):
        return None
    return CpuFirstSearch(cpu_hunt, blame, replace(blame, pair=pair))
