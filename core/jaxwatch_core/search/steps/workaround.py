"""Looks for environment variables with which the first bad release passes.

Suppose that a jax release turned the default of `jax_threefry_partitionable` from false to true. This step runs that
release with JAX_THREEFRY_PARTITIONABLE=0. If the test then passes, the culprit gets that as its workaround.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from jaxwatch_core.model.culprit import Workaround
from jaxwatch_core.model.results import CRASH, TIMEOUT, Failure
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import InspectTask
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate

_MOST_TRIED_SINGLY = 8
_OPPOSITE = {"0": "1", "1": "0"}

Options = dict[str, str]  # the values of config options, by the variable that sets each


def _options_in_the_tests(bisector: Bisector, candidate: Candidate) -> Options:
    reports = (probe.result.report for probe in bisector.probes_of(candidate))
    return {name: value for report in reports for name, value in report.remarks.options.items()}


def _defaults(bisector: Bisector, candidate: Candidate) -> Options:
    state = bisector.state
    recipe = state.spec.recipe_on(candidate.python)
    task = InspectTask(recipe=recipe, revision=candidate.revision, lock=candidate.lock, defaults=True)
    result = state.ask(task)
    return {} if isinstance(result, NotDone) else result.inspection.defaults


def _old_values(before: Options, after: Options, failure: Failure) -> Options:
    """Returns the earlier value of each option that changed, and the opposite of each switch that the error names."""
    message = failure.message.upper()
    named = {name: _OPPOSITE[value] for name, value in after.items() if value in _OPPOSITE and name in message}
    return named | {name: value for name, value in before.items() if after.get(name, value) != value}


def _old_defaults(bisector: Bisector, bracket: Bracket, failure: Failure) -> Options:
    before, after = (_options_in_the_tests(bisector, candidate) for candidate in bracket.candidates)
    died_before_reporting = bool(before) and not after and failure.kind in (CRASH, TIMEOUT)
    if not _old_values(before, after, failure) and not died_before_reporting:
        return {}
    # The tests may have set those options themselves, so each release is asked in a process that runs no test.
    bisector.state.progress.start_stage("reading the defaults of the two releases")
    old, new = map_in_parallel(lambda candidate: _defaults(bisector, candidate), bracket.candidates)
    # That process lacks the options of a submodule which only the tests import.
    return _old_values(before | old, after | new, failure)


def find_workaround(bisector: Bisector, bracket: Bracket, failure: Failure, tests: Sequence[str]) -> Workaround | None:
    """Returns one old default, or else all of them together, with which the bad side passes. May suspend."""
    old = _old_defaults(bisector, bracket, failure)
    if not old:
        return None

    def bisector_with(variables: Options) -> Bisector:
        bisector.state.progress.start_stage(f"trying the old default of {', '.join(variables)}")
        state = bisector.state.with_variables(variables)
        return replace(bisector, state=state, judge=by_outcome(bisector.test), placed={})

    def helps(variables: Options) -> bool:
        varied = bisector_with(variables)
        if varied.run_and_see_if_good(bracket.bad, times=1):
            return True
        found = varied.failure(bracket.bad)
        if bisector.expected and found and found.symptom != failure.symptom:
            varied.rule_out_an_outage(bracket.bad, bisector, control=bracket.good)
        return False

    with suppress(NoCulprit):  # the culprit stands without a workaround
        all_help = helps(old)
        failure_with_all = bisector_with(old).failure(bracket.bad)
        # An old value that is no longer accepted fails in a way of its own, and would hide one that helps.
        if not all_help and failure_with_all and failure_with_all.symptom == failure.symptom:
            return None
        singles = [{name: old[name]} for name in sorted(old)[:_MOST_TRIED_SINGLY]]
        helped = map_in_parallel(helps, singles)
        promising = [variables for variables, has_helped in zip(singles, helped, strict=True) if has_helped]
        if all_help:
            promising.append(old)
        for variables in promising:
            varied = bisector_with(variables)
            if varied.run_and_see_if_good(bracket.bad, bisector.passes_to_trust):
                last_pass = [probe for probe in varied.probes_of(bracket.bad) if probe.result.passes(varied.test)][-1]
                still_failing = tuple(test for test in tests if last_pass.result.failure_of(test))
                return Workaround(variables=variables, job=last_pass.job, still_failing=still_failing)
    return None
