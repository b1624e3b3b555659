"""What a search will ask for once its running probes are in, so that idle workers can start on it.

The search is replayed with results made up for those probes. Only the tasks that it then asks for are kept.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product, zip_longest
from math import prod

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.protocol.results import SuiteResult, as_suite_result
from jaxwatch_core.protocol.tasks import AnyTask, CommitsTask, SelectionScope, SuiteTask
from jaxwatch_core.replay.stored_results import CompletedTask, Span, distinct_tasks
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.progress import SearchProgress
from jaxwatch_core.search.state import Replay, SearchState

_MOST_FUTURES = 4
_MOST_TESTS = 10_000  # past which a replay takes longer than it could save


def _stand_ins(state: SearchState, probe: SuiteTask) -> list[SuiteResult]:
    """One result if the probe should go as it went before, and otherwise a pass and a failure from elsewhere."""
    assert isinstance(probe.environment, Lock)
    is_usual = probe.recipe == state.spec.recipe
    own = state.probes_of(Candidate(probe.revision, probe.environment)) if is_usual else []
    whole = [trial.result for trial in own if trial.only.breadth is SelectionScope.SUITE]
    alike = [
        (task, as_suite_result(answer.result))
        for answer in state.completed
        if isinstance(task := answer.task, SuiteTask) and task.only == probe.only
    ]
    repeated = [result for task, result in alike if task.but(repeat=probe.repeat) == probe]
    if len({result.status for result in repeated or whole}) == 1:
        return (repeated or whole)[-1:]
    others = [trial.result for trial in state.history if trial.only.breadth is SelectionScope.SUITE]
    others += [result for _, result in alike]
    by_side = {result.status.is_green: result for result in others if result.status.is_green or result.status.is_red}
    return list(by_side.values()) if len(by_side) == 2 else []


def _must_wait(task: AnyTask) -> bool:
    """A probe that is repeated may be a turn of a pair, and those prove nothing if they overlap."""
    return isinstance(task, SuiteTask) and task.repeat > 0


def look_ahead(replay: Replay, state: SearchState, running: Sequence[SuiteTask]) -> list[AnyTask]:
    """What any likely future prepares for its probes, but only the probes and clones that they all ask for."""
    is_large = any(len(trial.result.report.outcomes) > _MOST_TESTS for trial in (*state.history, *state.probes))
    if is_large or any(probe.against for probe in running):
        return []
    stand_ins = [_stand_ins(state, probe) for probe in running]
    if prod(map(len, stand_ins)) > _MOST_FUTURES:
        return []

    latest = max((trial.span.ended for trial in state.all_probes), default=0)
    span = Span(latest, latest + 1)

    def asked_after(results: Sequence[SuiteResult]) -> list[AnyTask]:
        imagined = [CompletedTask(0, probe, result, span) for probe, result in zip(running, results, strict=True)]
        return replay(replace(state, completed=[*state.completed, *imagined], progress=SearchProgress()))[1]

    futures = list(map(asked_after, product(*stand_ins)))
    asked = [task for task in distinct_tasks(filter(None, chain(*zip_longest(*futures)))) if not _must_wait(task)]
    return [one for one in asked if not isinstance(one, SuiteTask | CommitsTask) or all(one in own for own in futures)]
