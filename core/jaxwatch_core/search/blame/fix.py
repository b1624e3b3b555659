"""Finds out whether a later release of a culprit's package passes again, and which was the first to."""

from contextlib import suppress
from dataclasses import dataclass, replace

from jaxwatch_core.model.culprit import Culprit, NewestRelease
from jaxwatch_core.model.releases import (
    Release,
    find_release,
    installable_releases,
    obstacle,
    offered_releases,
    version_of,
)
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket, Side
from jaxwatch_core.search.explain.culprit_list import FoundCulprit, run_tests_on
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.give_up import NoCulprit, may_give_up
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.steps.environment import EnvironmentSearch
from jaxwatch_core.search.steps.pythons import nearest_pythons, with_nearest_packages

_OPPOSITE = {Side.GOOD: Side.BAD, Side.BAD: Side.GOOD, None: None}


@dataclass
class FixSearch:
    """Looks past the bad end, for one culprit."""

    search: EnvironmentSearch
    found: FoundCulprit
    bad_end: Candidate

    def __post_init__(self) -> None:
        self._bisector, self._state = self.search.bisector, self.search.state
        self._package = self.found.culprit.in_lock

    def up_to(self, later: Candidate) -> None:
        """Gives the culprit the first release between the bad end and `later` that passes again. May suspend."""
        if fix := self._first_passing_up_to(later):
            culprit = self.found.culprit.but(fixed_in=fix)
            self.found.culprit = culprit.but(pin=pin_for(culprit, self._state.releases(self._package)))

    def try_the_newest_release(self) -> None:
        """Runs the package's newest release in the bad end's lock, and records the fix or the failure. May suspend."""
        culprit = self.found.culprit
        good, bad = version_of(culprit.last_good), version_of(culprit.first_bad)
        at_bad_end = version_of(self.bad_end.lock.releases.get(self._package))
        if not (good and bad and at_bad_end and good < bad) or self._package in self._state.spec.held:
            return
        python = self._state.python_of(self.bad_end)
        with suppress(NoCulprit):  # the culprit stands without this
            releases = installable_releases(self._package, python, self._state.releases)
            later = [release for release in releases if release.number > at_bad_end]
            later = candidate_locks.that_fit(self._state, self.bad_end, self._package, later)
            if later:
                self._try_later_releases(later)
            elif own := find_release(releases, str(at_bad_end)):
                self._record_failure(self.bad_end, own)
            if not self.found.culprit.fixed_in and self._state.spec.recipe.any_python:
                self._try_on_a_newer_python()

    def _try_on_a_newer_python(self) -> None:
        """Tries the newest release of all, if only another Python can install it. May suspend."""
        state, name = self._state, self._package
        newest, own_python = offered_releases(state.releases(name))[-1], state.python_of(self.bad_end)
        if not obstacle(name, newest, own_python, state.releases):
            return
        for python in nearest_pythons(own_python):
            if obstacle(name, newest, python, state.releases):
                continue
            bad_end = with_nearest_packages(state, self.bad_end, python)
            if bad_end and bad_end.lock.labels.get(name) == self.bad_end.lock.labels[name]:
                bisector = replace(self._bisector, state=state.on_python(python))
                FixSearch(replace(self.search, bisector=bisector), self.found, bad_end)._try_past_another_python(newest)
                return

    def _try_past_another_python(self, newest: Release) -> None:
        """Runs the newest release. Its pass is a fix only if the bad end's own release fails on this Python too."""
        candidate = self._run(newest)
        if candidate is None:
            return
        if not self._has_passed(candidate):
            self._record_failure(candidate, newest)
            return
        self._state.progress.label(self.bad_end, f"bad end on Python {self._state.python_of(self.bad_end)}")
        if not self._bisector.probes_of(self.bad_end):
            self._bisector.require_runs(self.bad_end)
        if self._fails_like_the_bad_end(self.bad_end):
            self.up_to(candidate)
        if self.found.culprit.fixed_in:
            self.found.culprit = self.found.culprit.but(newest=None)
            self.found.add_note(f"The fix was tested on Python {self._state.python_of(self.bad_end)}.")

    def _try_later_releases(self, later: list[Release]) -> None:
        newest = self._run(later[-1])
        if newest and self._has_passed(newest):
            self.up_to(newest)
            if self.found.culprit.fixed_in:
                return
        if newest:
            self._record_failure(newest, later[-1])
            if self._fails_like_the_bad_end(newest):
                return
        # A newer breakage may hide the fix, which most often comes in the very next release. The pin then stays a cap.
        following = self._run(later[0]) if len(later) > 1 else None
        if following and self._has_passed(following):
            self.found.culprit = self.found.culprit.but(fixed_in=self._first_passing_up_to(following))

    def _has_passed(self, candidate: Candidate) -> bool:
        return bool(self._bisector.tally(candidate).passes)

    def _fails_like_the_bad_end(self, candidate: Candidate) -> bool:
        """Whether the same kind of error comes from the same line. Later releases often reword the message."""
        failure, expected = self._bisector.failure(candidate), self.search.failure
        return failure is not None and (failure.kind, failure.place) == (expected.kind, expected.place)

    def _run(self, release: Release) -> Candidate | None:
        """Returns the bad end with a release swapped in, once it has run. May suspend."""
        label = f"{self._package} {release.version}"
        if self.bad_end.python:
            label += f" on Python {self.bad_end.python}"
        self._state.progress.start_stage(f"trying whether {label} passes again")
        candidate = candidate_locks.with_release(self._state, self.bad_end, self._package, release.version)
        if candidate:
            self._state.progress.label(candidate, label)
            if not self._bisector.probes_of(candidate):
                self._bisector.require_runs(candidate)
        return candidate

    def _record_failure(self, candidate: Candidate, release: Release) -> None:
        """Records that one of the culprit's tests fails on the newest release that could be installed."""
        culprit, python = self.found.culprit, self._state.python_of(candidate)
        failures = (
            (probe.job, failure)
            for test in (self._bisector.test, *culprit.tests)
            for probe in reversed(self._state.probes_of(candidate))
            if (failure := probe.result.failure_of(test))
        )
        job, failure = next(failures, (0, None))
        if failure is None:
            return
        is_newest = release == offered_releases(self._state.releases(self._package))[-1]
        is_last_for_python = release == installable_releases(self._package, python, self._state.releases)[-1]
        newest = NewestRelease(
            version=release.version,
            job=job,
            error=None if failure.symptom == culprit.symptom else failure.headline,
            for_python=python if is_last_for_python and not is_newest else None,
            for_the_pins=not is_last_for_python,
        )
        self.found.culprit = culprit.but(newest=newest)

    def _first_passing_up_to(self, later: Candidate) -> str | None:
        """Returns the first release after the bad end's on which the culprit's tests pass, if they do on `later`."""
        name, bisector, failing = self._package, self._bisector, self.bad_end
        if name not in candidate_locks.moved(failing.lock, later.lock):
            return None
        if not _lies_beyond(self.found.culprit, failing.lock.labels[name], later.lock.labels[name]):
            return None  # it passes because it is from before the breakage
        if not bisector.run_and_see_if_good(later, times=1, control=self.found.bracket.good):
            return None  # the project was fixed, and not the package
        # A bisection looks for the first bad release, so here passing counts as bad.
        reversed_bisector = bisector.judged_by(lambda result: _OPPOSITE[bisector.judge(result)])
        search = replace(self.search, bisector=reversed_bisector, may_relapse=False)
        bracket = Bracket(failing, later)
        with may_give_up():
            if search.releases_between(bracket, name):
                bracket = search.bisect_releases(bracket, name, hinted=False)
            if self._passes_every_test(bracket.bad):
                return bracket.bad.lock.labels[name]
        return None

    def _passes_every_test(self, candidate: Candidate) -> bool:
        """Whether all the culprit's tests pass on a candidate, where the search has followed only one. May suspend."""
        others = [test for test in self.found.culprit.tests if test != self._bisector.test]
        run_tests_on(self._bisector, [candidate], others, "running every failing test on the release with the fix")
        results = [probe.result for probe in self._state.probes_of(candidate)]
        return all(any(result.passes(test) for result in results) for test in others)


def _lies_beyond(culprit: Culprit, failing: str, passing: str) -> bool:
    """Whether the step from `failing` to `passing` has the direction of the culprit's change, if versions can tell."""
    good, bad, start, end = map(version_of, (culprit.last_good, culprit.first_bad, failing, passing))
    if not (good and bad and start and end):
        return True
    is_upgrade = good < bad
    return start < end if is_upgrade else start >= end
