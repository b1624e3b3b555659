"""Finds the first release of a package that has some change, given a way to check one release for it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxwatch_core.advice.findings import Evidence
from jaxwatch_core.advice.probe_results import FirstRelease, UpstreamChange
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.model.choices import NIGHTLY

# What a job shows of a release without the change, and of one with it.
_EVIDENCE_WORDS = {
    UpstreamChange.WARNS: ("does not warn", "warns"),
    UpstreamChange.REMOVED: ("has it", "lacks it"),
    UpstreamChange.UNREAD: ("reads it", "does not read it"),
    UpstreamChange.REJECTED: ("takes it", "rejects it"),
}
_MOST_UNTESTABLE_IN_A_ROW = 3


class ReleaseCheck(NamedTuple):
    """Whether one release has the change, and the job that shows it."""

    has_change: bool
    job: int
    label: str  # such as "jax 0.6.0"


# Checks a version, or returns None if it cannot be tested. May suspend.
Check = Callable[[str], ReleaseCheck | None]


def find_first_release(
    releases: PackageReleases,
    change: UpstreamChange,
    subject: str,
    check: Check,
    *,
    newest: str,
    oldest: str | None = None,
    likely: Iterable[str] = (),
) -> FirstRelease | None:
    """Returns the first release from `oldest` to `newest` with the change, or None if `newest` lacks it. May suspend.

    `newest` may be the nightly. The `likely` versions are checked first, as are those that have already run.
    """
    newest_check = check(newest)
    if newest_check is None or not newest_check.has_change:
        return None
    if newest == NIGHTLY:
        versions = [*releases.versions, NIGHTLY]
    else:
        versions = releases.versions[: releases.versions.index(newest) + 1]
    if oldest in versions:
        versions = versions[versions.index(oldest) :]
    low, high = find_boundary(versions, check, [*releases.whole_runs, *likely])
    without = check(versions[low]) if low >= 0 else None
    first = check(versions[high])
    assert first
    return FirstRelease(
        what=change,
        subject=subject,
        package=releases.package,
        release=versions[high],
        last_without=versions[low] if without else None,
        is_exact=without is not None and high - low == 1,
        newest=newest_check.label,
        label=first.label,
        evidence=tuple(_evidence(change, checked) for checked in (without, first) if checked),
    )


def _evidence(change: UpstreamChange, checked: ReleaseCheck) -> Evidence:
    without, with_the_change = _EVIDENCE_WORDS[change]
    return Evidence(job=checked.job, shows=f"{checked.label} {with_the_change if checked.has_change else without}")


def find_boundary(versions: Sequence[str], check: Check, try_first: Iterable[str]) -> tuple[int, int]:
    """Returns the last position without the change, or -1, and the first with it. The last version must have it.

    This is no plain bisection, because the answers need not be in order: jax 0.6.0 lacks `jax.tree_map` since it was
    removed, and a much older release may lack a name since it was not yet there. So the search steps back from the end
    by 1, 2, 4 and so on, and halves only once it has found a release without the change. May suspend.
    """
    low, high = -1, len(versions) - 1
    stride = 1
    hints = {versions.index(version) for version in try_first if version in versions}
    untestable: set[int] = set()
    while unchecked := [position for position in range(low + 1, high) if position not in untestable]:
        untestable_inside = [position for position in untestable if low < position < high]
        if hinted := hints.intersection(unchecked):
            chosen = max(hinted)
        elif len(untestable_inside) > _MOST_UNTESTABLE_IN_A_ROW:
            # These are probably too old for the project, like all below them.
            newer = [position for position in unchecked if position > max(untestable_inside)]
            if not newer:
                break
            chosen = newer[len(newer) // 2]
        elif low < 0:
            chosen = unchecked[max(0, len(unchecked) - stride)]
            stride *= 2
        else:
            chosen = unchecked[len(unchecked) // 2]
        checked = check(versions[chosen])
        if checked is None:
            untestable.add(chosen)
        elif checked.has_change:
            high = chosen
        else:
            low = chosen
    return low, high
