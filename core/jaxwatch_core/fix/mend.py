"""Finds the best steps that make one culprit's tests pass, and proves them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from jaxwatch_core.fix import code, requirements, variables
from jaxwatch_core.fix.breakage import Breakage, Ends, Failing, floor_environment, has_progressed, not_passing
from jaxwatch_core.fix.draft import Draft, Step
from jaxwatch_core.fix.next_breakage import next_breakages
from jaxwatch_core.fix.proof import Disproved, Proved, check_of, passing, prove
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.fix.upgrade import upgrade
from jaxwatch_core.model.culprit import Effect
from jaxwatch_core.model.remedy import Check, Remedy, RemedyKind
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection.bisector import PASSES_TO_TRUST_A_NOISY_TEST
from jaxwatch_core.search.probe import Probe

_MOST_STEPS = 3  # for one culprit: a release may break the project's code, and a third package too
_MOST_DRAFTS = 12


@dataclass(frozen=True)
class Mended:
    """A draft that has been proved, and the remedies that are new in it."""

    draft: Draft
    remedies: tuple[Remedy, ...]

    @classmethod
    def of(cls, before: Draft, draft: Draft, proved: Proved, watched: Probe | None, **facts: object) -> "Mended":
        """Gives each new step its proof. `watched` is the run that shows which rewritten lines the tests reach."""
        unreached = watched.result.unreached if watched else None
        remedies = []
        for step in draft.steps[len(before.steps) :]:
            changed = draft.uses_changed_by(step)
            places = dict.fromkeys(use.place for use in changed)
            remedy = step.remedy.but(
                changed=changed,
                unreached=None if unreached is None else tuple(place for place in places if place in unreached),
                notes=(*step.remedy.notes, *proved.notes),
                together_with=tuple(other.remedy.summary for other in draft.steps if other is not step),
                diff=draft.patch.diff,
                revision=str(draft.base),
                proof=proved.checks,
            )
            remedies.append(remedy.but(**facts))
        return cls(draft, tuple(remedies))


@dataclass
class Mender:
    """Tries steps for one breakage, on top of the draft that is `proved` so far."""

    runner: Runner
    breakage: Breakage
    all_ends: Sequence[Ends]
    proved: Draft
    notes: list[str] = field(default_factory=list)  # on what was tried in vain
    _tried: list[Draft] = field(default_factory=list)
    _mending_some: list[Draft] = field(default_factory=list)

    def mend(self) -> Mended | None:
        """Returns the best remedies other than a cap. If none mends every test, they are those that mend some."""
        failing = self.breakage.failing(self.runner, self.proved)
        if failing is None or (self.breakage.tests and not failing):
            return None
        mended = self._search(self.proved, failing, with_fixer=False)
        if not mended and self.runner.spec.asked and self.runner.spec.asked.fixer:
            self._tried.clear()
            mended = self._search(self.proved, failing, with_fixer=True)
        return mended or self._first_proved(self._mending_some[:1])

    def cap(self) -> Mended | None:
        """Returns the cap, with any others that it needs, if they can be proved."""
        drafts = map(self.proved.plus, requirements.cap(self.runner, self.breakage, self.proved))
        return self._first_proved(map(self._with_neighbours_capped, filter(self._cap_helps, drafts)))

    def _cap_helps(self, draft: Draft) -> bool:
        """Whether the culprit's tests pass with a cap. If some fail, it notes the first."""
        remaining = self.breakage.failing(self.runner, draft)
        if remaining:
            self._note_what_remains(draft.steps[-1], remaining)
        return remaining == {}

    def _note_what_remains(self, step: Step, remaining: Failing) -> None:
        test, failure = next(iter(remaining.items()))
        how = f"fails: {failure.headline}" if failure else "does not run"
        self.notes.append(f"With {step.remedy.summary}, {test} {how}")

    def _with_neighbours_capped(self, draft: Draft) -> Draft:
        """Also caps the packages of the bad end that the capped release fails with, as an old jax with NumPy 2."""
        runner, ends = self.runner, self.breakage.ends
        before, after = (runner.whole_run(ends.bad, state) for state in (self.proved, draft))
        if not (before and after):
            return draft
        if passing(before.result) <= passing(after.result):
            return draft  # the cap can be proved alone, and whatever still fails is the next breakage
        failing = [failure.test for failure in after.result.failing]
        for other in next_breakages(runner, ends, self.breakage.last_good, draft, sorted(set(failing)), self.notes):
            for step in requirements.cap(runner, other, draft):
                note = f"With {draft.steps[-1].remedy.summary}, {other.culprit.change} breaks the tests too."
                draft = draft.plus(replace(step, remedy=step.remedy.but(notes=(*step.remedy.notes, note))))
        return draft

    def _steps(self, draft: Draft, failing: Failing, with_fixer: bool) -> Iterator[Step]:
        """Yields the steps to try, best kind first. Each kind asks for its tasks only once it is reached."""
        runner, breakage, culprit = self.runner, self.breakage, self.breakage.culprit
        failures = list({failure.signature: failure for failure in failing.values() if failure}.values())
        if culprit.kind == "package" and not culprit.build_entry:
            if culprit.effect is Effect.BROKE:
                runner.state.progress.start_stage(f"looking for a rewrite for {culprit.change}")
                yield from code.rewrite(runner, breakage, self.all_ends, draft, failures, self.notes)
                yield from requirements.declare(runner, breakage, draft, failures)
                yield from upgrade(runner, breakage, draft, failing)
            if draft is self.proved:  # it would make the other steps needless
                yield from requirements.exclude(runner, breakage, draft)
            yield from variables.variable(breakage, draft, failures)
        if with_fixer and failures:
            yield from code.fixer(runner, breakage, draft, failures, self.notes)

    def _search(self, draft: Draft, failing: Failing, with_fixer: bool) -> Mended | None:
        """Takes each step in turn. One after which the tests get further is kept, and followed by more."""
        for step in self._steps(draft, failing, with_fixer):
            if len(self._tried) >= _MOST_DRAFTS and step.remedy.kind is RemedyKind.REWRITE:
                continue
            further = draft.plus(step)
            self._tried.append(further)
            self.runner.state.progress.start_stage(f"trying {step.remedy.summary}")
            remaining = self.breakage.failing(self.runner, further)
            if remaining is None:
                continue
            if not remaining:
                if mended := self._first_proved([further]):
                    return mended
                continue
            if len(remaining) < len(self.breakage.tests):
                self._mending_some.append(further)
            may_go_on = len(further.steps) - len(self.proved.steps) < _MOST_STEPS and len(self._tried) < _MOST_DRAFTS
            if may_go_on and has_progressed(failing, remaining):
                if mended := self._search(further, remaining, with_fixer):
                    return mended
            elif step.changes_code:
                self._note_what_remains(step, remaining)
        return None

    def _first_proved(self, drafts: Iterable[Draft]) -> Mended | None:
        for draft in drafts:
            summary = draft.steps[-1].remedy.summary
            self.runner.state.progress.start_stage(f"proving {draft.steps[-1].label}")
            try:
                return self._prove(draft)
            except Disproved as reason:
                self.notes.append(f"No remedy: {summary} {reason}")
        return None

    def _prove(self, draft: Draft) -> Mended:
        runner, breakage, culprit = self.runner, self.breakage, self.breakage.culprit
        failing = breakage.failing(runner, draft) or {}
        tests = [test for test in breakage.tests if test not in failing]
        packages = [culprit.package, *(required.package for required in draft.required)]
        environments = [environment for ends in (breakage.ends, *self.all_ends) for environment in ends.environments]
        if floor := floor_environment(runner, breakage.ends, release_group(culprit.package)):
            environments.append(floor)
        parts = [
            lambda: Proved(self._check_the_sides(draft, tests, packages), ()),
            lambda: prove(runner, self.proved, draft, environments, packages),
        ]
        sides, elsewhere = map_in_parallel(lambda part: part(), parts)
        checks = {check.job: check for check in (*sides.checks, *elsewhere.checks)}
        new_variables = dict(sorted(draft.env.items() - self.proved.env.items()))
        notes = (*elsewhere.notes, *variables.notes_on_options(runner, breakage, new_variables))
        watched = breakage.run(runner, draft) if tests else None
        proved = Proved(tuple(checks.values()), notes)
        return Mended.of(self.proved, draft, proved, watched, cause=culprit.change, tests=tuple(tests) or culprit.tests)

    def _check_the_sides(self, draft: Draft, tests: Sequence[str], packages: Sequence[str]) -> tuple[Check, ...]:
        """Checks that the tests pass at the first bad release and, if code has changed, at the last good one."""
        runner, breakage = self.runner, self.breakage
        if not tests:
            return ()
        repeats = range(PASSES_TO_TRUST_A_NOISY_TEST if breakage.culprit.is_flaky else 1)
        runs = [(breakage.first_bad, run) for run in map_in_parallel(lambda n: breakage.run(runner, draft, n), repeats)]
        is_the_good_end = breakage.ends.good and breakage.ends.good.key == breakage.last_good.key
        if any(step.changes_code for step in draft.steps[len(self.proved.steps) :]) and not is_the_good_end:
            runs.append((breakage.last_good, runner.run(breakage.last_good, draft, breakage.selection)))
        for side, run in runs:
            if run and (failing := not_passing(run.result, tests)):
                raise Disproved(f"leaves {next(iter(failing))} failing at {side.name}, in job {run.job}")

        def named(side: Environment, run: Probe) -> Environment:
            has_moved = run.candidate.lock.labels.get(package) != side.lock.labels.get(package)
            return replace(side, name=f"in place of {side.name}") if has_moved else side

        package = breakage.culprit.in_lock
        return tuple(check_of(named(side, run), run, packages) for side, run in runs if run)
