"""The rewrites that may make a project's code work on a release that broke it.

1. A worker reads the source's uses, and the breaking release says which of them it lacks (`broken.py`).
2. The last release that had each name says what to use, and which other names are the same object (`new_names.py`).
3. The oldest and the newest release say which of those they have, which decides how to write it (`names.py`).

Keywords go by the signatures (`keywords.py`), and what no scan can see goes by the error (`from_errors.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from jaxwatch_core.fix.rewrites import from_errors
from jaxwatch_core.fix.rewrites.broken import (
    Broken,
    failing_step,
    find_broken,
    is_a_wrong_value,
    may_be_about_a_name,
    refused_step,
)
from jaxwatch_core.fix.rewrites.goal import Rewrite, RewriteGoal, together
from jaxwatch_core.fix.rewrites.keywords import KeywordPlanner, newly_required
from jaxwatch_core.fix.rewrites.names import NamePlanner, members_of
from jaxwatch_core.fix.rewrites.releases import Releases
from jaxwatch_core.model.names import SourceUses, Use
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import UsesTask
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.scan.history import ReadRelease
from jaxwatch_core.search.state import SearchState

__all__ = ["Rewrite", "RewriteGoal", "rewrites_ahead", "rewrites_for"]


def rewrites_for(state: SearchState, goal: RewriteGoal) -> Iterator[Rewrite]:
    """Yields the rewrites of what broke between `last_good` and `first_bad`, likeliest first. May suspend."""
    dropped = together([*from_errors.dropped_flags(goal), *from_errors.dropped_options(goal)])
    if dropped.edits:
        yield dropped
    if all(map(is_a_wrong_value, goal.failures)) and goal.failures:
        return
    source = _read_source(state, goal)
    of_names = not goal.failures or any(may_be_about_a_name(failure, source.uses) for failure in goal.failures)
    if not of_names and not any(map(from_errors.is_about_an_object, goal.failures)):
        return
    releases = Releases(state, goal, source)
    first_bad = releases.read_first(goal.first_bad)
    if first_bad is None:
        return
    broken = _broken_by_the_culprit(releases, first_bad) if of_names else []
    # A rewrite of names that no failure mentions would cost a test run, and mend nothing.
    if any(each.is_blamed for each in broken) or not goal.failures:
        yield from _combinations(releases, broken, is_cautious=False)
    yield from chain(
        newly_required(releases, goal.failures),
        from_errors.renamed_attributes(releases),
        from_errors.wrapped_values(releases),
    )


def rewrites_ahead(state: SearchState, goal: RewriteGoal, with_deprecated: bool) -> Iterator[Rewrite]:
    """Yields the rewrite of what `newest` has removed or deprecated, though no test fails of it. May suspend."""
    releases = Releases(state, goal, _read_source(state, goal))
    newest = releases.read_first(goal.newest) if releases.uses else None
    if newest is None:
        return
    choices = (goal.newest, goal.newest)
    found = find_broken(releases.uses, newest, lambda use: failing_step(use, newest, with_deprecated), choices)
    broken = list(filter(None, map_in_parallel(lambda each: _dated(releases, each, newest), found)))
    _describe_old_names(releases, broken)
    yield from _combinations(releases, broken, is_cautious=True)


def _read_source(state: SearchState, goal: RewriteGoal) -> SourceUses:
    result = state.ask(UsesTask(recipe=state.spec.recipe, revision=goal.revision))
    return SourceUses() if isinstance(result, NotDone) else result.source


def _broken_by_the_culprit(releases: Releases, first_bad: ReadRelease) -> list[Broken]:
    goal = releases.goal
    warnings_fail = any(failure.kind.endswith("Warning") for failure in goal.failures)

    def step_of(use: Use) -> int | None:
        return failing_step(use, first_bad, warnings_fail) or refused_step(use, goal.failures)

    found = list(find_broken(releases.uses, first_bad, step_of, (goal.last_good, goal.first_bad), goal.failures))
    if goal.failures and not any(each.is_blamed for each in found):
        return []
    _describe_old_names(releases, found)
    last_good = releases.read(goal.last_good) if found else None
    had = [each for each in found if last_good and each.has_it(last_good)]
    # A name that already warned on the good side is not this culprit's.
    return [
        each
        for each in had
        if each.is_blamed or not (last_good and each.warning_in(last_good) and each.has_it(first_bad))
    ]


def _describe_old_names(releases: Releases, broken: Sequence[Broken]) -> None:
    by_choice: dict[str, list[str]] = {}
    for each in broken:
        by_choice.setdefault(each.had, []).extend([each.name, *(member.name for member in members_of(each))])
    releases.describe(by_choice)


def _dated(releases: Releases, broken: Broken, newest: ReadRelease) -> Broken | None:
    """Returns a name with the last release that had it, or None if none did: then it is a typo, or set at run time."""
    if broken.has_it(newest):
        return broken
    history = releases.history
    end = history.include(broken.lost)
    earlier = history.find_before(end, broken.has_it, [history.include(releases.goal.oldest)])
    if earlier is None:
        return None

    def lacks_it(release: ReadRelease) -> bool | None:
        return None if (has_it := broken.has_it(release)) is None else not has_it

    first, previous = history.bisect(lacks_it, end, earlier)
    first_without = history.at(first)
    error = first_without.answer(broken.uses[0].lookup).error if first_without else ""
    return replace(broken, had=history.choices[previous or earlier], messages=(*broken.messages, error))


def _combinations(releases: Releases, broken: Sequence[Broken], is_cautious: bool) -> Iterator[Rewrite]:
    """Yields the best rewrite of every name together, and then the same with one blamed name's next choice."""
    if not broken:
        return
    names = NamePlanner(releases, [each for each in broken if not each.keyword], is_cautious)
    keywords = KeywordPlanner(releases, [each for each in broken if each.keyword], is_cautious)
    options = [(keywords if each.keyword else names).rewrites(each) for each in broken]
    best = map_in_parallel(lambda rewrites: next(rewrites, Rewrite(())), options)
    yield together(best)
    open_ended = [position for position, each in enumerate(broken) if each.is_blamed]
    while open_ended:
        # Names that fail together, such as the two bounds of one call, mostly need the same kind of answer.
        following = {position: next(options[position], None) for position in open_ended}
        open_ended = [position for position in open_ended if following[position]]
        best = [following.get(position) or rewrite for position, rewrite in enumerate(best)]
        if open_ended:
            yield together(best)
