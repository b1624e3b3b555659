"""All that a search knows, and its one way to learn more."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Lock, listed_indexes
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision
from jaxwatch_core.model.releases import Release
from jaxwatch_core.protocol.results import NOT_EVIDENCE, AnyResult, NotDone, ResolveResult, SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import (
    AnyTask,
    ProjectTask,
    Reference,
    ReleasesTask,
    ResolveTask,
    Returns,
    SuiteTask,
    TestSelection,
)
from jaxwatch_core.search.report import BisectionTrace, SearchVerdict
from jaxwatch_core.search.spec import End, SearchSpec

T = TypeVar("T")
R = TypeVar("R")
Result = TypeVar("Result", bound=AnyResult)


class ResultsNeeded(Exception):
    """The search cannot go on without these results."""

    def __init__(self, tasks: Sequence[AnyTask]) -> None:
        self.tasks = tasks


class NoCulprit(Exception):
    """A failure gets no culprit, for this reason."""

    def __init__(self, reason: str, conclusion: SearchVerdict = SearchVerdict.INCONCLUSIVE) -> None:
        super().__init__(reason)
        self.conclusion = conclusion


class SearchAborted(NoCulprit):
    """The whole search ends here, though another might get further."""


@dataclass(frozen=True)
class Candidate:
    """Something that can be tested."""

    revision: Revision
    lock: Lock

    @property
    def key(self) -> tuple[str, str]:
        return self.revision.content, self.lock.identity


class Span(NamedTuple):
    """When a job ran, by the database's clock."""

    began: float
    ended: float


_BEFORE_THE_SEARCH = Span(0, 0)


@dataclass(frozen=True)
class CompletedTask:
    job: int
    task: AnyTask
    result: AnyResult
    span: Span | None = None  # None: the jobs ran one at a time, in the order of their ids

    @cached_property
    def key(self) -> str:
        return task_key(self.task)


@dataclass(frozen=True)
class Probe:
    job: int
    point: Candidate
    only: TestSelection
    result: SuiteResult
    fresh: bool = False  # run for this search, not taken from history
    aside: str = ""  # how it was run, if not as the question's suite is
    span: Span = _BEFORE_THE_SEARCH


def task_key(task: AnyTask) -> str:
    """Unique among one search's tasks, whose recipes differ at most in their accelerator and variables."""
    setting = (task.recipe.accelerator.kind, task.recipe.env) if isinstance(task, ProjectTask) else None
    return digest(setting, task.model_dump(exclude={"recipe", "indexes"}))


def distinct(tasks: Iterable[AnyTask]) -> list[AnyTask]:
    return list({task_key(task): task for task in tasks}.values())


