"""Blames upstream packages, for tests that pass and fail on the same source of the project.

For each test it finds the first release that breaks it. Suppose that this is jax 0.5.0, with a TypeError, while the
bad end has an AttributeError. The search then goes on to the release at which the error changes, since that may be a
second culprit, or the first may have been fixed in between. `fix.py` then looks for a release that passes again.
"""

from dataclasses import dataclass, replace
from itertools import product

from jaxwatch_core.model.lock import Change, index_name
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import OUTPUT_CHANGED, SUITE, Failure
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.bisection.bisector import Bracket, Judge, Side, by_outcome
from jaxwatch_core.search.blame.fix import FixSearch
from jaxwatch_core.search.explain import describe
from jaxwatch_core.search.explain.culprit_list import CulpritList, FoundCulprit, tests_explained_by
from jaxwatch_core.search.explain.pins import pin_for
from jaxwatch_core.search.give_up import NoCulprit, SearchAborted, may_give_up
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.steps import failing_tests
from jaxwatch_core.search.steps.commits import find_upstream_commit
from jaxwatch_core.search.steps.cpu_first import search_on_cpu_first
from jaxwatch_core.search.steps.ends import Failing, resolve_end, whole_runs
from jaxwatch_core.search.steps.environment import EnvironmentSearch, IsolatedRelease


def _judge(test: str, at_bad_end: Failure) -> Judge:
    def judge(result: SuiteResult) -> Side | None:
        # A package that refuses to import, as jax does beside the wrong jaxlib, says nothing about the test.
        found = result.failure_of(test)
        if found and found.is_in_an_import() and not at_bad_end.is_in_an_import():
            return None
        # A script that fails does not show whether its output has changed.
        if found and at_bad_end.changed_lines and found.kind != OUTPUT_CHANGED:
            return None
        return by_outcome(test)(result)

    return judge


def blame_environment(
    culprits: CulpritList, ends: Bracket, failing: Failing, good_wanted: ResolveRequest, later: End | None
) -> None:
    """Adds the release that broke each failing test, and its fix if the `later` end shows one. May suspend."""
    if failing and ends.good.key == ends.bad.key:
        same = "on the same source and packages: it is flaky, or depends on something outside them"
        culprits.given_up.append(
            NoCulprit(f"{next(iter(failing))} both passed and failed {same}.", SearchVerdict.FLAKY)
        )
        return

    def explain(tests: tuple[str, ...], failing: Failing) -> list[str]:
        at_bad_end = failing[tests[0]]
        bisector = failing_tests.bisector_for(culprits.state, tests, _judge(tests[0], at_bad_end), ends, at_bad_end)
        search = EnvironmentSearch(bisector, at_bad_end, good_wanted)
        return _UpstreamSearch(culprits, search, ends, failing, later).explain()

    known = len(culprits.found)
    culprits.explain_each(failing, explain)
    _blame_hidden_breakages(culprits, ends, culprits.found[known:], good_wanted, later)


def _blame_hidden_breakages(
    culprits: CulpritList, ends: Bracket, hiding: list[FoundCulprit], good_wanted: ResolveRequest, later: End | None
) -> None:
    """Searches for older breakages that the `hiding` culprits keep from showing at the bad end. May suspend.

    A crash hides the tests after it, and a crash at exit. So the whole suite runs on each culprit's last good release.
    """
    state = culprits.state
    hidden = failing_tests.hidden_tests(state, ends)
    last_good_candidates = {found.bracket.good.key: found.bracket.good for found in hiding}
    for last_good in last_good_candidates.values():
        sought = set(hidden)
        if failing_tests.crashed_outside_tests(state, last_good):
            sought.add(SUITE)
        if not sought or last_good.key == ends.good.key:
            continue
        state.progress.start_stage("running the tests that the failure cut off")
        probes = whole_runs(state, last_good)
        if not probes:
            state.require_whole_suite(last_good)
        failing = {failure.test: failure for probe in probes for failure in probe.result.failing}
        regressed = failing_tests.regressed(state, failing, ends.good, last_good)
        already_broken = {test: failure for test, failure in regressed.items() if test in sought}
        known = len(culprits.found)
        blame_environment(culprits, Bracket(ends.good, last_good), already_broken, good_wanted, later)
        hidden -= already_broken.keys()
        for found, earlier in product(hiding, culprits.found[known:]):
            if found.bracket.good.key == last_good.key:
                found.culprit = describe.with_hidden_breakage(found.culprit, earlier.culprit)


