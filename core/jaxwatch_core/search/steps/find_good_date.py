"""With no good point known: looks for one among earlier dates."""

from collections.abc import Generator, Iterator, Sequence
from datetime import datetime, timedelta

from jaxwatch_core.model.choices import GIT, LATEST, NIGHTLY
from jaxwatch_core.model.recipe import ResolveRequest
from jaxwatch_core.model.results import INSTALL, Failure
from jaxwatch_core.protocol.tasks import TestSelection
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.state import Candidate, SearchState
from jaxwatch_core.search.steps.ends import whole_runs

_DAYS_BACK = (7, 30, 90, 180, 365, 730, 1095, 1825, 2920, 4380, 7300)
_MOST_HALVINGS = 6
_MOST_RUN_AGAIN = 3


def _at(state: SearchState, bad: Candidate, date: datetime) -> tuple[Candidate | None, ResolveRequest]:
    question = state.question
    wanted = question.bad.wanted
    movable = {
        name: LATEST if choice == NIGHTLY or choice.startswith(GIT) else choice
        for name, choice in wanted.choices.items()
        if name not in question.held
    }
    state.progress.stage = f"stepping back to {date:%Y-%m-%d}"
    earlier = wanted.but(choices=wanted.choices | candidate_locks.pins_at(state, movable, date), as_of=date)
    if any(trial.result.failure_of(INSTALL) for trial in whole_runs(state, bad)):
        earlier = earlier.but(builds_as_of=date)
    if point := state.resolve(bad.revision, earlier):
        state.progress.labels.setdefault(point.key, f"as of {date:%Y-%m-%d}")
        if not whole_runs(state, point):
            raise state.run([(point, TestSelection())])
    return point, earlier


def run_doubtful_again(state: SearchState, visited: Sequence[Candidate], failure: Failure) -> None:
    """Gives a second run to the latest dates that failed in a way of their own, since that may have been an outage."""
    doubtful = [
        point
        for point in sorted(visited, key=lambda point: point.lock.date, reverse=True)
        if (found := whole_runs(state, point)[0].result.failure_of(failure.test)) and found.symptom != failure.symptom
    ]
    if once := [point for point in doubtful[:_MOST_RUN_AGAIN] if len(whole_runs(state, point)) == 1]:
        raise state.run([(point, TestSelection()) for point in once])


def earlier_points(state: SearchState, bad: Candidate, test: str) -> Iterator[tuple[Candidate, ResolveRequest]]:
    """The cell as it would have been at ever earlier dates, each lock run once.

    Where `test` stops failing as it does at the bad end, but does not pass, the packages are probably too old for the
    project. Its time lies between that date and the one before, so that gap is halved.
    """

    def fails_alike(point: Candidate | None) -> bool:
        here, there = (whole_runs(state, one)[0].result.failure_of(test) if one else None for one in (point, bad))
        return bool(here and there and here.symptom == there.symptom)

    def passes(point: Candidate | None) -> bool:
        return bool(point and any(trial.result.passes(test) for trial in whole_runs(state, point)))

    seen, later, has_halved = {bad.key}, bad.lock.date, False

    def visit(date: datetime) -> Generator[tuple[Candidate, ResolveRequest], None, Candidate | None]:
        point, wanted = _at(state, bad, date)
        if point and point.key not in seen:
            seen.add(point.key)
            yield point, wanted
        return point

    for days in _DAYS_BACK:
        date = bad.lock.date - timedelta(days=days)
        point = yield from visit(date)
        if fails_alike(point):
            later = date
        elif not has_halved:
            has_halved, earlier = True, date
            for _ in range(_MOST_HALVINGS):
                if passes(point):
                    break
                middle = earlier + (later - earlier) / 2
                point = yield from visit(middle)
                earlier, later = (earlier, middle) if fails_alike(point) else (middle, later)
