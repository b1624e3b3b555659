"""The first step: resolves the good and the bad end, runs the whole suite on them, and reads what fails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.choices import is_range
from jaxwatch_core.model.culprit import Proof
from jaxwatch_core.model.lock import Lock, Locked, is_build_entry
from jaxwatch_core.model.releases import offered_releases, parse_version
from jaxwatch_core.model.results import SUITE, Failure, Status
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import SelectionScope
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection.bisector import Bracket
from jaxwatch_core.search.give_up import NoCulprit, SearchAborted
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import End, FindCulprit, SearchSpec
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.pythons import pythons_for_pins
from jaxwatch_core.suite_status.missing import what_is_missing

TRIES = 3  # runs that an end gets to show what is expected of it, since a test may be flaky

Failing = dict[str, Failure]  # by test


@dataclass(frozen=True)
class OtherEnds:
    """A search whose bad end fails, in place of one whose bad end passed."""

    spec: FindCulprit
    note: str  # for its culprits


def whole_runs(state: SearchState, candidate: Candidate) -> list[Probe]:
    """Returns a candidate's runs of the whole suite. A run from history counts only if it passed or has failures."""
    probes = [probe for probe in state.probes_of(candidate) if probe.only.breadth is SelectionScope.SUITE]
    return [probe for probe in probes if probe.fresh or probe.result.status.is_green or probe.result.failing]


def has_failures(state: SearchState, candidate: Candidate) -> bool:
    """Whether anything fails in a candidate's first run of the whole suite. May suspend."""
    runs = whole_runs(state, candidate)
    if not runs:
        state.require_whole_suite(candidate)
    return bool(runs[0].result.failing)


def pins_or_date(end: End, lock: Lock) -> str:
    """Describes a lock by the packages that an end chooses, such as "jax 0.6.0", or else by its date."""
    pins = ", ".join(f"{package} {lock.labels[package]}" for package in end.wanted.choices if package in lock.by_name)
    return pins or f"{lock.date:%Y-%m-%d}"


def with_ranges_pinned(state: SearchState, end: End) -> End:
    """Returns an end with the newest release of each range in its place, as pip would take it. May suspend."""
    choices = dict(end.wanted.choices)
    for name, choice in end.wanted.choices.items():
        if is_range(choice):
            as_of, releases = end.wanted.as_of, offered_releases(state.releases(name))
            existing = [
                release.version for release in releases if not (as_of and release.uploaded and release.uploaded > as_of)
            ]
            matching = list(SpecifierSet(choice).filter(existing))
            if not matching:
                raise NoCulprit(f"The index has no release that matches {name}{choice}.")
            choices[name] = matching[-1]
    return end.but(wanted=end.wanted.but(choices=choices))


def resolve_end(state: SearchState, end: End, name: str) -> Candidate:
    """Returns an end's candidate, and labels it with `name`, such as "good". May suspend."""
    if end.python:
        state = state.on_python(end.python)
    candidate = Candidate(end.revision, end.lock, state.python) if end.lock else _resolved(state, end, name)
    described = pins_or_date(end, candidate.lock)
    if candidate.python:
        described = f"Python {candidate.python}, {described}"
    state.progress.label(candidate, f"{name} end ({described})")
    return candidate


def _resolved(state: SearchState, end: End, name: str) -> Candidate:
    """Resolves an end. If nobody chose the Python and it cannot install the pins, the nearest that can is taken."""
    result = state.resolution(end.revision, end.wanted)
    if not isinstance(result, NotDone):
        return Candidate(end.revision, result.lock, state.python)
    if state.spec.recipe.any_python and not end.python:
        for python in pythons_for_pins(state, end.wanted):
            if candidate := state.on_python(python).resolve(end.revision, end.wanted):
                return candidate
    raise SearchAborted(f"The {name} end cannot be installed: {result.reason}")


def resolve_both_ends(state: SearchState, good_end: End) -> Bracket:
    """Resolves a good end and the spec's bad end side by side. May suspend."""
    ends = {"good": good_end, "bad": state.spec.bad}
    good, bad = map_in_parallel(lambda name: resolve_end(state, ends[name], name), ends)
    follows_the_bad_end = bad.python and not (good_end.python or good_end.lock)
    if follows_the_bad_end and state.on_python(bad.python).resolve(good_end.revision, good_end.wanted):
        good = resolve_end(state, good_end.but(python=bad.python), "good")
    if good.key == bad.key and (moved := date_moved(state, state.spec.bad, bad)):
        raise SearchAborted(f"The two ends have the same packages. {moved}")
    return Bracket(good, bad)


def date_moved(state: SearchState, end: End, candidate: Candidate) -> str | None:
    """Tells people what to do if an end's date is too early for its Python, and so was moved."""
    asked, python = end.wanted.as_of, candidate.python or state.spec.recipe.python
    if end.lock or asked is None or candidate.lock.date <= asked:
        return None
    too_old = f"Packages from before {candidate.lock.date:%Y-%m-%d} are too old for Python {python}"
    return f"{too_old}, so that date was taken. Give an older --python, or versions in place of dates."


