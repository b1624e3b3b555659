"""Measures the search on made-up histories, where the answer is known and a run costs nothing.

    python benchmarks/simulate.py [--trials N] [--seed N] [--workers N] [--only TEXT]

It drives the real `find_culprit` function, and plays the workers. History supplies one pass at the good end, and three
tries at the bad end of which at least one failed; those are not counted.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import (
    ReleasesResult,
    ResolveResult,
    ScanWheelsResult,
    SuiteResult,
)
from jaxwatch_core.protocol.tasks import (
    ReleasesTask,
    ResolveTask,
    ScanWheelsTask,
    SuiteTask,
    TestSelection,
)
from jaxwatch_core.replay.stored_results import CompletedTask, Span
from jaxwatch_core.search.find_culprit import find_culprit
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.spec import End, FindCulprit
from jaxwatch_core.search.state import SearchState

NOW = datetime(2027, 1, 1, tzinfo=UTC)
REVISION = Revision(content="fixed")
RECIPE = Recipe(
    project="p", suite="s", source=Source(kind="folder", location="/p"), indexes=Indexes(url=""), python="3.11"
)
TEST = "test_p.py::test_it"
PASS = SuiteResult(status=Status.PASSED, report=Report(outcomes={TEST: Outcome.PASSED}))
FAILURE = Failure(test=TEST, kind="AttributeError", message="'Thing' object has no attribute 'gone'")
FAIL = SuiteResult(status=Status.FAILED, report=Report(outcomes={TEST: Outcome.FAILED}, failures=(FAILURE,)))
OUTAGE = FAIL.but(report=FAIL.report.but(failures=(FAILURE.but(kind="HTTPError", message="Service Unavailable"),)))
LATEST_OUTAGE_START, LONGEST_OUTAGE = 12, 8  # in rounds of probes


@dataclass(frozen=True)
class Scenario:
    name: str
    packages: int = 1
    versions: int = 64
    false_failures: float = 0
    misses: float = 0
    hint: str | None = None  # right or wrong
    flaky_only: bool = False
    failed_tries: int = 1  # of history's three, at least
    outage: str | None = None  # with the same error as the breakage, or another
    relapse: bool = False  # an earlier stretch of versions fails alike
    depth: str = "release"


SCENARIOS = (
    Scenario("64 versions, no noise"),
    Scenario("the same, with a right hint", hint="right"),
    Scenario("the same, with a wrong hint", hint="wrong"),
    Scenario("good versions fail 10%", false_failures=0.1),
    Scenario("bad versions fail only 80%", misses=0.2),
    Scenario("30 packages changed, one guilty", packages=30, versions=2),
    Scenario("only flakiness (10% to 50%)", flaky_only=True),
    Scenario("the same, and all three tries failed", flaky_only=True, failed_tries=3),
    Scenario("an outage of 1 to 8 runs, with another error", outage="another"),
    Scenario("an outage of 1 to 8 runs, with the same error", outage="same"),
    Scenario("16 versions, no noise", versions=16),
    Scenario("16 versions: broken, fixed, broken", versions=16, relapse=True),
    Scenario("64 versions, no noise, at the default depth", depth="commit"),
    Scenario("64 versions: broken, fixed, broken, at the default depth", relapse=True, depth="commit"),
)


def lock_of(versions):
    return Lock(packages=tuple(Locked(name=name, version=version) for name, version in versions.items()), date=NOW)


class World:
    def __init__(self, scenario, seed, first_bad=None):
        self.scenario, self.random = scenario, random.Random(f"{scenario.name} {seed}")
        self.names = [f"lib{number:02}" for number in range(scenario.packages)]
        self.guilty = self.random.choice(self.names)
        self.first_bad = first_bad or self.random.randrange(2, scenario.versions + 1)
        self.flake_rate = self.random.uniform(0.1, 0.5)
        others = [version for version in range(2, scenario.versions + 1) if version != self.first_bad]
        self.hinted = self.random.choice(others) if scenario.hint == "wrong" else self.first_bad
        self.broken_before = range(0)
        if scenario.relapse:
            broken, fixed, self.first_bad = sorted(self.random.sample(range(2, scenario.versions + 1), 3))
            self.broken_before = range(broken, fixed)
        self.round, self.outage = 0, range(0)
        if scenario.outage:
            start = self.random.randint(1, LATEST_OUTAGE_START)
            self.outage = range(start, start + self.random.randint(1, LONGEST_OUTAGE))

    def run(self, lock):
        if self.round in self.outage:
            return FAIL if self.scenario.outage == "same" else OUTAGE
        version = int(lock.releases[self.guilty])
        is_bad = version >= self.first_bad or version in self.broken_before
        rate = 1 - self.scenario.misses if is_bad else self.scenario.false_failures
        return FAIL if self.random.random() < (self.flake_rate if self.scenario.flaky_only else rate) else PASS

    def perform(self, task):
        match task:
            case ReleasesTask():
                return ReleasesResult(
                    releases=tuple(Release(version=str(n + 1)) for n in range(self.scenario.versions))
                )
            case ScanWheelsTask():
                return ScanWheelsResult(suspects=((task.clues[0], str(self.hinted)),) if self.scenario.hint else ())
            case ResolveTask(wanted=wanted):
                return ResolveResult(lock=lock_of(wanted.prefer | wanted.hold | wanted.choices))
        return self.run(task.environment)

    def end(self, version):
        versions = dict.fromkeys(self.names, str(version))
        wanted = ResolveRequest(now=NOW, choices=versions if len(versions) == 1 else {})
        return End(revision=REVISION, wanted=wanted, lock=lock_of(versions))

    def investigate(self, width=1, on_round=lambda state, tasks: None, **asked):
        good, bad = self.end(1), self.end(self.scenario.versions)
        while (tries := [self.run(bad.lock) for _ in range(3)]).count(FAIL) < self.scenario.failed_tries:
            pass
        results = [(good, PASS), *((bad, result) for result in tries)]
        history = [Probe(0, Candidate(REVISION, end.lock), TestSelection(), result) for end, result in results]
        question = FindCulprit(recipe=RECIPE, now=NOW, good=good, bad=bad, tests=(TEST,), depth=self.scenario.depth)
        question, answers = question.but(**asked), []
        while True:
            findings, tasks = find_culprit(state := SearchState(question, answers, history, width))
            if not tasks:
                return findings
            on_round(state, tasks)
            self.round += any(isinstance(task, SuiteTask) for task in tasks)
            span = Span(self.round, self.round + 1)  # the tasks of a round run side by side
            answers += [
                CompletedTask(len(answers) + at, task, self.perform(task), span) for at, task in enumerate(tasks, 1)
            ]


def trial(scenario, seed, width=1):
    world = World(scenario, seed)
    findings = world.investigate(width)
    named = [(culprit.package, culprit.first_bad) for culprit in findings.culprits]
    truth = [] if scenario.flaky_only else [(world.guilty, str(world.first_bad))]
    return Counter(
        right=named == truth,
        wrong=bool(named) and named != truth,
        runs=findings.executions,
        environments=findings.environments,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="how many probes the search may run at once")
    parser.add_argument("--only", default="", help="text in the names of the scenarios to run")
    options = parser.parse_args()
    trials = options.trials
    seeds = [f"{options.seed}.{number}" for number in range(trials)]
    print("| Scenario | Right | Wrong culprit | Runs | Environments |\n|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for scenario in (scenario for scenario in SCENARIOS if options.only in scenario.name):
            run_trial = partial(trial, scenario, width=options.workers)
            total = sum(pool.map(run_trial, seeds, chunksize=10), Counter())
            right, wrong, runs, environments = (
                total[key] / trials for key in ("right", "wrong", "runs", "environments")
            )
            print(f"| {scenario.name} | {right:.1%} | {wrong:.1%} | {runs:.1f} | {environments:.1f} |", flush=True)


if __name__ == "__main__":
    main()
