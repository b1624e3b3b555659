"""Tells which packages of a lock are under test, and which of their releases show what they used to bring in."""

from datetime import datetime

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.releases import Listing, installable_releases, newest_at, parse_version
from jaxwatch_core.model.requirements import ProjectRequirements
from jaxwatch_core.resolve.by_date import earliest_date_for


def under_test(lock: Lock) -> dict[str, str]:
    """Returns the releases in the lock of a project alone, without pytest and what only pytest needs."""
    of_the_runner = {"pytest", "pytest-xdist"} - set(lock.pinned)
    for package in lock.installed:
        if package.required_by and of_the_runner.issuperset(package.required_by) and package.name not in lock.pinned:
            of_the_runner.add(package.name)
    return {
        package.name: package.version
        for package in lock.installed
        if package.is_release and package.name not in of_the_runner
    }


def earlier_versions(
    lock: Lock, requirements: ProjectRequirements, listing: Listing, published: datetime | None
) -> list[dict[str, str]]:
    """Returns a few sets of earlier versions for jax and for the packages that a cell asks for by name.

    For a published release, that is the one set of its own date. For any other project, they are the releases just
    before the locked ones, the oldest that the project and its Python allow, and some halfway between.
    """
    python = requirements.markers["python_full_version"]
    asked_for = {"jax", *lock.pinned, *(requirement.name for requirement in requirements.named)}
    locked = {name: version for name, version in under_test(lock).items() if name in asked_for}
    if published:
        then = {name: newest_at(installable_releases(name, python, listing), published) for name in locked}
        return [{name: release.version for name, release in then.items() if release and release.has_wheel_for(python)}]
    earliest = earliest_date_for(python, listing)
    earlier = {}
    for name, version in locked.items():
        earlier[name] = [
            release.version
            for release in installable_releases(name, python, listing)
            if release.number < parse_version(version)
            and release.has_wheel_for(python)
            and (name in lock.pinned or requirements.bounds(name).contains(release.number, prereleases=True))
            and not (earliest and release.uploaded and release.uploaded < earliest)
        ]
    samples = [
        {name: versions[round(place * (len(versions) - 1))] for name, versions in earlier.items() if versions}
        for place in (1, 0.5, 0)
    ]
    return [sample for position, sample in enumerate(samples) if sample and sample not in samples[:position]]
