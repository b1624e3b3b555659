"""Makes new candidates from known ones: with one package moved, with several moved, or with the clock turned back.

Each function that returns a candidate has a worker resolve it, so it may suspend. It returns None if no such
environment can be installed.
"""

from collections.abc import Collection
from datetime import datetime

from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT, LATEST, is_exact
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Adjustments, ResolveRequest, Revision
from jaxwatch_core.model.releases import (
    Release,
    find_release,
    newest_at,
    offered_releases,
    parse_version,
    version_of,
    window_end,
)
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState


def moved(before: Lock, after: Lock) -> list[str]:
    """Returns the packages that both locks hold, in different versions.

    jaxlib and the plugins count as part of jax, if jax moved too.
    """
    old = before.labels
    names = [name for name, label in after.labels.items() if old.get(name, label) != label]
    return [name for name in names if release_group(name) == name or release_group(name) not in names]


def changed(before: Lock, after: Lock) -> list[str]:
    """Returns the packages that a mixture can take from either lock.

    Those are the moved ones, and those that an environment file put in one lock or kept out of the other.
    """

    def only_in(lock: Lock, other: Lock) -> list[str]:
        by_a_file = {*lock.adjustments.included, *other.adjustments.excluded}
        return sorted(by_a_file & lock.by_name.keys() - other.by_name.keys())

    return [*moved(before, after), *only_in(after, before), *only_in(before, after)]


def dependencies_first(names: Collection[str], lock: Lock) -> list[str]:
    """Sorts packages so that those which most others need, directly or not, come first."""

    def count_dependents(name: str) -> int:
        found: set[str] = set()
        frontier = [name]
        while frontier:
            package = lock.by_name.get(frontier.pop())
            new = set(package.required_by if package else ()) - found
            found |= new
            frontier += new
        return len(found)

    return sorted(names, key=lambda name: (-count_dependents(name), name))


def _choices_fixed_at(state: SearchState, packages: dict[str, Locked]) -> dict[str, str]:
    """Returns the choices of the search's ends, each fixed at the release or commit that `packages` holds."""
    spec = state.spec
    asked = (spec.good.wanted.choices if spec.good else {}) | spec.bad.wanted.choices
    choices = {name: f"{GIT}{package.commit}" for name, package in packages.items() if package.commit}
    for name, choice in asked.items():
        if name in packages and packages[name].is_release:
            choices[name] = DECLARED if choice == DECLARED else packages[name].version
    return choices


def request_like(state: SearchState, lock: Lock) -> ResolveRequest:
    """Returns the request that resolves to a lock's packages, wherever the project allows them."""
    choices = _choices_fixed_at(state, lock.by_name)
    return ResolveRequest(
        now=state.spec.now, choices=choices, as_of=lock.date, prefer=lock.releases, adjustments=lock.adjustments
    )


def kept_beside(state: SearchState, versions: dict[str, str], name: str) -> dict[str, str]:
    """Returns the versions to keep while one package moves. jaxlib moves with jax, unless the two ends share one."""
    kept = {package: version for package, version in versions.items() if release_group(package) != name}
    spec = state.spec
    if spec.has_files and spec.good and spec.good.lock and spec.bad.lock and "jaxlib" in versions:
        good, bad = spec.good.lock.releases, spec.bad.lock.releases
        if name == "jax" and good.get("jaxlib") == bad.get("jaxlib") and good.get("jax") != bad.get("jax"):
            kept["jaxlib"] = versions["jaxlib"]
    return kept


def with_pins_changed(state: SearchState, lock: Lock, end: End) -> ResolveRequest:
    """Returns the request for a lock with an end's pins installed over it, which may force other packages to move."""
    kept = lock.releases
    for name in end.undated_pins:
        kept = kept_beside(state, kept, name)
    return end.wanted.but(prefer=kept, adjustments=lock.adjustments)


def with_revision(state: SearchState, lock: Lock, revision: Revision) -> Candidate | None:
    """Returns a revision of the project with a lock's packages, as far as that revision allows them. May suspend."""
    return state.resolve(revision, request_like(state, lock))


