"""Finds the names that could stand in for a broken one, from what the releases say and hold. It may suspend."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from jaxwatch_core.fix.rewrites.broken import Broken, mentions
from jaxwatch_core.fix.rewrites.releases import Releases
from jaxwatch_core.model.import_names import distribution_for, is_standard
from jaxwatch_core.model.names import Description, dotted_name, first_steps, steps_of, top_module
from jaxwatch_core.scan.history import PackageHistory
from jaxwatch_core.scan.replacements import is_offered_alone, names_offered_in
from jaxwatch_core.search.give_up import NoCulprit

_MOST_OFFERED = 4
_MOST_LOOKALIKES = 6


class Ground(IntEnum):
    """Why a name may be the replacement, surest first."""

    STATED = 0  # the release names it first, or it is the same object
    NAMESAKE = 1  # another module has a name that ends in the same word
    MENTIONED = 2  # the release names it after another, or as part of an expression
    LOOKALIKE = 3  # a module that had the old object gained it, and it has its parameters or nearly its spelling


@dataclass(frozen=True)
class Candidate:
    """A name that the breaking release has, or that it says another package has."""

    description: Description
    ground: Ground
    is_same_object: bool = False
    requires: tuple[str, str] | None = None  # its package and a version, if the release does not bring that in
    is_negated: bool = False  # the release offers minus this name, as in `-np.inf`

    @property
    def lookup(self) -> str:
        return self.description.lookup

    @property
    def is_installed(self) -> bool:
        return self.requires is None


def as_lookup(steps: Sequence[str]) -> str:
    return f"{steps[0]}:{'.'.join(steps[1:])}"


def readings_of(mention: str, old: Sequence[str], importable: Sequence[str]) -> list[str]:
    """Returns the lookups that a message about an old name may mean by a name such as `prod` or `jnp.prod`."""
    first, *rest = words = mention.split(".")
    if first in old[:-1] and rest:
        readings = [[*old[: old.index(first)], *words]]
    elif rest:
        is_a_module = is_standard(first) or first in importable
        readings = [words] if is_a_module else [[*old[:-1], *rest], [old[0], *rest], [old[0], *words]]
    else:
        readings = [[*old[:-1], first], ["builtins", first], [old[0], first], *([words] if first in importable else [])]
    # "It has moved to jax.extend.core" names only the module.
    return [as_lookup(steps) for reading in readings for steps in (reading, [*reading, old[-1]])]


def is_compatible(old: Description, new: Description) -> bool:
    """Whether two functions seem to take the same arguments in the same order, as far as they need any."""
    if old.parameters is None or new.parameters is None:
        return True
    old_names, new_names = ([each.name for each in side.parameters or () if each.is_required] for side in (old, new))
    shared = [name for name in old_names if name in new_names]
    return len(new_names) <= len(old_names) and all(old_names.index(name) == new_names.index(name) for name in shared)


def has_the_same_shape(old: Description, new: Description) -> bool:
    """Whether two functions have the same parameters, or two classes or modules the same members."""
    return bool(old.parameters or old.members) and (old.parameters, old.members) == (new.parameters, new.members)


class NameSearch:
    """The candidates for some broken names. It asks each release about all of them at once."""

    def __init__(self, releases: Releases, broken: Sequence[Broken]) -> None:
        self._releases = releases
        self._negated: set[tuple[Broken, str]] = set()
        self._guesses = {each: self._guess(each) for each in broken}
        self._describe({each: [each.name, *guesses] for each, guesses in self._guesses.items()})
        self.candidates = {each: self._among(each, guesses) for each, guesses in self._guesses.items()}
        # Each further question costs an install, so the weaker grounds are tried only where the surest gave nothing.
        for find in (self._namesakes, self._lookalikes):
            unsure = [each for each in broken if all(found.ground > Ground.NAMESAKE for found in self.candidates[each])]
            guesses = find([each for each in unsure if not each.is_refused])
            self._describe({each: list(more) for each, more in guesses.items()})
            for each, more in guesses.items():
                self.candidates[each] += self._among(each, more)
        for each in broken:
            if all(found.ground is not Ground.STATED for found in self.candidates[each]):
                # Another package may need the breaking release, which the good side lacks, so it is tried last.
                ground = Ground.MENTIONED if self.candidates[each] else Ground.STATED
                self.candidates[each] += [replace(found, ground=ground) for found in self._in_another_package(each)]

    def _describe(self, lookups: dict[Broken, list[str]], choice: str | None = None) -> None:
        by_choice: dict[str, list[str]] = {}
        for broken, own in lookups.items():
            by_choice.setdefault(choice or broken.lost, []).extend(own)
        self._releases.describe(by_choice)

    def _old(self, broken: Broken) -> Description:
        return self._releases.description(broken.had, broken.name)

    def _statements(self, broken: Broken) -> list[str]:
        """Returns what the releases and the failures say of a name."""
        had, word = self._releases.read(broken.had), steps_of(broken.name)[-1]
        notices = [text for text in self._old(broken).notices if mentions(text, word) or text.startswith("..")]
        notices = [
            text for text in notices if not re.search(r"(?i)keyword|argument|parameter", text.partition(". ")[0])
        ]
        met = [text for text in self._releases.goal.warnings if mentions(text, word)]
        return [*broken.messages, broken.warning_in(had) if had else "", *notices, *met]

    def _guess(self, broken: Broken) -> dict[str, Ground]:
        lost = self._releases.read(broken.lost)
        importable = list(lost.names.modules) if lost else []
        guesses: dict[str, Ground] = {}
        for message in self._statements(broken):
            offered = [
                name for name in names_offered_in(message) if not f".{dotted_name(broken.name)}".endswith(f".{name}")
            ]
            for position, mention in enumerate(offered[:_MOST_OFFERED]):
                ground = Ground.STATED if position == 0 and is_offered_alone(message, mention) else Ground.MENTIONED
                for lookup in readings_of(mention, steps_of(broken.name), importable):
                    if re.search(rf"(?<!\w)-{re.escape(mention)}\b", message):
                        self._negated.add((broken, lookup))
                    guesses[lookup] = min(ground, guesses.get(lookup, ground))
        return guesses | dict.fromkeys(() if broken.is_refused else self._old(broken).same_object, Ground.STATED)

    def _among(self, broken: Broken, guesses: dict[str, Ground]) -> list[Candidate]:
        """Returns the guesses that the breaking release has, each once."""
        old, found = self._old(broken), dict[str, Candidate]()
        for lookup, ground in guesses.items():
            new = self._releases.description(broken.lost, lookup)
            is_same = dotted_name(new.lookup) in map(dotted_name, old.same_object)
            is_private = any(step.startswith("_") for step in steps_of(new.lookup))
            if not new.lookup or is_private or dotted_name(new.lookup) == dotted_name(broken.name):
                continue
            if new.is_module == old.is_module and (ground is not Ground.LOOKALIKE or _looks_alike(old, new)):
                candidate = Candidate(
                    new, Ground.STATED if is_same else ground, is_same, is_negated=(broken, lookup) in self._negated
                )
                if candidate.ground < found.setdefault(new.lookup, candidate).ground:
                    found[new.lookup] = candidate
        return list(found.values())

    def _namesakes(self, broken: Sequence[Broken]) -> dict[Broken, dict[str, Ground]]:
        namesakes = {each: self._releases.description(each.lost, each.name).namesakes for each in broken}
        return {each: dict.fromkeys(lookups, Ground.NAMESAKE) for each, lookups in namesakes.items()}

    def _lookalikes(self, broken: Sequence[Broken]) -> dict[Broken, dict[str, Ground]]:
        """Returns, for each name that a failure blames, those that a module which offered it gained as it went."""
        parents = {each: self._parents(each) for each in broken if each.is_blamed and each.steps > 1}
        by_choice: dict[str, list[str]] = {}
        for each, own in parents.items():
            for choice in (each.had, each.lost):
                by_choice.setdefault(choice, []).extend(own)
        self._releases.describe(by_choice)
        return {
            each: {lookup: Ground.LOOKALIKE for parent in own for lookup in self._gained(each, parent)}
            for each, own in parents.items()
        }

    def _parents(self, broken: Broken) -> list[str]:
        """Returns what held a name, and then what held the same object, since it may be renamed in only one of them."""
        names = [name for name in (broken.name, *self._old(broken).same_object) if len(steps_of(name)) > 1]
        return list(dict.fromkeys(first_steps(name, len(steps_of(name)) - 1) for name in names))

    def _gained(self, broken: Broken, parent: str) -> list[str]:
        """Returns the lookups that a module or a class gained as a name went, the nearest in spelling first."""
        before, after = (self._releases.description(choice, parent).members for choice in (broken.had, broken.lost))
        gained = [name for name in after if name not in before]
        nearest = difflib.get_close_matches(steps_of(broken.name)[-1], gained, _MOST_LOOKALIKES, cutoff=0)
        return [as_lookup([*steps_of(parent), name]) for name in nearest]

    def _in_another_package(self, broken: Broken) -> Iterator[Candidate]:
        """Yields the name in a package to which the release itself says that it has moved, if that one has it."""
        releases, word = self._releases, steps_of(broken.name)[-1]
        lost, had = releases.read(broken.lost), releases.read(broken.had)
        if not (lost and had):
            return
        # A failure's message is left out, since a test could make it name any package.
        for message in (lost.answer(broken.uses[0].lookup).error, broken.warning_in(had)):
            for mention in names_offered_in(message)[:1]:
                steps = mention.split(".")
                if steps[-1] != word and not re.search(r"(?i)\bpackage\b", message):
                    continue
                lookup = as_lookup(steps if steps[-1] == word else [*steps, word])
                if mention == word or is_standard(steps[0]) or top_module(lookup) in lost.names.modules:
                    continue
                try:
                    history = PackageHistory(releases.state, distribution_for(dotted_name(lookup)), releases.required)
                except NoCulprit:
                    continue
                newest = history.describe(history.choices[-1], [lookup]) if history.choices else None
                if newest and newest.names.descriptions[lookup].lookup:
                    yield Candidate(
                        newest.names.descriptions[lookup],
                        Ground.STATED,
                        requires=(history.package, newest.names.version),
                    )
                    return


def _looks_alike(old: Description, new: Description) -> bool:
    old_word, new_word = (steps_of(side.lookup)[-1].lower() for side in (old, new))
    return has_the_same_shape(old, new) or difflib.SequenceMatcher(None, old_word, new_word).ratio() >= 0.8
