"""The remedy of upgrading a third package, to the first of its releases that works with the culprit."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from jaxwatch_core.fix.breakage import Breakage, Failing, has_progressed, not_passing
from jaxwatch_core.fix.draft import Draft, Required, Step
from jaxwatch_core.fix.requirements import requirement_step
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.model.mentions import possible_packages
from jaxwatch_core.model.releases import Release, find_release, installable_releases, parse_version
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.search.bisection import candidate_locks

_MOST_PACKAGES = 3
_TEST_RUNNERS = ("pytest", "pluggy")  # in every traceback
_WRONG_USE = re.compile(
    r"^module '[\w.]+' has no attribute|^cannot import name|^[\w.]+\(\) (?:missing \d|got an unexpected keyword)"
)


def upgrade(runner: Runner, breakage: Breakage, draft: Draft, failing: Failing) -> Iterator[Step]:
    """Yields a step for each suspected package that has a release with which the tests pass, or get further."""
    lock, culprit = breakage.first_bad.lock, breakage.culprit
    failures = [failure for failure in failing.values() if failure]
    in_traceback = [package for failure in failures for package in _called_packages(failure)]
    mentioned = [name for failure in failures for name in sorted(possible_packages(failure.headline))]
    dependents = lock.by_name[culprit.in_lock].required_by if culprit.in_lock in lock.by_name else ()
    # One of those may have made the value that the project's own line fails on.
    suspects = [*in_traceback, *mentioned, *(() if failures and all(map(is_a_wrong_use, failures)) else dependents)]
    left_alone = {*_TEST_RUNNERS, release_group(culprit.package)}
    tried = 0
    for package in dict.fromkeys(map(release_group, suspects)):
        if package in lock.releases and package not in left_alone and tried < _MOST_PACKAGES:
            trials = _Trials(runner, breakage, draft, package)
            if later := trials.later_releases(breakage.first_bad):
                tried += 1
                yield from trials.steps(later, failing, is_likely=package in in_traceback)


def is_a_wrong_use(failure: Failure) -> bool:
    """Whether the project's own line uses a name or an argument that is not there, which no third package mends."""
    return (
        failure.project_frame is not None and not _called_packages(failure) and bool(_WRONG_USE.match(failure.message))
    )


def _called_packages(failure: Failure) -> list[str]:
    """Returns the packages below the project's innermost line, innermost first. Those above it only run the test."""
    return list(takewhile(bool, (frame.package or "" for frame in reversed(failure.frames))))


@dataclass
class _Trials:
    """Tries one package's later releases beside the first bad release."""

    runner: Runner
    breakage: Breakage
    draft: Draft
    package: str

    def later_releases(self, environment: Environment) -> list[Release]:
        """Returns the releases after an environment's own, up to the newest that can be installed with the culprit."""
        state = self.runner.state_in(environment, self._with(self._lowest), self.breakage.culprit.in_lock)
        candidate = self.runner.candidate(environment, self.draft)
        if candidate is None or self.package not in candidate.lock.releases:
            return []
        own = parse_version(candidate.lock.releases[self.package])
        releases = installable_releases(self.package, environment.recipe.python, state.releases)
        later = [release for release in releases if release.number > own]
        return candidate_locks.that_fit(state, candidate, self.package, later)

    @property
    def _lowest(self) -> str:
        return self.breakage.first_bad.lock.releases[self.package]

    def _required(self, version: str, up_to: str | None = None) -> Required:
        bounds = f">={parse_version(version).public}" + (f",<={parse_version(up_to).public}" if up_to else "")
        return Required(self.package + bounds, version, keeping=self.breakage.culprit.in_lock)

    def _with(self, version: str) -> Draft:
        """Returns the draft with a release required. Nothing is written yet, so the project is built only once."""
        required = self._required(version)
        remedy = Remedy(kind=RemedyKind.UPGRADE, summary=f"{self.package} {version}")
        return self.draft.plus(Step(remedy, self.draft.patch, required))

    def _failing(self, release: Release) -> Failing | None:
        self.runner.state.progress.start_stage(f"trying {self.package} {release.version}")
        return self.breakage.failing(self.runner, self._with(release.version))

    def _passes(self, release: Release) -> bool:
        return self._failing(release) == {}

    def _first_after_the_culprit(self, later: Sequence[Release]) -> int:
        """Returns the position of the first release whose authors could have seen the breakage."""
        culprit, lock = self.breakage.culprit, self.breakage.first_bad.lock
        version = lock.releases.get(culprit.in_lock)
        releases = (
            self.runner.state_in(self.breakage.first_bad, self.draft).releases(culprit.in_lock) if version else ()
        )
        bad = find_release(releases, version) if version else None
        since = (bad and bad.uploaded) or lock.date
        return next((at for at, release in enumerate(later) if not release.uploaded or release.uploaded > since), 0)

    def steps(self, later: Sequence[Release], failing: Failing, is_likely: bool) -> Iterator[Step]:
        """Yields the step to the first release that passes. Failing that, it yields one that gets further."""
        guesses = sorted({len(later) - 1, *([self._first_after_the_culprit(later)] if is_likely else [])})
        failed = -1
        for guess in guesses:
            if self._passes(later[guess]):
                # A fix most often lies in the very release that was guessed.
                is_first = failed < 0 < guess < len(later) - 1 and not self._passes(later[guess - 1])
                first = guess if is_first else bisect_left(later, True, failed + 1, guess, key=self._passes)
                yield self._step(later[first], later[guess])
                return
            failed = guess
        for guess in guesses if is_likely else ():
            remaining = self._failing(later[guess])
            if remaining and has_progressed(failing, remaining):
                yield self._step(later[guess], None)
                return

    def _step(self, first: Release, passing: Release | None) -> Step:
        notes, up_to = [], None
        if passing and (newest := self._newest_that_fails(first)):
            up_to = passing.version
            notes.append(f"{self.package} {newest}, which a fresh install would get, fails at the bad end.")
        if self.breakage.ends.bad.pins(self.package):
            notes.append(f"The pin of {self.package} must move too.")
        required = self._required(first.version, up_to)
        remedy = Remedy(kind=RemedyKind.UPGRADE, summary=required.line, notes=notes)
        return requirement_step(self.runner, self.breakage.ends.bad, self.draft, remedy, required, first.version)

    def _newest_that_fails(self, first: Release) -> str | None:
        """Returns the release that a floor alone would bring to the bad end, if it fails tests that `first` passes."""
        end, tests = self.breakage.ends.bad, self.breakage.tests
        later = self.later_releases(end)
        if not later or later[-1].number <= first.number:
            return None

        def failing_with(release: Release) -> set[str]:
            probe = self.runner.run(end, self._with(release.version), self.breakage.selection)
            return set(not_passing(probe.result, tests) if probe else tests)

        with_the_newest = failing_with(later[-1])
        return later[-1].version if with_the_newest and with_the_newest - failing_with(first) else None
