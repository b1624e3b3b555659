"""Blames upstream changes: the first that breaks each test, any later one, the fix, and the commit."""

from dataclasses import dataclass, replace
from itertools import product

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change, index_name
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.results import SUITE, Failure
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket, Judge, Side, by_outcome
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, explained_by, unless_stopped
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.state import NoCulprit, SearchAborted
from jaxwatch_core.search.steps import ends
from jaxwatch_core.search.steps.commits import upstream_commit
from jaxwatch_core.search.steps.cpu_first import rehearse
from jaxwatch_core.search.steps.ends import Failing
from jaxwatch_core.search.steps.packages import Blame, EnvironmentSearch


def _judge(test: str, final: Failure) -> Judge:
    def judge(result: SuiteResult) -> Side | None:
        # A package that refuses to import, on a bad day or beside the wrong jaxlib, says nothing about the test.
        found = result.failure_of(test)
        return None if found and found.is_in_an_import() and not final.is_in_an_import() else by_outcome(test)(result)

    return judge


def blame_environment(book: CulpritList, pair: Bracket, failing: Failing, wanted: ResolveRequest) -> None:
    if failing and pair.good.key == pair.bad.key:
        same = "on the same source and packages: it is flaky, or depends on something outside them"
        book.stops.append(NoCulprit(f"{next(iter(failing))} both passed and failed {same}.", SearchVerdict.FLAKY))
        return

    def follow(tests: tuple[str, ...], failing: Failing) -> list[str]:
        bisector = ends.reproducing(book.state, tests, _judge(tests[0], failing[tests[0]]), pair, failing[tests[0]])
        return _Follower(book, EnvironmentSearch(bisector, failing[bisector.test], wanted), pair, failing).follow()

    known = len(book.cases)
    book.explain_each(failing, follow)
    _look_behind(book, pair, book.cases[known:], wanted)


def _look_behind(book: CulpritList, pair: Bracket, found: list[FoundCulprit], wanted: ResolveRequest) -> None:
    """What the bad end's failure hides may have broken earlier: the tests that it cuts off, or a crash at exit."""
    state = book.state
    hidden = ends.hidden_tests(state, pair)
    for point in {case.pair.good.key: case.pair.good for case in found}.values():
        sought = hidden | ({SUITE} if ends.crashed_outside_tests(state, point) else set())
        if sought and point.key != pair.good.key:
            state.progress.stage = "running the tests that the failure cut off"
            if not (trials := ends.whole_runs(state, point)):
                raise state.run([(point, TestSelection())])
            failing = {failure.test: failure for trial in trials for failure in trial.result.failing}
            behind = {
                test: one for test, one in ends.regressed(state, failing, pair.good, point).items() if test in sought
            }
            known = len(book.cases)
            blame_environment(book, Bracket(pair.good, point), behind, wanted)
            hidden -= behind.keys()
            for case, earlier in product(found, book.cases[known:]):
                if case.pair.good.key == point.key:
                    case.culprit = describe.hiding(case.culprit, earlier.culprit)


