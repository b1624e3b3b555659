"""From a person's `--good` and `--bad` to a question."""

from collections.abc import Sequence
from datetime import datetime

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import DECLARED, end_of_day, is_range
from jaxwatch_core.model.recipe import Cell, ResolveRequest, Revision
from jaxwatch_core.search.spec import End, SearchSpec
from jaxwatch_core.views.requests import EndRequest, SearchRequest


def check_ends(request: SearchRequest) -> None:
    for end in filter(None, (request.good, request.bad, request.fixed)):
        for name, choice in end.pins.items():
            if is_range(choice):
                raise UsageError(f"An end needs one release of {name}, not the range {choice}.")
            if name in request.pins:
                raise UsageError(f"{name} is held at {request.pins[name][0]} throughout, so it cannot also be an end.")
    if request.good == request.bad:
        raise UsageError("The good and the bad end are the same. Give two different versions or dates.")


def searched_cell(request: SearchRequest, cells: Sequence[Cell], constraints: tuple[str, ...]) -> Cell:
    """The suite's first cell, keeping only the choices that all its cells share."""
    suites = list(dict.fromkeys(cell.recipe.suite for cell in cells))
    if len(suites) > 1:
        raise UsageError(f"A search follows one suite. Choose it with --suite: {', '.join(suites)}.")
    first = cells[0]
    choices = {
        name: choice if all(cell.choices.get(name) == choice for cell in cells) else DECLARED
        for name, choice in first.choices.items()
    }
    return first.but(choices=choices, recipe=first.recipe.but(constraints=constraints))


def question_for(request: SearchRequest, cell: Cell, revision: Revision, now: datetime) -> SearchSpec:
    given = [end for end in (request.good, request.bad, request.fixed) if end]
    # A package that one end pins is in every end, if only as the project declares it.
    searched = {name: DECLARED for end in given for name in end.pins}

    def end_of(end: EndRequest) -> End:
        day = end.date or cell.as_of
        wanted = ResolveRequest(
            now=now, choices=cell.choices | searched | end.pins, as_of=end_of_day(day, now) if day else None
        )
        return End(revision=revision, wanted=wanted)

    return SearchSpec(
        recipe=cell.recipe,
        now=now,
        good=end_of(request.good) if request.good else None,
        bad=end_of(request.bad),
        later=end_of(request.fixed) if request.fixed else None,
        held=tuple(request.pins),
    )
