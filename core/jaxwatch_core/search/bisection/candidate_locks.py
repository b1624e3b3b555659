"""Environments made from others: one package moved, some packages moved, or the clock turned back."""

from collections.abc import Collection
from datetime import datetime

from jaxwatch_core.model.choices import DECLARED, FLOOR, GIT, LATEST, is_exact
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import ResolveRequest, Revision
from jaxwatch_core.model.releases import find, newest_at, offered, parse_version, window_end
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.search.state import Candidate, SearchState, map_in_parallel


def moved(before: Lock, after: Lock) -> list[str]:
    """Packages in both locks that differ. jaxlib and the plugins count as part of jax, if that moved too."""
    old = before.labels
    names = [name for name, label in after.labels.items() if old.get(name, label) != label]
    return [name for name in names if release_group(name) == name or release_group(name) not in names]


def dependencies_first(names: Collection[str], lock: Lock) -> list[str]:
    def dependents(name: str) -> int:
        found: set[str] = set()
        frontier = [name]
        while frontier:
            package = lock.by_name.get(frontier.pop())
            fresh = set(package.required_by if package else ()) - found
            found |= fresh
            frontier += fresh
        return len(found)

    return sorted(names, key=lambda name: (-dependents(name), name))


def _choices(state: SearchState, packages: dict[str, Locked]) -> dict[str, str]:
    """The cell's choices, each fixed at what `packages` holds."""
    question = state.question
    asked = (question.good.wanted.choices if question.good else {}) | question.bad.wanted.choices
    choices = {name: f"{GIT}{package.commit}" for name, package in packages.items() if package.commit}
    for name, choice in asked.items():
        if name in packages and packages[name].is_release:
            choices[name] = DECLARED if choice == DECLARED else packages[name].version
    return choices


def wanted_like(state: SearchState, lock: Lock) -> ResolveRequest:
    choices = _choices(state, lock.by_name)
    return ResolveRequest(now=state.question.now, choices=choices, as_of=lock.date, prefer=lock.releases)


def like(state: SearchState, lock: Lock, revision: Revision) -> Candidate | None:
    """A lock's packages, as far as another revision of the project allows them."""
    return state.resolve(revision, wanted_like(state, lock))


def with_release(state: SearchState, base: Candidate, name: str, version: str) -> Candidate | None:
    """`base` with one release swapped in. Whatever that forces moves to a release of its time."""
    question = state.question
    wanted = ResolveRequest(
        now=question.now,
        choices=_choices(state, base.lock.by_name | {name: Locked(name=name, version=version)}),
        as_of=window_end(state.releases(name), version, question.now),
        hold={name: version},
        prefer={other: kept for other, kept in base.lock.releases.items() if release_group(other) != name},
    )
    # Another pin may be forced too, if the ends themselves differ in it.
    good, bad = question.good.wanted.choices if question.good else {}, question.bad.wanted.choices
    free = {
        other: DECLARED
        for other in wanted.choices
        if other != name and other not in question.held and (good.get(other) != bad.get(other) or not good)
    }
    point = state.resolve(base.revision, wanted)
    return point or state.resolve(base.revision, wanted.but(choices=wanted.choices | free))


def with_mildest(state: SearchState, good: Candidate, bad: Candidate, leader: str, name: str) -> Candidate | None:
    """`bad` with a package that `leader` forces or brings in taken no further than it must be."""
    now, version = state.question.now, bad.lock.releases[name]
    if name in good.lock.releases:
        choice = FLOOR if parse_version(version) > parse_version(good.lock.releases[name]) else LATEST
    else:
        # An old enough release of a new dependency passes for no good reason, so it goes back only to the leader's day.
        own = find(state.releases(leader), bad.lock.by_name[leader].version)
        then = newest_at(offered(state.releases(name)), own.uploaded) if own and own.uploaded else None
        if then is None or then.number >= parse_version(version):
            return None
        choice = then.version
    hold = {other: kept for other, kept in bad.lock.releases.items() if release_group(other) != name}
    choices = _choices(state, bad.lock.by_name) | {name: choice}
    point = state.resolve(bad.revision, ResolveRequest(now=now, choices=choices, as_of=now, hold=hold))
    return point if point and point.key != bad.key else None


def mixed(state: SearchState, good: Candidate, bad: Candidate, names: Collection[str]) -> Candidate | None:
    """`good`, with these packages and those that they force as they are in `bad`."""

    def exactly(taken: Collection[str]) -> Candidate | None:
        theirs = {name: one for name, one in bad.lock.by_name.items() if name in taken or release_group(name) in taken}
        packages = bad.lock.by_name | good.lock.by_name | theirs
        hold = {name: package.version for name, package in packages.items() if package.is_release}
        now = state.question.now
        choices = _choices(state, good.lock.by_name | theirs)
        return state.resolve(good.revision, ResolveRequest(now=now, choices=choices, as_of=now, hold=hold))

    taken = set(names)
    while (point := exactly(taken)) is None:
        moving = {name: bad.lock.by_name[name] for name in sorted(taken)}
        # Even a pinned package may be forced here, since both ends have a version of it.
        loose = ResolveRequest(
            now=state.question.now,
            choices=dict.fromkeys(_choices(state, good.lock.by_name), DECLARED) | _choices(state, moving),
            as_of=bad.lock.date,
            hold={name: package.version for name, package in moving.items() if package.is_release},
            prefer={name: version for name, version in good.lock.releases.items() if release_group(name) not in taken},
        )
        found = state.resolve(good.revision, loose)
        forced = set(moved(good.lock, found.lock)) & set(moved(good.lock, bad.lock)) - taken if found else set()
        if not forced:
            return None
        taken |= forced
    return point


def pins_at(state: SearchState, pins: dict[str, str], date: datetime, floor: Lock | None = None) -> dict[str, str]:
    """Each pin turned back to the newest release at a date: never above itself, nor below `floor`."""

    def turned_back(name: str) -> str:
        if not is_exact(pins[name]):
            return pins[name]
        ceiling = parse_version(pins[name])
        releases = [release for release in offered(state.releases(name)) if release.number <= ceiling]
        newest = newest_at(releases, date) or next(iter(releases), None)
        version = newest.version if newest else pins[name]
        lowest = floor.releases.get(name, version) if floor else version
        return max(version, lowest, key=parse_version)

    return dict(zip(pins, map_in_parallel(turned_back, pins), strict=True))
