"""Infers from the releases' names, as a scan does, where a bound is likely to lie. Tests then confirm or refute it."""

from jaxwatch_core.model.names import likely_package
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import UsesTask
from jaxwatch_core.scan.history import PackageHistory, ReadRelease
from jaxwatch_core.scan.scan_source import bounds_in, lookups_in
from jaxwatch_core.search.state import SearchState


def inferred_edge(state: SearchState, package: str, good: str, bad: str) -> list[str]:
    """Returns the two releases between which the project loses a name that it uses, on the way from `good` to `bad`.

    The list is empty if `bad` has every name that `good` has, or if that cannot be told. May suspend.
    """
    state = state.on_cpu
    result = state.ask(UsesTask(recipe=state.spec.recipe, revision=state.spec.bad.revision))
    if isinstance(result, NotDone):
        return []
    source = result.source
    lookups = {lookup for lookup in lookups_in(source) if likely_package(lookup) == package}
    uses = [use for use in source.uses if use.lookup in lookups]
    if not uses:
        return []
    history = PackageHistory(state, package, bounds_in(source.requires or ()))
    history.ask_about(lookups)
    history.include(good)
    at_bad, at_good = history.include(bad), history.include(good)
    bad_release = history.at(at_bad)
    lost = [use for use in uses if bad_release and bad_release.breaks(use)]
    good_release = history.at(at_good) if lost else None
    lost = [use for use in lost if good_release and not good_release.breaks(use)]
    if not lost:
        return []

    def is_like_the_newer_end(release: ReadRelease) -> bool:
        return any(map(release.breaks, lost)) == (at_bad > at_good)

    edge = history.bisect(is_like_the_newer_end, first=max(at_good, at_bad), previous=min(at_good, at_bad))
    return [history.choices[position] for position in (edge.previous, edge.first) if position is not None]
