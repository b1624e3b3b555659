"""Chooses the few tests that stand in for a slow suite while the search for bounds closes in on a failure.

Suppose that a suite of ten minutes passes on jax 0.4.30 and fails on 0.6.0. The releases in between run only a sample
of the tests that fail on 0.6.0. The whole suite then runs once, on the last release on which the sample passes.
"""

from jaxwatch_core.advice.probing.package_releases import is_whole_suite
from jaxwatch_core.advice.probing.release_table import ReleaseTable
from jaxwatch_core.model.results import SUITE
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.steps.ends import Failing
from jaxwatch_core.search.steps.failing_tests import sample_tests

SLOW_SUITE_SECONDS = 10  # about twice what a sample takes, most of which is importing jax
WHOLE_SUITE = TestSelection()


def sample_that_fails(table: ReleaseTable, bad: int) -> TestSelection:
    """Returns some tests that fail by themselves on a bad release, or else the whole suite. May suspend."""
    judgement, state = table.judged[bad], table.releases.state
    if not _is_worth_sampling(table):
        return WHOLE_SUITE
    if not is_whole_suite(judgement.probe):
        return judgement.probe.only
    sample, candidate = _sample_of(table, judgement.broken), judgement.probe.candidate
    runs = [probe for probe in state.probes_of(candidate) if probe.only == sample]
    if not runs:
        state.require_runs([(candidate, sample)])
    # Some tests fail only after others have run.
    return sample if any(probe.result.failing for probe in runs) else WHOLE_SUITE


def tests_for_a_first_run(table: ReleaseTable, position: int, candidate: Candidate) -> TestSelection:
    """Returns the tests that broke on the nearest release, unless the candidate has run. Otherwise the whole suite."""
    # An old failure to import is worth checking again with a few tests. After any other run, those add nothing.
    has_had_a_first_run = any(
        probe.fresh or not table.judge.import_failures(probe) for probe in table.releases.state.probes_of(candidate)
    )
    if has_had_a_first_run or not _is_worth_sampling(table):
        return WHOLE_SUITE
    return _sample_of(table, _nearest_failures(table, position))


def has_run_sample(table: ReleaseTable, position: int, sample: TestSelection) -> bool:
    releases = table.releases
    probes = (probe for probe in releases.probes if probe.fresh and probe.only == sample)
    return any(releases.version_in(probe.candidate) == table.versions[position] for probe in probes)


def _is_worth_sampling(table: ReleaseTable) -> bool:
    seconds = max((judgement.probe.result.report.seconds for judgement in table.judged.values()), default=0)
    return seconds > SLOW_SUITE_SECONDS and not table.releases.state.spec.recipe.junit


def _sample_of(table: ReleaseTable, failures: Failing) -> TestSelection:
    """Selects some of the failing tests. One test stands in for a file, or a suite, that fails as a whole."""
    passing_result = table.judged[table.good[0]].probe.result if table.good else None
    passing = [test for test in passing_result.report.outcomes if passing_result.passes(test)] if passing_result else []
    tests = []
    for failing in sample_tests(failures):
        inside = (test for test in passing if failing == SUITE or failing in containers(test))
        tests.append(next(inside, failing))
    if not tests or SUITE in tests:
        return WHOLE_SUITE
    return TestSelection(tests=tuple(dict.fromkeys(tests)), breadth=SelectionScope.TESTS)


def _nearest_failures(table: ReleaseTable, position: int) -> Failing:
    """Returns the failures of the nearest release that fails, or that cannot be imported."""
    failures = {unjudged: table.import_failures(unjudged) for unjudged in (*table.untestable, position)}
    failures |= {judged: judgement.broken for judged, judgement in table.judged.items()}
    failing = [nearby for nearby in sorted(failures) if failures[nearby]]
    return failures[min(failing, key=lambda nearby: abs(nearby - position))] if failing else {}
