"""Finds the releases of one package on which a suite passes.

The search runs the lowest release that the project allows and the newest that there is. It then halves towards each
change between passing and failing, with a sample of the failing tests (`samples.py`), and confirms it. Two rules keep a
wrong bound out:

- A release is good if the suite has passed with it once, whichever versions the other packages had.
- Next to a good release, a release is bad only if a test fails twice on the good lock with that release swapped in,
  and passes on the good lock in between. So no flaky test, outage or fault of another package sets a bound.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import pairwise
from typing import NoReturn

from jaxwatch_core.advice.findings import MOST_TESTS, Evidence
from jaxwatch_core.advice.probe_results import AdviceSpec, PackageResults, RangeEnd, TriedRelease
from jaxwatch_core.advice.probing import next_releases, samples
from jaxwatch_core.advice.probing.package_releases import PackageReleases, is_whole_suite
from jaxwatch_core.advice.probing.release_table import ReleaseTable
from jaxwatch_core.advice.probing.samples import WHOLE_SUITE
from jaxwatch_core.model.choices import FLOOR, LATEST
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import INSTALL, SUITE, Failure
from jaxwatch_core.model.specifiers import allowed, at_least, at_most, exclusions_in, floors_in
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.steps.ends import whole_runs
from jaxwatch_core.search.steps.failing_tests import sample_tests
from jaxwatch_core.search.steps.pythons import older_pythons
from jaxwatch_core.search.steps.workaround import find_workaround

_MOST_RERUNS_OF_A_PASS = 3


def find_passing_range(releases: PackageReleases, declared: str, spec: AdviceSpec) -> PackageResults:
    """Returns how the suite does on a package's releases. `declared` is the project's bounds on it. May suspend."""
    releases.state.progress.start_stage(f"finding the bounds of {releases.package}")
    releases.state.abort_if_a_probe_could_not_run()
    table = ReleaseTable(releases, _versions_to_search(releases, declared))
    return _PassingRangeSearch(table, spec).run()


def find_floor_on_older_python(
    releases: PackageReleases, declared: str, spec: AdviceSpec, found: PackageResults
) -> PackageResults | None:
    """Searches from the declared floor up to the lowest release in `found`, if only an older Python can install it.

    Returns None if there is no need, or no such Python. May suspend.
    """
    declared_versions = allowed([declared], found.releases)
    if not (floors_in(declared) and declared_versions and found.tried and found.tried[0].passes):
        return None
    floor, lowest_pass = declared_versions[0], found.tried[0].version
    if floor in releases.versions or spec.only_end is RangeEnd.LATEST:
        return None
    for python in older_pythons(releases.state.spec.recipe.python):
        on_older = PackageReleases(releases.state.on_python(python), releases.package)
        if floor in on_older.versions and on_older.candidate_for(floor):
            releases.state.progress.start_stage(f"trying the floor of {releases.package} on Python {python}")
            table = ReleaseTable(on_older, allowed([declared, at_most(lowest_pass)], on_older.versions))
            row = spec.but(title=f"{spec.title}, and for older releases Python {python}", only_end=RangeEnd.FLOOR)
            results = _PassingRangeSearch(table, row).run()
            # If it ends on a failure, the fault may be this Python's, and would count against every later release.
            return results if results.tried and results.tried[-1].passes else None
    return None


def _versions_to_search(releases: PackageReleases, declared: str) -> list[str]:
    """Returns the versions from the project's floor to the latest, without those that the project excludes by `!=`.

    Releases that have already run can raise the upper end. They set the lower one only if the floor does not resolve.
    """
    floor, latest = map(releases.version_in, map_in_parallel(releases.candidate_for, (FLOOR, LATEST)))
    ends = [version for version in (floor, latest) if version]
    installable = [*ends, *releases.whole_runs]
    if not installable:
        raise NoCulprit(f"No release of {releases.package} can be installed with the project.")
    lowest = min(ends if floor else installable, key=parse_version)
    highest = max(installable, key=parse_version)
    return allowed([at_least(lowest), at_most(highest), *exclusions_in(declared)], releases.versions)


def _failing_tests(probe: Probe) -> set[str]:
    return {failure.test for failure in probe.result.failing}


class _PassingRangeSearch:
    """Asks for the runs that the table still lacks, and turns the complete table into results."""

    def __init__(self, table: ReleaseTable, spec: AdviceSpec) -> None:
        self._table = table
        self._spec = spec
        self._state = table.releases.state
        self._package = table.releases.package

    def run(self) -> PackageResults:
        """Takes the search's three steps. Each suspends until it has nothing left to run."""
        map_in_parallel(self._require_run, next_releases.first_to_try(self._table, self._spec))
        map_in_parallel(lambda step: step(), list(self._narrowing_steps()))
        map_in_parallel(self._require_run, next_releases.just_past_the_bounds(self._table))
        return self._results()

    def _narrowing_steps(self) -> Iterator[Callable[[], None]]:
        """Yields what to do about each two judged releases that have no judged one between them."""
        table, good = self._table, self._table.good
        if not good:
            return
        for low, high in pairwise(sorted(table.judged)):
            if low in good and high in good:
                continue  # the releases between two passes are inferred to pass
            if low not in good and high not in good:
                for position in next_releases.all_between_failures(table, low, high):
                    yield partial(self._require_run, position)
            else:
                passing, failing = (low, high) if low in good else (high, low)
                step = self._narrow if table.unknown(range(low + 1, high)) else self._confirm_failure
                yield partial(step, passing, failing)

    def _narrow(self, good: int, bad: int) -> NoReturn:
        """Runs a release between a pass and a failure. Only the last to pass the sample gets the whole suite."""
        table = self._table
        outwards = table.unknown(range(good, bad, 1 if good < bad else -1))
        sample = samples.sample_that_fails(table, bad)
        sampled = [position for position in outwards if samples.has_run_sample(table, position, sample)]
        if sample == WHOLE_SUITE or not sampled:
            self._require_run(next_releases.next_between(table, good, bad, sorted(outwards)), sample)
        if beyond := outwards[outwards.index(sampled[-1]) + 1 :]:
            self._require_run(next_releases.next_between(table, good, bad, sorted(beyond)), sample)
        self._require_run(sampled[-1], WHOLE_SUITE)

    def _require_run(self, position: int, tests: TestSelection | None = None) -> NoReturn:
        """Runs a release: in its dated candidate or, once dates have misled, swapped into the nearest passing lock."""
        table = self._table
        candidate = None
        if table.dates_mislead:
            candidate = table.swapped(table.good_nearest_first(position)[0], position)
        if candidate is None or table.judge.has_run(candidate):
            candidate = table.dated(position)
        assert candidate
        self._state.require_runs([(candidate, tests or samples.tests_for_a_first_run(table, position, candidate))])

    def _confirm_failure(self, good: int, bad: int) -> None:
        """Confirms a failure next to a pass, by runs in this order: the bad one, the good one, the bad one again.

        If jax 0.5.3 passes and 0.6.0 fails, the bad one is 0.5.3's lock with jax 0.6.0 swapped in. Should that pass,
        another package was at fault, and the next replay finds 0.6.0 good. May suspend.
        """
        table, state = self._table, self._state
        sample = samples.sample_that_fails(table, bad)
        dated, swapped = table.dated(bad), table.swapped(good, bad)
        candidate = table.judged[bad].probe.candidate
        if swapped and (table.judge.judge(swapped) or not table.judge.has_run(swapped)):
            candidate = swapped  # unless it has run, and shown nothing
        jobs = [probe.job for probe in self._fresh_runs(candidate, sample)]
        if not jobs:
            state.require_runs([(candidate, sample)])
        self._run_whole_unless_judged(candidate)
        judgement = table.judge.judge(candidate) or table.judged[bad]
        if not judgement.passes:
            passing_job = self._job_that_passes_after(min(jobs), good, sample, judgement.broken)
            if max(jobs) < passing_job:
                state.require_runs([(candidate, sample)])
        # The release may yet pass with the dependencies of its own date, which would make it good.
        if dated and dated.key != candidate.key:
            if not state.probes_of(dated):
                state.require_runs([(dated, sample)])
            self._run_whole_unless_judged(dated)
        table.judged[bad] = judgement

    def _run_whole_unless_judged(self, candidate: Candidate) -> None:
        """Runs the whole suite on a candidate on which only a sample has run, and has passed. May suspend."""
        judge = self._table.judge
        if not judge.judge(candidate) and not judge.has_run(candidate):
            self._state.require_whole_suite(candidate)

    def _job_that_passes_after(
        self, failing_job: int, good: int, sample: TestSelection, broken: Collection[str]
    ) -> int:
        """Returns a later job in which the good release does not fail these tests, as it would in an outage."""
        candidate = self._table.judged[good].probe.candidate
        later = [probe for probe in self._fresh_runs(candidate, sample) if probe.job > failing_job]
        signs_of_an_outage = {*broken, *sample.tests, SUITE, INSTALL}
        passing = [probe for probe in later if signs_of_an_outage.isdisjoint(_failing_tests(probe))]
        if not passing and len(later) >= _MOST_RERUNS_OF_A_PASS:
            release = f"{self._package} {self._table.versions[good]}"
            raise NoCulprit(f"{release} passed, and now fails, so something else is at fault.")
        if not passing:
            self._state.require_runs([(candidate, sample)])
        return passing[0].job

    def _fresh_runs(self, candidate: Candidate, sample: TestSelection) -> list[Probe]:
        """Returns this search's runs of a sample on a candidate, with those of the whole suite."""
        return [
            probe for probe in self._state.probes_of(candidate) if probe.fresh and probe.only in (sample, WHOLE_SUITE)
        ]

    def _results(self) -> PackageResults:
        table = self._table
        tried = map_in_parallel(self._tried_release, sorted(table.judged))
        listed = [release.version for release in table.releases.listed]
        testable = {table.versions[position] for position in table.positions if position not in table.untestable}
        unimportable = [position for position in sorted(table.untestable) if table.import_failures(position)]
        return PackageResults(
            package=self._package,
            row=self._spec.title,
            releases=tuple(listed),
            tried=tuple(tried),
            untestable=tuple(version for version in listed if version not in testable),
            unimportable=tuple(table.versions[position] for position in unimportable),
            always_failing=tuple(sorted(table.judge.always_failing))[:MOST_TESTS],
        )

    def _tried_release(self, position: int) -> TriedRelease:
        """Describes a judged release. May suspend, to look for a workaround."""
        judgement = self._table.judged[position]
        tried = TriedRelease(version=self._table.versions[position], passes=judgement.passes, job=judgement.probe.job)
        if judgement.passes:
            return tried
        failure = judgement.broken[sample_tests(judgement.broken)[0]]
        return tried.but(
            error=failure.headline,
            tests=tuple(judgement.broken)[:MOST_TESTS],
            test_count=len(judgement.broken),
            is_whole_suite=is_whole_suite(judgement.probe),
            line=str(failure.project_frame) if failure.project_frame else None,
            workaround=self._workaround(position, failure),
        )

    def _workaround(self, position: int, failure: Failure) -> Evidence | None:
        """Looks for variables with which a release passes, if it is the first to fail after a pass. May suspend."""
        judged = self._table.judged
        older = [earlier for earlier in judged if earlier < position]
        if not older or not judged[max(older)].passes:
            return None
        good, bad = judged[max(older)], judged[position]
        sample = samples.sample_that_fails(self._table, position)
        test = failure.test if sample.covers(failure.test) else sample.tests[0]
        bisector = Bisector(self._state, test, sample, by_outcome(test))
        bracket = Bracket(good.probe.candidate, bad.probe.candidate)
        workaround = find_workaround(bisector, bracket, failure, list(bad.broken))
        if workaround is None or workaround.still_failing:
            return None
        # Only the whole suite shows that the variables are enough.
        varied = self._state.with_variables(workaround.variables)
        if not (runs := whole_runs(varied, bracket.bad)):
            varied.require_whole_suite(bracket.bad)
        is_enough = _failing_tests(runs[-1]) <= self._table.judge.always_failing
        return Evidence(job=runs[-1].job, shows=str(workaround)) if is_enough else None
