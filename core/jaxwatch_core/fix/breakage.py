"""A breakage: a culprit, with the environments that a remedy for it must be tried in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from jaxwatch_core.fix.draft import Draft
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.fix.spec import Subject
from jaxwatch_core.model.choices import FLOOR
from jaxwatch_core.model.culprit import Culprit, Effect
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.requirements import has_floor
from jaxwatch_core.model.results import INSTALL, SUITE, Failure
from jaxwatch_core.protocol.results import Declarations, NotDone, SuiteResult
from jaxwatch_core.protocol.tasks import DeclarationsTask, SelectionScope, TestSelection
from jaxwatch_core.scan.history import PackageHistory
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.probe import Probe

Failing = dict[str, Failure | None]  # the tests that do not pass. One that was skipped or never ran has no failure.


def not_passing(result: SuiteResult, tests: Sequence[str]) -> Failing:
    return {test: result.failure_of(test) for test in tests if not result.passes(test)}


def has_progressed(before: Failing, after: Failing) -> bool:
    """Whether some test now passes, or fails in another way."""
    return any(
        test not in after or (failure and (now := after[test]) and now.signature != failure.signature)
        for test, failure in before.items()
    )


@dataclass(frozen=True)
class Ends:
    """The two ends of one subject. A cell that passes has only a `bad` end."""

    bad: Environment
    good: Environment | None

    @classmethod
    def of(cls, subject: Subject, probes: Mapping[int, Probe]) -> "Ends":
        bad = Environment.of(subject.name, subject.search, probes[subject.bad_job], bool(subject.culprits))
        good = probes.get(subject.good_job or 0)
        return cls(bad, Environment.of("the good end", subject.search, good) if good else None)

    @property
    def environments(self) -> list[Environment]:
        return [self.bad, self.good] if self.good else [self.bad]


@dataclass(frozen=True)
class Breakage:
    """One culprit of one subject."""

    culprit: Culprit
    ends: Ends
    last_good: Environment
    first_bad: Environment

    @classmethod
    def of(cls, culprit: Culprit, ends: Ends, probes: Mapping[int, Probe]) -> "Breakage | None":
        """Returns None if the jobs of the culprit's proof are not known."""
        good, bad = (probes.get(job or 0) for job in (culprit.proof.good_job, culprit.proof.bad_job))
        if not (good and bad):
            return None
        last_good = Environment.of("the last good release", ends.bad.search, good)
        return cls(culprit, ends, last_good, Environment.of("the first bad release", ends.bad.search, bad, is_bad=True))

    @property
    def tests(self) -> tuple[str, ...]:
        """The tests that a remedy must make pass. Those of a slowdown pass anyway, and its search has timed them."""
        return self.culprit.tests if self.culprit.effect is Effect.BROKE else ()

    @property
    def selection(self) -> TestSelection:
        """The culprit's tests, with as much of the suite as it took to make them fail."""
        assert self.first_bad.known_run
        proved = self.first_bad.known_run.only
        if proved.breadth is SelectionScope.SUITE or {SUITE, INSTALL} & set(self.tests):
            return TestSelection()
        # A test that the proof's sample left out may pass only after the others in its file.
        is_a_sample = not set(self.tests) <= set(proved.tests)
        return TestSelection(tests=self.tests, breadth=SelectionScope.FILES if is_a_sample else proved.breadth)

    def run(self, runner: Runner, draft: Draft, repeat: int = 0) -> Probe | None:
        """Runs the culprit's tests on a draft at the first bad release, and watches the lines that it has rewritten."""
        return runner.run(self.first_bad, draft, self.selection, repeat, rewritten_lines(draft))

    def failing(self, runner: Runner, draft: Draft) -> Failing | None:
        """Returns what fails of the culprit's tests at the first bad release, or None if the draft rules that out."""
        if not self.tests:
            return {} if runner.candidate(self.first_bad, draft) else None
        known = self.first_bad.known_run
        assert known
        if known.candidate.revision.content == draft.base.content and not draft.steps:
            return {test: known.result.failure_of(test) for test in self.tests}  # it may have run only a sample
        probe = self.run(runner, draft)
        return not_passing(probe.result, self.tests) if probe else None


def rewritten_lines(draft: Draft) -> list[Place]:
    return list(dict.fromkeys(use.place for step in draft.steps for use in draft.uses_changed_by(step)))


def declarations(runner: Runner, environment: Environment, draft: Draft) -> Declarations:
    """Returns the bounds that the draft's metadata puts on its packages, or none if they cannot be read."""
    wanted = candidate_locks.request_like(runner.state_in(environment, runner.blank), environment.lock)
    recipe = draft.recipe_from(environment.recipe).on_cpu()
    result = runner.ask(DeclarationsTask(recipe=recipe, revision=draft.revision, wanted=wanted))
    return Declarations() if isinstance(result, NotDone) else result.declarations


def declared_floor(runner: Runner, ends: Ends, package: str) -> str | None:
    """Returns the oldest release that the project allows and some Python can install, if it has a floor."""
    bounds = SpecifierSet(declarations(runner, ends.bad, runner.blank).bounds.get(package, ""))
    if not has_floor(bounds):
        return None
    history = PackageHistory(runner.state_in(ends.bad, runner.blank), package, ())
    return next((version for version in history.choices if bounds.contains(version, prereleases=True)), None)


def floor_environment(runner: Runner, ends: Ends, package: str) -> Environment | None:
    """Returns the suite on the project's floor of a package, if it declares one and this Python can install one."""
    if not declared_floor(runner, ends, package):
        return None
    like = ends.good or ends.bad
    state = runner.state_in(like, runner.blank)
    held = {name: like.lock.releases[name] for name in like.search.held if name in like.lock.releases}
    wanted = ResolveRequest(now=runner.spec.now, choices=held | {package: FLOOR})
    candidate = state.resolve(runner.blank.base, wanted)
    if candidate is None or candidate.lock.releases.get(package) == like.lock.releases.get(package):
        return None
    search = like.search.but(good=None, bad=like.search.bad.but(wanted=wanted))
    return Environment("the floor", search, candidate, expected_output=like.expected_output)
