"""Decides whether tests pass only because a cell has an older release, and whether that cap can go.

Suppose that jax 0.6.0 broke a test, and that the project answers with `jax<0.6`. The test passes again, but nothing
is fixed, so the regression becomes capped. Later runs then try the newest jax, and say when the cap can go.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, Lock, is_build_entry
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.results import INSTALL, SUITE, Status
from jaxwatch_core.protocol.results import AnyResult, ResolveResult, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import ResolveTask, SelectionScope, SuiteTask, TestSelection
from jaxwatch_core.regressions.cell_result import CellResult, resolve_request_for
from jaxwatch_core.regressions.later_outcomes import LaterOutcomeReader
from jaxwatch_core.regressions.states import Cap, CapOutcome, CapTrial, LaterOutcome

TrialTask = ResolveTask | SuiteTask
# Returns the id and the result of the job that ran a task. Until there is one, it queues the task and returns None.
Ask = Callable[[TrialTask], tuple[int, AnyResult] | None]


def is_older(label: str | None, than: str | None) -> bool:
    """Whether both labels are versions, and the first is the lower."""
    first, second = version_of(label), version_of(than)
    return first is not None and second is not None and first < second


def caps_in(labels: Mapping[str, str], culprits: Sequence[Culprit], changes: Sequence[Change]) -> tuple[Cap, ...]:
    """Returns the packages that a lock holds below a release that broke the tests.

    `changes` lead from a lock that passed to one that failed. Their upgrades are the suspects where none is proven.
    """
    return tuple(
        Cap(package=name, installed=labels[name], excluded=bad_release)
        for name, bad_release in _bad_releases(labels, culprits, changes).items()
        if bad_release and is_older(labels.get(name), bad_release)
    )


def _bad_releases(
    labels: Mapping[str, str], culprits: Sequence[Culprit], changes: Sequence[Change]
) -> dict[str, str | None]:
    """Returns, by package, the release that a cap would have to keep out to avoid the breakage."""
    upgrades = {change.package: change.after for change in changes if is_older(change.before, change.after)}
    if not culprits:
        return upgrades
    bad_releases: dict[str, str | None] = {}
    for culprit in culprits:
        if culprit.kind != "package" or culprit.is_python:
            continue
        installed = labels.get(culprit.in_lock)
        was_removed = culprit.first_bad is None
        is_present_as_before = installed is not None if was_removed else installed is None
        if installed and is_older(culprit.last_good, culprit.first_bad):
            if not is_older(bad_releases.get(culprit.in_lock), culprit.first_bad):
                bad_releases[culprit.in_lock] = culprit.first_bad  # the lowest, if the package broke twice
            if not is_older(installed, culprit.first_bad):
                # The culprit breaks only beside certain releases of other packages, so a cap on those avoids it too.
                bad_releases |= {name: version for name, version in culprit.given.items() if name in upgrades}
        elif is_present_as_before:
            # The culprit came or went with a release of another package, which may be what is capped.
            bad_releases = upgrades | bad_releases
    return bad_releases


def trial_among(
    cells_by_job: Mapping[int, CellResult], capped: CellResult, caps: Sequence[Cap], tests: Sequence[str]
) -> CapTrial | None:
    """Returns what the newest cell past the caps shows, for a run that may start no jobs of its own to find out."""
    past_the_caps = {job: cell for job, cell in cells_by_job.items() if _is_past(caps, cell.labels)}
    if not past_the_caps:
        return None
    job = max(past_the_caps, key=lambda job: past_the_caps[job].versions(cap.package for cap in caps))
    newest = past_the_caps[job]
    outcome = _outcome(newest.result, capped, tests)
    if outcome is None:
        return None
    return CapTrial(outcome=outcome, versions=_versions(caps, newest.labels), revision=newest.revision, job=job)


def try_without_caps(
    ask: Ask,
    capped: CellResult,
    caps: Sequence[Cap],
    tests: Sequence[str],
    changes: Sequence[Change],
    earlier: CapTrial | None,
) -> CapTrial | None:
    """Runs a capped cell on the newest releases of its capped packages. Call it again as each result comes in.

    It returns `earlier` until it knows more, and runs no test if neither the releases nor the source have changed.
    """
    if any(is_build_entry(cap.package) for cap in caps):
        return earlier  # a cell's choice cannot override the bounds of a build
    answer = ask(_resolve_without_caps(capped, caps, changes))
    if answer is None:
        return earlier
    job, resolved = answer
    if not isinstance(resolved, ResolveResult):
        return earlier
    versions = _versions(caps, resolved.lock.labels)
    if not _is_past(caps, resolved.lock.labels):
        return CapTrial(outcome=CapOutcome.NO_RELEASE, versions=versions, revision=capped.revision, job=job)
    if earlier and earlier.versions == versions:
        is_same_source = earlier.revision.content == capped.revision.content
        if is_same_source or earlier.outcome is CapOutcome.CAN_GO:
            return earlier
    return _run_trial(ask, capped, resolved.lock, versions, tests) or earlier


def _resolve_without_caps(capped: CellResult, caps: Sequence[Cap], changes: Sequence[Change]) -> ResolveTask:
    # The project's bound may be on a package that came with the culprit, as jax does with jaxlib.
    lifted = (*caps, *caps_in(capped.labels, (), changes))
    wanted = resolve_request_for(capped.cell, capped.started)
    wanted = wanted.but(choices=wanted.choices | {cap.package: LATEST for cap in lifted})
    return ResolveTask(recipe=capped.cell.recipe, revision=capped.revision, wanted=wanted)


def _run_trial(
    ask: Ask, capped: CellResult, lock: Lock, versions: dict[str, str], tests: Sequence[str]
) -> CapTrial | None:
    """Runs the cell's suite on a lock past the caps. Returns None while a job is under way, or if none can tell."""
    for selection in _selections(capped, tests):
        answer = ask(SuiteTask(recipe=capped.cell.recipe, revision=capped.revision, environment=lock, only=selection))
        if answer is None:
            return None
        job, result = answer
        outcome = _outcome(as_suite_result(result), capped, tests)
        if outcome is CapOutcome.STILL_FAILS or (outcome and selection.breadth is SelectionScope.SUITE):
            return CapTrial(outcome=outcome, versions=versions, revision=capped.revision, job=job)
    return None


