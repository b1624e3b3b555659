"""Searches for a slowdown as for a failure: a probe fails if, timed by turns with the good end, it is much slower."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from jaxwatch_core.model.culprit import Slowdown
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import SLOWDOWN, Failure, Outcome, Status
from jaxwatch_core.protocol.results import SuiteResult, Turn
from jaxwatch_core.protocol.tasks import Reference, SelectionScope, TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.blame.project import project_case
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, unless_stopped
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.metrics import SMALLEST_SLOWDOWN, Metric, is_slower, noise_of, ratios, turns_to_place
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.state import Candidate, NoCulprit, Probe, SearchState
from jaxwatch_core.search.steps.commits import project_commit
from jaxwatch_core.search.steps.packages import EnvironmentSearch

MOST_METRICS = 24
_TURNS_TO_MEASURE = 6


def _against(state: SearchState, good: Candidate, turns: int) -> SearchState:
    return replace(state, history=(), against=Reference(revision=good.revision, lock=good.lock, turns=turns))


def _only(metrics: Sequence[Metric]) -> TestSelection:
    return TestSelection(tests=tuple(sorted({metric.test for metric in metrics})), breadth=SelectionScope.TESTS)


def _ratios(metric: Metric, turns: Sequence[Turn]) -> list[float]:
    return [ratio for turn in turns if (ratio := metric.ratio(turn.reference, turn.own))]


def timing_of(result: SuiteResult) -> str:
    """A timed probe's worst metric."""
    metrics = ratios(result.turns[0].reference, result.turns[0].own) if result.turns else {}
    medians = [(median(_ratios(metric, result.turns)), metric.name) for metric in metrics]
    return "{1}: {0:.2f}× the reference".format(*max(medians)) if medians else ""


def _verdict(metric: Metric, trials: Sequence[Probe]) -> Slowdown | bool | None:
    """As it stood when it was first clear, so that later turns cannot unsettle a search."""
    turns: list[Turn] = []
    for trial in (one for one in trials if one.only.covers(metric.test)):
        if not trial.result.turns:
            raise NoCulprit(f"{metric.test} cannot be timed: {trial.result.reason}")
        turns += trial.result.turns
        if not (each := _ratios(metric, turns)) or (slower := is_slower(each)) is False:
            return False
        if slower:
            sides = zip(*((turn.reference, turn.own) for turn in turns), strict=True)
            before, after = (median(filter(None, map(metric.value, side))) for side in sides)
            return Slowdown(
                **metric._asdict(), ratio=median(each), noise=noise_of(each), before=before, after=after, job=trial.job
            )
    return None


def _measure(state: SearchState, pair: Bracket, metrics: Sequence[Metric]) -> list[Slowdown]:
    """Those that are worse beyond noise, worst first."""
    if pair.good.key == pair.bad.key:
        return []
    timed = _against(state, pair.good, _TURNS_TO_MEASURE)
    timed.require_sound_probes()
    verdicts = {metric: _verdict(metric, timed.trials(pair.bad)) for metric in metrics}
    if unclear := [metric for metric, verdict in verdicts.items() if verdict is None]:
        state.progress.stage = "timing both sides by turns"
        raise timed.run([(pair.bad, _only(unclear))])
    return sorted((one for one in verdicts.values() if isinstance(one, Slowdown)), key=lambda one: -one.ratio)


@dataclass(frozen=True)
class _Limit:
    metric: Metric
    ratio: float

    @property
    def failure(self) -> Failure:
        return Failure(test=self.metric.test, kind=SLOWDOWN, message=f"{self.metric.name} got worse")

    def __call__(self, result: SuiteResult) -> SuiteResult:
        if not (each := _ratios(self.metric, result.turns)):
            # What cannot be timed is neither fast nor slow.
            return (
                SuiteResult(status=Status.UNINSTALLABLE) if result.status.is_green or result.status.is_red else result
            )
        if median(each) < self.ratio:
            return result
        report = result.report.but(outcomes={self.metric.test: Outcome.FAILED}, failures=(self.failure,))
        return result.but(status=Status.FAILED, report=report)


def _locate(state: SearchState, ends: Bracket, worst: Slowdown, wanted: ResolveRequest) -> FoundCulprit:
    limit = _Limit(Metric(worst.test, worst.name), worst.ratio**0.5)
    # An odd number, so that no probe is taken for one of the measurements that confirm a culprit.
    timed = replace(_against(state, ends.good, turns_to_place(worst.ratio, worst.noise) | 1), reading=limit)
    bisector = Bisector(timed, worst.test, _only([limit.metric]), by_outcome(worst.test))
    if ends.good.revision.content != ends.bad.revision.content:
        return project_case(bisector, project_commit(bisector, limit.failure, ends), limit.failure, [worst.test])
    blame = EnvironmentSearch(bisector, limit.failure, wanted).blame(ends)
    culprit = describe.describe(bisector, blame.package, blame.pair, limit.failure, [worst.test]).but(given=blame.given)
    return FoundCulprit(culprit.but(pin=pin_for(culprit, ())), bisector, blame.pair, limit.failure)


def _explain(book: CulpritList, ends: Bracket, metrics: Sequence[Metric], wanted: ResolveRequest) -> bool:
    """Whether anything is slower. One step may not be all of it, so the search goes on to either side."""
    state = book.state
    if not (slower := _measure(state, ends, metrics)):
        return False
    worst, metrics = slower[0], [Metric(one.test, one.name) for one in slower]
    with unless_stopped(book.stops.append):
        case = _locate(state, ends, worst, wanted)
        if not (confirmed := _measure(state, case.pair, metrics)):
            step = f"{SMALLEST_SLOWDOWN - 1:.0%}"
            raise NoCulprit(f"{worst.test}: {worst}, but no single change was shown to add {step} or more.")
        tests = tuple(sorted({one.test for one in confirmed}))
        case.culprit = case.culprit.but(tests=tests, slowdowns=tuple(confirmed), error=f"{SLOWDOWN}: {confirmed[0]}")
        book.cases.append(case)
        steps = {(one.test, one.name): one.ratio for one in confirmed}
        rest = [
            one
            for one, whole in zip(metrics, slower, strict=True)
            if whole.ratio / steps.get(one, 1) > SMALLEST_SLOWDOWN
        ]
        for side in (Bracket(ends.good, case.pair.good), Bracket(case.pair.bad, ends.bad)):
            _explain(book, side, rest, wanted)
    return True


def blame_slowdown(book: CulpritList, ends: Bracket, metrics: Sequence[Metric], wanted: ResolveRequest) -> None:
    stretches = [ends]
    if ends.good.revision.content != ends.bad.revision.content:
        if (crossed := candidate_locks.like(book.state, ends.good.lock, ends.bad.revision)) is None:
            raise NoCulprit(
                "The project's new requirements rule out the faster packages, so the two cannot be told apart."
            )
        stretches = [Bracket(ends.good, crossed), Bracket(crossed, ends.bad)]
    found = [_explain(book, stretch, metrics[:MOST_METRICS], wanted) for stretch in stretches]
    if not any(found):
        raise NoCulprit(
            "Nothing fails, and timed by turns no metric is worse beyond noise.", SearchVerdict.NOT_REPRODUCED
        )
