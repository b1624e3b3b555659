"""Looks for a good end among earlier dates, when no passing environment is known.

It runs the bad end's cell with the packages of a week earlier, then a month, three months and so on, until the test
passes. If it never does, it tries the bad end's packages on older versions of Python.
"""

from collections.abc import Generator, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NoReturn

from jaxwatch_core.model.choices import GIT, LATEST, NIGHTLY
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import INSTALL, Failure
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.ends import whole_runs
from jaxwatch_core.search.steps.pythons import older_pythons, with_nearest_packages

_DAYS_BACK = (7, 30, 90, 180, 365, 730, 1095, 1825, 2920, 4380, 7300)
_MOST_HALVINGS = 6
_MOST_RUN_AGAIN = 3
_MOST_OLDER_PYTHONS = 3


def _run_as_of(state: SearchState, bad: Candidate, date: datetime) -> tuple[Candidate | None, ResolveRequest]:
    """Returns the bad end's cell as of a date, once it has run, and the request that resolved to it. May suspend."""
    wanted = state.spec.bad.wanted
    movable = {
        name: LATEST if choice == NIGHTLY or choice.startswith(GIT) else choice
        for name, choice in wanted.choices.items()
        if name not in state.spec.held
    }
    state.progress.start_stage(f"stepping back to {date:%Y-%m-%d}")
    choices = wanted.choices | candidate_locks.pins_at(state, movable, date)
    prefer = wanted.prefer | candidate_locks.before_file(state, bad.lock, date)
    earlier = wanted.but(choices=choices, as_of=date, prefer=prefer)
    if any(probe.result.failure_of(INSTALL) for probe in whole_runs(state, bad)):
        earlier = earlier.but(builds_as_of=date)
    candidate = state.resolve(bad.revision, earlier)
    if candidate:
        state.progress.label(candidate, f"as of {date:%Y-%m-%d}")
        if not whole_runs(state, candidate):
            state.require_whole_suite(candidate)
    return candidate, earlier


def _first_failure(state: SearchState, candidate: Candidate, test: str) -> Failure | None:
    return whole_runs(state, candidate)[0].result.failure_of(test)


def earlier_candidates(state: SearchState, bad: Candidate, test: str) -> Iterator[tuple[Candidate, ResolveRequest]]:
    """Yields the cell as of ever earlier dates, each lock once it has run, and with its request. May suspend.

    Where `test` stops failing as it does at the bad end, but does not pass, the packages are probably too old for the
    project. The dates at which the project works then lie between that date and the last one tried, so the first such
    gap is halved.
    """
    seen = {bad.key}

    def fails_alike(candidate: Candidate | None) -> bool:
        here = _first_failure(state, candidate, test) if candidate else None
        at_bad_end = _first_failure(state, bad, test)
        return bool(here and at_bad_end and here.symptom == at_bad_end.symptom)

    def passes(candidate: Candidate | None) -> bool:
        return bool(candidate and any(probe.result.passes(test) for probe in whole_runs(state, candidate)))

    def visit(date: datetime) -> Generator[tuple[Candidate, ResolveRequest], None, Candidate | None]:
        candidate, wanted = _run_as_of(state, bad, date)
        if candidate and candidate.key not in seen:
            seen.add(candidate.key)
            yield candidate, wanted
        return candidate

    too_new, has_halved = bad.lock.date, False
    for days in _DAYS_BACK:
        date = bad.lock.date - timedelta(days=days)
        candidate = yield from visit(date)
        if fails_alike(candidate):
            too_new = date
        elif not has_halved:
            has_halved, too_old = True, date
            for _ in range(_MOST_HALVINGS):
                if passes(candidate):
                    break
                middle = too_old + (too_new - too_old) / 2
                candidate = yield from visit(middle)
                if fails_alike(candidate):
                    too_new = middle
                else:
                    too_old = middle
    yield from _on_older_pythons(state, bad)


def _on_older_pythons(state: SearchState, bad: Candidate) -> Iterator[tuple[Candidate, ResolveRequest]]:
    """Yields the bad end on each of the last few Pythons that the workers have, once it has run. May suspend."""
    for python in older_pythons(state.python_of(bad))[:_MOST_OLDER_PYTHONS]:
        state.progress.start_stage(f"stepping back to Python {python}")
        if candidate := with_nearest_packages(state, bad, python):
            state.progress.label(candidate, f"Python {python}")
            if not whole_runs(state, candidate):
                state.require_whole_suite(candidate)
            yield candidate, candidate_locks.request_like(state, candidate.lock)


def _run_doubtful_again(state: SearchState, visited: Sequence[Candidate], failure: Failure) -> None:
    """Gives a second run to the latest dates that failed with another error, which may have been an outage's."""
    doubtful = []
    for candidate in sorted(visited, key=lambda candidate: candidate.lock.date, reverse=True):
        found = _first_failure(state, candidate, failure.test)
        if found and found.symptom != failure.symptom:
            doubtful.append(candidate)
    if run_once := [candidate for candidate in doubtful[:_MOST_RUN_AGAIN] if len(whole_runs(state, candidate)) == 1]:
        state.require_whole_suite(*run_once)


def give_up_stepping_back(
    state: SearchState, bad: Candidate, visited: Sequence[Candidate], failure: Failure
) -> NoReturn:
    """Raises `NoCulprit` for a test that passed at none of the `visited` dates. May suspend first, to make sure."""
    test, probes = failure.test, whole_runs(state, bad)
    if any(probe.result.passes(test) for probe in probes):
        raise NoCulprit(f"{test} both passed and failed on the bad end: it is flaky.", SearchVerdict.FLAKY)
    if len(probes) < 2:
        state.require_whole_suite(bad)
    other_pythons = [state.python_of(candidate) for candidate in visited if candidate.python != bad.python]
    visited = [candidate for candidate in visited if candidate.python == bad.python]
    _run_doubtful_again(state, visited, failure)
    for candidate in visited:
        if any(probe.result.report.skips(test) for probe in whole_runs(state, candidate)):
            raise NoCulprit(
                f"{test} is skipped as of {candidate.lock.date:%Y-%m-%d} and passes at no earlier date, "
                f"so there is no pass to search from: {failure.headline}"
            )
    dates = [candidate.lock.date for candidate in visited]
    since = f"back to {min(dates):%Y-%m-%d}" if dates else "since none has other packages"
    if other_pythons:
        since += f", nor on Python {' or '.join(other_pythons)}"
    raise NoCulprit(f"{test} passes at no earlier date, {since}, so no upstream change explains it: {failure.headline}")
