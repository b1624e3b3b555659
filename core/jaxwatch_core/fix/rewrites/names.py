"""Chooses among the candidates for a broken name, and turns each into edits. It may suspend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from jaxwatch_core.fix.rewrites.broken import Broken
from jaxwatch_core.fix.rewrites.goal import Rewrite, together
from jaxwatch_core.fix.rewrites.new_names import Candidate, Ground, NameSearch, has_the_same_shape, is_compatible
from jaxwatch_core.fix.rewrites.releases import Releases
from jaxwatch_core.model.edits import DropImport, NewName, ReplaceName
from jaxwatch_core.model.import_names import distribution_for, is_standard
from jaxwatch_core.model.names import Description, Use, dotted_name, first_steps, split_lookup, steps_of, top_module
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.scan.history import ReadRelease


def members_of(broken: Broken) -> list[Broken]:
    """Returns each attribute that the source takes from a broken name, as a broken name of its own."""
    by_word: dict[str, list[Use]] = {}
    for use in (*broken.uses, *broken.further):
        if len(steps := steps_of(use.lookup)) > broken.steps:
            by_word.setdefault(steps[broken.steps], []).append(use)
    members = []
    for _, uses in sorted(by_word.items()):
        own = tuple(use for use in uses if use.inherited <= broken.steps and not _is_only_a_keyword(use, uses))
        if own:
            further = tuple(use for use in uses if use not in own)
            name = first_steps(own[0].lookup, broken.steps + 1)
            members.append(replace(broken, name=name, uses=own, further=further, messages=(), is_blamed=False))
    return members


def _is_only_a_keyword(use: Use, uses: Sequence[Use]) -> bool:
    return bool(split_lookup(use.lookup)[2]) and len(uses) > 1


def _with_common_module(candidates: list[Candidate], members: dict[Broken, list[Candidate]]) -> list[Candidate]:
    """Adds to a module's candidates each module to which a release says that all its used members have gone."""
    homes = [
        {
            f"{module}:": new.description.needs_import
            for new in found
            for module, attributes, _ in [split_lookup(new.lookup)]
            if new.ground is Ground.STATED and new.is_installed and attributes == steps_of(member.name)[-1:]
        }
        for member, found in members.items()
    ]
    common = (
        {lookup: needs for lookup, needs in homes[0].items() if all(lookup in home for home in homes)} if homes else {}
    )
    stated = [
        Candidate(Description(lookup=lookup, needs_import=needs), Ground.STATED) for lookup, needs in common.items()
    ]
    return [*stated, *(new for new in candidates if new.lookup not in common)]


def _joined(lookup: str, attribute: str) -> str:
    return f"{lookup}.{attribute}".replace(":.", ":")


