"""Tells what a lock causes from what an outage causes, by the order in which the runs happened.

An outage is a stretch of time in which the test fails whatever is installed, as when a server that it needs is down.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

from jaxwatch_core.search.state import Probe, SearchState

_SHORTEST_OUTAGE = 4  # failures in a row; fewer are as likely to be flakiness


def any_between(middle: Sequence[Probe], outer: Sequence[Probe]) -> bool:
    """Whether a run of `middle` began after one of `outer` had ended, and ended before another began."""
    if not outer:
        return False
    first_end, last_start = min(trial.span.ended for trial in outer), max(trial.span.began for trial in outer)
    return any(first_end <= trial.span.began and trial.span.ended <= last_start for trial in middle)


def in_a_row(trials: Iterable[Probe]) -> int:
    """The most of these runs that happened one after another."""
    count, free_from = 0, float("-inf")
    for trial in sorted(trials, key=lambda trial: trial.span.ended):
        if trial.span.began >= free_from:
            count, free_from = count + 1, trial.span.ended
    return count


def _by_likeness(trials: Sequence[Probe], test: str) -> list[list[Probe]]:
    """Groups the runs that failed with one exception in one function. The group of the latest run comes first."""
    groups: dict[object, list[Probe]] = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.span.ended, reverse=True):
        failure = trial.result.failure_of(test)
        groups[failure and (failure.kind, failure.place)].append(trial)
    return list(groups.values()) or [[]]


def _turns(first: Sequence[Probe], second: Sequence[Probe]) -> int:
    """The length of the longest series that takes a run from each in turn, and in which no two runs overlap."""
    turns, free_from = 0, float("-inf")
    for trial, side in sorted(
        [*((trial, 0) for trial in first), *((trial, 1) for trial in second)], key=lambda run: run[0].span.ended
    ):
        if side == turns % 2 and trial.span.began >= free_from:
            turns, free_from = turns + 1, trial.span.ended
    return turns


def whose_turn(test: str, sides: tuple[Sequence[Probe], Sequence[Probe]], turns: int) -> int | None:
    """The index of the side to run next, or None once the two have taken this many turns, each with one outcome.

    Four turns rule out any single outage: one that covered both failures would also cover a pass between them.
    """
    series = [
        (_turns(first, second), _turns(second, first))
        for first, second in product(_by_likeness(sides[0], test), _by_likeness(sides[1], test))
    ]
    if max(map(max, series)) >= turns:
        return None
    from_first, from_second = series[0]
    return from_first % 2 if from_first >= from_second else (from_second + 1) % 2


def _has_passed(state: SearchState, trial: Probe, test: str) -> bool:
    return any(other.result.passes(test) for other in state.trials(trial.point))


def outage_symptoms(state: SearchState, test: str, expected: str) -> set[str]:
    """Symptoms besides the `expected` one that showed in one stretch of time only, and on a lock that also passes."""
    passes = [trial for trial in state.probes if trial.result.passes(test)]
    by_symptom: dict[str, list[Probe]] = defaultdict(list)
    for trial in state.probes:
        if (failure := trial.result.failure_of(test)) and failure.symptom != expected:
            by_symptom[failure.symptom].append(trial)
    return {
        symptom
        for symptom, trials in by_symptom.items()
        if not any_between(passes, trials) and any(_has_passed(state, trial, test) for trial in trials)
    }


def looks_like_an_outage(state: SearchState, test: str) -> bool:
    """Whether the locks that pass have failed in one long stretch of failures, and at no other time."""
    passes = [trial for trial in state.probes if trial.result.passes(test)]
    failures = [trial for trial in state.probes if trial.result.failure_of(test)]
    surprises = [trial for trial in failures if _has_passed(state, trial, test)]
    stretch = [trial for trial in failures if not any_between(passes, [*surprises, trial])]
    return len(surprises) > 1 and len(stretch) >= _SHORTEST_OUTAGE
