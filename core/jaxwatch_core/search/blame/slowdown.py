"""Searches for a slowdown with the same steps as for a failure.

Suppose that a test's `step_time` is 1.44 times worse at the bad end. Each probe is timed by turns with the good end,
and counts as a failure if it is at least 1.2 times worse, which is halfway. The two candidates that the search ends on
are then timed against each other, to confirm the slowdown and to measure it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from jaxwatch_core.model.culprit import Slowdown
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import SLOWDOWN, Failure, Outcome, Status
from jaxwatch_core.protocol.results import SuiteResult, Turn
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection, TimingBaseline
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.blame.project import project_culprit
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.give_up import NoCulprit, may_give_up
from jaxwatch_core.search.metrics import SMALLEST_SLOWDOWN, Metric, is_slower, noise_of, turns_to_place
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.commits import find_project_commit
from jaxwatch_core.search.steps.environment import EnvironmentSearch

MOST_METRICS = 24
_TURNS_TO_MEASURE = 6


def _timed_against(state: SearchState, good: Candidate, turns: int) -> SearchState:
    return replace(state, history=(), against=TimingBaseline(revision=good.revision, lock=good.lock, turns=turns))


def _tests_of(metrics: Sequence[Metric]) -> TestSelection:
    return TestSelection(tests=tuple(sorted({metric.test for metric in metrics})), breadth=SelectionScope.TESTS)


def _slowdown_of(metric: Metric, turns: Sequence[Turn], job: int) -> Slowdown:
    by_turn = metric.ratios_by_turn(turns)
    before, after = metric.medians(turns)
    return Slowdown(
        test=metric.test,
        name=metric.name,
        ratio=median(by_turn),
        noise=noise_of(by_turn),
        before=before,
        after=after,
        job=job,
    )


def _read_turns(metric: Metric, probes: Sequence[Probe]) -> tuple[bool, Slowdown | None]:
    """Returns whether the probes settle a metric, and its slowdown if it has one.

    The answer is the one at the first probe that made it clear, so that later turns cannot unsettle a search.
    """
    turns: list[Turn] = []
    for probe in probes:
        if not probe.only.covers(metric.test):
            continue
        if not probe.result.turns:
            raise NoCulprit(f"{metric.test} cannot be timed: {probe.result.reason}")
        turns += probe.result.turns
        by_turn = metric.ratios_by_turn(turns)
        slower = is_slower(by_turn) if by_turn else False
        if slower is not None:
            return True, _slowdown_of(metric, turns, probe.job) if slower else None
    return False, None


def _measure(state: SearchState, bracket: Bracket, metrics: Sequence[Metric]) -> list[Slowdown]:
    """Returns the metrics that are worse on a bracket's bad side beyond noise, worst first. May suspend."""
    if bracket.good.key == bracket.bad.key:
        return []
    timed = _timed_against(state, bracket.good, _TURNS_TO_MEASURE)
    timed.abort_if_a_probe_could_not_run()
    slowdowns, unsettled = [], []
    for metric in dict.fromkeys(metrics):
        is_settled, slowdown = _read_turns(metric, timed.probes_of(bracket.bad))
        if not is_settled:
            unsettled.append(metric)
        elif slowdown:
            slowdowns.append(slowdown)
    if unsettled:
        state.progress.start_stage("timing both sides by turns")
        timed.require_runs([(bracket.bad, _tests_of(unsettled))])
    return sorted(slowdowns, key=lambda slowdown: -slowdown.ratio)


@dataclass(frozen=True)
class _Limit:
    """The ratio of one metric from which a timed probe counts as a failure."""

    metric: Metric
    ratio: float

    @property
    def failure(self) -> Failure:
        return Failure(test=self.metric.test, kind=SLOWDOWN, message=f"{self.metric.name} got worse")

    def read_timing(self, result: SuiteResult) -> SuiteResult:
        by_turn = self.metric.ratios_by_turn(result.turns)
        if not by_turn:
            # What cannot be timed is neither fast nor slow.
            has_run = result.status.is_green or result.status.is_red
            return SuiteResult(status=Status.UNINSTALLABLE) if has_run else result
        if median(by_turn) < self.ratio:
            return result
        report = result.report.but(outcomes={self.metric.test: Outcome.FAILED}, failures=(self.failure,))
        return result.but(status=Status.FAILED, report=report)


