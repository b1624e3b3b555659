"""Checks command-line values with the same rules as the file and the API."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from jaxwatch_core.matrix.errors import from_validation
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import normal_date, parse_pin
from jaxwatch_core.views.requests import EndRequest, RunOptions

Values = list[str] | None


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise UsageError(str(from_validation(error.errors())[0])) from None


def selection_from(
    suites: Values, tags: Values, trigger: str | None, ref: str | None, pins: Values, python: Values
) -> Selection:
    choices: dict[str, list[str]] = {}
    for name, choice in map(parse_pin, pins or ()):
        choices.setdefault(name, []).append(choice)
    with as_usage_error():
        return Selection(
            suites=suites or (), tags=tags or (), trigger=trigger, ref=ref, pins=choices, python=python or ()
        )


def options_from(fresh: bool, bisect: bool, depth: str | None, budget: int | None) -> RunOptions:
    with as_usage_error():
        options = RunOptions(fresh=fresh, bisect=bisect, depth=depth and str(depth))
        return RunOptions(**dict(options) | {"budget": budget or options.budget})


def end_from(option: str, values: Values) -> EndRequest | None:
    pins: dict[str, str] = {}
    for value in values or ():
        try:
            name, choice = parse_pin(value) if "==" in value else ("", normal_date(value))
        except ValueError:
            raise UsageError(f"{option} takes name==version or a date as YYYY-MM-DD, not '{value}'.") from None
        if pins.setdefault(name, choice) != choice:
            raise UsageError(f"{option} has two {f'versions of {name}' if name else 'dates'}. Keep one.")
    date = pins.pop("", None)
    return EndRequest(pins=pins, date=date) if values else None