def with_release(state: SearchState, base: Candidate, name: str, version: str) -> Candidate | None:
    """Returns `base` with one release swapped in. May suspend.

    Any package that the release forces to move goes to a version of the release's own date.
    """
    spec = state.spec
    wanted = ResolveRequest(
        now=spec.now,
        choices=_choices_fixed_at(state, base.lock.by_name | {name: Locked(name=name, version=version)}),
        as_of=window_end(state.releases(name), version, spec.now),
        hold={name: version},
        prefer=kept_beside(state, base.lock.releases, name),
        adjustments=base.lock.adjustments,
    )
    if candidate := state.resolve(base.revision, wanted):
        return candidate
    # Another pin may be forced to move too, if the ends themselves differ in it.
    good_choices = spec.good.wanted.choices if spec.good else {}
    freed = {}
    for package in wanted.choices:
        ends_differ = not good_choices or good_choices.get(package) != spec.bad.wanted.choices.get(package)
        if ends_differ and package != name and package not in spec.held:
            freed[package] = DECLARED
    return state.resolve(base.revision, wanted.but(choices=wanted.choices | freed))


def that_fit(state: SearchState, base: Candidate, name: str, later: list[Release]) -> list[Release]:
    """Returns a package's `later` releases, up to the newest one that `base`'s other pins allow. May suspend."""
    if not later or with_release(state, base, name, later[-1].version):
        return later
    wanted = request_like(state, base.lock)
    others = {package: version for package, version in wanted.prefer.items() if release_group(package) != name}
    latest = wanted.but(choices=wanted.choices | {name: LATEST}, as_of=state.spec.now, prefer=others)
    candidate = state.resolve(base.revision, latest)
    newest = version_of(candidate.lock.releases.get(name)) if candidate else None
    return [release for release in later if newest and release.number <= newest]


def with_smallest_move(state: SearchState, good: Candidate, bad: Candidate, forcer: str, name: str) -> Candidate | None:
    """Returns `bad` with `name` moved no further from `good` than the package `forcer` demands. May suspend.

    Suppose that the new flax took orbax from 0.4 to 0.9, but needs only 0.6. This gives the new flax with orbax 0.6.
    """
    now, version = state.spec.now, bad.lock.releases[name]
    if name in good.lock.releases:
        choice = FLOOR if parse_version(version) > parse_version(good.lock.releases[name]) else LATEST
    else:
        # An old enough release of a new dependency passes for no good reason, so it goes back only to the forcer's day.
        forcing_release = find_release(state.releases(forcer), bad.lock.by_name[forcer].version)
        if forcing_release is None or forcing_release.uploaded is None:
            return None
        newest_then = newest_at(offered_releases(state.releases(name)), forcing_release.uploaded)
        if newest_then is None or newest_then.number >= parse_version(version):
            return None
        choice = newest_then.version
    hold = {package: kept for package, kept in bad.lock.releases.items() if release_group(package) != name}
    choices = _choices_fixed_at(state, bad.lock.by_name) | {name: choice}
    wanted = ResolveRequest(now=now, choices=choices, as_of=now, hold=hold, adjustments=bad.lock.adjustments)
    candidate = state.resolve(bad.revision, wanted)
    return candidate if candidate and candidate.key != bad.key else None


def mixed(state: SearchState, good: Candidate, bad: Candidate, names: Collection[str]) -> Candidate | None:
    """Returns `good` with these packages, and any that they force to move, as they are in `bad`. May suspend."""
    taken = set(names)
    while (candidate := _mixed_exactly(state, good, bad, taken)) is None:
        forced = _forced_by(state, good, bad, taken)
        if not forced:
            return None
        taken |= forced
    return candidate


