"""Checks command-line values with the same rules as the file and the API."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from jaxwatch_cli.end_files import is_meant_as_a_file, read_end_file
from jaxwatch_core.matrix.errors import from_validation
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import normal_as_of, parse_pin
from jaxwatch_core.model.culprit import PYTHON
from jaxwatch_core.views.requests import EndRequest, RunOptions

Values = list[str] | None


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Turns a model's refusal of a value into the message that matrix.yaml would give for it."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(str(from_validation(error.errors())[0])) from None


def selection_from(
    *,
    suites: Values = None,
    tags: Values = None,
    trigger: str | None = None,
    ref: str | None = None,
    pins: Values = None,
    python: Values = None,
) -> Selection:
    """Returns the part of the matrix that the options choose."""
    choices: dict[str, list[str]] = {}
    for name, choice in map(parse_pin, pins or ()):
        choices.setdefault(name, []).append(choice)
    with as_usage_error():
        return Selection(
            suites=suites or (), tags=tags or (), trigger=trigger, ref=ref, pins=choices, python=python or ()
        )


def options_from(
    fresh: bool,
    depth: str | None,
    budget: int | None,
    bisect: bool = True,
    advise: bool = False,
    packages: Values = None,
    remedies: bool | None = None,
) -> RunOptions:
    given: dict[str, object] = {"fresh": fresh, "bisect": bisect, "depth": depth and str(depth), "budget": budget}
    given |= {"advise": advise, "packages": tuple(packages or ()), "remedies": remedies}
    with as_usage_error():
        return RunOptions.model_validate({name: value for name, value in given.items() if value is not None})


def end_from(option: str, values: Values) -> EndRequest | None:
    """Reads the values of `--good`, `--bad` or `--fixed`: any number of pins, and at most one date and one file.

    A pin of `python` is the end's Python. A pin may be a range, such as `numpy<2`.
    """
    if not values:
        return None
    pins: dict[str, str] = {}
    dates, files = set(), []
    for value in dict.fromkeys(values):
        if is_meant_as_a_file(value):
            files.append(read_end_file(option, value))
            continue
        if re.search(r"==|[<>]|[!~]=", value):
            name, choice = parse_pin(re.sub(r"^([\w.-]+) *(?=[<>]|[!~]=)", r"\1==", value.strip()))
            if pins.setdefault(name, choice) != choice:
                raise UsageError(f"{option} has two versions of {name}. Keep one.")
            continue
        try:
            dates.add(normal_as_of(value))
        except ValueError:
            raise UsageError(f"{option} takes name==version, a date as YYYY-MM-DD or a file, not '{value}'.") from None
    if len(dates) > 1:
        raise UsageError(f"{option} has two dates. Keep one.")
    if len(files) > 1:
        raise UsageError(f"{option} has two files. Keep one.")
    python = pins.pop(PYTHON, None)
    with as_usage_error():
        return EndRequest(pins=pins, date=next(iter(dates), None), python=python, file=next(iter(files), None))