def map_in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like map, but asks for all that is missing at once, so that it runs in parallel."""
    results: list[R] = []
    missing: list[AnyTask] = []
    for item in items:
        try:
            results.append(function(item))
        except ResultsNeeded as need:
            missing += need.tasks
    if missing:
        raise ResultsNeeded(missing)
    return results


@dataclass
class SearchProgress:
    """What a search has to tell people, whichever accelerator it is on."""

    stage: str = ""
    proved: list[str] = field(default_factory=list)  # changes, told at once, since what follows can take longer
    walks: list[BisectionTrace] = field(default_factory=list)
    labels: dict[tuple[str, str], str] = field(default_factory=dict)
    cut_short: bool = False  # a step on the way to a commit met something that may be different next time


@dataclass
class SearchState:
    question: SearchSpec
    answers: Sequence[CompletedTask]
    history: Sequence[Probe] = ()
    width: int = 1  # how many tasks the workers could take now
    progress: SearchProgress = field(default_factory=SearchProgress)
    against: Reference | None = None  # with which its probes are timed
    reading: Callable[[SuiteResult], SuiteResult] | None = None  # makes a timing a pass or a failure

    def __post_init__(self) -> None:
        self._answers: dict[str, CompletedTask] = {}
        self._resolved: dict[tuple[str, str], ResolveResult | NotDone] = {}
        self.probes: list[Probe] = []  # that were run as this notebook runs them
        self.all_probes: list[Probe] = []
        accelerator = self.question.recipe.accelerator
        for answer in self.answers:
            task = answer.task
            if isinstance(task, SuiteTask) and isinstance(task.environment, Lock):
                point, aside = Candidate(task.revision, task.environment), self._aside(task)
                result = as_suite_result(answer.result)
                if self.reading and not aside:
                    result = self.reading(result)
                span = answer.span or Span(answer.job, answer.job + 1)
                self.all_probes.append(Probe(answer.job, point, task.only, result, fresh=True, aside=aside, span=span))
                self.probes += self.all_probes[-1:] * (not aside)
            elif not isinstance(task, ResolveTask):
                self._answers[answer.key] = answer
            elif task.recipe.accelerator == accelerator:
                assert isinstance(answer.result, ResolveResult | NotDone)
                self._resolved[task.revision.content, _wanted_key(task.wanted)] = answer.result
        self._trials: dict[tuple[str, str], list[Probe]] = defaultdict(list)
        for trial in (*self.history, *self.probes):
            self._trials[trial.point.key].append(trial)

    def _aside(self, task: SuiteTask) -> str:
        own, theirs = self.question.recipe, task.recipe
        differences = [
            *[f"on the {theirs.accelerator.kind.upper()}"] * (theirs.accelerator != own.accelerator),
            *(
                f"{name}={theirs.env.get(name)}"
                for name in own.env | theirs.env
                if own.env.get(name) != theirs.env.get(name)
            ),
            *["timed"] * (task.against != self.against),
        ]
        return ", ".join(differences)

    def _running(self, recipe: Recipe) -> "SearchState":
        return replace(self, question=self.question.but(recipe=recipe), history=())

    def towards(self, bad: End) -> "SearchState":
        """The same probes and budget, for a search to another bad end."""
        return replace(self, question=self.question.but(bad=bad))

    @cached_property
    def on_cpu(self) -> "SearchState":
        return self._running(self.question.recipe.on_cpu())

    def with_variables(self, variables: dict[str, str]) -> "SearchState":
        recipe = self.question.recipe
        return self._running(recipe.but(env=recipe.env | variables))

    def _answer(self, task: AnyTask) -> CompletedTask:
        if (answer := self._answers.get(task_key(task))) is None:
            raise ResultsNeeded([task])
        return answer

    def ask(self, task: Returns[Result]) -> Result | NotDone:
        return cast(Result | NotDone, self._answer(cast(AnyTask, task)).result)

    def sound_answer(self, task: Returns[Result]) -> Result | NotDone:
        return _sound(self.ask(task))

    def job_of(self, task: AnyTask) -> int:
        return self._answer(task).job

    @cached_property
    def indexes(self) -> Indexes:
        """Where releases are listed."""
        locks = [
            self.question.bad.lock,
            *(result.lock for result in self._resolved.values() if isinstance(result, ResolveResult)),
        ]
        return listed_indexes(self.question.recipe.indexes, locks)

    def releases(self, package: str) -> Sequence[Release]:
        task = ReleasesTask(indexes=self.indexes, package=package, now=self.question.now)
        result = self.sound_answer(task)
        return () if isinstance(result, NotDone) else result.releases

    def resolution(self, revision: Revision, wanted: ResolveRequest) -> ResolveResult | NotDone:
        if (result := self._resolved.get((revision.content, _wanted_key(wanted)))) is None:
            raise ResultsNeeded(
                [ResolveTask.model_construct(recipe=self.question.recipe, revision=revision, wanted=wanted)]
            )
        return _sound(result)

    def resolve(self, revision: Revision, wanted: ResolveRequest) -> Candidate | None:
        result = self.resolution(revision, wanted)
        return None if isinstance(result, NotDone) else Candidate(revision, result.lock)

    def trials(self, point: Candidate) -> list[Probe]:
        return self._trials.get(point.key, [])

    def require_sound_probes(self) -> None:
        for probe in self.probes:
            _sound(probe.result)

    def run(self, runs: Sequence[tuple[Candidate, TestSelection]]) -> ResultsNeeded:
        self.require_sound_probes()
        if len(self.all_probes) >= self.question.budget:
            raise SearchAborted(
                f"The search used its budget of {self.question.budget} executions while {self.progress.stage}."
            )
        repeats = {point.key: sum(trial.fresh for trial in self.trials(point)) for point, _ in runs}
        tasks = []
        for point, only in runs:
            task = SuiteTask(recipe=self.question.recipe, revision=point.revision, environment=point.lock, only=only)
            tasks.append(task.but(repeat=repeats[point.key], against=self.against))
            repeats[point.key] += 1
        return ResultsNeeded(tasks[: self.question.budget - len(self.all_probes)])


def _wanted_key(wanted: ResolveRequest) -> str:
    versions = [sorted(part.items()) for part in (wanted.choices, wanted.hold, wanted.prefer)]
    return repr((versions, [date and date.timestamp() for date in (wanted.as_of, wanted.builds_as_of)]))


def _sound(result: Result) -> Result:
    """A fault of ours is never evidence."""
    if isinstance(result, SuiteResult | NotDone) and result.status in NOT_EVIDENCE:
        raise SearchAborted(f"A probe could not run: {result.reason}")
    return result
