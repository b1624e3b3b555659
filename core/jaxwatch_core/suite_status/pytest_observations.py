"""Reads warnings, metrics and the other observations out of the pytest plugin's events."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.observations import Deprecation, Frame, Metrics, Observations, Uncollected
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.suite_status.uncollected import uncollected_in

Event = dict[str, Any]
# From an absolute path, line and function to a frame, or None for one that belongs to pytest or Python.
Locator = Callable[[str, int, str], Frame | None]

_LONGEST_CASE = 60
_MOST_METRICS_OF_A_TEST = 50


def _of_kind(events: Iterable[Event], kind: str) -> Iterator[Event]:
    return (event for event in events if event["event"] == kind)


def metrics_in(events: Iterable[Event]) -> Metrics:
    """Returns the finite numbers that each test recorded with `record_property`."""
    found = {
        event["test"]: {
            strip_control_codes(name): value for name, value in event["metrics"].items() if math.isfinite(value)
        }
        for event in _of_kind(events, "metrics")
    }
    return {test: dict(list(metrics.items())[:_MOST_METRICS_OF_A_TEST]) for test, metrics in found.items() if metrics}


def _deprecation(event: Event, locate: Locator, package: str, watched: Collection[str]) -> Deprecation | None:
    """Returns a package's warning with the line that caused it, or None if it is no concern of the project's."""
    located = (locate(*frame) for frame in event["frames"])
    frames = [frame for frame in located if frame and release_group(frame.package or "") != release_group(package)]
    # What two other packages have to settle between them is no concern of this project's.
    if not frames or (frames[0].package and package not in watched):
        return None
    return Deprecation(
        package=package,
        **{key: strip_control_codes(event[key]) for key in ("module", "category", "message", "test")},
        trigger=frames[0],
        via=next((frame for frame in frames if not frame.package), None) if frames[0].package else None,
    )


def _uncollected(events: Sequence[Event], read: Callable[[str], str]) -> Iterator[Uncollected]:
    members = list(_of_kind(events, "members"))
    collected = {f"{event['test']}::{name}" for event in members for name in event["names"]}
    collected -= {event["test"] for event in members if event["empty"]}
    bases = {base for event in members for base in event["bases"] or ()}
    for file in sorted({event["test"] for event in members if event["bases"] is None}):
        yield from uncollected_in(file, read(file), collected, bases)


def _case(arguments: str) -> str:
    """Returns the arguments of one of absl's numbered cases, as one short line."""
    text = " ".join(strip_control_codes(arguments).split())
    return text if len(text) <= _LONGEST_CASE else f"{text[:_LONGEST_CASE]}… {digest(text)[:6]})"


def observations_in(
    events: Sequence[Event],
    locate: Locator,
    owners: Mapping[str, str],
    watched: Collection[str],
    read: Callable[[str], str],
) -> Observations:
    """Returns the observations in the events of one attempt.

    `owners` gives the package of each top-level module that is not the project's. `watched` are the packages whose
    warnings count even when a third package causes them. `read` returns the text of a test file.
    """
    warned = (
        _deprecation(event, locate, owners[event["module"]], watched)
        for event in _of_kind(events, "warning")
        if event["module"] in owners
    )
    observations = Observations(
        deprecations=tuple(filter(None, warned)),
        uncollected=tuple(_uncollected(events, read)),
        skips={event["test"]: strip_control_codes(event["reason"]) for event in _of_kind(events, "skip")},
        cases={test: _case(text) for event in _of_kind(events, "cases") for test, text in event["cases"].items()},
    )
    return Observations.of_all(
        [observations, *(Observations(options=event["options"]) for event in _of_kind(events, "options"))]
    )
