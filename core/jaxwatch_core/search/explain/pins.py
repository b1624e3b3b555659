"""Writes the requirement that keeps a breakage out: `jax<0.6.0`, or `jax!=0.6.0` once 0.6.1 has fixed it."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.releases import Release, parse_version, releases_between, version_of

_MOST_EXCLUSIONS = 6
_ABOVE_ALL, _BELOW_ALL = Version("999999"), Version("0")


def _bounds(good: Version, bad: Version, has_gap: bool) -> Iterator[str]:
    """Yields specifiers that may separate two versions, the most usual first.

    Only == and != may name a local version.
    """
    if bad < good:
        yield f">={good.public}"
        yield f">={good.public},!={bad}"
    else:
        # `<1.2` would let in what could not be tested, and a resolver takes no pre-release that nothing names.
        if not (has_gap or good.is_prerelease or bad.is_prerelease):
            yield f"<{bad.public}"
        yield f"<={good.public}"
        yield f"<={good.public},!={bad}"
    yield f"=={good}"


def _separates(specifiers: str, admitted: Sequence[Version], excluded: Version) -> bool:
    allowed = SpecifierSet(specifiers, prereleases=True)
    return all(version in allowed for version in admitted) and excluded not in allowed


def _is_declared(culprit: Culprit, admitted: Version | None, excluded: Sequence[Version]) -> bool:
    """Whether the project's own bounds on the culprit's package keep out all of `excluded`, but not `admitted`."""
    own = culprit.kept_out_by
    kept = [admitted] if admitted else []
    return own is not None and all(_separates(own.bounds, kept, version) for version in excluded)


def pin_for(culprit: Culprit, releases: Sequence[Release]) -> str | None:
    """Returns the requirement that keeps the breakage out, and as little else as is known to be safe.

    It returns None if there is none, or if the project's own bounds already do the same.
    """
    good, bad, fixed = map(version_of, (culprit.last_good, culprit.first_bad, culprit.fixed_in))
    if good is None or bad is None:
        return None
    if fixed and good < bad:
        broken = releases_between(releases, str(good), str(fixed))
        exclusions = ",".join(f"!={release.version}" for release in broken)
        if len(broken) <= _MOST_EXCLUSIONS and _separates(exclusions, [good, fixed], bad):
            is_declared = _is_declared(culprit, fixed, [release.number for release in broken])
            return None if is_declared else culprit.package + exclusions
    if _is_declared(culprit, None, [bad, _ABOVE_ALL if good < bad else _BELOW_ALL]):
        return None
    bounds = (bound for bound in _bounds(good, bad, bool(culprit.range)) if _separates(bound, [good], bad))
    return next((culprit.package + bound for bound in bounds), None)


def _makes_needless(cap: Specifier, specifier: Specifier) -> bool:
    """Whether `cap` is an upper bound that already keeps out all that `specifier` does."""
    if cap == specifier or cap.operator not in ("<", "<=") or specifier.operator not in ("<", "<=", "!="):
        return False
    limit, version = parse_version(cap.version), parse_version(specifier.version)
    if specifier.operator == "!=":
        return version >= limit and not cap.contains(version, prereleases=True)
    return (limit, cap.operator) < (version, specifier.operator)


def joined(first: str | None, second: str | None) -> str | None:
    """Returns one requirement that keeps out all that either pin of a package does."""
    if not first or not second or first == second:
        return first or second
    requirements = Requirement(first), Requirement(second)
    specifiers = {Specifier(str(specifier)) for requirement in requirements for specifier in requirement.specifier}
    needed = [specifier for specifier in specifiers if not any(_makes_needless(cap, specifier) for cap in specifiers)]
    needed.sort(key=lambda specifier: (specifier.operator == "!=", parse_version(specifier.version), str(specifier)))
    return requirements[0].name + ",".join(map(str, needed))
