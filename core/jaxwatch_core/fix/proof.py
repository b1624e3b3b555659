"""Proves that a draft breaks nothing: whatever passed in an environment without it still passes with it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from jaxwatch_core.fix.draft import Draft
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.model.remedy import Check
from jaxwatch_core.model.results import SUITE, Counts
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SelectionScope
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.probe import Probe


class Disproved(Exception):
    """A draft fails its proof. The message says where, in words that can follow "it"."""


@dataclass(frozen=True)
class Proved:
    """The jobs that prove a draft, and what people should know of the environments that it rules out."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...]


def passing(result: SuiteResult) -> set[str]:
    """Returns the tests that passed, and `SUITE` if the run as a whole did."""
    tests = {test for test, outcome in result.report.outcomes.items() if outcome.is_pass}
    return set() if result.report.wrong_environment else tests | ({SUITE} if result.status.is_green else set())


def check_of(environment: Environment, probe: Probe, packages: Iterable[str]) -> Check:
    """Describes a run by its environment, and by the versions that it had of some packages."""
    labels, counts = probe.candidate.lock.labels, Counts.of(probe.result.report.outcomes)
    named = (f"{package} {labels[package]}" for package in dict.fromkeys(packages) if package in labels)
    versions = ", ".join(release for release in named if f"{release} " not in environment.name)
    return Check(
        job=probe.job,
        where=f"{environment.name} ({versions})" if versions else environment.name,
        is_whole_suite=probe.only.breadth is SelectionScope.SUITE,
        passed=counts.passed,
        failed=len(probe.result.failing),
        packages={package.name: package.label for package in probe.candidate.lock.installed},
    )


def prove(
    runner: Runner, proved: Draft, draft: Draft, environments: Sequence[Environment], packages: Collection[str]
) -> Proved:
    """Runs the whole suite on a draft in each environment, and raises `Disproved` if it loses a test.

    A test is lost if it fails, is skipped or is gone, and passed there on the source as it is or on the draft that was
    last `proved`. The checks name the versions of `packages`.
    """
    distinct = list({environment.key: environment for environment in reversed(environments)}.values())[::-1]
    runs = map_in_parallel(lambda environment: runner.whole_run(environment, draft), distinct)
    known = [run for environment in distinct if (run := environment.known_run)]
    passed_somewhere = set().union(*(passing(run.result) for run in known if run.only.breadth is SelectionScope.SUITE))

    def check(environment: Environment, run: Probe) -> Check:
        is_beyond_doubt = passed_somewhere and passed_somewhere | {SUITE} <= passing(run.result)
        if not is_beyond_doubt:
            run = _without_lost_tests(runner, environment, run, draft, proved)
        return check_of(environment, run, packages)

    pairs = list(zip(distinct, runs, strict=True))
    notes = [note for pair in pairs for note in _notes_on_packages(*pair, draft, packages)]
    checks = map_in_parallel(lambda pair: check(*pair), [(environment, run) for environment, run in pairs if run])
    return Proved(tuple(checks), tuple(notes))


def _notes_on_packages(
    environment: Environment, run: Probe | None, draft: Draft, packages: Collection[str]
) -> Iterator[str]:
    """Says if the draft's requirements rule an environment out, or drag one of `packages` along there."""
    if run is None and environment.is_bad:
        raise Disproved(f"cannot be installed with the packages of {environment.name}")
    if run is None:
        yield f"It rules out the packages of {environment.name}."
        return
    before, after = environment.lock.labels, run.candidate.lock.labels
    for package in sorted(set(packages) - {required.package for required in draft.required}):
        if package in before and package in after and before[package] != after[package]:
            yield f"With it, {environment.name} needs {package} {after[package]} in place of {before[package]}."


def _without_lost_tests(runner: Runner, environment: Environment, run: Probe, draft: Draft, proved: Draft) -> Probe:
    """Returns a run of the draft that lost no test. It tries twice, since a test may be flaky."""
    earlier = (runner.whole_run(environment, before) for before in (runner.blank, proved))
    expected = set().union(*(passing(before.result) for before in earlier if before))
    lost = expected - passing(run.result)
    if not lost:
        return run
    again = runner.run(environment, draft, repeat=1)
    assert again
    lost_again = expected - passing(again.result)
    if not lost_again:
        return again
    tests = sorted((lost & lost_again or lost_again) - {SUITE}) or [SUITE]
    failure = again.result.failure_of(tests[0])
    how = failure.headline if failure else "it no longer runs"
    raise Disproved(f"breaks {count(len(tests), 'test')} at {environment.name}, in job {again.job}. {tests[0]}: {how}")
