"""Gives a draft to an environment, and runs tests on the two. Every method that needs a worker may suspend."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from jaxwatch_core.fix.draft import Draft, Required
from jaxwatch_core.fix.spec import FindFix
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.remedy import RemedyKind
from jaxwatch_core.model.script import ExpectedOutput
from jaxwatch_core.protocol.results import NOT_EVIDENCE, AnyResult, NotDone, as_suite_result
from jaxwatch_core.protocol.tasks import ResolveTask, Returns, SelectionScope, SuiteTask, TestSelection
from jaxwatch_core.replay.stored_results import StoredResults
from jaxwatch_core.replay.suspend import peek
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.give_up import SearchAborted
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.spec import FindCulprit
from jaxwatch_core.search.state import SearchState

Result = TypeVar("Result", bound=AnyResult)
WHOLE_SUITE = TestSelection()


@dataclass(frozen=True)
class Environment:
    """A suite with its packages, as they are without any remedy."""

    name: str  # such as "the good end"
    search: FindCulprit  # whose recipe is on the environment's own Python
    candidate: Candidate
    is_bad: bool = False  # it holds the culprits
    expected_output: ExpectedOutput | None = None
    known_run: Probe | None = field(default=None, compare=False)  # from an earlier search, or of a cell

    @classmethod
    def of(cls, name: str, search: FindCulprit, probe: Probe, is_bad: bool = False) -> "Environment":
        """Returns the environment in which a probe ran."""
        search = search.but(recipe=search.recipe_on(probe.candidate.python))
        candidate = Candidate(probe.candidate.revision, probe.candidate.lock)
        return cls(name, search, candidate, is_bad, probe.expected_output, probe)

    @property
    def recipe(self) -> Recipe:
        return self.search.recipe

    @property
    def lock(self) -> Lock:
        return self.candidate.lock

    def pins(self, package: str) -> bool:
        """Whether the cell or the end asks for one exact release of a package."""
        return is_exact(self.search.bad.wanted.choices.get(package, DECLARED))

    @property
    def key(self) -> str:
        return digest(self.recipe.context, self.lock.identity)


class Runner:
    """What the steps of one replay ask workers through."""

    def __init__(self, state: SearchState) -> None:
        assert isinstance(state.spec, FindFix)
        self.state, self.spec = state, state.spec
        self.blank = Draft(state.spec.bad.revision)
        self._results = StoredResults(state.completed)
        self._states: dict[str, SearchState] = {}

    def ask(self, task: Returns[Result]) -> Result | NotDone:
        return self._results.ask(task)

    def state_for(self, search: FindCulprit) -> SearchState:
        """Returns the state of a search for a culprit, with the results so far that are of its suite."""

        def requirements_of(recipe: Recipe) -> object:
            return recipe.suite, recipe.requirements, recipe.constraints

        key = digest(search)
        if key not in self._states:
            own = [
                completed
                for completed in self.state.completed
                if not isinstance(completed.task, SuiteTask | ResolveTask)
                or requirements_of(completed.task.recipe) == requirements_of(search.recipe)
            ]
            self._states[key] = SearchState(search, own, available_slots=self.state.available_slots)
        return self._states[key]

    def state_in(self, environment: Environment, draft: Draft, keeping: str | None = None) -> SearchState:
        """Returns the state in which to resolve locks like an environment's. They keep a culprit as it is there."""
        search, bad = environment.search, environment.search.bad
        # As pins, the draft's requirements also beat any bound that could not be taken out of the metadata.
        pins = {required.package: required.version for required in draft.required if required.version}
        held = search.held
        if keeping and environment.is_bad and keeping in environment.lock.releases:
            pins[keeping], held = environment.lock.releases[keeping], (*held, keeping)
        bad = bad.but(wanted=bad.wanted.but(choices=bad.wanted.choices | pins))
        return self.state_for(search.but(recipe=draft.recipe_from(environment.recipe), bad=bad, held=held))

    def candidate(self, environment: Environment, draft: Draft) -> Candidate | None:
        """Returns the draft with the environment's packages, changed as far as its requirements demand.

        Returns None if those requirements rule the environment out.
        """
        candidate: Candidate | None = Candidate(draft.revision, environment.lock)
        taken = self.blank
        for step in draft.steps:
            taken = taken.plus(step)
            if step.required and candidate:
                state = self.state_in(environment, taken, step.required.keeping)
                candidate = _meeting(state, candidate, step.required)
        # Other source may have other requirements.
        is_of_other_source = environment.candidate.revision.unpatched.content != draft.base.content
        if candidate and (is_of_other_source or draft.has(RemedyKind.FIXER)):
            return candidate_locks.with_revision(self.state_in(environment, draft), candidate.lock, draft.revision)
        return candidate

    def run(
        self,
        environment: Environment,
        draft: Draft,
        only: TestSelection = WHOLE_SUITE,
        repeat: int = 0,
        watched: Sequence[Place] = (),
    ) -> Probe | None:
        """Returns a run of the draft in an environment, or None if the draft's requirements rule it out."""
        candidate = self.candidate(environment, draft)
        if candidate is None:
            return None
        recipe = draft.recipe_from(environment.recipe)
        task = SuiteTask(
            recipe=recipe,
            revision=candidate.revision,
            environment=candidate.lock,
            only=only,
            repeat=repeat,
            expected_output=environment.expected_output,
            watched=tuple(watched),
        )
        completed = self._results.completed(task)
        result = as_suite_result(completed.result)
        if result.status in NOT_EVIDENCE:
            raise SearchAborted(f"A probe could not run: {result.reason}")
        change = f"with {draft.steps[-1].label}" if draft.steps else "as it is"
        self.state.progress.job_labels.setdefault(completed.job, f"{environment.name}, {change}")
        return Probe(completed.job, candidate, only, result, fresh=True, expected_output=environment.expected_output)

    def known_whole_run(self, environment: Environment, draft: Draft) -> Probe | None:
        """Returns the environment's earlier run if it was of the whole suite, and the draft changes nothing for it."""
        known, candidate = environment.known_run, self.candidate(environment, draft)
        if known is None or candidate is None or known.only.breadth is not SelectionScope.SUITE:
            return None
        has_same_code = known.candidate.revision.content == draft.base.content and not draft.env
        has_same_code = has_same_code and not any(step.changes_code for step in draft.steps)
        is_same = has_same_code and candidate.lock.identity == known.candidate.lock.identity
        return replace(known, candidate=candidate) if is_same else None

    def whole_run(self, environment: Environment, draft: Draft) -> Probe | None:
        """Returns a run of the whole suite on the draft. It asks for a new one only if the draft could change it."""
        if known := self.known_whole_run(environment, draft):
            return known
        retried = peek(self.run, environment, draft, repeat=1)  # since the first run lost a test, perhaps by chance
        return retried if isinstance(retried, Probe) else self.run(environment, draft)


def _meeting(state: SearchState, candidate: Candidate, required: Required) -> Candidate | None:
    """Returns a candidate that meets a requirement, and is otherwise as much like this one as it can be."""
    package, lock = required.package, candidate.lock
    if required.version is None:
        if package in lock.by_name:
            return candidate
        wanted = candidate_locks.request_like(state, lock)
        excluded = tuple(name for name in wanted.adjustments.excluded if name != package)
        added = wanted.but(choices=wanted.choices | {package: DECLARED})
        return state.resolve(candidate.revision, added.but(adjustments=wanted.adjustments.but(excluded=excluded)))
    if package not in lock.by_name or (package in lock.releases and required.allows(lock.releases[package])):
        return candidate
    return candidate_locks.with_release(state, candidate, package, required.version)
