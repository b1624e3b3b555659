"""The releases that a rewrite must work on, and what they say. All that reads a release may suspend."""

from collections.abc import Callable, Iterable, Mapping

from jaxwatch_core.fix.rewrites.goal import Rewrite, RewriteGoal
from jaxwatch_core.model.edits import CodeEdit
from jaxwatch_core.model.names import Description, SourceUses, Use, dotted_name, likely_package
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.scan.history import PackageHistory, ReadRelease, Test
from jaxwatch_core.scan.scan_source import bounds_in, lookups_in
from jaxwatch_core.scan.undeclared import provider_of
from jaxwatch_core.search.state import SearchState


class Releases:
    """One package's releases, each of which is asked about the names that a source takes from it."""

    def __init__(self, state: SearchState, goal: RewriteGoal, source: SourceUses) -> None:
        self.state = state
        self.goal = goal
        self.source = source
        self.required = bounds_in(source.requires or ())
        self.history = PackageHistory(state, goal.package, self.required)
        choices = (goal.oldest, goal.last_good, goal.first_bad, goal.newest)
        for choice in sorted(choices, key=lambda choice: not version_of(choice)):  # commits come after all versions
            self.history.include(choice)
        self._lookups: set[str] = set()
        self._descriptions: dict[str, dict[str, Description]] = {}
        self._described: dict[str, ReadRelease | None] = {}
        self._ask_about_own_names(likely_package)
        self._own = set(self._lookups)

    def _ask_about_own_names(self, provider: Callable[[str], str | None]) -> None:
        lookups = lookups_in(self.source)
        self.also_ask(lookup for lookup in lookups if release_group(provider(lookup) or "") == self.goal.package)

    def read_first(self, choice: str) -> ReadRelease | None:
        """Reads the release that the others are compared with. It also says which modules are the package's."""
        if release := self.read(choice):
            self._ask_about_own_names(lambda lookup: provider_of(lookup, release.names.modules))
            self._own = set(self._lookups)
        return self.read(choice)

    @property
    def uses(self) -> list[Use]:
        """The source's uses of the package, once `read_first` has been called."""
        return [use for use in self.source.uses if use.lookup in self._own]

    def also_ask(self, lookups: Iterable[str]) -> None:
        if new := set(lookups) - self._lookups:
            self._lookups |= new
            self._described = {}
            self.history.ask_about(self._lookups)

    def read(self, choice: str) -> ReadRelease | None:
        return self._described.get(choice) or self.history.at(self.history.include(choice))

    def describe(self, names: Mapping[str, Iterable[str]]) -> None:
        """Has each of some releases describe some names. Each question costs an install, so ask for many at once."""
        wanted = {choice: set(lookups) - self._descriptions.get(choice, {}).keys() for choice, lookups in names.items()}
        choices = sorted(choice for choice in wanted if wanted[choice])
        answers = map_in_parallel(lambda choice: self.history.describe(choice, wanted[choice]), choices)
        for choice, release in zip(choices, answers, strict=True):
            self._described[choice] = release
            nothing = dict.fromkeys(wanted[choice], Description())
            self._descriptions.setdefault(choice, {}).update(release.names.descriptions if release else nothing)

    def description(self, choice: str, lookup: str) -> Description:
        self.describe({choice: [lookup]})
        return self._descriptions[choice][lookup]

    def keeps_the_floor(self, has_old: Test, has_new: Test, since: str) -> bool:
        """Whether something new, which `since` has, is there on each release from the oldest on that has the old."""
        oldest = self.read(self.goal.oldest)
        if oldest and (has_new(oldest) or has_old(oldest)):
            return bool(has_new(oldest))
        _, previous = self._arrival(has_new, since)
        return previous is None or not self.history.passes(previous, has_old)

    def first_with(self, has_new: Test, since: str) -> str | None:
        """Returns the first version that has something which `since` has, or None if no release has it yet."""
        choice = self.history.choices[self._arrival(has_new, since)[0]]
        return choice if version_of(choice) else None

    def needing(self, lookup: str, edits: tuple[CodeEdit, ...], since: str) -> Rewrite:
        """Returns edits that use a name which `since` has, with a higher floor if the oldest release lacks it."""

        def has_it(release: ReadRelease) -> bool | None:
            return release.may_have(lookup)

        self.also_ask([lookup])
        if self.keeps_the_floor(lambda release: True, has_it, since):
            return Rewrite(edits)
        floor = self.first_with(has_it, since)
        return Rewrite(edits, floor, (f"{dotted_name(lookup)} needs {self.goal.package} {floor or since} or later.",))

    def _arrival(self, has_new: Test, since: str) -> tuple[int, int | None]:
        return self.history.bisect(has_new, self.history.include(since), oldest=self.history.include(self.goal.oldest))
