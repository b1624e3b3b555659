"""Runs the real search on made-up release histories, where the culprit is known and a probe costs nothing.

    history = SimulatedHistory(Scenario("a name", versions=9), seed=0, first_bad=4)
    assert history.search().culprits[0].first_bad == "4"

The figures in docs/explanation/search-figures.md depend on each scenario's name and on the order of the random draws.
"""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import (
    ProjectUrlsResult,
    ReleasesResult,
    ResolveResult,
    ScanWheelsResult,
    SuiteResult,
)
from jaxwatch_core.protocol.tasks import (
    ProjectUrlsTask,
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
    """A kind of history: how many releases there are, and what may mislead the search."""

    name: str
    packages: int = 1
    versions: int = 64  # of each package, numbered from 1
    false_failures: float = 0  # the chance that a good version fails
    misses: float = 0  # the chance that a bad version passes
    hint: str | None = None  # whether the scan of the wheels suspects the "right" version or a "wrong" one
    flaky_only: bool = False  # there is no culprit, and every version fails at the same rate
    failed_tries: int = 1  # at least this many of the bad end's three earlier tries failed
    outage: str | None = None  # whether an outage gives the "same" error as the breakage, or "another"
    relapse: bool = False  # an earlier stretch of versions fails with the same error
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


class SimulatedHistory:
    """One history drawn from a scenario, and the workers that a search of it needs.

    The package `guilty` is broken from the version `first_bad` on. Override `run` to script what each probe gives.
    """

    def __init__(self, scenario, seed, first_bad=None):
        self.scenario = scenario
        self.random = random.Random(f"{scenario.name} {seed}")
        later_versions = range(2, scenario.versions + 1)
        self.names = [f"lib{number:02}" for number in range(scenario.packages)]
        self.guilty = self.random.choice(self.names)
        self.first_bad = first_bad or self.random.randrange(2, scenario.versions + 1)
        self.flake_rate = self.random.uniform(0.1, 0.5)

        self.hinted = self.first_bad
        if scenario.hint == "wrong":
            self.hinted = self.random.choice([version for version in later_versions if version != self.first_bad])

        self.broken_before = range(0)
        if scenario.relapse:
            broken, fixed, self.first_bad = sorted(self.random.sample(later_versions, 3))
            self.broken_before = range(broken, fixed)

        self.round = 0  # counts only the rounds that have a probe
        self.outage = range(0)  # the rounds in which every probe fails
        if scenario.outage:
            start = self.random.randint(1, LATEST_OUTAGE_START)
            self.outage = range(start, start + self.random.randint(1, LONGEST_OUTAGE))

    def run(self, lock):
        """Returns the result of one test run on the lock."""
        if self.round in self.outage:
            return FAIL if self.scenario.outage == "same" else OUTAGE
        return FAIL if self.random.random() < self._failure_rate(lock) else PASS

    def _failure_rate(self, lock):
        if self.scenario.flaky_only:
            return self.flake_rate
        version = int(lock.releases[self.guilty])
        if version >= self.first_bad or version in self.broken_before:
            return 1 - self.scenario.misses
        return self.scenario.false_failures

    def perform(self, task):
        """Returns what a worker would report for the task."""
        match task:
            case ReleasesTask():
                versions = range(1, self.scenario.versions + 1)
                return ReleasesResult(releases=tuple(Release(version=str(version)) for version in versions))
            case ScanWheelsTask():
                return ScanWheelsResult(suspects=((task.clues[0], str(self.hinted)),) if self.scenario.hint else ())
            case ProjectUrlsTask():
                return ProjectUrlsResult(urls={})
            case ResolveTask(wanted=wanted):
                return ResolveResult(lock=lock_of(wanted.prefer | wanted.hold | wanted.choices))
        return self.run(task.environment)

    def end(self, version):
        """Returns an end for a search, with every package at this version."""
        versions = dict.fromkeys(self.names, str(version))
        wanted = ResolveRequest(now=NOW, choices=versions if len(versions) == 1 else {})
        return End(revision=REVISION, wanted=wanted, lock=lock_of(versions))

    def _earlier_probes(self, good, bad):
        """Returns what a regression brings to its search: a pass at the good end, and three tries at the bad end."""
        tries = []
        while tries.count(FAIL) < self.scenario.failed_tries:
            tries = [self.run(bad.lock) for _ in range(3)]
        results = [(good, PASS), *((bad, result) for result in tries)]
        return [Probe(0, Candidate(REVISION, end.lock), TestSelection(), result) for end, result in results]

    def search(self, available_slots=1, on_round=lambda state, tasks: None, **spec_fields):
        """Searches from the first version to the last, and returns the report.

        `available_slots` is how many probes may run at once. `on_round` sees each round's tasks before they are performed.
        """
        good, bad = self.end(1), self.end(self.scenario.versions)
        earlier_probes = self._earlier_probes(good, bad)
        spec = FindCulprit(recipe=RECIPE, now=NOW, good=good, bad=bad, tests=(TEST,), depth=self.scenario.depth)
        spec = spec.but(**spec_fields)
        completed = []
        while True:
            state = SearchState(spec, completed, earlier_probes, available_slots)
            report, tasks = find_culprit(state)
            if not tasks:
                return report
            on_round(state, tasks)
            if any(isinstance(task, SuiteTask) for task in tasks):
                self.round += 1
            span = Span(self.round, self.round + 1)  # the tasks of a round run side by side
            for task in tasks:
                completed.append(CompletedTask(len(completed) + 1, task, self.perform(task), span))


def search_with(perform, spec, replay=find_culprit):
    """Runs a search to its end, one task at a time, with `perform` as its worker. Returns the report."""
    completed = []
    while True:
        report, tasks = replay(SearchState(spec, completed))
        if not tasks:
            return report
        for task in tasks:
            completed.append(CompletedTask(len(completed) + 1, task, perform(task)))


def trial(scenario, seed, available_slots=1):
    """Searches one history, and counts whether the answer was right or wrong and what it cost."""
    history = SimulatedHistory(scenario, seed)
    report = history.search(available_slots)
    named = [(culprit.package, culprit.first_bad) for culprit in report.culprits]
    truth = [] if scenario.flaky_only else [(history.guilty, str(history.first_bad))]
    return Counter(
        right=named == truth,
        wrong=bool(named) and named != truth,
        runs=report.executions,
        environments=report.environments,
    )
