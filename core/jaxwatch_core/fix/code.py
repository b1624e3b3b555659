"""The remedies that change the project's code: rewrites, and whatever the user's fixer does."""

from collections.abc import Iterable, Iterator, Sequence

from jaxwatch_core.fix.breakage import Breakage, Ends, declared_floor
from jaxwatch_core.fix.draft import Draft, Required, Step
from jaxwatch_core.fix.requirements import requirement_step
from jaxwatch_core.fix.rewrites.candidates import Rewrite, RewriteGoal, rewrites_ahead, rewrites_for
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.model.choices import GIT
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.releases import parse_version, version_of
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.text import some_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import FixerTask, RewriteTask

_MOST_REWRITES = 4
_MOST_FAILURES = 20
_MOST_NAMED = 3


def _choice_in(lock: Lock, package: str) -> str | None:
    """Returns a package's version or commit in a lock, as the choice that would install it again."""
    locked = lock.by_name.get(package)
    return f"{GIT}{locked.commit}" if locked and locked.commit else lock.releases.get(package)


def _oldest(runner: Runner, all_ends: Sequence[Ends], package: str, at_most: str) -> str:
    """Returns the oldest release on which the project must keep working."""
    tested = [environment.lock.releases.get(package) for ends in all_ends for environment in ends.environments]
    versions = [declared_floor(runner, all_ends[0], package), *tested, at_most]
    return min((version for version in versions if version and version_of(version)), key=parse_version, default=at_most)


def _steps(
    runner: Runner, environment: Environment, draft: Draft, package: str, rewrites: Iterable[Rewrite], notes: list[str]
) -> Iterator[Step]:
    """Has a worker make each rewrite, and yields those that change something."""
    seen = [draft.patch]
    for rewrite in rewrites:
        result = runner.ask(RewriteTask(recipe=environment.recipe, revision=draft.revision, edits=rewrite.edits))
        if isinstance(result, NotDone):
            notes.append(f"The code could not be rewritten: {result.reason}")
            return
        skipped = [f"{skipped.name} was not changed. {skipped.reason}" for skipped in result.skipped]
        if result.patch in seen:
            notes += [*rewrite.notes, *skipped]
            continue
        seen.append(result.patch)
        summary = some_of(list(dict.fromkeys(use.change for use in result.changed)), _MOST_NAMED)
        remedy = Remedy(kind=RemedyKind.REWRITE, summary=summary, changed=result.changed)
        step = Step(remedy.but(notes=(*rewrite.notes, *skipped)), result.patch)
        if rewrite.floor:
            required = Required(f"{package}>={rewrite.floor}", rewrite.floor)
            raised = step.remedy.but(notes=(*step.remedy.notes, f"It raises the floor, to {required.line}."))
            step = requirement_step(runner, environment, draft.plus(step), raised, required, rewrite.floor)
        elif rewrite.requires:
            needed, version = rewrite.requires
            step = requirement_step(runner, environment, draft.plus(step), step.remedy, Required(needed, None), version)
        yield step
        if len(seen) > _MOST_REWRITES:
            return


def _deprecations_met(breakage: Breakage, package: str) -> list[str]:
    """Returns what a package warned of while the tests still passed. Compiled code tells of it in no other way."""
    runs = (side.known_run for side in (breakage.last_good, breakage.ends.good) if side)
    met = (warning for run in runs if run for warning in run.result.report.remarks.deprecations)
    return list(dict.fromkeys(warning.message for warning in met if release_group(warning.package) == package))


def rewrite(
    runner: Runner,
    breakage: Breakage,
    all_ends: Sequence[Ends],
    draft: Draft,
    failures: Sequence[Failure],
    notes: list[str],
) -> Iterator[Step]:
    """Yields a step for each way to rewrite what the culprit removed or changed. It adds to `notes` what it cannot."""
    package, end = release_group(breakage.culprit.in_lock), breakage.ends.bad
    last_good, first_bad = (_choice_in(side.lock, package) for side in (breakage.last_good, breakage.first_bad))
    if not (last_good and first_bad) or last_good == first_bad:
        return
    goal = RewriteGoal(
        revision=draft.revision,
        package=package,
        oldest=_oldest(runner, all_ends, package, last_good),
        last_good=last_good,
        first_bad=first_bad,
        newest=_choice_in(end.lock, package) or first_bad,
        failures=failures[:_MOST_FAILURES],
        warnings=_deprecations_met(breakage, package),
    )
    rewrites = rewrites_for(runner.state_in(breakage.first_bad, runner.blank), goal)
    yield from _steps(runner, end, draft, package, rewrites, notes)


def rewrite_ahead(
    runner: Runner,
    end: Environment,
    all_ends: Sequence[Ends],
    draft: Draft,
    package: str,
    with_deprecated: bool,
    notes: list[str],
) -> Iterator[Step]:
    """Yields a step for each way to rewrite the names that an end's release lacks or warns of, and no test fails on."""
    candidate = runner.candidate(end, draft)
    if newest := candidate and _choice_in(candidate.lock, package):
        oldest = _oldest(runner, all_ends, package, newest)
        goal = RewriteGoal(draft.revision, package, oldest, last_good=oldest, first_bad=newest, newest=newest)
        rewrites = rewrites_ahead(runner.state_in(end, runner.blank), goal, with_deprecated)
        yield from _steps(runner, end, draft, package, rewrites, notes)


def fixer(
    runner: Runner, breakage: Breakage, draft: Draft, failures: Sequence[Failure], notes: list[str]
) -> Iterator[Step]:
    """Yields the step that the user's command takes, unless it weakens a test. It adds to `notes` why there is none."""
    candidate = runner.candidate(breakage.first_bad, draft)
    if not (runner.spec.asked and runner.spec.asked.fixer and candidate):
        return
    runner.state.progress.start_stage("running the fixer")
    task = FixerTask(
        recipe=draft.recipe_from(breakage.first_bad.recipe),
        revision=draft.revision,
        lock=candidate.lock,
        command=runner.spec.asked.fixer,
        culprit=breakage.culprit,
        failures=failures[:_MOST_FAILURES],
    )
    result = runner.ask(task)
    if isinstance(result, NotDone):
        notes.append(f"The fixer gave no patch: {result.reason}")
    elif result.objections:
        notes.append(f"The fixer's patch is refused. {' '.join(result.objections)}")
    elif result.patch == draft.patch:
        notes.append("The fixer changed nothing.")
    else:
        summary = f"the fixer's changes to {some_of(list(result.changed), _MOST_NAMED)}"
        yield Step(Remedy(kind=RemedyKind.FIXER, summary=summary, touched_tests=result.touched_tests), result.patch)
