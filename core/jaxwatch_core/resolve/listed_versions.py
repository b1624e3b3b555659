"""Decides which release stands for each line of an environment file, and says so wherever that is another one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from packaging.version import Version

from jaxwatch_core.model.environment_file import EnvironmentFile, ListedPackage, Origin
from jaxwatch_core.model.releases import (
    Listing,
    Release,
    find_release,
    installable_releases,
    newest_at,
    offered_releases,
    parse_version,
    window_end,
)
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.text import some_of
from jaxwatch_core.resolve.by_date import earliest_date_for

LARGEST_OPTIONAL_BYTES = 50_000_000
_FROM = {
    Origin.URL: "from a URL",
    Origin.PATH: "from a local path",
    Origin.UNREADABLE: "in a version that no index has",
}


@dataclass
class ListedVersions:
    """The releases that a file asks for on one interpreter.

    A file may list hundreds of packages that nothing needs, so the index is asked only about those given to `look_up`.
    """

    file: EnvironmentFile
    markers: Mapping[str, str]
    python: str
    listing: Listing
    prefetch: Callable[[Sequence[str]], None]
    ignored: Collection[str]  # the project, and the packages that a pin chooses
    releases: dict[str, Release] = field(default_factory=dict)
    _looked_up: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        by_name: dict[str, list[ListedPackage]] = defaultdict(list)
        for package in self.file.packages:
            if package.origin is not Origin.CONDA_ONLY and package.applies_to(self.markers):
                by_name[package.name].append(package)
        # An old poetry.lock has several versions of a package and no markers. The newest that fits is the one.
        self._lines = {
            name: sorted(lines, key=lambda line: parse_version(line.version or "0"), reverse=True)
            for name, lines in by_name.items()
            if name not in self.ignored
        }

    def __contains__(self, name: str) -> bool:
        return name in self._lines

    @property
    def versions(self) -> dict[str, str]:
        """The version to install of each package that has been looked up."""
        return {name: release.version for name, release in self.releases.items()}

    @property
    def likely_versions(self) -> dict[str, str]:
        """The version that the file gives for each of the other packages."""
        firsts = (lines[0] for name, lines in self._lines.items() if name not in self._looked_up)
        return {line.name: parse_version(line.version).public for line in firsts if line.version}

    @property
    def bounds(self) -> list[str]:
        """The lines that give a range in place of a version."""
        return [line.name + line.bounds for lines in self._lines.values() for line in lines if line.bounds]

    def look_up(self, names: Iterable[str]) -> None:
        """Chooses the release of each of these packages that the file lists."""
        wanted = set(names)
        if "jax" in wanted:
            wanted.add("jaxlib")  # without which jax may not resolve at all, if its own has left the index
        new = sorted(name for name in wanted - self._looked_up if name in self._lines)
        self.prefetch(new)
        for name in new:
            self._looked_up.add(name)
            if release := self._release_for(self._line(name)):
                self.releases[name] = release

    def _line(self, name: str) -> ListedPackage:
        """Returns the newest of a package's lines that this Python can install, or else the newest."""
        lines = self._lines[name]
        fitting = (line for line in lines if (release := self._as_listed(line)) and not release.obstacle(self.python))
        return next(fitting, lines[0])

    def _as_listed(self, line: ListedPackage) -> Release | None:
        """Returns the line's own release, or the usual build of one such as 0.4.20+cuda12."""
        if line.version is None:
            return None
        releases = self.listing(line.name)
        return find_release(releases, line.version) or find_release(releases, parse_version(line.version).public)

    def _release_for(self, line: ListedPackage) -> Release | None:
        if release := self._as_listed(line):
            return release
        releases = installable_releases(line.name, self.python, self.listing)
        if line.built:
            return newest_at(releases, line.built)
        if line.version and releases:
            version = parse_version(line.version)
            older = [release for release in releases if release.number <= version or _is_built_from(version, release)]
            return older[-1] if older else releases[0]
        return None

    def refuse_other_pythons(self, names: Iterable[str]) -> None:
        """Raises Uninstallable if the file's release of one of these packages is not for this Python."""
        for name in sorted(self.releases.keys() & set(names)):
            release = self.releases[name]
            if obstacle := release.obstacle(self.python):
                raise Uninstallable(
                    f"{self.file.name} has {name} {release.version}, which {obstacle}. Choose another with --python."
                )

    def is_cheap(self, name: str) -> bool:
        """Whether the index has a package as the file lists it, in a wheel that is quick to install."""
        line = self._line(name)
        release = self._release_for(line)
        if release is None or line.origin in _FROM or not (line.built or self._as_listed(line)):
            return False
        has_wheel = release.has_wheel_for(self.python) and not release.obstacle(self.python)
        return has_wheel and release.size <= LARGEST_OPTIONAL_BYTES

    def date(self, versions: Mapping[str, str], now: datetime) -> datetime:
        """Returns the date of an environment that has these versions.

        That is the last moment at which all of them were the newest, or else the time at which the last one came out.
        It is never before the time of the Python.
        """
        uploads = [day for name, version in versions.items() if (day := _came_out(self.listing(name), version))]
        all_newest = min(
            (window_end(self.listing(name), version, now) for name, version in versions.items()), default=now
        )
        return min(max([all_newest, *uploads, earliest_date_for(self.python, self.listing) or all_newest]), now)

    def notes(self, installed: Mapping[str, str], needed: Collection[str]) -> list[str]:
        """Says which of the `installed` and the `needed` packages are not as the file has them."""
        notes, guessed = [], []
        for name in sorted(self._lines.keys() & {*installed, *needed}):
            line, version = self._line(name), installed.get(name)
            listed = f"{name} {line.version}" if line.version else name
            if version is None:
                notes.append(f"{listed} is not on the index, and was set aside.")
            elif line.built:
                guessed.append(f"{name} {version}")
            elif line.origin in _FROM:
                notes.append(f"It has {listed} {_FROM[line.origin]}. The index's {version} was tested in its place.")
            elif line.version is None:
                notes.append(f"It does not pin {name}, and {version} was tested.")
            elif parse_version(line.version) != parse_version(version):
                notes.append(f"{listed} is not on the index, and {version} was tested in its place.")
        if guessed:
            notes.append(
                f"It gives no version for conda's packages, so the newest at the time of each build was tested: "
                f"{some_of(guessed)}. `pip list` or `conda list` would give the versions."
            )
        return notes


def _came_out(releases: Sequence[Release], version: str) -> datetime | None:
    """Returns when a release was uploaded, or when a higher one was, if that is earlier.

    An index may have got an old release years late, which says nothing about the time of those who use it.
    """
    own = find_release(releases, version)
    if own is None or own.uploaded is None:
        return None
    higher = (release for release in offered_releases(releases) if release.number > own.number)
    return min([own.uploaded, *(release.uploaded for release in higher if release.uploaded)])


def _is_built_from(version: Version, release: Release) -> bool:
    """Whether a version such as 0.4.23.dev20240125 is a build of 0.4.23, and no nightly from before it.

    jaxlib stamps the day on any build from source, as conda-forge's and Linux distributions' are.
    """
    if version.dev is None or release.uploaded is None or parse_version(version.base_version) != release.number:
        return False
    return version.dev >= int(f"{release.uploaded:%Y%m%d}")