def _mixed_exactly(state: SearchState, good: Candidate, bad: Candidate, taken: set[str]) -> Candidate | None:
    from_bad = {
        name: package for name, package in bad.lock.by_name.items() if name in taken or release_group(name) in taken
    }
    packages = bad.lock.by_name | good.lock.by_name | from_bad
    hold = {name: package.version for name, package in packages.items() if package.is_release}
    choices = _choices_fixed_at(state, good.lock.by_name | from_bad)
    now, adjustments = state.spec.now, _mixed_adjustments(good.lock, bad.lock, taken)
    wanted = ResolveRequest(now=now, choices=choices, as_of=now, hold=hold, adjustments=adjustments)
    return state.resolve(good.revision, wanted)


def _mixed_adjustments(good: Lock, bad: Lock, taken: set[str]) -> Adjustments:
    """Returns the good lock's adjustments, with the bad lock's for the packages that are taken from it."""
    kept, other = good.adjustments, bad.adjustments
    return Adjustments.of(
        included=set(kept.included) - taken | taken.intersection(other.included),
        excluded=set(kept.excluded) - taken | taken.intersection(other.excluded),
        overridden={*kept.overridden, *other.overridden},
    ).but(not_worked_out=other.not_worked_out)


def _forced_by(state: SearchState, good: Candidate, bad: Candidate, taken: set[str]) -> set[str]:
    """Returns the other changed packages that must leave their good versions once `taken` have their bad ones."""
    moving = {name: bad.lock.by_name[name] for name in sorted(taken) if name in bad.lock.by_name}
    # Even a pinned package may be forced here, since both ends have a version of it.
    unpinned = dict.fromkeys(_choices_fixed_at(state, good.lock.by_name), DECLARED)
    loose = ResolveRequest(
        now=state.spec.now,
        choices=unpinned | _choices_fixed_at(state, moving),
        as_of=bad.lock.date,
        hold={name: package.version for name, package in moving.items() if package.is_release},
        prefer={name: version for name, version in good.lock.releases.items() if release_group(name) not in taken},
        adjustments=_mixed_adjustments(good.lock, bad.lock, taken),
    )
    found = state.resolve(good.revision, loose)
    if found is None:
        return set()
    return (set(moved(good.lock, found.lock)) & set(moved(good.lock, bad.lock))) - taken


def pins_at(state: SearchState, pins: dict[str, str], date: datetime, floor: Lock | None = None) -> dict[str, str]:
    """Turns each pin back to its package's newest release at a date. May suspend.

    No pin goes above its own version, nor below its version in `floor`.
    """

    def turned_back(name: str) -> str:
        if not is_exact(pins[name]):
            return pins[name]
        ceiling = parse_version(pins[name])
        releases = [release for release in offered_releases(state.releases(name)) if release.number <= ceiling]
        newest = newest_at(releases, date) or next(iter(releases), None)
        version = newest.version if newest else pins[name]
        lowest = floor.releases.get(name, version) if floor else version
        return max(version, lowest, key=parse_version)

    return dict(zip(pins, map_in_parallel(turned_back, pins), strict=True))


def between_files(state: SearchState, good: Lock, bad: Lock, date: datetime) -> dict[str, str]:
    """Returns the releases to prefer at a date between two locks, if an end is an environment file. May suspend.

    A file need not have had the newest of everything. So each release stays within what the two locks have, and no
    package is blamed in which they do not differ.
    """
    if not state.spec.has_files:
        return {}
    differing = {name: bad.releases[name] for name in moved(good, bad) if name in bad.releases}
    return good.releases | bad.releases | pins_at(state, differing, date, floor=good)


def before_file(state: SearchState, lock: Lock, date: datetime) -> dict[str, str]:
    """Returns the releases to prefer at a date before a lock, if an end is an environment file. May suspend.

    A file's old release stays, though a newer one was out by then. With the newer one, which may have a fix, the
    culprit would be a downgrade that nobody made.
    """
    if not state.spec.has_files:
        return {}
    # Where jax must go back, the resolver chooses it: it knows which releases have a jaxlib.
    return {
        name: version
        for name, version in pins_at(state, lock.releases, date).items()
        if version == lock.releases[name] or release_group(name) != "jax"
    }
