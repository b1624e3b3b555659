"""Whether tests pass only on an older release, and whether the cap that holds it there can go."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from jaxwatch_core.model.choices import LATEST
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, is_build_entry
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.results import INSTALL, SUITE, Status
from jaxwatch_core.protocol.results import AnyResult, ResolveResult, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import ResolveTask, SelectionScope, SuiteTask, TestSelection
from jaxwatch_core.regressions.detect import CellResult, wanted_by
from jaxwatch_core.regressions.fates import Fates
from jaxwatch_core.regressions.states import Cap, CapOutcome, CapTrial, Fate

TrialTask = ResolveTask | SuiteTask
# The id and result of the job that ran a task. None while there is no result yet.
Ask = Callable[[TrialTask], tuple[int, AnyResult] | None]


def is_older(label: str | None, other: str | None) -> bool:
    version, other_version = version_of(label), version_of(other)
    return version is not None and other_version is not None and version < other_version


def caps_in(labels: Mapping[str, str], culprits: Sequence[Culprit], changes: Sequence[Change]) -> tuple[Cap, ...]:
    """The packages that a lock holds below a release that broke the tests.

    `changes` lead from a lock that passed to one that failed. They are the suspects where no release is proven.
    """
    upgraded = {change.package: change.after for change in changes if is_older(change.before, change.after)}
    suspects = {} if culprits else dict(upgraded)
    for culprit in (culprit for culprit in culprits if culprit.kind == "package"):
        installed = labels.get(culprit.in_lock)
        if is_older(culprit.last_good, culprit.first_bad) and installed:
            if not is_older(suspects.get(culprit.in_lock), culprit.first_bad):
                suspects[culprit.in_lock] = culprit.first_bad
            if not is_older(installed, culprit.first_bad):
                # It breaks only beside certain releases of other packages, so a cap on those avoids it too.
                suspects |= {name: version for name, version in culprit.given.items() if name in upgraded}
        elif (installed is None) != (culprit.first_bad is None):
            # The culprit came or went with a release of another package, which may be what is capped.
            suspects = upgraded | suspects
    return tuple(
        Cap(package=name, installed=labels[name], excluded=excluded)
        for name, excluded in suspects.items()
        if excluded and is_older(labels.get(name), excluded)
    )


def _is_past(caps: Iterable[Cap], labels: Mapping[str, str]) -> bool:
    return all(cap.package in labels and not is_older(labels[cap.package], cap.excluded) for cap in caps)


def _versions(caps: Iterable[Cap], labels: Mapping[str, str]) -> dict[str, str]:
    return {cap.package: labels[cap.package] for cap in caps if cap.package in labels}


def _outcome(result: SuiteResult, capped: CellResult, tests: Sequence[str]) -> CapOutcome | None:
    """A cap can go if all that passes under it also passes without it. None if the result shows neither."""
    if result.status is Status.UNINSTALLABLE:
        return CapOutcome.STILL_FAILS
    if result.report.wrong_environment:
        return None
    if any(not capped.result.failure_of(failure.test) for failure in result.failing):
        return CapOutcome.STILL_FAILS
    fates = Fates(result).count(test for test in tests if capped.result.passes(test))
    if Fate.KNOWN in fates:
        return CapOutcome.STILL_FAILS
    return CapOutcome.CAN_GO if fates.keys() == {Fate.PASSED} else None


def trial_among(
    others: Mapping[int, CellResult], capped: CellResult, caps: Sequence[Cap], tests: Sequence[str]
) -> CapTrial | None:
    """What the newest of the run's other cells, given by job, shows of the releases past the caps."""
    past = {job: other for job, other in others.items() if _is_past(caps, other.labels)}
    if not past:
        return None
    job, newest = max(past.items(), key=lambda item: [item[1].version(cap.package) for cap in caps])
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
        return earlier  # no choice beats the bounds of a build
    recipe, revision = capped.cell.recipe, capped.revision
    wanted = wanted_by(capped.cell, capped.started)
    # The cap may be on a package that came with the culprit, as jax does with jaxlib.
    lifted = (*caps, *caps_in(capped.labels, (), changes))
    wanted = wanted.but(choices=wanted.choices | {cap.package: LATEST for cap in lifted})
    resolved = ask(ResolveTask(recipe=recipe, revision=revision, wanted=wanted))
    if resolved is None or not isinstance(resolved[1], ResolveResult):
        return earlier
    lock = resolved[1].lock
    versions = _versions(caps, lock.labels)
    if not _is_past(caps, lock.labels):
        return CapTrial(outcome=CapOutcome.NO_RELEASE, versions=versions, revision=revision, job=resolved[0])
    is_tried = earlier is not None and earlier.versions == versions
    if earlier and is_tried and (earlier.outcome is CapOutcome.CAN_GO or earlier.revision.content == revision.content):
        return earlier
    # The broken tests go first, since they usually still fail. Only the whole suite can clear a release.
    selections = [TestSelection()]
    named = tuple(test for test in tests if test not in (SUITE, INSTALL) and test in capped.result.report.outcomes)
    if named and len(named) < len(capped.result.report.outcomes) and not recipe.junit:
        selections.insert(0, TestSelection(tests=named, breadth=SelectionScope.TESTS))
    for only in selections:
        answer = ask(SuiteTask(recipe=recipe, revision=revision, environment=lock, only=only))
        if answer is None:
            return earlier
        job, result = answer
        outcome = _outcome(as_suite_result(result), capped, tests)
        if outcome is CapOutcome.STILL_FAILS or (outcome and only.breadth is SelectionScope.SUITE):
            return CapTrial(outcome=outcome, versions=versions, revision=revision, job=job)
    return earlier
