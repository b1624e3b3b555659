"""A package's releases as an index lists them: which a Python can install, and which was the newest on a date."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from jaxwatch_core.model.base import Model, unless_set

OLDEST_PYTHON = "3.8"  # on which jaxwatch can run tests

parse_version = cache(Version)


def version_of(label: str | None) -> Version | None:
    """Parses a label as a version. Returns None for a package that is absent, or comes from a commit or a URL."""
    try:
        return parse_version(label) if label else None
    except InvalidVersion:
        return None


class Release(Model):
    """One version of a package, with what the index says of its files."""

    version: str
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_sdist: bool = False
    wheel_tags: tuple[str, ...] = ()  # interpreter and ABI, such as cp311-cp311 or py3-none
    content: str = unless_set("")  # a digest of its files, if the index gives their hashes
    size: int = unless_set(0)  # of its largest wheel in bytes, if the index says

    @property
    def number(self) -> Version:
        return parse_version(self.version)

    @property
    def is_final(self) -> bool:
        return not self.number.is_prerelease

    def has_wheel_for(self, python: str) -> bool:
        return any(_tag_fits(tag, parse_version(python).minor) for tag in self.wheel_tags)

    def lacks_its_wheel_for(self, python: str) -> bool:
        """Whether it has wheels only for other Pythons, as compiled code does, and so would be built from source."""
        return bool(self.wheel_tags) and not self.has_wheel_for(python)

    def obstacle(self, python: str) -> str | None:
        """Says why this Python cannot install the release, or returns None if the listing shows no reason."""
        if self.requires_python and not _allows(self.requires_python, python):
            return f"needs Python {self.requires_python}"
        if not self.has_sdist and not self.has_wheel_for(python):
            return f"has no wheel for Python {python}"
        return None


# A package's releases in ascending version order; empty if the index does not know the name.
Listing = Callable[[str], Sequence[Release]]


@cache
def _tag_fits(tag: str, minor: int) -> bool:
    interpreter, abi = tag.split("-")
    if interpreter == "py3":
        return True
    if interpreter[:3] not in ("py3", "cp3") or not interpreter[3:].isdigit():
        return False
    runs_on_later = interpreter.startswith("py") or abi == "abi3"
    return int(interpreter[3:]) <= minor if runs_on_later else int(interpreter[3:]) == minor


@cache
def _allows(requires_python: str, python: str) -> bool:
    # Like uv, ignore upper bounds and malformed ones. A bare "3.11" stands for its newest patch release.
    number = parse_version(python if python.count(".") > 1 else f"{python}.99")
    with suppress(InvalidSpecifier):
        return all(number in bound for bound in SpecifierSet(requires_python) if bound.operator in (">=", ">"))
    return True


def find_release(releases: Sequence[Release], version: str) -> Release | None:
    number = parse_version(version)
    return next((release for release in releases if release.number == number), None)


def offered_releases(releases: Sequence[Release]) -> list[Release]:
    """Returns what a resolver would pick from: unyanked final releases, or pre-releases if there is nothing else."""
    unyanked = [release for release in releases if not release.yanked]
    return [release for release in unyanked if release.is_final] or unyanked


def obstacle(name: str, release: Release, python: str, listing: Listing) -> str | None:
    """Says why this Python cannot install a release or, for jax, the newest jaxlib that is no newer than it."""
    if reason := release.obstacle(python):
        return reason
    jaxlibs = listing("jaxlib") if name == "jax" else ()
    if not jaxlibs:
        return None
    older = [jaxlib for jaxlib in jaxlibs if jaxlib.number <= release.number]
    if not older:
        return "has no jaxlib on the index"
    if reason := older[-1].obstacle(python):
        return f"needs jaxlib {older[-1].version}, which {reason}"
    return None


def installable_releases(name: str, python: str, listing: Listing) -> list[Release]:
    """Returns the releases that a resolver would pick from for this Python, oldest first."""
    return [release for release in offered_releases(listing(name)) if not obstacle(name, release, python, listing)]


def window_end(releases: Sequence[Release], version: str, now: datetime) -> datetime:
    """Returns the last moment at which a release was the newest one.

    People who installed the release got the other packages as they were at most then, so that is the date at which
    jaxwatch picks its dependencies.
    """
    release = find_release(releases, version)
    if release is None or release.uploaded is None:
        return now
    successors = (
        successor.uploaded
        for successor in releases
        if successor.number > release.number
        and not successor.yanked
        and (successor.is_final or release.number.is_devrelease)
    )
    later = [uploaded for uploaded in successors if uploaded and uploaded > release.uploaded]
    return min(min(later) - timedelta(seconds=1), now) if later else now


def newest_at(releases: Sequence[Release], moment: datetime) -> Release | None:
    """Returns the highest release that had been uploaded by a moment."""
    return next((release for release in reversed(releases) if release.uploaded and release.uploaded <= moment), None)


def releases_between(releases: Sequence[Release], start: str, end: str) -> list[Release]:
    """Returns the releases strictly between two, yanked ones included, in order from `start` towards `end`.

    Pre-releases count only if the higher end is a pre-release itself, and only those after the last final release.
    """
    low, high = sorted((parse_version(start), parse_version(end)))
    inside = [release for release in releases if low < release.number < high]
    last_final = max((release.number for release in inside if release.is_final), default=low)
    kept = [release for release in inside if release.is_final or (high.is_prerelease and release.number > last_final)]
    return kept if low == parse_version(start) else kept[::-1]