@dataclass
class _Follower:
    book: CulpritList
    search: EnvironmentSearch
    ends: Bracket
    failing: Failing

    def follow(self) -> list[str]:
        """Finds where one test first fails, and goes on if that is not yet the failure of the bad end."""
        final, state = self.search.failure, self.book.state
        rehearsal = rehearse(self.search, self.ends)
        first = case = self._open(self.search, rehearsal.on_device if rehearsal else self.search.blame(self.ends))
        first.rehearsal = rehearsal
        if first.failure.symptom != final.symptom and first.pair.bad.key != self.ends.bad.key:
            with unless_stopped(lambda _: first.note(f"At the bad end it fails differently: {final.headline}")):
                case = self._go_on(first)
        if (later := state.question.later) and not case.culprit.fixed_in:
            self._find_fix(case, Bracket(self.ends.bad, ends.point_of(state, later, "later")))
        return list((first if first in self.book.cases else case).culprit.tests)

    def _open(self, search: EnvironmentSearch, blame: Blame) -> FoundCulprit:
        bisector = search.bisector
        failure = bisector.failure(blame.pair.bad) or search.failure
        before, after = (point.lock.labels.get(blame.package) for point in (blame.pair.good, blame.pair.bad))
        bisector.state.progress.proved.append(
            str(Change(package=index_name(blame.package), before=before, after=after))
        )
        tests = explained_by(bisector, blame.pair, failure, self.failing)
        culprit = describe.describe(bisector, blame.package, blame.pair, failure, tests).but(given=blame.given)
        self.book.cases.append(FoundCulprit(culprit.but(pin=pin_for(culprit, ())), bisector, blame.pair, failure))
        return self.book.cases[-1]

    def _go_on(self, first: FoundCulprit) -> FoundCulprit:
        search, bisector, final = self.search, self.search.bisector, self.search.failure

        def judge(result: SuiteResult) -> Side | None:
            side, failure = bisector.judge(result), result.failure_of(bisector.test)
            return Side.GOOD if side and failure and failure.symptom != final.symptom else side

        onward = replace(search, bisector=bisector.judged_by(judge), may_relapse=False)
        afresh = replace(search, bisector=bisector.judged_by(bisector.judge))
        pair, changed = onward.through_time(Bracket(first.pair.bad, self.ends.bad))
        if changed is None:
            blame = onward.isolate(pair, None, origin=pair.good)
            pair, changed = blame.pair, blame.package
        if bisector.tally(pair.good).passes:
            # The first breakage was fixed, so the bad end does not suffer from it.
            bisector.state.progress.proved.remove(str(first.culprit.change))
            current = self._open(afresh, afresh.blame(Bracket(pair.good, self.ends.bad)))
            current.note(f"An earlier breakage, by {first.culprit.change}, was fixed before this one.")
            self.book.cases.remove(first)
            return current
        if changed != first.culprit.in_lock and (apart := self._without(first, pair)):
            return self._open(afresh, afresh.isolate(apart, changed, origin=apart.good))
        version = pair.bad.lock.labels.get(changed)
        since = f"From {changed} {version}" if version else f"Without {changed}"
        first.note(f"{since} it fails differently: {final.headline}")
        return first

    def _without(self, first: FoundCulprit, pair: Bracket) -> Bracket | None:
        """The same two points with the first culprit taken back out, if they then pass and fail."""
        bisector, name = self.search.bisector, first.culprit.in_lock
        good, bad = (
            candidate_locks.mixed(bisector.state, point, first.pair.good, [name]) for point in (pair.good, pair.bad)
        )
        if not good or not bad or good.key == bad.key:
            return None
        if unrun := [point for point in (good, bad) if not bisector.trials(point)]:
            raise bisector.run(*unrun)
        differs = bisector.tally(bad).fails and bisector.passes(good, times=1, control=first.pair.good)
        return Bracket(good, bad) if differs else None

    def _find_fix(self, case: FoundCulprit, span: Bracket) -> None:
        """`span` runs from a point that fails to a later one that passes, so good and bad trade places."""
        name, bisector = case.culprit.in_lock, self.search.bisector
        if name not in candidate_locks.moved(span.good.lock, span.bad.lock):
            return
        if not _lies_beyond(case.culprit, span.good.lock.labels[name], span.bad.lock.labels[name]):
            return  # it passes because it is from before the breakage
        if not bisector.passes(span.bad, times=1, control=case.pair.good):
            return  # the project was fixed, and not the package
        swapped = {Side.GOOD: Side.BAD, Side.BAD: Side.GOOD, None: None}
        reversed_hunt = bisector.judged_by(lambda result: swapped[bisector.judge(result)])
        backwards = replace(self.search, bisector=reversed_hunt, may_relapse=False)
        with unless_stopped():
            if backwards.releases_between(span, name):
                span = backwards.through_releases(span, name, hinted=False)
            culprit = case.culprit.but(fixed_in=span.bad.lock.labels[name])
            case.culprit = culprit.but(pin=pin_for(culprit, bisector.state.releases(name)))


def _lies_beyond(culprit: Culprit, failing: str, passing: str) -> bool:
    """Whether the step from `failing` to `passing` has the direction of the culprit's change, if versions can tell."""
    good, bad, start, end = map(version_of, (culprit.last_good, culprit.first_bad, failing, passing))
    return not (good and bad and start and end) or (good < bad) == (start < end)


def name_commit(case: FoundCulprit) -> None:
    name = case.culprit.in_lock
    if case.culprit.build_entry:
        return
    if case.culprit.kind != "package" or name not in candidate_locks.moved(case.pair.good.lock, case.pair.bad.lock):
        return
    if (upstream := case.bisector.state.question.recipe.upstream(name)) is None:
        case.note(f"To go on to the commit, add {name}'s `repo` under `upstreams`.")
        return
    try:
        finding = case.rehearsal.commit(case.bisector, case.failure) if case.rehearsal else None
        finding = finding or upstream_commit(case.bisector, case.failure, name, case.pair)
        case.culprit = describe.with_commit(case.culprit, case.bisector, finding, upstream.repo)
    except NoCulprit as stop:
        case.note(f"No commit is named. {stop}")
        case.bisector.state.progress.cut_short |= isinstance(stop, SearchAborted)