@dataclass
class _UpstreamSearch:
    """The search for the release that broke one test."""

    culprits: CulpritList
    search: EnvironmentSearch
    ends: Bracket
    failing: Failing
    later: End | None

    def explain(self) -> list[str]:
        """Adds the test's culprits to the list, and returns the tests that they explain. May suspend."""
        at_bad_end = self.search.failure
        cpu_first = search_on_cpu_first(self.search, self.ends)
        blame = cpu_first.on_device if cpu_first else self.search.blame(self.ends)
        first = self._add_culprit(self.search, blame)
        first.cpu_first = cpu_first
        last = first
        if first.failure.symptom != at_bad_end.symptom and first.bracket.bad.key != self.ends.bad.key:
            with may_give_up(lambda _: first.add_note(f"At the bad end it fails differently: {at_bad_end.headline}")):
                last = self._follow_the_error(first)
        self._look_for_the_fix(last)
        was_fixed = first not in self.culprits.found
        return list(last.culprit.tests if was_fixed else first.culprit.tests)

    def _add_culprit(self, search: EnvironmentSearch, blame: IsolatedRelease) -> FoundCulprit:
        bisector, bracket = search.bisector, blame.bracket
        failure = bisector.failure(bracket.bad) or search.failure
        before, after = (candidate.lock.labels.get(blame.package) for candidate in bracket.candidates)
        change = Change(package=index_name(blame.package), before=before, after=after)
        bisector.state.progress.proved.append(str(change))
        tests = tests_explained_by(bisector, bracket, failure, self.failing)
        culprit = describe.culprit_from(bisector, blame.package, bracket, failure, tests)
        found = FoundCulprit(culprit.but(given=blame.given, pin=pin_for(culprit, ())), bisector, bracket, failure)
        self.culprits.found.append(found)
        return found

    def _follow_the_error(self, first: FoundCulprit) -> FoundCulprit:
        """Finds where the first culprit's error turns into the bad end's, and returns the culprit for the latter."""
        bisector, at_bad_end = self.search.bisector, self.search.failure

        def judge_by_error(result: SuiteResult) -> Side | None:
            side, failure = bisector.judge(result), result.failure_of(bisector.test)
            return Side.GOOD if side and failure and failure.symptom != at_bad_end.symptom else side

        by_error = replace(self.search, bisector=bisector.judged_by(judge_by_error), may_relapse=False)
        afresh = replace(self.search, bisector=bisector.judged_by(bisector.judge))
        bracket, package = by_error.bisect_by_date(Bracket(first.bracket.bad, self.ends.bad))
        if package is None:
            blame = by_error.isolate(bracket, None, origin=bracket.good)
            bracket, package = blame.bracket, blame.package
        if bisector.tally(bracket.good).passes:
            # The first breakage was fixed, so the bad end does not suffer from it.
            bisector.state.progress.proved.remove(str(first.culprit.change))
            current = self._add_culprit(afresh, afresh.blame(Bracket(bracket.good, self.ends.bad)))
            current.add_note(f"An earlier breakage, by {first.culprit.change}, was fixed before this one.")
            self.culprits.found.remove(first)
            return current
        if package != first.culprit.in_lock and (apart := self._without(first, bracket)):
            # A second package breaks the test by itself.
            return self._add_culprit(afresh, afresh.isolate(apart, package, origin=apart.good))
        version = bracket.bad.lock.labels.get(package)
        since = f"From {package} {version}" if version else f"Without {package}"
        first.add_note(f"{since} it fails differently: {at_bad_end.headline}")
        return first

    def _without(self, first: FoundCulprit, bracket: Bracket) -> Bracket | None:
        """Returns a bracket with the first culprit taken back out of both sides, if they then pass and fail."""
        bisector, name = self.search.bisector, first.culprit.in_lock
        good = candidate_locks.mixed(bisector.state, bracket.good, first.bracket.good, [name])
        bad = candidate_locks.mixed(bisector.state, bracket.bad, first.bracket.good, [name])
        if not good or not bad or good.key == bad.key:
            return None
        if not_run := [candidate for candidate in (good, bad) if not bisector.probes_of(candidate)]:
            bisector.require_runs(*not_run)
        if bisector.tally(bad).fails and bisector.run_and_see_if_good(good, times=1, control=first.bracket.good):
            return Bracket(good, bad)
        return None

    def _look_for_the_fix(self, found: FoundCulprit) -> None:
        """Looks for a release that passes again: up to the later end, or with none, up to the newest release."""
        fix_search = FixSearch(self.search, found, self.ends.bad)
        later = resolve_end(self.culprits.state, self.later, "later") if self.later else None
        # A pass on another Python does not show that a release fixed anything.
        if later and later.python == self.ends.bad.python:
            fix_search.up_to(later)
        else:
            fix_search.try_the_newest_release()


def name_commit(found: FoundCulprit) -> None:
    """Gives a culprit the upstream commit that broke its tests, or a note on why none is named. May suspend."""
    culprit, bisector, bracket = found.culprit, found.bisector, found.bracket
    name = culprit.in_lock
    if culprit.kind != "package" or culprit.build_entry:
        return
    if name not in candidate_locks.moved(bracket.good.lock, bracket.bad.lock):
        return
    upstream = bisector.state.spec.recipe.upstream(name)
    if upstream is None:
        found.add_note(f"To go on to the commit, add {name}'s `repo` under `upstreams`.")
        return
    try:
        finding = found.cpu_first.find_commit(bisector, found.failure) if found.cpu_first else None
        if finding is None:
            finding = find_upstream_commit(bisector, found.failure, name, bracket)
        found.culprit = describe.with_commit(culprit, bisector, finding, upstream.repo)
    except NoCulprit as reason:
        found.add_note(f"No commit is named. {reason}")
        if isinstance(reason, SearchAborted):
            bisector.state.progress.cut_short = True
