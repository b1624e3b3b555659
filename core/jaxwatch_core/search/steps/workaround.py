"""Where a release changed the default of a config option, tries the old value on the bad side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jaxwatch_core.model.culprit import Workaround
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import InspectTask
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.state import Candidate, NoCulprit, map_in_parallel

_MOST_TRIED_SINGLY = 8
_OPPOSITE = {"0": "1", "1": "0"}


def _as_the_tests_had_them(bisector: Bisector, point: Candidate) -> dict[str, str]:
    trials = bisector.trials(point)
    return {name: value for trial in trials for name, value in trial.result.report.remarks.options.items()}


def _defaults(bisector: Bisector, point: Candidate) -> dict[str, str]:
    task = InspectTask(recipe=bisector.state.question.recipe, revision=point.revision, lock=point.lock, defaults=True)
    result = bisector.state.ask(task)
    return {} if isinstance(result, NotDone) else result.inspection.defaults


def _old_values(before: dict[str, str], after: dict[str, str], failure: Failure) -> dict[str, str]:
    """The earlier value of each option that changed, and the opposite of a new switch that the error itself names."""
    said = failure.message.upper()
    named = {name: _OPPOSITE[value] for name, value in after.items() if value in _OPPOSITE and name in said}
    return named | {name: value for name, value in before.items() if after.get(name, value) != value}


def _old_defaults(bisector: Bisector, pair: Bracket, failure: Failure) -> dict[str, str]:
    points = (pair.good, pair.bad)
    before, after = (_as_the_tests_had_them(bisector, point) for point in points)
    if not _old_values(before, after, failure):
        return {}
    # The tests may have set those options themselves, so each release is asked in a process that runs none.
    bisector.state.progress.stage = "reading the defaults of the two releases"
    before, after = map_in_parallel(lambda point: _defaults(bisector, point), points)
    return _old_values(before, after, failure)


def find_workaround(own: Bisector, pair: Bracket, failure: Failure, tests: Sequence[str]) -> Workaround | None:
    if not (old := _old_defaults(own, pair, failure)):
        return None

    def hunt_with(variables: dict[str, str]) -> Bisector:
        own.state.progress.stage = f"trying the old default of {', '.join(variables)}"
        return replace(own, state=own.state.with_variables(variables), judge=by_outcome(own.test), placed={})

    def helps(variables: dict[str, str]) -> bool:
        bisector = hunt_with(variables)
        if bisector.passes(pair.bad, times=1):
            return True
        found = bisector.failure(pair.bad)
        if own.expected and found and found.symptom != failure.symptom:
            bisector.rule_out_an_outage(pair.bad, own, control=pair.good)
        return False

    with suppress(NoCulprit):  # the culprit stands without it
        all_help, with_all = helps(old), hunt_with(old).failure(pair.bad)
        # An old value that is no longer accepted fails in a way of its own, and would hide one that helps.
        if not all_help and with_all and with_all.symptom == failure.symptom:
            return None
        singles = [{name: old[name]} for name in sorted(old)[:_MOST_TRIED_SINGLY]]
        helping = [one for one, does in zip(singles, map_in_parallel(helps, singles), strict=True) if does]
        for variables in [*helping, *[old] * all_help]:
            if (bisector := hunt_with(variables)).passes(pair.bad, own.passes_to_trust):
                last = [trial for trial in bisector.trials(pair.bad) if trial.result.passes(own.test)][-1]
                failing = tuple(test for test in tests if last.result.failure_of(test))
                return Workaround(variables=variables, job=last.job, still_failing=failing)
    return None
