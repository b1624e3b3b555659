"""Decides what the runs of one candidate say about the release in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxwatch_core.advice.probing.package_releases import is_whole_suite
from jaxwatch_core.model.results import SUITE, Failure, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.state import SearchState


@dataclass(frozen=True)
class Judgement:
    """Whether a candidate passes, with the probe that shows it."""

    probe: Probe
    broken: dict[str, Failure]  # the failures that count against the candidate, by test

    @property
    def passes(self) -> bool:
        return not self.broken


@dataclass
class ReleaseJudge:
    """Judges candidates by the runs that they have had. It never asks for a new one."""

    state: SearchState
    package: str

    @cached_property
    def always_failing(self) -> set[str]:
        """The tests that fail in the best run of the whole suite and pass in no run. They count against no release."""
        probes = (*self.state.history, *self.state.probes)
        best = max((probe.result for probe in probes if is_whole_suite(probe)), key=_quality, default=None)
        if best is None or best.status is not Status.FAILED:
            return set()
        failing = {failure.test for failure in best.failing} - {SUITE}
        return {test for test in failing if not any(probe.result.passes(test) for probe in probes)}

    def import_failures(self, probe: Probe) -> dict[str, Failure]:
        """Returns the failures that were raised while the package itself was being imported, by test.

        Such a release is broken for everyone in this environment, which says nothing about the project.
        """
        return {failure.test: failure for failure in probe.result.failing if failure.is_in_an_import(self.package)}

    def has_run(self, candidate: Candidate) -> bool:
        """Whether this search has run the whole suite on a candidate, or enough to show that it cannot be imported."""
        fresh = (probe for probe in self.state.probes_of(candidate) if probe.fresh)
        return any(is_whole_suite(probe) or self.import_failures(probe) for probe in fresh)

    def judge(self, candidate: Candidate) -> Judgement | None:
        """Returns whether a candidate passes, or None if it has not run, or its runs say nothing about the project.

        Only the whole suite can show a pass, but a run of a few tests can show a failure.
        """
        probes = [probe for probe in self.state.probes_of(candidate) if _ran_tests(probe.result)]
        whole_runs = [probe for probe in probes if is_whole_suite(probe)]
        for probe in whole_runs:
            if probe.result.status.is_green:
                return Judgement(probe, broken={})
        for probe in (*reversed(whole_runs), *probes):
            if probe.result.report.wrong_environment or self.import_failures(probe):
                continue
            if broken := self._failures_that_count(probe, probes):
                return Judgement(probe, broken)
            # Every failure is excused, so this is a pass, provided that the suite ended and some test passed.
            if is_whole_suite(probe) and probe.result.status is Status.FAILED and _count_passes(probe.result):
                return Judgement(probe, broken={})
        return None

    def _failures_that_count(self, probe: Probe, of_its_candidate: Sequence[Probe]) -> dict[str, Failure]:
        """Leaves out the tests that fail on every release, and those that passed in another run of this candidate.

        A pass among fewer tests does not count, since a test may fail only after others.
        """
        comparable = [run for run in of_its_candidate if is_whole_suite(run) or run.only == probe.only]
        return {
            failure.test: failure
            for failure in probe.result.failing
            if failure.test not in self.always_failing
            and not any(run.result.passes(failure.test) for run in comparable)
        }


def _ran_tests(result: SuiteResult) -> bool:
    return result.status.is_green or result.status.is_red


def _count_passes(result: SuiteResult) -> int:
    return sum(result.passes(test) for test in result.report.outcomes)


def _quality(result: SuiteResult) -> tuple[bool, int]:
    return result.status.is_green, _count_passes(result)
