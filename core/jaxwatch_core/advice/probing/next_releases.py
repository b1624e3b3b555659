"""Chooses which releases the search for bounds runs next, from what is known of the others."""

from collections.abc import Sequence
from itertools import pairwise

from jaxwatch_core.advice.probe_results import AdviceSpec, RangeEnd
from jaxwatch_core.advice.probing.inferred_edges import inferred_edge
from jaxwatch_core.advice.probing.release_table import ReleaseTable
from jaxwatch_core.search.steps.releases import find_suspects

_MOST_TRIED_BLIND = 7  # releases to try at an end, or in search of a first pass, before giving that up
_LOOK_PAST_A_CAP = 2
_LOOK_PAST_A_FLOOR = 1
_WIDEST_GAP_RUN_WHOLE = 6
_FEWEST_RELEASES_TO_INFER = 4


def first_to_try(table: ReleaseTable, spec: AdviceSpec) -> list[int]:
    """Returns the releases that start the search: both ends, and those of the row's cells that are still unknown.

    Once those are in, and while nothing has passed, it returns the middle of the widest unknown gap. A row that
    answers for only one end runs the other only if its own is not green.
    """
    ends = []
    if len(table.untestable) < _MOST_TRIED_BLIND:
        testable = [position for position in table.positions if position not in table.untestable]
        ends = testable[:1] + testable[-1:]
    if spec.only_end and table.versions:
        own_end = 0 if spec.only_end is RangeEnd.FLOOR else len(table.versions) - 1
        judgement = table.judged.get(own_end)
        if table.unknown([own_end]) or (judgement and judgement.probe.result.status.is_green):
            ends = [own_end]
    of_cells = [probe for probe in table.releases.state.history if probe.candidate.lock.identity in spec.locks]
    in_cells = {table.releases.version_in(probe.candidate) for probe in of_cells}
    unknown = table.unknown(table.positions)
    if wanted := [position for position in unknown if position in ends or table.versions[position] in in_cells]:
        return wanted
    has_green_run = any(judgement.probe.result.status.is_green for judgement in table.judged.values())
    if has_green_run or len(table.judged) >= _MOST_TRIED_BLIND:
        return []
    edges = sorted({-1, len(table.versions), *table.judged})
    widest = max((table.unknown(range(low + 1, high)) for low, high in pairwise(edges)), key=len)
    return [_middle(widest)] if widest else []


def next_between(table: ReleaseTable, good: int, bad: int, unknown: Sequence[int]) -> int:
    """Picks one of the unknown releases between a pass and a failure: the middle one, unless there is a hint.

    If a search for a culprit has shown that 0.5.3 passes some test and 0.6.0 fails it, those two go first. So do the
    two between which a name in the error, or one that the project uses, came or went. No hint sets a bound.
    May suspend.
    """
    beside_a_break = _beside_known_breaks(table)
    likely = [position for position in unknown if position in beside_a_break]
    if not likely and len(unknown) > 1:
        edge = _edge_from_the_error(table, good, bad)
        likely = [position for position in unknown if table.versions[position] in edge]
    if not likely and len(unknown) >= _FEWEST_RELEASES_TO_INFER:
        releases = table.releases
        edge = inferred_edge(releases.state, releases.package, table.versions[good], table.versions[bad])
        likely = [position for position in unknown if table.versions[position] in edge]
    return _middle(likely or unknown)


def _edge_from_the_error(table: ReleaseTable, good: int, bad: int) -> list[str]:
    """Returns the two releases between which a name in the bad one's error came or went, if any. May suspend."""
    step = 1 if good < bad else -1
    versions = [table.versions[position] for position in range(good, bad + step, step)]
    failure = next(iter(table.judged[bad].broken.values()))
    for clue, version in find_suspects(table.releases.state, table.releases.package, versions, [failure]):
        if not clue.is_wording:
            return [versions[versions.index(version) - 1], version]
    return []


def _beside_known_breaks(table: ReleaseTable) -> set[int]:
    """Returns the positions of each two adjacent releases of which history has one green, and the other only red."""
    green, red = set(), set()
    for probe in table.releases.state.history:
        version = table.releases.version_in(probe.candidate)
        if probe.result.status.is_green:
            green.add(version)
        elif probe.result.status.is_red:
            red.add(version)
    only_red = red - green
    positions: set[int] = set()
    for position, adjacent in enumerate(pairwise(table.versions)):
        if green.intersection(adjacent) and only_red.intersection(adjacent):
            positions.update((position, position + 1))
    return positions


def all_between_failures(table: ReleaseTable, low: int, high: int) -> list[int]:
    """Returns the unknown releases between two failures, if they are few and there are passes on both sides.

    Each would otherwise get a `!=` without having run.
    """
    unknown = table.unknown(range(low + 1, high))
    is_between_passes = min(table.good) < low < max(table.good)
    return unknown if is_between_passes and len(unknown) < _WIDEST_GAP_RUN_WHOLE else []


def just_past_the_bounds(table: ReleaseTable) -> list[int]:
    """Returns the releases just beyond the first failure at each end, since a bad release is often fixed by the next.

    If 0.5.3 is the last pass and 0.6.0 fails, they are 0.6.1 and 0.6.2. A pass there turns the cap into a `!=`.
    """
    if not table.good:
        return []
    above = range(max(table.good) + 1, len(table.versions))
    below = range(min(table.good) - 1, -1, -1)
    beyond = []
    for outwards, reach in ((above, _LOOK_PAST_A_CAP), (below, _LOOK_PAST_A_FLOOR)):
        testable = [position for position in outwards if position not in table.untestable]
        if testable and testable[0] in table.judged:
            beyond += testable[1 : 1 + reach]
    return table.unknown(beyond)


def _middle(positions: Sequence[int]) -> int:
    return positions[len(positions) // 2]
