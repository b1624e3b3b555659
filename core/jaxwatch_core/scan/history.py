"""One package's releases as a scan sees them: what each says of the names, and where that changes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from packaging.utils import canonicalize_name

from jaxwatch_core.model.import_names import distribution_for, is_standard
from jaxwatch_core.model.names import Answer, NameState, ReleaseNames, Use, likely_package, top_module
from jaxwatch_core.model.releases import Release, find_release, obstacle, offered_releases, parse_version, version_of
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import NamesTask
from jaxwatch_core.scan.conditions import PYTHON, holds
from jaxwatch_core.search.state import SearchState

_PRESENT: Final = Answer()
_OLDEST_MINOR = 8  # the oldest Python that runs the injected scripts
_MOST_NEWER_MINORS = 5
_MOST_PYTHONS = 3
_MOST_UNREADABLE = 3


@dataclass
class ReadRelease:
    """A release that has answered. It supplies the facts against which guards are tested."""

    names: ReleaseNames
    asked: Collection[str]
    required: Collection[str]  # the packages that are there wherever the project is

    def answer(self, lookup: str) -> Answer:
        return self.names.answers.get(lookup, _PRESENT)

    def has(self, lookup: str, steps: int) -> bool | None:
        """Whether the first `steps` steps of a lookup succeed, or None if that cannot be told."""
        answer = self.answer(lookup)
        if answer.state is NameState.PRESENT or answer.step > steps:
            return True
        return False if answer.state is NameState.MISSING else None

    def runs(self, use: Use) -> bool | None:
        """Whether a use's line can run with this release, or None if that cannot be told."""
        return holds(use.guard, self) if use.guard else True

    def is_missing(self, use: Use) -> bool:
        """Whether the use's own line would fail if it ran."""
        answer = self.answer(use.lookup)
        return answer.state is NameState.MISSING and answer.step > use.inherited and not use.is_caught

    def breaks(self, use: Use) -> bool:
        return self.is_missing(use) and self.runs(use) is True

    def may_have(self, lookup: str) -> bool | None:
        state = self.answer(lookup).state
        return None if state is NameState.UNKNOWN else state is NameState.PRESENT

    def may_lack(self, lookup: str) -> bool | None:
        """Another package that is always installed is taken to have its names. An optional one may be absent."""
        if lookup in self.asked:
            has_it = self.may_have(lookup)
            return None if has_it is None else not has_it
        top = top_module(lookup)
        is_installed = top in self.names.modules or likely_package(lookup) in self.required
        return not (is_installed or is_standard(top))

    def version(self, subject: str) -> str | None:
        if subject == PYTHON:
            return self.names.python
        package = self.names.modules.get(subject) or canonicalize_name(subject)
        return self.names.versions.get(package) or self.names.versions.get(distribution_for(subject))


Test = Callable[[ReadRelease], bool | None]  # None: it cannot be told of that release


class Boundary(NamedTuple):
    """The positions of the first release that is known to pass a test, and of the last one known to fail it."""

    first: int
    previous: int | None


