"""Where a release changed the default of a config option, tries the old value on the bad side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jaxwatch_core.results import Failure
from jaxwatch_core.search.hunt import Hunt, Pair, by_outcome
from jaxwatch_core.search.notebook import Point, Stop, together
from jaxwatch_core.search.question import Workaround

_MOST_TRIED_SINGLY = 8
_OPPOSITE = {"0": "1", "1": "0"}


def _options(hunt: Hunt, point: Point) -> dict[str, str]:
    return {name: value for one in hunt.trials(point) for name, value in one.result.report.remarks.options.items()}


def _old_defaults(hunt: Hunt, pair: Pair, failure: Failure) -> dict[str, str]:
    """Also the opposite of a new switch that the error itself names."""
    before, after, said = _options(hunt, pair.good), _options(hunt, pair.bad), failure.message.upper()
    named = {name: _OPPOSITE[value] for name, value in after.items() if value in _OPPOSITE and name in said}
    return named | {name: value for name, value in before.items() if after.get(name, value) != value}


def find_workaround(own: Hunt, pair: Pair, failure: Failure, tests: Sequence[str]) -> Workaround | None:
    if not (old := _old_defaults(own, pair, failure)):
        return None

    def hunt_with(variables: dict[str, str]) -> Hunt:
        own.notebook.journal.stage = f"trying the old default of {', '.join(variables)}"
        return replace(own, notebook=own.notebook.with_variables(variables), judge=by_outcome(own.test), placed={})

    def helps(variables: dict[str, str]) -> bool:
        hunt = hunt_with(variables)
        if hunt.passes(pair.bad, times=1):
            return True
        found = hunt.failure(pair.bad)
        if own.expected and found and found.symptom != failure.symptom:
            hunt.rule_out_an_outage(pair.bad, own, control=pair.good)
        return False

    with suppress(Stop):  # the culprit stands without it
        all_help, with_all = helps(old), hunt_with(old).failure(pair.bad)
        # An old value that is no longer accepted fails in a way of its own, and would hide one that helps.
        if not all_help and with_all and with_all.symptom == failure.symptom:
            return None
        singles = [{name: old[name]} for name in sorted(old)[:_MOST_TRIED_SINGLY]]
        helping = [one for one, does in zip(singles, together(helps, singles), strict=True) if does]
        for variables in [*helping, *[old] * all_help]:
            if (hunt := hunt_with(variables)).passes(pair.bad, own.passes_to_trust):
                last = [trial for trial in hunt.trials(pair.bad) if trial.result.passes(own.test)][-1]
                failing = tuple(test for test in tests if last.result.failure_of(test))
                return Workaround(variables=variables, job=last.job, still_failing=failing)
    return None
