"""With no good point known: looks for one among earlier dates."""

from collections.abc import Generator, Iterator, Sequence
from datetime import datetime, timedelta

from jaxwatch_core.model.choices import GIT, LATEST, NIGHTLY
from jaxwatch_core.model.recipe import Wanted
from jaxwatch_core.model.results import INSTALL, Failure
from jaxwatch_core.protocol.tasks import Only
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.state import Notebook, Point
from jaxwatch_core.search.steps.ends import whole_runs

_DAYS_BACK = (7, 30, 90, 180, 365, 730, 1095, 1825, 2920, 4380, 7300)
_MOST_HALVINGS = 6
_MOST_RUN_AGAIN = 3


def _at(notebook: Notebook, bad: Point, date: datetime) -> tuple[Point | None, Wanted]:
    question = notebook.question
    wanted = question.bad.wanted
    movable = {
        name: LATEST if choice == NIGHTLY or choice.startswith(GIT) else choice
        for name, choice in wanted.choices.items()
        if name not in question.held
    }
    notebook.journal.stage = f"stepping back to {date:%Y-%m-%d}"
    earlier = wanted.but(choices=wanted.choices | candidate_locks.pins_at(notebook, movable, date), as_of=date)
    if any(trial.result.failure_of(INSTALL) for trial in whole_runs(notebook, bad)):
        earlier = earlier.but(builds_as_of=date)
    if point := notebook.resolve(bad.revision, earlier):
        notebook.journal.labels.setdefault(point.key, f"as of {date:%Y-%m-%d}")
        if not whole_runs(notebook, point):
            raise notebook.run([(point, Only())])
    return point, earlier


def run_doubtful_again(notebook: Notebook, visited: Sequence[Point], failure: Failure) -> None:
    """Gives a second run to the latest dates that failed in a way of their own, since that may have been an outage."""
    doubtful = [
        point
        for point in sorted(visited, key=lambda point: point.lock.date, reverse=True)
        if (found := whole_runs(notebook, point)[0].result.failure_of(failure.test))
        and found.symptom != failure.symptom
    ]
    if once := [point for point in doubtful[:_MOST_RUN_AGAIN] if len(whole_runs(notebook, point)) == 1]:
        raise notebook.run([(point, Only()) for point in once])


def earlier_points(notebook: Notebook, bad: Point, test: str) -> Iterator[tuple[Point, Wanted]]:
    """The cell as it would have been at ever earlier dates, each lock run once.

    Where `test` stops failing as it does at the bad end, but does not pass, the packages are probably too old for the
    project. Its time lies between that date and the one before, so that gap is halved.
    """

    def fails_alike(point: Point | None) -> bool:
        here, there = (whole_runs(notebook, one)[0].result.failure_of(test) if one else None for one in (point, bad))
        return bool(here and there and here.symptom == there.symptom)

    def passes(point: Point | None) -> bool:
        return bool(point and any(trial.result.passes(test) for trial in whole_runs(notebook, point)))

    seen, later, has_halved = {bad.key}, bad.lock.date, False

    def visit(date: datetime) -> Generator[tuple[Point, Wanted], None, Point | None]:
        point, wanted = _at(notebook, bad, date)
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
