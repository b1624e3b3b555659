"""Finds the releases of one package on which a suite passes.

A release is good if the suite passes on it in any company. Next to a good one, a release is bad only if the suite
fails twice on the good lock with that release swapped in, and passes on the good lock in between. So no companion's
fault, no flake and no outage sets a bound.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.findings import MOST_TESTS, Evidence
from jaxwatch_core.advice.probe_results import AdviceSpec, Survey, Tried
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.advice.specifiers import allowed, at_least, at_most, exclusions_in
from jaxwatch_core.model.choices import FLOOR, LATEST
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import INSTALL, SUITE, Failure, Status
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.replay.suspend import PENDING, map_in_parallel, peek
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bisector, Bracket, by_outcome
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.signals import NoCulprit
from jaxwatch_core.search.steps.ends import whole_runs
from jaxwatch_core.search.steps.failing_tests import sample_tests
from jaxwatch_core.search.steps.workaround import find_workaround

_LOOK_PAST_A_CAP, _LOOK_PAST_A_FLOOR = 2, 1  # a bad release is often fixed by the next
_WIDEST_HOLE_RUN_WHOLE = 6
_MOST_TRIED_BLIND = 7
_MOST_RERUNS_OF_A_PASS = 3
_WORTH_SCREENING_SECONDS = 20


@dataclass(frozen=True)
class _Mark:
    trial: Probe
    broken: dict[str, Failure]  # empty for a pass


@dataclass
class PassingRangeSearch:
    shelf: PackageReleases
    declared: SpecifierSet
    inquiry: AdviceSpec

    def __post_init__(self) -> None:
        self.state, self.package = self.shelf.state, self.shelf.package
        self._line: list[str] = []
        self._marks: dict[int, _Mark] = {}
        self._untestable: set[int] = set()
        self._is_dating_unsafe = False  # the companions of some good release's time fail

    @cached_property
    def _always_failing(self) -> set[str]:
        trials = (*self.state.history, *self.state.probes)
        whole = [trial.result for trial in trials if trial.only.breadth is SelectionScope.SUITE]
        best = max(
            whole, key=lambda one: (one.status.is_green, sum(map(one.passes, one.report.outcomes))), default=None
        )
        failing = {one.test for one in best.failing} - {SUITE} if best and best.status is Status.FAILED else set()
        return {test for test in failing if not any(trial.result.passes(test) for trial in trials)}

    def _in_own_import(self, trial: Probe) -> dict[str, Failure]:
        return {one.test: one for one in trial.result.failing if one.is_in_an_import(self.package)}

    def _import_failures(self, position: int) -> dict[str, Failure]:
        trials = (*self.state.history, *self.state.probes)
        own = (trial for trial in trials if self.shelf.version_in(trial.candidate) == self._line[position])
        return next(filter(None, map(self._in_own_import, own)), {})

    def _judge(self, point: Candidate) -> _Mark | None:
        """None if it has not run, or its runs say nothing about the project."""
        trials = [one for one in self.state.probes_of(point) if one.result.status.is_green or one.result.status.is_red]
        whole = [trial for trial in trials if trial.only.breadth is SelectionScope.SUITE]
        for trial in whole:
            if trial.result.status.is_green:
                return _Mark(trial, {})
        for trial in (*reversed(whole), *trials):
            result = trial.result
            if result.report.wrong_environment or self._in_own_import(trial):
                continue
            broken = {
                failure.test: failure
                for failure in result.failing
                if failure.test not in self._always_failing
                and not any(one.result.passes(failure.test) for one in whole)
            }
            if broken or (
                trial in whole and result.status is Status.FAILED and any(map(result.passes, result.report.outcomes))
            ):
                return _Mark(trial, broken)
        return None

    @property
    def _good(self) -> list[int]:
        return [at for at, mark in self._marks.items() if not mark.broken]

    def _look(self, position: int) -> None:
        """Takes in what is known of a release, and asks for nothing."""
        version = self._line[position]
        marks = [self._judge(trial.candidate) for trial in self.shelf.whole_runs.get(version, ())]
        good, dated = next((mark for mark in marks if mark and not mark.broken), None), None
        point = peek(self.shelf.at, version)
        if point is not PENDING:
            dated = self._judge(point) if point else None
            if not dated and not good and (not point or self._has_run(point)):
                self._untestable.add(position)
        self._is_dating_unsafe |= bool(good and dated and dated.broken)
        if mark := good or dated:
            self._marks[position] = mark

    def _look_again(self, position: int) -> None:
        """Once dates have misled, a failure counts only in the company of some good release."""
        dated = self._marks.pop(position, None)
        for good in sorted(self._good, key=lambda at: abs(at - position)):
            swapped = peek(self._swapped, good, position)
            if swapped is not PENDING and (not swapped or self._has_run(swapped)):
                # Where the two cannot be mixed, its own date is all there is.
                if mark := (swapped and self._judge(swapped)) or dated:
                    self._marks[position] = mark
                return

    def _swapped(self, good: int, position: int) -> Candidate | None:
        version = self._line[position]
        point = candidate_locks.with_release(self.state, self._marks[good].trial.candidate, self.package, version)
        return self.shelf.labelled(point) if point and self.shelf.holds(point, version) else None

    def _has_run(self, point: Candidate) -> bool:
        """The whole suite, or enough of it to show that the release cannot be imported."""
        fresh = (trial for trial in self.state.probes_of(point) if trial.fresh)
        return any(trial.only.breadth is SelectionScope.SUITE or self._in_own_import(trial) for trial in fresh)

    def _try(self, position: int) -> None:
        nearest = min(self._good, key=lambda at: abs(at - position)) if self._is_dating_unsafe else None
        point = None if nearest is None else self._swapped(nearest, position)
        if point is None or self._has_run(point):
            point = self.shelf.at(self._line[position])
        assert point
        self.state.require_runs([(point, self._first_to_run(position, point))])

    def _first_to_run(self, position: int, point: Candidate) -> TestSelection:
        """Where the suite is slow, the tests that broke nearby go first."""
        seconds = max((mark.trial.result.report.seconds for mark in self._marks.values()), default=0)
        is_screened = any(trial.fresh or not self._in_own_import(trial) for trial in self.state.probes_of(point))
        if seconds <= _WORTH_SCREENING_SECONDS or is_screened or self.state.spec.recipe.junit:
            return TestSelection()
        broken = {at: self._import_failures(at) for at in (*self._untestable, position)}
        broken |= {at: mark.broken for at, mark in self._marks.items()}
        bad = [at for at in sorted(broken) if broken[at]]
        tests = sample_tests(broken[min(bad, key=lambda at: abs(at - position))]) if bad else ()
        return (
            TestSelection(tests=tests, breadth=SelectionScope.TESTS)
            if tests and SUITE not in tests
            else TestSelection()
        )

    def _confirm(self, good: int, bad: int) -> None:
        dated, swapped = self.shelf.at(self._line[bad]), self._swapped(good, bad)
        is_mixable = swapped and (self._judge(swapped) or not self._has_run(swapped))
        point = swapped if swapped and is_mixable else self._marks[bad].trial.candidate
        jobs = [trial.job for trial in whole_runs(self.state, point) if trial.fresh]
        mark = self._judge(point) or self._marks[bad]
        if not jobs or (mark.broken and max(jobs) < self._pass_after(min(jobs), good, mark.broken)):
            self.state.require_whole_suite(point)
        if dated and dated.key != point.key and not self.state.probes_of(dated):
            self.state.require_whole_suite(dated)
        self._marks[bad] = mark

    def _pass_after(self, job: int, good: int, broken: Collection[str]) -> int:
        """A later job in which the good release does not fail those tests, as it would in an outage."""
        point = self._marks[good].trial.candidate
        later = [trial for trial in whole_runs(self.state, point) if trial.fresh and trial.job > job]
        passing = [
            trial.job
            for trial in later
            if {failure.test for failure in trial.result.failing}.isdisjoint({*broken, SUITE, INSTALL})
        ]
        if not passing and len(later) >= _MOST_RERUNS_OF_A_PASS:
            raise NoCulprit(f"{self.package} {self._line[good]} passed, and now fails, so something else is at fault.")
        if not passing:
            self.state.require_whole_suite(point)
        return passing[0]

    def _unknown(self, positions: range) -> list[int]:
        return [at for at in positions if at not in self._marks and at not in self._untestable]

    def _opening(self) -> Iterator[int]:
        """The ends, the releases on which a cell failed, and then anything until something passes."""
        every = range(len(self._line))
        testable = [at for at in every if at not in self._untestable]
        ends = [at for at in (*testable[:1], *testable[-1:]) if len(self._untestable) < _MOST_TRIED_BLIND]
        in_cells = {
            self.shelf.version_in(one.candidate)
            for one in self.state.history
            if one.candidate.key[1] in self.inquiry.locks
        }
        wanted = [at for at in self._unknown(every) if at in ends or self._line[at] in in_cells]
        yield from wanted
        is_green = any(mark.trial.result.status.is_green for mark in self._marks.values())
        if not wanted and not is_green and len(self._marks) < _MOST_TRIED_BLIND:
            edges = sorted({-1, len(self._line), *self._marks})
            widest = max((self._unknown(range(low + 1, high)) for low, high in pairwise(edges)), key=len)
            yield from widest[len(widest) // 2 :][:1]

    @cached_property
    def _beside_known_breaks(self) -> set[int]:
        """An earlier search ran only some tests, which sets no bound, but shows where one is likely to be."""
        seen = [(self.shelf.version_in(trial.candidate), trial.result.status) for trial in self.state.history]
        green, red = {one for one, status in seen if status.is_green}, {one for one, status in seen if status.is_red}
        return {
            at + side
            for at, pair in enumerate(pairwise(self._line))
            if green.intersection(pair) and (red - green).intersection(pair)
            for side in (0, 1)
        }

    def _steps(self) -> Iterator[Callable[[], None]]:
        good = self._good
        for low, high in pairwise(sorted(self._marks) if good else ()):
            inside = self._unknown(range(low + 1, high))
            if (low in good) != (high in good):
                ends = (low, high) if low in good else (high, low)
                likely = [at for at in inside if at in self._beside_known_breaks] or inside
                yield partial(self._try, likely[len(likely) // 2]) if inside else partial(self._confirm, *ends)
            elif low not in good and min(good) < low < max(good) and len(inside) < _WIDEST_HOLE_RUN_WHOLE:
                yield from (partial(self._try, at) for at in inside)

    def _just_past_the_bounds(self) -> list[int]:
        good = self._good
        if not good:
            return []
        above, below = range(max(good) + 1, len(self._line)), range(min(good) - 1, -1, -1)
        return [
            at
            for side, reach in ((above, _LOOK_PAST_A_CAP), (below, _LOOK_PAST_A_FLOOR))
            for at in [at for at in side if at not in self._untestable][1 : 1 + reach]
            if at not in self._marks
        ]

    def _lay_out_the_line(self) -> None:
        ends = [self.shelf.version_in(point) for point in map_in_parallel(self.shelf.at, (FLOOR, LATEST))]
        if not (known := [version for version in ends if version] or list(self.shelf.whole_runs)):
            raise NoCulprit(f"No release of {self.package} can be installed with the project.")
        low = min(known if ends[0] else [*known, *self.shelf.whole_runs], key=parse_version)
        high = max([*known, *self.shelf.whole_runs], key=parse_version)
        exclusions = exclusions_in(str(self.declared))
        self._line = allowed([at_least(low), at_most(high), *exclusions], self.shelf.versions)

    def survey(self) -> Survey:
        self.state.progress.start_stage(f"finding the bounds of {self.package}")
        self.state.abort_if_a_probe_could_not_run()
        self._lay_out_the_line()
        for position in range(len(self._line)):
            self._look(position)
        for position in (
            set(range(len(self._line))) - {*self._good, *self._untestable} if self._is_dating_unsafe else ()
        ):
            self._look_again(position)
        map_in_parallel(self._try, list(self._opening()))
        map_in_parallel(lambda step: step(), list(self._steps()))
        map_in_parallel(self._try, self._just_past_the_bounds())
        tried = map_in_parallel(self._tried, sorted(self._marks))
        testable = {one for at, one in enumerate(self._line) if at not in self._untestable}
        return Survey(
            package=self.package,
            row=self.inquiry.title,
            releases=tuple(release.version for release in self.shelf.releases),
            tried=tuple(tried),
            untestable=tuple(one.version for one in self.shelf.releases if one.version not in testable),
            unimportable=tuple(self._line[at] for at in sorted(self._untestable) if self._import_failures(at)),
            always_failing=tuple(sorted(self._always_failing))[:MOST_TESTS],
        )

    def _tried(self, position: int) -> Tried:
        mark = self._marks[position]
        tried = Tried(version=self._line[position], passes=not mark.broken, job=mark.trial.job)
        if not mark.broken:
            return tried
        failure = mark.broken[sample_tests(mark.broken)[0]]
        line = str(failure.project_frame) if failure.project_frame else None
        tried = tried.but(
            error=failure.headline, tests=tuple(mark.broken)[:MOST_TESTS], test_count=len(mark.broken), line=line
        )
        below = self._marks.get(max((at for at in self._marks if at < position), default=-1))
        if below and not below.broken:
            bisector = Bisector(self.state, failure.test, TestSelection(), by_outcome(failure.test))
            way = find_workaround(
                bisector, Bracket(below.trial.candidate, mark.trial.candidate), failure, list(mark.broken)
            )
            if way and not way.still_failing:
                return tried.but(workaround=Evidence(job=way.job, shows=str(way)))
        return tried
