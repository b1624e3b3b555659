"""The entry point of the search behind `jaxwatch advise`. For one row, it finds bounds and then first releases.

It is replayed like any search: see `jaxwatch_core.replay`.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain

from packaging.specifiers import SpecifierSet

from jaxwatch_core.advice.probe_results import AdviceProbeResults, AdviceSpec, BoundsReport, FindBounds, PackageResults
from jaxwatch_core.advice.probing.date_changes import date_changes
from jaxwatch_core.advice.probing.package_releases import PackageReleases, is_whole_suite
from jaxwatch_core.advice.probing.passing_range import find_floor_on_older_python, find_passing_range
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import exact_version
from jaxwatch_core.model.text import describe_duration, some_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import AnyTask, DeclarationsTask
from jaxwatch_core.replay.stored_results import distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded, map_in_parallel
from jaxwatch_core.search.find_culprit import progress_report
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.search.state import SearchState

_SECONDS_BESIDE_A_WHOLE_RUN = 30  # for its install, and for the samples that lead to it


def find_bounds(state: SearchState) -> tuple[SearchReport, list[AnyTask]]:
    """Replays a `FindBounds`. Returns its report so far and the tasks to run next; with no tasks, it is over."""
    assert isinstance(state.spec, FindBounds)
    spec = state.spec.inquiry
    try:
        results = _search_row(state, spec)
    except ResultsNeeded as suspended:
        return progress_report(state), distinct_tasks(suspended.tasks)
    except NoCulprit as reason:
        results = AdviceProbeResults(problems=(str(reason),), lacks_surveys=spec.bounds)
    report = progress_report(state).ended(SearchVerdict.SURVEYED)
    return BoundsReport(**dict(report), learned=results), []


def _search_row(state: SearchState, spec: AdviceSpec) -> AdviceProbeResults:
    declared = _read_declared_bounds(state)
    packages = list(spec.packages) or _packages_to_bound(state, declared)
    packages.sort(key=lambda package: package != "jax")
    state = _without_choices_of(state, packages)
    try:
        searched: list[PackageResults] = []
        if spec.bounds and packages:
            state.progress.announcements.append(_expected_cost(state, spec, packages))
            # The first package goes alone: its answer matters most, and its passes also count for the others.
            search = partial(_search_package, state, spec, declared)
            searched += search(packages[0])
            searched += chain.from_iterable(map_in_parallel(search, packages[1:]))
        first_releases, problems = date_changes(state, spec)
    finally:
        _label_remaining_probes(state, packages)
    return AdviceProbeResults(surveys=tuple(searched), onsets=tuple(first_releases), problems=tuple(problems))


def _read_declared_bounds(state: SearchState) -> dict[str, str]:
    """Returns the project's bounds on each package that it requires. May suspend."""
    end = state.spec.bad
    state.progress.start_stage("reading the project's requirements")
    result = state.ask_or_abort(DeclarationsTask(recipe=state.spec.recipe, revision=end.revision, wanted=end.wanted))
    if isinstance(result, NotDone):
        raise NoCulprit(f"The project's requirements could not be read. {result.reason}")
    return result.declarations.bounds


def _packages_to_bound(state: SearchState, declared: Mapping[str, str]) -> list[str]:
    """Returns the run-time dependencies that the matrix varies, and the known upstreams that the project requires.

    A package that the matrix pins counts too, if it is jax or the project requires it. One that moves with another, as
    jaxlib does with jax, does not count, and nor does one that the worker's image provides.
    """
    recipe, end = state.spec.recipe, state.spec.bad
    test_only = _needed_only_by_tests(end.lock, declared) if end.lock and declared else set()
    varied = [name for name, choice in end.wanted.choices.items() if not is_exact(choice) and name not in test_only]
    in_matrix = [name for name in end.wanted.choices if name in varied or name in declared or name == "jax"]
    upstreams = [
        name for name, bounds in declared.items() if recipe.upstream(name) and not exact_version(SpecifierSet(bounds))
    ]
    provided = [package.name for package in end.lock.packages if package.provided] if end.lock else []
    names = dict.fromkeys([*in_matrix, *upstreams])
    return [name for name in names if release_group(name) == name and name not in provided]


def _needed_only_by_tests(lock: Lock, declared: Collection[str]) -> set[str]:
    """Returns the packages of a lock that none of the project's own dependencies brings in."""
    left = {package.name: package for package in lock.packages if package.name not in declared}
    while brought_in := [
        name
        for name, package in left.items()
        if any(parent in lock.by_name and parent not in left for parent in package.required_by)
    ]:
        for name in brought_in:
            del left[name]
    return set(left)


def _without_choices_of(state: SearchState, packages: Sequence[str]) -> SearchState:
    """Returns a state in which, while one package moves, the others are what a user would have got with it.

    Only the matrix's pins of packages that are not being searched stay.
    """
    end = state.spec.bad
    choices = {
        name: choice if is_exact(choice) and release_group(name) not in packages else DECLARED
        for name, choice in end.wanted.choices.items()
    }
    return state.with_bad_end(end.but(wanted=end.wanted.but(choices=choices)))


def _search_package(
    state: SearchState, spec: AdviceSpec, declared: Mapping[str, str], package: str
) -> list[PackageResults]:
    """Finds one package's passing range, on one Python or two. If that gives up, the others go on. May suspend."""
    releases, bounds = PackageReleases(state, package), declared.get(package, "")
    try:
        found = find_passing_range(releases, bounds, spec)
        below = find_floor_on_older_python(releases, bounds, spec, found)
    except NoCulprit as reason:
        return [
            PackageResults(package=package, row=spec.title, problem=f"The bounds of {package} are unknown. {reason}")
        ]
    rows = [found, below] if below else [found]
    state.progress.announcements.append(_answer(rows, spec))
    return rows


def _expected_cost(state: SearchState, spec: AdviceSpec, packages: Sequence[str]) -> str:
    """Says what a row's search will run. Each package needs its two ends, and one more run for each bound it finds."""
    seconds = max((probe.result.report.seconds for probe in state.history if is_whole_suite(probe)), default=0)
    runs = len(packages) * (2 if spec.only_end else 4)
    return (
        f"Searching the bounds of {', '.join(packages)} in {spec.title}. The suite took {describe_duration(seconds)}, "
        f"so expect up to about {describe_duration(runs * (seconds + _SECONDS_BESIDE_A_WHOLE_RUN))}."
    )


def _answer(rows: Sequence[PackageResults], spec: AdviceSpec) -> str:
    """Sums up one package's results, as in "jax passes on 0.4.31 to 0.5.3, and fails on 0.6.0 (tests)."."""
    passes_by_version = {tried.version: tried.passes for row in rows for tried in row.tried}
    versions = sorted(passes_by_version, key=parse_version)
    passing = [version for version in versions if passes_by_version[version]]
    failing = [version for version in versions if not passes_by_version[version]]
    span = " to ".join(dict.fromkeys(passing[:1] + passing[-1:])) or "no release that was run"
    failures = f", and fails on {some_of(failing)}" if failing else ""
    return f"{rows[0].package} passes on {span}{failures} ({spec.title})."


def _label_remaining_probes(state: SearchState, packages: Sequence[str]) -> None:
    """Labels the probes that this replay did not come across, such as a swapped candidate that has passed."""
    for probe in state.probes:
        labels = probe.candidate.lock.labels
        if releases := [f"{name} {labels[name]}" for name in packages if name in labels]:
            state.progress.label(probe.candidate, ", ".join(releases))
