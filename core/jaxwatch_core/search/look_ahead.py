"""Predicts what a search will ask for once its running probes end, so that idle workers can start on it.

The search is replayed once for each *future*: one guess at the result of every running probe. Only the tasks that the
search then asks for are kept. The guessed results are thrown away, and never count as evidence.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product, zip_longest
from math import prod

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.protocol.results import SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import AnyTask, CommitsTask, SelectionScope, SuiteTask
from jaxwatch_core.replay.stored_results import CompletedTask, Span, distinct_tasks
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.progress import SearchProgress
from jaxwatch_core.search.state import Replay, SearchState

_MOST_FUTURES = 4
_MOST_TESTS = 10_000  # past which a replay takes longer than it could save


def _guess_results(state: SearchState, probe: SuiteTask) -> list[SuiteResult]:
    """Returns the likely results of a running probe, borrowed from jobs that have ended.

    If the probe's candidate has always had one status, that is the only guess. Otherwise the guesses are a pass and a
    failure of other candidates, or there are none if the search has not yet seen both.
    """
    repeats, of_same_tests = [], []
    for completed in state.completed:
        task = completed.task
        if isinstance(task, SuiteTask) and task.only == probe.only:
            result = as_suite_result(completed.result)
            of_same_tests.append(result)
            if task.but(repeat=probe.repeat) == probe:
                repeats.append(result)

    of_same_candidate = repeats
    if not repeats and probe.recipe == state.spec.recipe:
        assert isinstance(probe.environment, Lock)
        of_same_candidate = _whole_suite_results(state.probes_of(Candidate(probe.revision, probe.environment)))
    if len({result.status for result in of_same_candidate}) == 1:
        return [of_same_candidate[-1]]

    latest_by_is_green = {}
    for result in [*_whole_suite_results(state.history), *of_same_tests]:
        if result.status.is_green or result.status.is_red:
            latest_by_is_green[result.status.is_green] = result
    has_both = len(latest_by_is_green) == 2
    return list(latest_by_is_green.values()) if has_both else []


def _whole_suite_results(probes: Iterable[Probe]) -> list[SuiteResult]:
    return [probe.result for probe in probes if probe.only.breadth is SelectionScope.SUITE]


def _tasks_asked_after(
    replay: Replay, state: SearchState, running: Sequence[SuiteTask], results: Sequence[SuiteResult]
) -> list[AnyTask]:
    """Returns the tasks that the search would ask for if the running probes had these results."""
    last_end = max((probe.span.ended for probe in state.all_probes), default=0)
    span = Span(last_end, last_end + 1)
    guessed = [CompletedTask(0, probe, result, span) for probe, result in zip(running, results, strict=True)]
    _, tasks = replay(replace(state, completed=[*state.completed, *guessed], progress=SearchProgress()))
    return tasks


def _is_worth_starting(task: AnyTask, tasks_by_future: Sequence[Sequence[AnyTask]]) -> bool:
    """Whether to start a task that some future asks for. A probe or a clone is costly, so every future must ask."""
    if isinstance(task, SuiteTask) and task.repeat > 0:
        return False  # it may be a turn of a good and bad pair, and turns prove nothing if they overlap
    if isinstance(task, SuiteTask | CommitsTask):
        return all(task in tasks for tasks in tasks_by_future)
    return True


def look_ahead(replay: Replay, state: SearchState, running: Sequence[SuiteTask]) -> list[AnyTask]:
    """Returns the tasks that idle workers should start while these probes run, most urgent first.

    For example, while one release is probed, it asks for the locks of the next release to try in either direction.
    """
    is_large = any(len(probe.result.report.outcomes) > _MOST_TESTS for probe in (*state.history, *state.probes))
    is_timing = any(probe.against for probe in running)
    script = state.spec.recipe.script
    if is_large or is_timing or (script and script.same_output):  # an output cannot be guessed
        return []
    guesses_by_probe = [_guess_results(state, probe) for probe in running]
    if prod(len(guesses) for guesses in guesses_by_probe) > _MOST_FUTURES:
        return []
    tasks_by_future = [_tasks_asked_after(replay, state, running, future) for future in product(*guesses_by_probe)]
    # The first task of every future, then the second of every future, and so on.
    interleaved = [task for same_rank in zip_longest(*tasks_by_future) for task in same_rank if task is not None]
    return [task for task in distinct_tasks(interleaved) if _is_worth_starting(task, tasks_by_future)]