def stand_in_for_bad_end(state: SearchState, good: Candidate) -> Candidate:
    """Returns a candidate for a bad end that no longer resolves, and so has no lock. May suspend.

    The candidate is the good lock, with each package that is not pinned moved to its newest release.
    """
    names = list(good.lock.releases)
    listings = dict(zip(names, map_in_parallel(state.releases, names), strict=True))
    pinned = {name for name, choice in state.spec.bad.wanted.choices.items() if choice[0].isdigit()}

    def newest(package: Locked) -> Locked:
        releases = offered_releases(listings.get(package.name, ())) if package.name not in pinned else []
        newer = [release for release in releases if release.uploaded is None or release.uploaded > good.lock.date]
        usable = [release for release in newer if not release.obstacle(state.spec.recipe.python)]
        if usable and usable[-1].number > parse_version(package.version):
            return package.but(version=usable[-1].version, hashes=(), content="", from_source=False)
        return package

    return Candidate(state.spec.bad.revision, good.lock.but(packages=tuple(map(newest, good.lock.packages))))


def _run_the_ends(state: SearchState, ends: Sequence[Candidate | None]) -> None:
    state.progress.start_stage("running the ends")
    not_run = {end.key: end for end in ends if end and not whole_runs(state, end)}
    if not_run:
        state.require_whole_suite(*not_run.values())


def record_ends(state: SearchState, good: Candidate | None, bad: Candidate) -> None:
    """Puts a job of each end into the report. Of several bad ends, the first that fails and has a good end counts."""
    bad_runs, known = whole_runs(state, bad), state.progress.ends
    bad_run = next((run for run in bad_runs if run.result.failing), bad_runs[0])
    good_runs = (whole_runs(state, good) or state.probes_of(good)) if good else []
    known_to_fail = known and any(
        run.job == known.bad_job and run.result.failing for run in (*state.history, *state.all_probes)
    )
    if not (known and known.good_job and known_to_fail):
        state.progress.ends = Proof(good_job=good_runs[0].job if good_runs else None, bad_job=bad_run.job)


def _refuse_setup_problems(state: SearchState, failing: Failing, good: Candidate | None) -> None:
    """Gives up if a search that was started by hand finds only tests that lack a package, and that passed nowhere."""
    missing = [failure.missing for failure in failing.values() if failure.missing]
    if state.spec.bad.cell or len(missing) < len(failing):
        return
    at_good_end = [probe.result for probe in whole_runs(state, good)] if good else []
    if not any(
        result.passes(test) or (result.report.has_passes and test == SUITE)
        for result in at_good_end
        for test in failing
    ):
        options = " ".join(sorted({f"--with {package.name}" for package in missing}))
        raise NoCulprit(f"{what_is_missing(missing)} That is no regression: add {options}.")


def failures_at_bad_end(
    state: SearchState, bad: Candidate, tests: Collection[str] | None, alongside: Candidate | None = None
) -> Failing:
    """Returns those of `tests` that fail at the bad end, or with None, all that fail there. May suspend.

    `alongside` is the good end, whose first run can go side by side with the bad end's.
    """
    _run_the_ends(state, [bad, alongside])
    record_ends(state, alongside, bad)
    probes = whole_runs(state, bad)
    for probe in probes:
        if probe.result.report.wrong_environment:
            raise NoCulprit(f"The suite does not run in the environment that it is given. {probe.result.reason}")
    failures = (failure for probe in probes for failure in probe.result.failing)
    failing = {failure.test: failure for failure in failures if tests is None or failure.test in tests}
    if failing:
        _refuse_setup_problems(state, failing, alongside)
        return failing
    if sum(probe.fresh for probe in probes) < TRIES:
        state.require_whole_suite(bad)
    reason = f"Nothing failed in {count(len(probes), 'run')} of the bad end."
    if alongside and tests is None and always_fails(state, alongside):
        reason += " The good end fails, so the two may be swapped."
    else:
        reason += f" {how_to_reproduce(state.spec)}"
    raise NoCulprit(reason, SearchVerdict.NOT_REPRODUCED)


def always_fails(state: SearchState, candidate: Candidate) -> bool:
    runs = whole_runs(state, candidate)
    return bool(runs) and all(probe.result.status.is_red for probe in runs)


def how_to_reproduce(spec: SearchSpec) -> str:
    """Tells people what to try when the bad end shows nothing wrong."""
    if spec.bad.cell:
        return "The failure may have been an outage or a flaky test. Run the cell again to see."
    if spec.bad.file:
        advice = "Look for what the file does not hold: a variable (--env), the Python (--python), data or a device."
    else:
        advice = "Give the `pip freeze` of an environment that shows it as the bad end, and its variables with --env."
    if spec.recipe.script and not spec.recipe.script.same_output:
        advice += " If it prints something wrong and still exits with 0, add --same-output, which reads stdout."
    return advice


def with_older_build_requirements(state: SearchState, good_end: End, ends: Bracket) -> Candidate:
    """Returns the good end, with the build requirements of its own date if today's build neither end. May suspend.

    A new setuptools, say, breaks the build at both ends. With the old setuptools at the good end, it can be found.
    """
    good, bad = ends.candidates
    if good_end.lock or good.lock.date >= bad.lock.date or not any(map(is_build_entry, good.lock.by_name)):
        return good
    _run_the_ends(state, [bad, good])
    if any(whole_runs(state, end)[0].result.status is not Status.UNINSTALLABLE for end in (good, bad)):
        return good
    state.progress.labels[bad.key] = f"bad end ({pins_or_date(state.spec.bad, bad.lock)})"
    wanted = good_end.wanted.but(builds_as_of=good.lock.date)
    return resolve_end(state, good_end.but(wanted=wanted, python=good.python), "good")
