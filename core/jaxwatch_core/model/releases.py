"""A package's releases as an index lists them, and the questions that dates and Pythons ask of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from jaxwatch_core.model.base import Model

parse_version = cache(Version)


def version_of(label: str | None) -> Version | None:
    """None for a package that is absent, or that comes from a commit or a URL."""
    try:
        return parse_version(label) if label else None
    except InvalidVersion:
        return None


class Release(Model):
    version: str
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_sdist: bool = False
    wheel_tags: tuple[str, ...] = ()  # interpreter and ABI, such as cp311-cp311 or py3-none

    @property
    def number(self) -> Version:
        return parse_version(self.version)

    @property
    def is_final(self) -> bool:
        return not self.number.is_prerelease

    def has_wheel_for(self, python: str) -> bool:
        return any(_tag_fits(tag, parse_version(python).minor) for tag in self.wheel_tags)

    def obstacle(self, python: str) -> str | None:
        """Why this Python cannot install the release, as far as the listing shows."""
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


def find(releases: Sequence[Release], version: str) -> Release | None:
    number = parse_version(version)
    return next((release for release in releases if release.number == number), None)


def offered(releases: Sequence[Release]) -> list[Release]:
    """What a resolver would pick from: unyanked final releases, or pre-releases where there is nothing else."""
    unyanked = [release for release in releases if not release.yanked]
    return [release for release in unyanked if release.is_final] or unyanked


def obstacle(name: str, release: Release, python: str, listing: Listing) -> str | None:
    """Like Release.obstacle, but a jax release also needs a jaxlib, which is never newer than itself."""
    if (own := release.obstacle(python)) or name != "jax" or not (jaxlibs := listing("jaxlib")):
        return own
    older = [jaxlib for jaxlib in jaxlibs if jaxlib.number <= release.number]
    if not older:
        return "has no jaxlib on the index"
    reason = older[-1].obstacle(python)
    return reason and f"needs jaxlib {older[-1].version}, which {reason}"


def installable(name: str, python: str, listing: Listing) -> list[Release]:
    return [release for release in offered(listing(name)) if not obstacle(name, release, python, listing)]


def window_end(releases: Sequence[Release], version: str, now: datetime) -> datetime:
    """The last moment at which a release was the newest: what people installed beside it then is its company."""
    release = find(releases, version)
    if release is None or release.uploaded is None:
        return now
    successors = (
        other.uploaded
        for other in releases
        if other.number > release.number and not other.yanked and (other.is_final or release.number.is_devrelease)
    )
    later = [uploaded for uploaded in successors if uploaded and uploaded > release.uploaded]
    return min(min(later) - timedelta(seconds=1), now) if later else now


def newest_at(releases: Sequence[Release], moment: datetime) -> Release | None:
    return next((release for release in reversed(releases) if release.uploaded and release.uploaded <= moment), None)


def between(releases: Sequence[Release], start: str, end: str) -> list[Release]:
    """The releases strictly between two, yanked ones included, ordered from `start` towards `end`.

    Pre-releases count only towards an end that is one itself.
    """
    low, high = sorted((parse_version(start), parse_version(end)))
    inside = [release for release in releases if low < release.number < high]
    last_final = max((release.number for release in inside if release.is_final), default=low)
    kept = [release for release in inside if release.is_final or (high.is_prerelease and release.number > last_final)]
    return kept if low == parse_version(start) else kept[::-1]
