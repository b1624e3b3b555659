"""The whole search for remedies: mends one breakage after another, until the bad ends are green or nothing helps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxwatch_core.fix import code
from jaxwatch_core.fix.breakage import Breakage, Ends, declarations, floor_environment, not_passing, rewritten_lines
from jaxwatch_core.fix.draft import Draft
from jaxwatch_core.fix.mend import Mended, Mender
from jaxwatch_core.fix.next_breakage import next_breakages
from jaxwatch_core.fix.proof import Disproved, passing, prove
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.fix.spec import Fix, FixReport, FixVerdict
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.releases import parse_version, version_of
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.model.results import SUITE, Failure
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask
from jaxwatch_core.replay.stored_results import distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded, map_in_parallel
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.find_culprit import progress_report
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.suite_status.missing import has_found_no_tests

_MOST_BREAKAGES = 30
_MOST_STILL_FAILING = 100


def find_fix(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `FindFix`. Returns its report so far and the tasks to run next; with no tasks, it is over."""
    search = _FixSearch(Runner(state))
    tasks: list[AnyTask] = []
    try:
        search.run()
    except ResultsNeeded as suspended:
        tasks = distinct_tasks(suspended.tasks)
        if len(state.all_probes) + sum(isinstance(task, SuiteTask) for task in tasks) > state.spec.budget:
            search.notes.append(f"The search for remedies used its budget of {state.spec.budget} probes.")
            tasks, state.progress.cut_short = [], True
    except NoCulprit as reason:
        search.notes.append(str(reason))
        state.progress.cut_short = True
    report = FixReport(**dict(progress_report(state)), fix=search.fix()).but(worth_repeating=state.progress.cut_short)
    return (report, tasks) if tasks else (report.ended(SearchVerdict.SURVEYED), [])


def _oldest_first(breakage: Breakage) -> tuple[str, tuple[int, ...]]:
    version = version_of(breakage.culprit.first_bad)
    return breakage.culprit.package, version.release if version else ()


