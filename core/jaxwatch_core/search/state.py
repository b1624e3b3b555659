"""All that a search knows, and the calls with which its steps ask for more."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn, TypeVar

from jaxwatch_core.model.lock import Lock, listed_indexes
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.script import ExpectedOutput
from jaxwatch_core.protocol.results import NOT_EVIDENCE, AnyResult, NotDone, ResolveResult, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import (
    AnyTask,
    ReleasesTask,
    ResolveTask,
    Returns,
    SuiteTask,
    TestSelection,
    TimingBaseline,
)
from jaxwatch_core.replay.stored_results import CompletedTask, Span, StoredResults
from jaxwatch_core.replay.suspend import require
from jaxwatch_core.search.give_up import SearchAborted
from jaxwatch_core.search.probe import Candidate, CandidateKey, Probe
from jaxwatch_core.search.progress import SearchProgress
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import End, SearchSpec

Result = TypeVar("Result", bound=AnyResult)
_ResolutionKey = tuple[str, str, str]


@dataclass
class SearchState:
    """A search's spec and every result so far. The service builds a new one for each replay.

    A step that runs probes in another way (on the CPU, with other variables, or timed) works on a copy, such as
    `on_cpu`. The copies share the results, the budget and the progress. In each, `probes` and `probes_of` hold only
    the probes that ran in its own way, while `all_probes` holds every probe of the search.
    """

    spec: SearchSpec
    completed: Sequence[CompletedTask]
    history: Sequence[Probe] = ()  # runs of the same recipe from before the search, oldest first
    available_slots: int = 1  # how many tasks the workers could take now
    progress: SearchProgress = field(default_factory=SearchProgress)
    against: TimingBaseline | None = None  # the environment against which probes are timed
    read_timing: Callable[[SuiteResult], SuiteResult] | None = None  # turns a timed result into a pass or a failure
    expected_output: ExpectedOutput | None = None  # a probe of a script fails if it prints something else
    python: str | None = None  # on which it resolves candidates, if not on the recipe's

    def __post_init__(self) -> None:
        self.all_probes: list[Probe] = []
        self._resolved: dict[_ResolutionKey, ResolveResult | NotDone] = {}
        other_tasks = []
        for completed in self.completed:
            task = completed.task
            if isinstance(task, SuiteTask) and isinstance(task.environment, Lock):
                self.all_probes.append(self._as_probe(completed, task, task.environment))
            elif not isinstance(task, ResolveTask):
                other_tasks.append(completed)
            elif task.recipe.accelerator == self.spec.recipe.accelerator:
                # A replay looks up hundreds of locks, so they have a cheaper key than `task_key`.
                assert isinstance(completed.result, ResolveResult | NotDone)
                self._resolved[_resolution_key(task.recipe.python, task.revision, task.wanted)] = completed.result
        self._results = StoredResults(other_tasks)
        self.probes = [
            probe for probe in self.all_probes if not probe.variation and probe.expected_output == self.expected_output
        ]
        self._by_candidate: dict[CandidateKey, list[Probe]] = defaultdict(list)
        for probe in (*self.history, *self.probes):
            self._by_candidate[probe.candidate.key].append(probe)

    def _as_probe(self, completed: CompletedTask, task: SuiteTask, lock: Lock) -> Probe:
        variation = self._variation_of(task)
        result = as_suite_result(completed.result)
        if self.read_timing and not variation:
            result = self.read_timing(result)
        span = completed.span or Span(completed.job, completed.job + 1)
        candidate = Candidate(task.revision, lock, self.spec.other_python(task.recipe.python))
        return Probe(
            completed.job,
            candidate,
            task.only,
            result,
            fresh=True,
            variation=variation,
            span=span,
            expected_output=task.expected_output,
        )

    def _variation_of(self, task: SuiteTask) -> str:
        """Describes how a task differs from this state's own probes. The text is empty if it does not."""
        own, theirs = self.spec.recipe, task.recipe
        differences = []
        if theirs.accelerator != own.accelerator:
            differences.append(f"on the {theirs.accelerator.kind.upper()}")
        for name in own.env | theirs.env:
            if own.env.get(name) != theirs.env.get(name):
                differences.append(f"{name}={theirs.env.get(name)}")
        if task.against != self.against:
            differences.append("timed")
        return ", ".join(differences)

    def _with_recipe(self, recipe: Recipe) -> "SearchState":
        return replace(self, spec=self.spec.but(recipe=recipe), history=())

    def with_bad_end(self, bad: End) -> "SearchState":
        """Returns a copy that searches towards another bad end."""
        return replace(self, spec=self.spec.but(bad=bad))

    @cached_property
    def on_cpu(self) -> "SearchState":
        """A copy whose probes run on the CPU."""
        return self._with_recipe(self.spec.recipe.on_cpu())

    def on_python(self, python: str | None) -> "SearchState":
        """Returns a copy that resolves candidates for this Python. Each candidate runs on its own Python anyway."""
        python = self.spec.other_python(python)
        return self if python == self.python else replace(self, python=python)

    def python_of(self, candidate: Candidate) -> str:
        return candidate.python or self.spec.recipe.python

    def with_variables(self, variables: dict[str, str]) -> "SearchState":
        """Returns a copy whose probes run with these environment variables too."""
        recipe = self.spec.recipe
        return self._with_recipe(recipe.but(env=recipe.env | variables))

    def expecting(self, output: ExpectedOutput | None) -> "SearchState":
        """Returns a copy whose probes fail unless the script prints this. With None, they only record its output."""
        return replace(self, expected_output=output, history=())

    def ask(self, task: Returns[Result]) -> Result | NotDone:
        """Returns a task's result. May suspend. For locks and test runs, use `resolve` and `require_runs`."""
        return self._results.ask(task)

    def ask_or_abort(self, task: Returns[Result]) -> Result | NotDone:
        """Like `ask`, but aborts the search if jaxwatch failed to run the task. `NotDone` then means uninstallable."""
        return _abort_unless_evidence(self.ask(task))

    def job_of(self, task: AnyTask) -> int:
        """Returns the job that did a task. May suspend."""
        return self._results.completed(task).job

    @cached_property
    def indexes(self) -> Indexes:
        """The indexes on which to list releases: the recipe's, and those that the search's locks name."""
        locks = [result.lock for result in self._resolved.values() if isinstance(result, ResolveResult)]
        return listed_indexes(self.spec.recipe.indexes, [self.spec.bad.lock, *locks])

    def releases(self, package: str) -> Sequence[Release]:
        """Returns a package's releases in the order of their versions. May suspend."""
        result = self.ask_or_abort(ReleasesTask(indexes=self.indexes, package=package, now=self.spec.now))
        return () if isinstance(result, NotDone) else result.releases

    def resolution(self, revision: Revision, wanted: ResolveRequest) -> ResolveResult | NotDone:
        """Returns the lock for a request, or the reason why there is none. May suspend."""
        return _abort_unless_evidence(self._resolution_or_fault(revision, wanted))

    def _resolution_or_fault(self, revision: Revision, wanted: ResolveRequest) -> ResolveResult | NotDone:
        result = self._resolved.get(_resolution_key(self.python or self.spec.recipe.python, revision, wanted))
        if result is None:
            recipe = self.spec.recipe_on(self.python)
            require([ResolveTask.model_construct(recipe=recipe, revision=revision, wanted=wanted)])
        return result

    def resolve(self, revision: Revision, wanted: ResolveRequest) -> Candidate | None:
        """Returns the candidate for a request, or None if it cannot be installed. May suspend.

        Nothing can be installed on another Python that the workers lack.
        """
        result = self._resolution_or_fault(revision, wanted)
        if isinstance(result, ResolveResult):
            return Candidate(revision, result.lock, self.python)
        if not (self.python and result.status is Status.UNAVAILABLE):
            _abort_unless_evidence(result)
        return None

    def has_python(self, revision: Revision, wanted: ResolveRequest) -> bool:
        """Whether a worker had the Python on which to resolve a request. May suspend."""
        result = self._resolution_or_fault(revision, wanted)
        return isinstance(result, ResolveResult) or result.status is not Status.UNAVAILABLE

    def probes_of(self, candidate: Candidate) -> list[Probe]:
        """Returns a candidate's runs so far: those from history, and then the fresh ones."""
        return self._by_candidate.get(candidate.key, [])

    def abort_if_a_probe_could_not_run(self) -> None:
        for probe in self.probes:
            _abort_unless_evidence(probe.result)

    def require_runs(self, runs: Sequence[tuple[Candidate, TestSelection]]) -> NoReturn:
        """Suspends until each of these candidates has run once more, or aborts the search if its budget is spent."""
        self.abort_if_a_probe_could_not_run()
        budget = self.spec.budget
        remaining = budget - len(self.all_probes)
        if remaining <= 0:
            raise SearchAborted(f"The search used its budget of {budget} probes while {self.progress.stage}.")
        repeats = {candidate.key: sum(probe.fresh for probe in self.probes_of(candidate)) for candidate, _ in runs}
        tasks = []
        for candidate, only in runs:
            recipe = self.spec.recipe_on(candidate.python)
            task = SuiteTask(recipe=recipe, revision=candidate.revision, environment=candidate.lock, only=only)
            tasks.append(
                task.but(repeat=repeats[candidate.key], against=self.against, expected_output=self.expected_output)
            )
            repeats[candidate.key] += 1
        require(tasks[:remaining])

    def require_whole_suite(self, *candidates: Candidate) -> NoReturn:
        """Suspends until the whole suite has run once more on each of these candidates."""
        self.require_runs([(candidate, TestSelection()) for candidate in candidates])


# Takes a search as far as its results allow. Returns its report, and the tasks that it needs next if it is not over.
Replay = Callable[[SearchState], tuple[SearchReport, list[AnyTask]]]


def _resolution_key(python: str, revision: Revision, wanted: ResolveRequest) -> _ResolutionKey:
    versions = [sorted(part.items()) for part in (wanted.choices, wanted.hold, wanted.prefer)]
    dates = [date.timestamp() if date else None for date in (wanted.as_of, wanted.builds_as_of)]
    adjusted = tuple(wanted.adjustments)
    return python, revision.content, repr((versions, dates, adjusted, wanted.file and wanted.file.model_dump_json()))


def _abort_unless_evidence(result: Result) -> Result:
    """Returns the result, unless it is a fault of jaxwatch's own, on which no conclusion may rest."""
    if isinstance(result, SuiteResult | NotDone) and result.status in NOT_EVIDENCE:
        raise SearchAborted(f"A probe could not run: {result.reason}")
    return result