class PackageHistory:
    """A package's releases, oldest first, each of which is asked the same lookups. Its methods may suspend.

    The positions that it tries are the roundest in binary. So the bisections of different names and projects meet the
    same releases, whose tables are then cached.
    """

    def __init__(self, state: SearchState, package: str, required: Collection[str]) -> None:
        self.package = package
        self.listed = state.releases(package)
        self._state = state
        self._required = required
        self._lookups: tuple[str, ...] = ()
        self._read: dict[str, ReadRelease | NotDone] = {}
        offered = offered_releases(self.listed)
        # Building each old sdist would take minutes, so those count only for a package that has no wheels.
        with_wheels = [release for release in offered if release.wheel_tags or release is offered[-1]]
        releases = with_wheels if any(release.wheel_tags for release in offered) else offered
        self.choices = [release.version for release in releases if self._can_install(release)]

    def ask_about(self, lookups: Iterable[str]) -> None:
        """Sets the lookups that each release is asked from here on."""
        self._lookups, self._read = tuple(sorted(set(lookups))), {}

    def include(self, choice: str) -> int:
        """Returns the position of a version, `nightly` or a commit, and first adds it if it is new."""
        if choice not in self.choices:
            number = version_of(choice)
            older = [other for other in self.choices if not number or parse_version(other) < number]
            self.choices.insert(len(older), choice)
        return self.choices.index(choice)

    def obstacle_on(self, python: str, release: Release) -> str | None:
        """Says why a release cannot be read on a Python, or returns None if the index shows no reason."""
        if release.wheel_tags and not release.has_wheel_for(python):
            return f"has no wheel for Python {python}"
        return obstacle(self.package, release, python, self._state.releases)

    def _pythons_by_distance(self) -> list[str]:
        own = self._state.spec.recipe.python
        minor = parse_version(own).minor
        others = (other for other in range(_OLDEST_MINOR, minor + _MOST_NEWER_MINORS + 1) if other != minor)
        return [own, *(f"3.{other}" for other in sorted(others, key=lambda other: abs(other - minor)))]

    def _can_install(self, release: Release) -> bool:
        return any(not self.obstacle_on(python, release) for python in self._pythons_by_distance())

    def _pythons_for(self, release: Release | None) -> tuple[str, ...]:
        """Returns the scan's own Python if it can install a release, and otherwise the nearest that can."""
        own, *others = self._pythons_by_distance()
        if release is None or not self.obstacle_on(own, release):
            return (own,)
        return tuple(python for python in others if not self.obstacle_on(python, release))[:_MOST_PYTHONS] or (own,)

    def _task_for(self, choice: str) -> NamesTask:
        spec = self._state.spec
        release = find_release(self.listed, choice) if version_of(choice) else None
        return NamesTask(
            recipe=spec.recipe.for_names(),
            revision=spec.bad.revision,
            now=spec.now,
            package=self.package,
            choice=choice,
            content=release.content if release else "",
            # What is not released yet needs at least the Python that the newest build on the index does.
            pythons=self._pythons_for(release or next(reversed(self.listed), None)),
            lookups=self._lookups,
        )

    def job_of(self, choice: str) -> int:
        """Returns the job that asked a version, `nightly` or a commit."""
        return self._state.job_of(self._task_for(choice))

    def result_of(self, choice: str) -> ReadRelease | NotDone:
        """Returns the answers of a version, `nightly` or a commit, or why there are none."""
        if choice not in self._read:
            result = self._state.ask(self._task_for(choice))
            if isinstance(result, NotDone):
                self._read[choice] = result
            else:
                self._read[choice] = ReadRelease(result.names, set(self._lookups), self._required)
        return self._read[choice]

    def describe(self, choice: str, names: Iterable[str]) -> ReadRelease | None:
        """Returns a release's answers with its descriptions of some names, or None if it cannot be read."""
        described = tuple(sorted(set(names)))
        task = self._task_for(choice).but(lookups=tuple(sorted({*self._lookups, *described})), described=described)
        result = self._state.ask(task)
        return None if isinstance(result, NotDone) else ReadRelease(result.names, set(task.lookups), self._required)

    def at(self, position: int) -> ReadRelease | None:
        result = self.result_of(self.choices[position])
        return None if isinstance(result, NotDone) else result

    def label(self, position: int) -> str:
        release = self.at(position)
        return release.names.label if release else self.choices[position]

    @property
    def unreadable(self) -> list[str]:
        """The choices that have been asked, and gave no answers."""
        return [choice for choice in self.choices if isinstance(self._read.get(choice), NotDone)]

    def passes(self, position: int, test: Test) -> bool | None:
        release = self.at(position)
        return test(release) if release else None

    def first_readable(self, positions: Sequence[int]) -> int | None:
        return next((position for position in positions[: _MOST_UNREADABLE + 1] if self.at(position)), None)

    def find_before(self, end: int, test: Test, likely: Iterable[int] = (), most_tries: int = 12) -> int | None:
        """Returns the position of some earlier release that passes a test. It goes back in growing strides."""
        strides, position = [], end - 1
        while position > 0:
            strides.append(position)
            position -= _roundness(position)
        spread = sorted(range(end), key=_roundness, reverse=True)
        tries = dict.fromkeys([*(position for position in likely if position < end), *strides, *spread])
        return next((position for position in list(tries)[:most_tries] if self.passes(position, test)), None)

    def bisect(self, test: Test, first: int, previous: int | None = None, oldest: int = 0) -> Boundary:
        """Narrows the range between a release that passes a test, and an earlier one that fails it or else `oldest`.

        A release that cannot be read is passed over. After a few of those, it leaves out the older ones too.
        """
        untold: set[int] = set()
        start = oldest if previous is None else previous + 1
        while unchecked := [position for position in range(start, first) if position not in untold]:
            position = max(unchecked, key=lambda position: _roundness(position) if position else 0)
            passes = self.passes(position, test)
            if passes:
                first = position
            elif passes is not None:
                previous, start = position, position + 1
            else:
                untold.add(position)
                if len(untold) > _MOST_UNREADABLE:
                    start = position + 1
        return Boundary(first, previous)


def _roundness(position: int) -> int:
    """Returns the highest power of two that divides a position. The oldest release is the roundest of all."""
    return position & -position or 1 << 30
