"""A package that a pin has put outside the bounds which the project itself declares."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.releases import parse_version


class BrokenBound(Model):
    """A version that the project's users cannot get: it is below the floor, past the cap, or excluded."""

    package: str
    version: str
    bounds: str  # all that the project declares for the package, such as `<0.6.0,>=0.4`

    def __str__(self) -> str:
        """Returns the clauses that the version breaks, as a requirement: `jax<0.6.0`."""
        version = parse_version(self.version)
        broken = (clause for clause in SpecifierSet(self.bounds) if not clause.contains(version, prereleases=True))
        return self.package + ",".join(sorted(map(str, broken)))


def bounds_broken(bounds: Mapping[str, str], versions: Mapping[str, str]) -> tuple[BrokenBound, ...]:
    """Returns the bounds that some versions lie outside. Both are by package."""
    return tuple(
        BrokenBound(package=name, version=version, bounds=bounds[name])
        for name, version in sorted(versions.items())
        if version and not SpecifierSet(bounds.get(name, "")).contains(parse_version(version), prereleases=True)
    )