def _selections(capped: CellResult, tests: Sequence[str]) -> list[TestSelection]:
    """Returns the broken tests, which usually still fail, and then the whole suite, which alone can clear a release."""
    outcomes = capped.result.report.outcomes
    broken = tuple(test for test in tests if test not in (SUITE, INSTALL) and test in outcomes)
    if broken and len(broken) < len(outcomes) and not capped.cell.recipe.junit:
        return [TestSelection(tests=broken, breadth=SelectionScope.TESTS), TestSelection()]
    return [TestSelection()]


def _is_past(caps: Iterable[Cap], labels: Mapping[str, str]) -> bool:
    """Whether a lock has each capped package at the excluded release or a later one."""
    return all(cap.package in labels and not is_older(labels[cap.package], cap.excluded) for cap in caps)


def _versions(caps: Iterable[Cap], labels: Mapping[str, str]) -> dict[str, str]:
    return {cap.package: labels[cap.package] for cap in caps if cap.package in labels}


def _outcome(uncapped: SuiteResult, capped: CellResult, tests: Sequence[str]) -> CapOutcome | None:
    """Judges a result without the caps: they can go if all that passes with them passes there. None if unclear."""
    if uncapped.status is Status.UNINSTALLABLE:
        return CapOutcome.STILL_FAILS
    if uncapped.report.wrong_environment:
        return None
    if any(not capped.result.failure_of(failure.test) for failure in uncapped.failing):
        return CapOutcome.STILL_FAILS
    outcomes = LaterOutcomeReader(uncapped).count(test for test in tests if capped.result.passes(test))
    if LaterOutcome.KNOWN in outcomes:
        return CapOutcome.STILL_FAILS
    return CapOutcome.CAN_GO if outcomes.keys() == {LaterOutcome.PASSED} else None
