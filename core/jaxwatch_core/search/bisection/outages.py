"""Tells what a lock causes from what an outage causes, by the order in which the runs happened.

An outage is a stretch of time in which the test fails whatever is installed, as when a server that it needs is down.
If the outage starts halfway through a bisection, the candidates that happen to run after that look bad. So a boundary
counts only once its sides have run by turns, such as pass, fail, pass, fail, with no two runs at the same time.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

from jaxwatch_core.search.probe import Probe
from jaxwatch_core.search.state import SearchState

_SHORTEST_OUTAGE = 4  # failures in a row; fewer are as likely to be flakiness


def any_between(middle: Sequence[Probe], outer: Sequence[Probe]) -> bool:
    """Whether a run of `middle` began after one of `outer` had ended, and ended before another began."""
    if not outer:
        return False
    first_end, last_start = min(probe.span.ended for probe in outer), max(probe.span.began for probe in outer)
    return any(first_end <= probe.span.began and probe.span.ended <= last_start for probe in middle)


def most_in_a_row(probes: Iterable[Probe]) -> int:
    """Returns the length of the longest series of these runs in which no two overlap."""
    count, free_from = 0, float("-inf")
    for probe in sorted(probes, key=lambda probe: probe.span.ended):
        if probe.span.began >= free_from:
            count, free_from = count + 1, probe.span.ended
    return count


def _by_likeness(probes: Sequence[Probe], test: str) -> list[list[Probe]]:
    """Groups the runs that failed with one exception in one function. The group of the latest run comes first."""
    groups: dict[object, list[Probe]] = defaultdict(list)
    for probe in sorted(probes, key=lambda probe: probe.span.ended, reverse=True):
        failure = probe.result.failure_of(test)
        groups[(failure.kind, failure.place) if failure else None].append(probe)
    return list(groups.values()) or [[]]


def _turns(first: Sequence[Probe], second: Sequence[Probe]) -> int:
    """Returns the length of the longest series that takes a run from each list in turn, with no two overlapping."""
    turns, free_from = 0, float("-inf")
    runs = [(probe, 0) for probe in first] + [(probe, 1) for probe in second]
    for probe, side in sorted(runs, key=lambda run: run[0].span.ended):
        if side == turns % 2 and probe.span.began >= free_from:
            turns, free_from = turns + 1, probe.span.ended
    return turns


def whose_turn(test: str, sides: tuple[Sequence[Probe], Sequence[Probe]], turns: int) -> int | None:
    """Returns the index of the side to run next, or None once the two have taken this many turns.

    Only runs with the same outcome and error count towards a side's turns.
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


def _candidate_has_passed(state: SearchState, probe: Probe, test: str) -> bool:
    return any(run.result.passes(test) for run in state.probes_of(probe.candidate))


def outage_symptoms(state: SearchState, test: str, expected: str) -> set[str]:
    """Returns the symptoms, besides the `expected` one, that look like those of an outage.

    Such a symptom showed in one stretch of time only, and on a lock that also passes.
    """
    passes = [probe for probe in state.probes if probe.result.passes(test)]
    by_symptom: dict[str, list[Probe]] = defaultdict(list)
    for probe in state.probes:
        if (failure := probe.result.failure_of(test)) and failure.symptom != expected:
            by_symptom[failure.symptom].append(probe)
    return {
        symptom
        for symptom, probes in by_symptom.items()
        if not any_between(passes, probes) and any(_candidate_has_passed(state, probe, test) for probe in probes)
    }


def looks_like_an_outage(state: SearchState, test: str) -> bool:
    """Whether the locks that pass have failed in one long stretch of failures, and at no other time."""
    passes = [probe for probe in state.probes if probe.result.passes(test)]
    failures = [probe for probe in state.probes if probe.result.failure_of(test)]
    surprises = [probe for probe in failures if _candidate_has_passed(state, probe, test)]
    stretch = [probe for probe in failures if not any_between(passes, [*surprises, probe])]
    return len(surprises) > 1 and len(stretch) >= _SHORTEST_OUTAGE