class NamePlanner:
    """The rewrites of some broken names. With `is_cautious`, it keeps to what a release states."""

    def __init__(self, releases: Releases, broken: Sequence[Broken], is_cautious: bool) -> None:
        self._releases = releases
        self._is_cautious = is_cautious
        modules = [each for each in broken if releases.description(each.had, each.name).is_module]
        self._members = {module: members_of(module) for module in modules}
        everything = [*broken, *(member for members in self._members.values() for member in members)]
        found = NameSearch(releases, everything).candidates
        for module, members in self._members.items():
            found[module] = _with_common_module(found[module], {member: found[member] for member in members})
        self._candidates = {each: [new for new in found[each] if self._is_trusted(each, new)] for each in everything}
        installed = [(each, new) for each in everything for new in self._candidates[each] if new.is_installed]
        releases.also_ask(lookup for each, new in installed for lookup in self._needs(each, new))
        lookups = [new.lookup for _, new in installed]
        releases.describe(dict.fromkeys([releases.goal.oldest, releases.goal.newest], lookups))

    def _is_trusted(self, broken: Broken, new: Candidate) -> bool:
        """Whether a candidate is worth a test run or, if no test fails of the name, is safe without one."""
        old = self._releases.description(broken.had, broken.name)
        if broken.is_blamed or new.is_same_object:
            return True
        if new.ground is Ground.NAMESAKE and not self._is_cautious:
            return has_the_same_shape(old, new.description)
        return new.ground is Ground.STATED and is_compatible(old, new.description)

    def _needs(self, broken: Broken, new: Candidate) -> list[str]:
        """Returns the lookups that must work for a candidate to serve: itself, and what the source takes from it."""
        members = [_joined(new.lookup, steps_of(member.name)[-1]) for member in self._members.get(broken, ())]
        own = (use for use in (*broken.uses, *broken.further) if len(steps_of(use.lookup)) == broken.steps)
        keywords = [] if broken.is_blamed else filter(None, (split_lookup(use.lookup)[2] for use in own))
        return [new.lookup, *members, *(f"{new.lookup}({keyword}=)" for keyword in keywords)]

    def _serves(self, broken: Broken, new: Candidate, release: ReadRelease | None) -> bool | None:
        if not new.is_installed or release is None:
            return None
        answers = [release.may_have(lookup) for lookup in self._needs(broken, new)]
        return False if False in answers else None if None in answers else True

    def _keeps_the_floor(self, broken: Broken, new: Candidate) -> bool:
        serves = partial(self._serves, broken, new)
        return new.is_installed and self._releases.keeps_the_floor(broken.has_it, serves, broken.lost)

    def _ranked(self, broken: Broken) -> list[Candidate]:
        """Returns a name's candidates, best first: the surest, then those that last, then those that were there."""
        releases = self._releases
        lost, newest = releases.read(broken.lost), releases.read(releases.goal.newest)

        def lasts(new: Candidate) -> bool:
            return self._serves(broken, new, newest) is not False and not (
                newest and newest.answer(new.lookup).warnings
            )

        usable = [new for new in self._candidates[broken] if self._serves(broken, new, lost) is not False]
        usable = [new for new in usable if lasts(new) or not self._is_cautious]
        return sorted(usable, key=lambda new: (new.ground, not lasts(new), not self._keeps_the_floor(broken, new)))

    def rewrites(self, broken: Broken) -> Iterator[Rewrite]:
        """Yields the rewrites of one name, best first. If there is none, it yields one with a note that says so."""
        ranked, members = self._ranked(broken), self._members.get(broken, [])
        best = [(member, candidates[0]) for member in members if (candidates := self._ranked(member))]
        is_whole_plain = bool(ranked) and self._keeps_the_floor(broken, ranked[0])
        are_members_plain = len(best) == len(members) > 0 and all(self._keeps_the_floor(*pair) for pair in best)
        members_first = not ranked or (are_members_plain and not is_whole_plain)
        if members_first:
            yield self._by_members(broken)
        for new in ranked:
            yield self._rewrite(broken, new)
        if best and not members_first:
            yield self._by_members(broken)

    def _by_members(self, broken: Broken) -> Rewrite:
        """Returns the rewrite that replaces each attribute of a name by itself, and drops the imports left unused."""
        parts = [Rewrite((DropImport(**broken.where),))] if self._is_imported(broken) else []
        for member in self._members.get(broken) or [broken]:
            ranked = self._ranked(member)
            note = f"No replacement for {member.shown} was found in {self._releases.goal.package}."
            parts.append(self._rewrite(member, ranked[0]) if ranked else Rewrite((), notes=(note,)))
        return together(parts)

    def _is_imported(self, broken: Broken) -> bool:
        """Whether a use may be an import of the name. The scan does not tell `from a import b` from `a.b`."""
        return any(len(steps_of(use.lookup)) == broken.steps or use.lookup.endswith(":") for use in broken.uses)

    def _rewrite(self, broken: Broken, new: Candidate) -> Rewrite:
        releases, goal = self._releases, self._releases.goal
        old = releases.description(broken.had, broken.name)
        described = [new.description]
        if new.is_installed:
            described += [releases.description(choice, new.lookup) for choice in (goal.oldest, goal.newest)]
        name = NewName(lookup=new.lookup, needs_import=any(each.needs_import for each in described if each.lookup))
        shown, floor, notes = dotted_name(new.lookup), None, []
        if not self._keeps_the_floor(broken, new):
            if (
                old.lookup
                and not new.is_negated
                and all(len(split_lookup(lookup)[1]) <= 1 for lookup in (old.lookup, new.lookup))
            ):
                name = name.but(fallback=old.lookup)
                notes.append(f"{goal.package} {goal.oldest} lacks {shown}, so its import falls back on the old name.")
            else:
                floor = releases.first_with(partial(self._serves, broken, new), broken.lost)
                notes.append(f"{shown} needs {goal.package} {floor or broken.lost} or later.")
        if new.ground in (Ground.NAMESAKE, Ground.LOOKALIKE):
            notes.append(f"No release says that {shown} replaces {broken.shown}: that is inferred from their likeness.")
        package = distribution_for(shown)
        is_foreign = not is_standard(top_module(new.lookup)) and top_module(new.lookup) != top_module(broken.name)
        if is_foreign and new.is_installed and release_group(package) not in (goal.package, *releases.required):
            notes.append(f"The new code imports {package}, which the project gets only through {goal.package}.")
        edit = ReplaceName(**broken.where, new=name, is_negated=new.is_negated)
        return Rewrite((edit,), floor, tuple(notes), new.requires)
