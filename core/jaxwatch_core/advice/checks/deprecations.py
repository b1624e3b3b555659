"""Findings about the deprecation warnings that a run's tests met."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.first_releases import (
    cells_with_the_change,
    describe_installed,
    describe_release,
    first_release_of,
)
from jaxwatch_core.advice.findings import MOST_TESTS, OWNER_IS_PROJECT, Finding, FindingKind, Severity, trim_evidence
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.model.choices import FLOOR, NIGHTLY, is_exact
from jaxwatch_core.model.observations import Deprecation

_MOST_LINES = 8
_LONGEST_QUOTE = 150


class DeprecatedUse(NamedTuple):
    """A line that triggers a warning, with the cell that has the lowest release to warn at that line."""

    warning: Deprecation
    cell: CellResultWithJob

    @property
    def is_in_a_third_package(self) -> bool:
        return bool(self.warning.trigger.package)


def uses_by_topic(cells: Sequence[CellResultWithJob]) -> dict[str, list[DeprecatedUse]]:
    """Groups the cells' warnings by topic, with each line once. The project's own lines, and their topics, go first."""
    by_topic: dict[str, dict[str, DeprecatedUse]] = {}
    for cell in cells:
        for warning in cell.observations.deprecations:
            if _is_from_an_outdated_third_package(warning, cell, cells):
                continue
            by_place, place = by_topic.setdefault(warning.topic, {}), _place_of(warning)
            known = by_place.get(place)
            if known is None or cell.version(warning.package) < known.cell.version(warning.package):
                by_place[place] = DeprecatedUse(warning, cell)
    uses = {topic: sorted(by_place.values(), key=_listing_order) for topic, by_place in by_topic.items()}
    topics = sorted(uses, key=lambda topic: (uses[topic][0].is_in_a_third_package, topic))
    return {topic: uses[topic] for topic in topics}


def _is_from_an_outdated_third_package(
    warning: Deprecation, cell: CellResultWithJob, cells: Sequence[CellResultWithJob]
) -> bool:
    """Whether another cell has a newer release of the package that triggers a warning, which is the one that counts."""
    caller = warning.trigger.package
    return bool(caller and any(sibling.version(caller) > cell.version(caller) for sibling in cells))


def _place_of(warning: Deprecation) -> str:
    trigger = warning.trigger
    # A third package's lines move between its releases, so its function stands for the place.
    return f"{trigger.path} {trigger.function}" if trigger.package else str(trigger)


def _listing_order(use: DeprecatedUse) -> tuple[bool, str, int]:
    return use.is_in_a_third_package, use.warning.trigger.path, use.warning.trigger.line


def deprecations(cells: Sequence[CellResultWithJob], first_releases: Sequence[FirstRelease]) -> Iterator[Finding]:
    """Yields a finding for each topic, with the releases that first warned and that removed the name, if known.

    `first_releases` may be from an earlier run. Where this run's cells contradict one, the cells win.
    """
    for topic, uses in uses_by_topic(cells).items():
        warned_cells = [
            cell for cell in cells if any(warning.topic == topic for warning in cell.observations.deprecations)
        ]
        since = _first_to_warn(topic, warned_cells, first_releases)
        removal = _first_without_the_name(topic, warned_cells, first_releases)
        # A user can do nothing about what a third package did in the past, as in a cell for the floor.
        will_break_it = removal is not None and any(map(_has_todays_packages, warned_cells))
        is_urgent = will_break_it or not uses[0].is_in_a_third_package
        yield _deprecation(uses, since, removal, Severity.WARNING if is_urgent else Severity.NOTE)


def _has_todays_packages(cell: CellResultWithJob) -> bool:
    return not cell.cell.as_of and not any(choice == FLOOR or is_exact(choice) for choice in cell.cell.choices.values())


def _first_to_warn(
    topic: str, warned_cells: Sequence[CellResultWithJob], first_releases: Sequence[FirstRelease]
) -> FirstRelease | None:
    since = first_release_of(first_releases, UpstreamChange.WARNS, topic)
    if since is None:
        return None
    an_older_release_warns = len(cells_with_the_change(since, warned_cells)) < len(warned_cells)
    return None if an_older_release_warns else since


def _first_without_the_name(
    topic: str, warned_cells: Sequence[CellResultWithJob], first_releases: Sequence[FirstRelease]
) -> FirstRelease | None:
    removal = first_release_of(first_releases, UpstreamChange.REMOVED, topic)
    if removal is None or not removal.last_without:
        return None  # if no release has the name, the message named something that never existed
    still_warns = bool(cells_with_the_change(removal, warned_cells))
    return None if still_warns else removal


def _deprecation(
    uses: Sequence[DeprecatedUse], since: FirstRelease | None, removal: FirstRelease | None, severity: Severity
) -> Finding:
    """Returns one finding for all the uses of a deprecated thing, with the releases that deprecate and remove it."""
    warning = uses[0].warning
    lowest_cell = min((use.cell for use in uses), key=lambda cell: cell.version(warning.package))
    tests = tuple(dict.fromkeys(use.warning.test for use in uses if use.warning.test))
    probes = [evidence for first in (since, removal) if first for evidence in first.evidence]
    return Finding(
        kind=FindingKind.DEPRECATION,
        severity=severity,
        subject=warning.topic,
        title=_title(warning, lowest_cell, since, removal),
        details=tuple(_details(uses, removal)),
        package=warning.package,
        since=since.release if since else None,
        removed_in=removal.release if removal else None,
        line=str(warning.trigger),
        owner=warning.trigger.package or OWNER_IS_PROJECT,
        tests=tests[:MOST_TESTS],
        test_count=len(tests),
        evidence=trim_evidence([*probes, lowest_cell.evidence("warned")]),
    )


def _title(
    warning: Deprecation, lowest_cell: CellResultWithJob, since: FirstRelease | None, removal: FirstRelease | None
) -> str:
    if warning.is_of_its_name:
        title = f"{warning.name} is deprecated"
    else:
        title = f"{warning.package} warns “{warning.claim[:_LONGEST_QUOTE]}”"
    if since:
        title += f" since {describe_release(since)}"
    else:
        title += f" in {describe_installed(lowest_cell, warning.package)}"
    if removal:
        title += f", and was removed in {describe_release(removal)}"
    return title


def _details(uses: Sequence[DeprecatedUse], removal: FirstRelease | None) -> Iterator[str]:
    warning = uses[0].warning
    yield f"{warning.category}: {' '.join(warning.message.split())}"
    for use in uses[:_MOST_LINES]:
        yield f"At {_describe_line(use.warning)}"
    if len(uses) > _MOST_LINES:
        yield f"And at {len(uses) - _MOST_LINES:,} more lines."
    if removal and removal.release != NIGHTLY:
        yield f"The newest release that was checked, {removal.newest}, no longer has {warning.name}."


def _describe_line(warning: Deprecation) -> str:
    trigger = warning.trigger
    if not trigger.package:
        return f"{trigger}, in the project's code"
    caller = f", called from {warning.via}" if warning.via else ""
    return f"{trigger}, in {trigger.package}, a third package{caller}"
