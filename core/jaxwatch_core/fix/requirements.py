"""The remedies that are requirements, other than an upgrade of a third package: declare, exclude and cap."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet

from jaxwatch_core.fix.breakage import Breakage, declarations
from jaxwatch_core.fix.draft import Draft, Required, Step
from jaxwatch_core.fix.runner import Environment, Runner
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.lock import is_build_entry
from jaxwatch_core.model.mentions import missing_module
from jaxwatch_core.model.releases import installable_releases, parse_version, version_of
from jaxwatch_core.model.remedy import Remedy, RemedyKind
from jaxwatch_core.model.results import Failure
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import RequireTask
from jaxwatch_core.search.explain.pins import pin_for

_MOST_GUESSES = 3


def requirement_step(
    runner: Runner,
    environment: Environment,
    draft: Draft,
    remedy: Remedy,
    required: Required,
    admitting: str,
    needed_by: Sequence[str] = (),
) -> Step:
    """Returns the step that adds a requirement, which it writes into the project's metadata if it can."""
    task = RequireTask(
        recipe=environment.recipe,
        revision=draft.revision,
        requirement=required.line,
        admitting=admitting,
        needed_by=tuple(needed_by),
    )
    result, remedy = runner.ask(task), remedy.but(requirements=(*remedy.requirements, required.line))
    if not isinstance(result, NotDone) and result.places:
        step = Step(remedy, result.patch, required)
        if draft.base.release:
            return step  # whose requirements are read from its wheel, and not from the files that were changed
        # A probe's pins beat the project's bounds, so no run would show a bound that still contradicts this one.
        declared = declarations(runner, environment, draft.plus(step))
        bounds = declared.suite_bounds.get(required.package, "")
        if SpecifierSet(bounds).contains(admitting, prereleases=True):
            return step
        note = f"The bound {required.package}{bounds} must go too, and jaxwatch did not find where it is written."
    else:
        note = f"{required.line} is not in the diff, since jaxwatch found no list of requirements to put it in."
    return Step(remedy.but(notes=(*remedy.notes, note)), draft.patch, required)


def declare(runner: Runner, breakage: Breakage, draft: Draft, failures: Sequence[Failure]) -> Iterator[Step]:
    """Yields a step for each package that the culprit stopped bringing in, and that may be the one that is missed."""
    before, after = breakage.last_good.lock, breakage.first_bad.lock
    dropped = [name for name in before.releases if name not in after.by_name and not is_build_entry(name)]
    dropped = [name for name in dropped if all(name != required.package for required in draft.required)]
    named = {distribution_for(module) for failure in failures if (module := missing_module(failure.message))}
    # An error may not name the package. Those that only another dropped package needed would come back with that.
    direct = [name for name in dropped if not set(before.by_name[name].required_by) & set(dropped)]
    is_about_an_import = any(failure.kind in ("ImportError", "ModuleNotFoundError") for failure in failures)
    guesses = [name for name in dropped if name in named] or (direct + dropped if is_about_an_import else direct)
    needed_by = sorted({frame.path for failure in failures if (frame := failure.project_frame)})
    for package in list(dict.fromkeys(guesses))[:_MOST_GUESSES]:
        remedy, required = Remedy(kind=RemedyKind.DECLARE, summary=package), Required(package, None)
        version = before.releases[package]
        yield requirement_step(runner, breakage.ends.bad, draft, remedy, required, version, needed_by)


def _pin_steps(
    runner: Runner, breakage: Breakage, draft: Draft, kind: RemedyKind, pin: str, passing: str
) -> Iterator[Step]:
    """Yields the step that pins the culprit's package, unless the draft's other requirements then leave no release.

    An environment that the pin rules out gets the `passing` release, or else the nearest one that they all allow.
    """
    package = breakage.culprit.package
    bounds = [Required(pin, None), *(required for required in draft.required if required.package == package)]
    state = runner.state_in(breakage.first_bad, runner.blank)
    releases = [release.version for release in installable_releases(package, state.spec.recipe.python, state.releases)]
    older = [version for version in reversed(releases) if parse_version(version) < parse_version(passing)]
    newer = [version for version in releases if parse_version(version) > parse_version(passing)]
    nearest = [passing, *(older if kind is RemedyKind.CAP else newer)]
    version = next((version for version in nearest if all(bound.allows(version) for bound in bounds)), None)
    if version is None:
        return
    remedy = Remedy(kind=kind, summary=pin)
    yield requirement_step(runner, breakage.ends.bad, draft, remedy, Required(pin, version), version)


def exclude(runner: Runner, breakage: Breakage, draft: Draft) -> Iterator[Step]:
    """Yields the step that moves the culprit's own package to a newer release that passes, if one is known."""
    culprit = breakage.culprit
    good, bad = version_of(culprit.last_good), version_of(culprit.first_bad)
    if culprit.pin is None or not (good and bad and culprit.last_good):
        return
    if bad < good:
        yield from _pin_steps(runner, breakage, draft, RemedyKind.UPGRADE, culprit.pin, culprit.last_good)
    elif culprit.fixed_in:
        pin = pin_for(culprit, runner.state_in(breakage.first_bad, draft).releases(culprit.package))
        if pin and Required(pin, None).allows(culprit.fixed_in):
            yield from _pin_steps(runner, breakage, draft, RemedyKind.EXCLUDE, pin, culprit.fixed_in)
        else:  # too many releases to list
            floor = f"{culprit.package}>={culprit.fixed_in}"
            yield from _pin_steps(runner, breakage, draft, RemedyKind.UPGRADE, floor, culprit.fixed_in)


def cap(runner: Runner, breakage: Breakage, draft: Draft) -> Iterator[Step]:
    """Yields the step that holds the culprit's package at its last good release."""
    culprit = breakage.culprit
    if culprit.pin and culprit.last_good and (pin := pin_for(culprit.but(fixed_in=None), ())):
        yield from _pin_steps(runner, breakage, draft, RemedyKind.CAP, pin, culprit.last_good)
