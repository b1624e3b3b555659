"""The part of advice that needs probes. It runs as a search does: it asks for tasks until it has its answers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.probe_results import (
    AdviceProbeResults,
    AdviceSpec,
    BoundsReport,
    FindBounds,
    FirstRelease,
    Survey,
)
from jaxwatch_core.advice.probing.first_release import Inspector, first_seen, first_warning
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.advice.probing.passing_range import PassingRangeSearch
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.observations import Deprecation
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import AnyTask, DeclarationsTask
from jaxwatch_core.replay.stored_results import distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded, map_in_parallel
from jaxwatch_core.search.find_culprit import progress_report
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.search.signals import NoCulprit
from jaxwatch_core.search.state import SearchState


def find_bounds(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `FindBounds`. Returns its report so far and the tasks to run next; with no tasks, it is over."""
    assert isinstance(state.spec, FindBounds)
    inquiry = state.spec.inquiry
    try:
        learned = _conduct(state, inquiry)
    except ResultsNeeded as suspended:
        return progress_report(state), distinct_tasks(suspended.tasks)
    except NoCulprit as reason:
        learned = AdviceProbeResults(problems=(str(reason),), lacks_surveys=inquiry.bounds)
    return BoundsReport(**dict(progress_report(state).ended(SearchVerdict.SURVEYED)), learned=learned), []


def _is_one_release(bounds: str) -> bool:
    return any(one.operator in ("==", "===") and "*" not in one.version for one in SpecifierSet(bounds))


def _subjects(state: SearchState, declared: dict[str, str]) -> list[str]:
    """What the matrix varies, and the upstreams that the project itself names, unless it asks for one release."""
    question = state.spec
    choices, lock = question.bad.wanted.choices, question.bad.lock
    varied = [name for name, choice in choices.items() if not is_exact(choice) or name in (*declared, "jax")]
    named = [name for name in declared if question.recipe.upstream(name) and not _is_one_release(declared[name])]
    provided = [one.name for one in lock.packages if one.provided] if lock else []
    return [name for name in dict.fromkeys([*varied, *named]) if release_group(name) == name and name not in provided]


def _conduct(state: SearchState, inquiry: AdviceSpec) -> AdviceProbeResults:
    question = state.spec
    end = question.bad
    state.progress.start_stage("reading the project's requirements")
    read = state.ask_or_abort(DeclarationsTask(recipe=question.recipe, revision=end.revision, wanted=end.wanted))
    if isinstance(read, NotDone):
        raise NoCulprit(f"The project's requirements could not be read. {read.reason}")
    declared = read.declarations.bounds
    subjects = _subjects(state, declared)
    # While one package moves, the others are what a user would have got with it.
    choices = {
        name: choice if is_exact(choice) and release_group(name) not in subjects else DECLARED
        for name, choice in end.wanted.choices.items()
    }
    state = replace(state, spec=question.but(bad=end.but(wanted=end.wanted.but(choices=choices))))
    problems: list[str] = []

    def survey(package: str) -> Survey:
        try:
            return PassingRangeSearch(
                PackageReleases(state, package), SpecifierSet(declared.get(package, "")), inquiry
            ).survey()
        except NoCulprit as stop:
            return Survey(package=package, row=inquiry.title, problem=f"The bounds of {package} are unknown. {stop}")

    def onset(find: Callable[[], FirstRelease | None]) -> FirstRelease | None:
        try:
            return find()
        except NoCulprit as stop:
            problems.append(str(stop))
            return None

    try:
        surveys = map_in_parallel(survey, subjects if inquiry.bounds else ())
        onsets = map_in_parallel(onset, list(_questions(state, inquiry)))
    finally:
        _label_the_rest(state, subjects)
    return AdviceProbeResults(
        surveys=tuple(surveys), onsets=tuple(filter(None, onsets)), problems=tuple(dict.fromkeys(problems))
    )


def _label_the_rest(state: SearchState, subjects: list[str]) -> None:
    """A swap that has passed is not made again, so no survey labels it."""
    for trial in state.probes:
        labels = trial.candidate.lock.labels
        if named := [f"{name} {labels[name]}" for name in subjects if name in labels]:
            state.progress.label(trial.candidate, ", ".join(named))


def _caller_of(state: SearchState, warned: Deprecation) -> dict[str, str]:
    """A third package stays at the release that makes the call, or else its own past would be dated."""
    caller = warned.trigger.package or ""
    locks = (trial.candidate.lock for trial in state.history if warned in trial.result.report.remarks.deprecations)
    return next(({caller: lock.releases[caller]} for lock in locks if caller in lock.releases), {})


def _questions(state: SearchState, inquiry: AdviceSpec) -> Iterator[Callable[[], FirstRelease | None]]:
    installed = {name for trial in state.history for name in trial.candidate.lock.releases}
    owners = {
        variable: name
        for variable in inquiry.variables
        for name in sorted(installed, key=len)
        if variable.startswith(f"{name.upper().replace('-', '_')}_") and release_group(name) == name
    }
    packages = {one.package for one in inquiry.deprecations} | set(owners.values())
    for package in sorted(packages | ({"jax"} & installed if inquiry.xla_flags else set())):
        warned = [one for one in inquiry.deprecations if one.package == package]
        tests = sorted({one.test for one in warned})
        # The CPU is enough to see what a release holds.
        inspector = Inspector(
            PackageReleases(replace(state.on_cpu, history=state.history), package),
            inquiry.has_nightly,
            names=tuple(sorted({one.name for one in warned if one.name})),
            variables=tuple(variable for variable, owner in owners.items() if owner == package),
            xla_flags=inquiry.xla_flags if package == "jax" else (),
        )
        for one in warned:
            yield partial(first_warning, PackageReleases(state, package, _caller_of(state, one)), one, tests)
            if one.name:
                yield partial(
                    inspector.first_without,
                    "removed",
                    one.topic,
                    one.name,
                    first_seen(PackageReleases(state, package), one),
                )
        yield from (partial(inspector.first_without, "unread", one, one) for one in inspector.variables)
        yield from (partial(inspector.first_without, "rejected", one, one) for one in inspector.xla_flags)