def _find_change(state: SearchState, ends: Bracket, worst: Slowdown, good_wanted: ResolveRequest) -> FoundCulprit:
    """Finds the release or commit at which a metric passes half of its slowdown. May suspend."""
    limit = _Limit(Metric(worst.test, worst.name), worst.ratio**0.5)
    turns = turns_to_place(worst.ratio, worst.noise)
    if turns % 2 == 0:
        turns += 1  # so that no probe is taken for one of the measurements, whose number of turns is even
    timed = replace(_timed_against(state, ends.good, turns), read_timing=limit.read_timing)
    bisector = Bisector(timed, worst.test, _tests_of([limit.metric]), by_outcome(worst.test))
    failure = limit.failure
    if ends.good.revision.content != ends.bad.revision.content:
        return project_culprit(bisector, find_project_commit(bisector, failure, ends), failure, [worst.test])
    blame = EnvironmentSearch(bisector, failure, good_wanted).blame(ends)
    culprit = describe.culprit_from(bisector, blame.package, blame.bracket, failure, [worst.test])
    return FoundCulprit(culprit.but(given=blame.given, pin=pin_for(culprit, ())), bisector, blame.bracket, failure)


def _explain(culprits: CulpritList, ends: Bracket, metrics: Sequence[Metric], good_wanted: ResolveRequest) -> bool:
    """Adds the culprits of any slowdowns between two ends, and returns whether anything is slower. May suspend.

    One change may not be all of a slowdown, so the search goes on to either side of each culprit.
    """
    state = culprits.state
    overall = {Metric(slowdown.test, slowdown.name): slowdown for slowdown in _measure(state, ends, metrics)}
    if not overall:
        return False
    worst = next(iter(overall.values()))
    with may_give_up(culprits.given_up.append):
        found = _find_change(state, ends, worst, good_wanted)
        confirmed = _measure(state, found.bracket, list(overall))
        if not confirmed:
            least = f"{SMALLEST_SLOWDOWN - 1:.0%}"
            raise NoCulprit(f"{worst.test}: {worst}, but no single change was shown to add {least} or more.")
        tests = tuple(sorted({slowdown.test for slowdown in confirmed}))
        found.culprit = found.culprit.but(tests=tests, slowdowns=tuple(confirmed), error=f"{SLOWDOWN}: {confirmed[0]}")
        culprits.found.append(found)
        explained = {Metric(slowdown.test, slowdown.name): slowdown.ratio for slowdown in confirmed}
        left = [metric for metric in overall if overall[metric].ratio / explained.get(metric, 1) > SMALLEST_SLOWDOWN]
        for side in (Bracket(ends.good, found.bracket.good), Bracket(found.bracket.bad, ends.bad)):
            _explain(culprits, side, left, good_wanted)
    return True


def blame_slowdown(
    culprits: CulpritList, ends: Bracket, metrics: Sequence[Metric], good_wanted: ResolveRequest
) -> None:
    """Adds the changes, in the project or in its packages, that made these metrics worse. May suspend."""
    stretches = [ends]
    if ends.good.revision.content != ends.bad.revision.content:
        new_source_old_packages = candidate_locks.with_revision(culprits.state, ends.good.lock, ends.bad.revision)
        if new_source_old_packages is None:
            raise NoCulprit(
                "The project's new requirements rule out the faster packages, so the two cannot be told apart."
            )
        stretches = [Bracket(ends.good, new_source_old_packages), Bracket(new_source_old_packages, ends.bad)]
    are_slower = [_explain(culprits, stretch, metrics[:MOST_METRICS], good_wanted) for stretch in stretches]
    if not any(are_slower):
        raise NoCulprit(
            "Nothing fails, and timed by turns no metric is worse beyond noise.", SearchVerdict.NOT_REPRODUCED
        )
