"""Infers the range of a package's releases in which every name that a source uses exists. No test has run on it."""

from collections.abc import Sequence
from functools import partial

from jaxwatch_core.model.names import Use
from jaxwatch_core.model.releases import find_release, version_of
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.scan.findings import FindingKind
from jaxwatch_core.scan.history import Boundary, PackageHistory, ReadRelease
from jaxwatch_core.scan.package_scan import PackageScan


def infer_range(scan: PackageScan, python: str) -> str | None:
    """Returns a specifier such as `>=0.4.25,<0.6.0`, or None if no release that was read has all the names.

    It takes each name to exist in one unbroken run of releases. May suspend.
    """
    history = scan.history
    released = [position for position, choice in enumerate(history.choices) if version_of(choice)]
    newest = history.first_readable(released[::-1])
    latest = None if newest is None else history.at(newest)
    if newest is None or latest is None:
        return None
    uses = [use for use, _ in scan.uses if _counts(use)]
    broken = [use for use in uses if latest.breaks(use)]
    removals = map_in_parallel(partial(_find_removal, scan, newest), broken)
    never_there = [use for use, removal in zip(broken, removals, strict=True) if removal is None]
    if not all(use.is_ambiguous or latest.answer(use.lookup).is_uncertain for use in never_there):
        return None
    has_all = partial(_has_all, [use for use in uses if use not in never_there])
    cap = min(filter(None, removals), default=None)
    last = newest if cap is None else cap.previous
    if last is None or not history.passes(last, has_all):
        return None
    first = history.bisect(has_all, last, oldest=_oldest_to_try(scan, python, last)).first
    bounds = [f">={history.choices[first]}"]
    if first < scan.target.position < last and not has_all(scan.release):  # a later release brought a name back
        bounds.append(f"!={history.choices[scan.target.position]}")
    if cap:
        bounds.append(f"<{history.choices[last + 1]}")
    return ",".join(bounds)


def _counts(use: Use) -> bool:
    return not all(FindingKind.REMOVED in place.silenced for place in use.places)


def _has_all(uses: Sequence[Use], release: ReadRelease) -> bool:
    return not any(map(release.breaks, uses))


def _find_removal(scan: PackageScan, newest: int, use: Use) -> Boundary | None:
    """Returns where a use starts to break, or None if it works in no release that was tried."""

    def works(release: ReadRelease) -> bool:
        answer = release.answer(use.lookup)
        return release.runs(use) is False or not answer.step

    likely = [scan.target.position] if scan.floor is None else [scan.target.position, scan.floor]
    earlier = scan.history.find_before(newest, works, likely)
    return None if earlier is None else scan.history.bisect(lambda release: not works(release), newest, earlier)


def _oldest_to_try(scan: PackageScan, python: str, last: int) -> int:
    """Returns the position of the oldest release for the scan's Python, or of the declared floor if that is older."""
    on_own_python = (position for position in range(last + 1) if _installs_on(scan.history, position, python))
    oldest = next(on_own_python, 0)
    return oldest if scan.floor is None else min(oldest, scan.floor)


def _installs_on(history: PackageHistory, position: int, python: str) -> bool:
    release = find_release(history.listed, history.choices[position])
    return release is not None and not history.obstacle_on(python, release)
