"""Plays the workers for a search among made-up releases of one package, lib."""

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.probe_results import AdviceSpec, FindBounds
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import (
    Declarations,
    DeclarationsResult,
    NotDone,
    ReleasesResult,
    ResolveResult,
)
from jaxwatch_core.protocol.tasks import (
    DeclarationsTask,
    ReleasesTask,
    ResolveTask,
    SuiteTask,
)
from jaxwatch_core.replay.stored_results import CompletedTask
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from support.simulator import NOW, RECIPE, REVISION, lock_of


def end(choice):
    return End(revision=REVISION, wanted=ResolveRequest(now=NOW, choices={"lib": choice}))


BOUNDS_SEARCH = FindBounds(recipe=RECIPE, now=NOW, bad=end("declared"), inquiry=AdviceSpec(title="row", bounds=True))


def play(
    replay,
    spec,
    releases,
    run,
    declared="",
    lock_for=lambda version, _: lock_of({"lib": version}),
    history=(),
    perform_others=lambda task: NotDone(status=Status.UNAVAILABLE),
):
    """Runs a search to its end, and returns its report. `run` gives the result of each `SuiteTask`."""

    def perform(task):
        match task:
            case ReleasesTask():
                return ReleasesResult(releases=tuple(Release(version=version, has_sdist=True) for version in releases))
            case DeclarationsTask():
                return DeclarationsResult(declarations=Declarations(bounds={"lib": declared}))
            case ResolveTask(wanted=wanted):
                words = {"floor": next(SpecifierSet(declared).filter(releases)), "latest": releases[-1]}
                choice = (wanted.choices | wanted.hold)["lib"]
                return ResolveResult(lock=lock_for(words.get(choice, choice), wanted))
            case SuiteTask():
                return run(task)
        return perform_others(task)

    completed = []
    while True:
        report, tasks = replay(SearchState(spec, completed, history))
        if not tasks:
            return report
        completed += [
            CompletedTask(len(completed) + position, task, perform(task)) for position, task in enumerate(tasks)
        ]