@dataclass
class _FixSearch:
    """One replay. The draft only ever moves from one proved state to the next."""

    runner: Runner
    notes: list[str] = field(default_factory=list)
    _remedies: list[Remedy] = field(default_factory=list)
    _pending: list[Breakage] = field(default_factory=list)
    _unmended: list[Breakage] = field(default_factory=list)  # to be capped, once nothing else is left to do
    _done: list[Breakage] = field(default_factory=list)
    _remedies_by_cause: dict[object, tuple[Remedy, ...]] = field(default_factory=dict)
    _searched: set[tuple[str, str, str]] = field(default_factory=set)  # each an end, a test and its symptom
    _broken: set[str] | None = None  # what still fails and should not, once that is known
    _still_failing: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._draft: Draft = self.runner.blank
        probes = {probe.job: probe for probe in self.runner.state.history}
        subjects = [subject for subject in self.runner.spec.subjects if subject.bad_job in probes]
        self._ends = [Ends.of(subject, probes) for subject in subjects]
        self._culprits: list[Culprit] = [culprit for subject in subjects for culprit in subject.culprits]
        for subject, ends in zip(subjects, self._ends, strict=True):
            self._pending += filter(None, (Breakage.of(culprit, ends, probes) for culprit in subject.culprits))
            # An earlier search has tried these, and found no culprit.
            blamed = {test for culprit in subject.culprits for test in culprit.tests}
            failures = probes[subject.bad_job].result.failing
            self._note_as_searched(ends, [failure for failure in failures if failure.test not in blamed])

    def run(self) -> None:
        is_anything_broken = bool(self._pending)
        while len(self._done) < _MOST_BREAKAGES:
            if self._pending:
                self._pending.sort(key=_oldest_first)
                self._mend(self._pending.pop(0))
            elif not self._find_next_breakages():
                if not self._unmended:
                    break
                self._unmended.sort(key=_oldest_first)
                self._cap(self._unmended.pop(0))
        if asked := self.runner.spec.asked:
            self._rewrite_ahead(with_deprecated=asked.deprecations or not is_anything_broken)
        failures = map_in_parallel(self._failures, self._ends)
        self._still_failing = {failure.test for found in failures for failure in found}
        self._broken = {test for ends in self._ends for test in self._regressed(ends)}

    def _mend(self, breakage: Breakage) -> None:
        mender = Mender(self.runner, breakage, self._ends, self._draft)
        is_tried = any(_is_same(breakage, other) for other in self._unmended)
        mended = None if is_tried else mender.mend()
        if mended:
            self._accept(mended, breakage)
        if mended and set(breakage.tests) <= set(mended.remedies[0].tests):
            self._done.append(breakage)
        elif not is_tried and breakage.tests and breakage.failing(self.runner, self._draft) == {}:
            self._done.append(breakage)  # by the remedies so far
            self._credit(breakage, self._remedies)
        else:
            self._unmended.append(breakage)
            self.notes += mender.notes

    def _cap(self, breakage: Breakage) -> None:
        mender = Mender(self.runner, breakage, self._ends, self._draft)
        self._done.append(breakage)
        if mended := mender.cap():
            self._accept(mended, breakage)
        else:
            self._note_as_searched(breakage.ends, self._failures(breakage.ends), only=breakage.tests)
            self.notes += [*mender.notes, f"No remedy was proved for {breakage.culprit.change}."]

    def _accept(self, mended: Mended, breakage: Breakage | None) -> None:
        """Moves on to a proved draft. It may mend other breakages too, whose tests then pass at their bad ends."""
        self._draft = mended.draft
        self._remedies += mended.remedies
        if breakage:
            self._credit(breakage, mended.remedies)
        for waiting in (self._pending, self._unmended):
            for other in list(waiting):
                run = self.runner.whole_run(other.ends.bad, self._draft)
                if run and other.tests and not not_passing(run.result, other.tests):
                    waiting.remove(other)
                    self._done.append(other)
                    self._credit(other, mended.remedies)

    def _credit(self, breakage: Breakage, remedies: Sequence[Remedy]) -> None:
        """Gives remedies to a breakage's culprit, and to those before it whose tests need them too at the bad end."""
        earlier = [done for done in self._done if done.ends is breakage.ends and set(done.tests) & set(breakage.tests)]
        mended_before = [done.culprit.cause for done in earlier if done.culprit.cause in self._remedies_by_cause]
        for cause in (breakage.culprit.cause, *mended_before):
            known = self._remedies_by_cause.get(cause, ())
            self._remedies_by_cause[cause] = (*known, *(new for new in remedies if new not in known))

    def _failures(self, ends: Ends) -> list[Failure]:
        run = self.runner.whole_run(ends.bad, self._draft)
        return run.result.failing if run else []

    def _regressed(self, ends: Ends) -> dict[str, Failure | None]:
        """Returns the tests that do not pass on the draft at a bad end, though they passed before some culprit."""
        run = self.runner.whole_run(ends.bad, self._draft)
        good = self.runner.whole_run(ends.good, self._draft) if ends.good else None
        expected = {
            test for breakage in (*self._done, *self._unmended) if breakage.ends is ends for test in breakage.tests
        }
        if run is None:
            return dict.fromkeys(expected)
        if good:
            expected |= {test for test in passing(good.result) if run.result.failure_of(test)}
        failing = not_passing(run.result, sorted(expected))
        return {test: failure for test, failure in failing.items() if test != SUITE or len(failing) == 1}

    def _note_as_searched(self, ends: Ends, failures: Sequence[Failure], only: Sequence[str] | None = None) -> None:
        run = ends.bad.key
        self._searched |= {(run, found.test, found.symptom) for found in failures if only is None or found.test in only}

    def _find_next_breakages(self) -> bool:
        """Searches one bad end for what still fails there and has no culprit yet. Returns whether there was any."""
        for ends in self._ends if self._draft.steps else ():
            waiting = {test for breakage in self._unmended if breakage.ends is ends for test in breakage.tests}
            sought = {
                test: failure
                for test, failure in self._regressed(ends).items()
                if failure
                and test not in waiting
                and (ends.bad.key, failure.test, failure.symptom) not in self._searched
            }
            if sought and (good := self._latest_pass(ends, list(sought))):
                self._note_as_searched(ends, list(sought.values()))
                tests = sorted({failure.test for failure in sought.values()})
                found = next_breakages(self.runner, ends, good, self._draft, tests, self.notes)
                self._culprits += [breakage.culprit for breakage in found]
                self._pending += found
                return True
        return False

    def _latest_pass(self, ends: Ends, tests: Sequence[str]) -> Environment | None:
        """Returns the first bad release of the last breakage that these tests were mended for, or else the good end."""
        mended = (
            breakage
            for breakage in reversed(self._done)
            if breakage.ends is ends and breakage.culprit.cause in self._remedies_by_cause
        )
        return next((breakage.first_bad for breakage in mended if set(tests) <= set(breakage.tests)), ends.good)

    def _rewrite_ahead(self, with_deprecated: bool) -> None:
        """Rewrites names that no test fails on: those that the newest end lacks, and perhaps those it warns of."""
        runs = filter(None, (self.runner.whole_run(ends.bad, self._draft) for ends in self._ends))
        if all(run.result.failing and has_found_no_tests(run.result) for run in runs):
            return  # nothing could prove such a rewrite
        packages = {release_group(culprit.in_lock) for culprit in self._culprits if culprit.kind == "package"}
        if with_deprecated:
            end = self._ends[0].bad
            declared = {*declarations(self.runner, end, self.runner.blank).bounds, *end.lock.pinned}
            packages |= declared | {name for name in end.lock.releases if end.recipe.upstream(name)}
        for package in sorted({release_group(package) for package in packages}):
            if holding := [ends for ends in self._ends if package in ends.bad.lock.releases]:
                newest = max(holding, key=lambda ends: parse_version(ends.bad.lock.releases[package]))
                self.runner.state.progress.start_stage(f"looking for names of {package} that no test fails on")
                self._rewrite_ahead_of(newest, package, with_deprecated)

    def _rewrite_ahead_of(self, ends: Ends, package: str, with_deprecated: bool) -> None:
        runner, proved = self.runner, self._draft
        environments = [environment for other in (ends, *self._ends) for environment in other.environments]
        for step in code.rewrite_ahead(runner, ends.bad, self._ends, proved, package, with_deprecated, self.notes):
            draft, floor = proved.plus(step), floor_environment(runner, ends, package)
            runner.state.progress.start_stage(f"proving {step.remedy.summary}")
            try:
                proof = prove(runner, proved, draft, [*environments, *filter(None, [floor])], [package])
                if not any(check.passed or not check.failed for check in proof.checks):
                    raise Disproved("cannot be proved, since no test passes")
            except Disproved as reason:
                self.notes.append(f"No remedy: {step.remedy.summary} {reason}")
                continue
            watched = runner.run(ends.bad, draft, watched=rewritten_lines(draft))
            self._accept(Mended.of(proved, draft, proof, watched), None)
            return

    def _verdict(self) -> FixVerdict:
        kinds = {remedy.kind for remedy in self._remedies if remedy.cause}
        has_all_remedies = all(culprit.cause in self._remedies_by_cause for culprit in self._culprits)
        # A green matrix needs no remedy, but whoever names a bad end says that something is broken.
        is_a_matrix = all(ends.bad.search.bad.cell for ends in self._ends)
        is_green = bool(self._ends) and not self._still_failing and (is_a_matrix or bool(self._remedies))
        if self._broken == set() and has_all_remedies and RemedyKind.CAP not in kinds and (kinds or is_green):
            return FixVerdict.FIXED
        return FixVerdict.PARTLY_FIXED if kinds - {RemedyKind.CAP} else FixVerdict.NOT_FIXED

    def fix(self) -> Fix:
        """Returns what has been proved so far."""
        culprits = merged(self._culprits)
        return Fix(
            verdict=self._verdict(),
            culprits=[culprit.but(remedies=self._remedies_by_cause.get(culprit.cause, ())) for culprit in culprits],
            remedies=self._remedies,
            diff=self._draft.patch.diff,
            requirements=self._draft.requirements,
            env=self._draft.env,
            patch=self._draft.patch,
            still_failing=sorted(self._still_failing)[:_MOST_STILL_FAILING],
            notes=list(dict.fromkeys(self.notes)),
        )


def _is_same(first: Breakage, second: Breakage) -> bool:
    """Whether trying remedies for one would only repeat what was tried for the other."""
    return first.first_bad.key == second.first_bad.key and first.tests == second.tests
