"""Searches for a slowdown as for a failure: a probe fails if, timed by turns with the good end, it is much slower."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from jaxwatch_core.model.culprit import Slowdown
from jaxwatch_core.model.recipe import Wanted
from jaxwatch_core.model.results import SLOWDOWN, Failure, Outcome, Status
from jaxwatch_core.protocol.tasks import Breadth, Only, Reference, Result, Turn
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Hunt, Pair, by_outcome
from jaxwatch_core.search.blame.project import project_case
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import Case, Casebook, unless_stopped
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.metrics import SMALLEST_SLOWDOWN, Metric, is_slower, noise_of, ratios, turns_to_place
from jaxwatch_core.search.report import Conclusion
from jaxwatch_core.search.state import Notebook, Point, Stop, Trial
from jaxwatch_core.search.steps.commits import project_commit
from jaxwatch_core.search.steps.packages import EnvironmentSearch

MOST_METRICS = 24
_TURNS_TO_MEASURE = 6


def _against(notebook: Notebook, good: Point, turns: int) -> Notebook:
    return replace(notebook, history=(), against=Reference(revision=good.revision, lock=good.lock, turns=turns))


def _only(metrics: Sequence[Metric]) -> Only:
    return Only(tests=tuple(sorted({metric.test for metric in metrics})), breadth=Breadth.TESTS)


def _ratios(metric: Metric, turns: Sequence[Turn]) -> list[float]:
    return [ratio for turn in turns if (ratio := metric.ratio(turn.reference, turn.own))]


def timing_of(result: Result) -> str:
    """A timed probe's worst metric."""
    metrics = ratios(result.turns[0].reference, result.turns[0].own) if result.turns else {}
    medians = [(median(_ratios(metric, result.turns)), metric.name) for metric in metrics]
    return "{1}: {0:.2f}× the reference".format(*max(medians)) if medians else ""


def _verdict(metric: Metric, trials: Sequence[Trial]) -> Slowdown | bool | None:
    """As it stood when it was first clear, so that later turns cannot unsettle a search."""
    turns: list[Turn] = []
    for trial in (one for one in trials if one.only.covers(metric.test)):
        if not trial.result.turns:
            raise Stop(f"{metric.test} cannot be timed: {trial.result.reason}")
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


def _measure(notebook: Notebook, pair: Pair, metrics: Sequence[Metric]) -> list[Slowdown]:
    """Those that are worse beyond noise, worst first."""
    if pair.good.key == pair.bad.key:
        return []
    timed = _against(notebook, pair.good, _TURNS_TO_MEASURE)
    timed.require_sound_probes()
    verdicts = {metric: _verdict(metric, timed.trials(pair.bad)) for metric in metrics}
    if unclear := [metric for metric, verdict in verdicts.items() if verdict is None]:
        notebook.journal.stage = "timing both sides by turns"
        raise timed.run([(pair.bad, _only(unclear))])
    return sorted((one for one in verdicts.values() if isinstance(one, Slowdown)), key=lambda one: -one.ratio)


@dataclass(frozen=True)
class _Limit:
    metric: Metric
    ratio: float

    @property
    def failure(self) -> Failure:
        return Failure(test=self.metric.test, kind=SLOWDOWN, message=f"{self.metric.name} got worse")

    def __call__(self, result: Result) -> Result:
        if not (each := _ratios(self.metric, result.turns)):
            # What cannot be timed is neither fast nor slow.
            return Result(status=Status.UNINSTALLABLE) if result.status.is_green or result.status.is_red else result
        if median(each) < self.ratio:
            return result
        report = result.report.but(outcomes={self.metric.test: Outcome.FAILED}, failures=(self.failure,))
        return result.but(status=Status.FAILED, report=report)


def _locate(notebook: Notebook, ends: Pair, worst: Slowdown, wanted: Wanted) -> Case:
    limit = _Limit(Metric(worst.test, worst.name), worst.ratio**0.5)
    # An odd number, so that no probe is taken for one of the measurements that confirm a culprit.
    timed = replace(_against(notebook, ends.good, turns_to_place(worst.ratio, worst.noise) | 1), reading=limit)
    hunt = Hunt(timed, worst.test, _only([limit.metric]), by_outcome(worst.test))
    if ends.good.revision.content != ends.bad.revision.content:
        return project_case(hunt, project_commit(hunt, limit.failure, ends), limit.failure, [worst.test])
    blame = EnvironmentSearch(hunt, limit.failure, wanted).blame(ends)
    culprit = describe.describe(hunt, blame.package, blame.pair, limit.failure, [worst.test]).but(given=blame.given)
    return Case(culprit.but(pin=pin_for(culprit, ())), hunt, blame.pair, limit.failure)


def _explain(book: Casebook, ends: Pair, metrics: Sequence[Metric], wanted: Wanted) -> bool:
    """Whether anything is slower. One step may not be all of it, so the search goes on to either side."""
    notebook = book.notebook
    if not (slower := _measure(notebook, ends, metrics)):
        return False
    worst, metrics = slower[0], [Metric(one.test, one.name) for one in slower]
    with unless_stopped(book.stops.append):
        case = _locate(notebook, ends, worst, wanted)
        if not (confirmed := _measure(notebook, case.pair, metrics)):
            step = f"{SMALLEST_SLOWDOWN - 1:.0%}"
            raise Stop(f"{worst.test}: {worst}, but no single change was shown to add {step} or more.")
        tests = tuple(sorted({one.test for one in confirmed}))
        case.culprit = case.culprit.but(tests=tests, slowdowns=tuple(confirmed), error=f"{SLOWDOWN}: {confirmed[0]}")
        book.cases.append(case)
        steps = {(one.test, one.name): one.ratio for one in confirmed}
        rest = [
            one
            for one, whole in zip(metrics, slower, strict=True)
            if whole.ratio / steps.get(one, 1) > SMALLEST_SLOWDOWN
        ]
        for side in (Pair(ends.good, case.pair.good), Pair(case.pair.bad, ends.bad)):
            _explain(book, side, rest, wanted)
    return True


def blame_slowdown(book: Casebook, ends: Pair, metrics: Sequence[Metric], wanted: Wanted) -> None:
    stretches = [ends]
    if ends.good.revision.content != ends.bad.revision.content:
        if (crossed := candidate_locks.like(book.notebook, ends.good.lock, ends.bad.revision)) is None:
            raise Stop("The project's new requirements rule out the faster packages, so the two cannot be told apart.")
        stretches = [Pair(ends.good, crossed), Pair(crossed, ends.bad)]
    found = [_explain(book, stretch, metrics[:MOST_METRICS], wanted) for stretch in stretches]
    if not any(found):
        raise Stop("Nothing fails, and timed by turns no metric is worse beyond noise.", Conclusion.NOT_REPRODUCED)
