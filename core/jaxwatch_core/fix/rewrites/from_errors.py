"""The rewrites that start from an error's words, since the scan sees no use: options, flags, methods and values."""

import difflib
import re
from collections.abc import Iterator, Sequence

from jaxwatch_core.fix.rewrites.goal import Rewrite, RewriteGoal, together
from jaxwatch_core.fix.rewrites.new_names import as_lookup
from jaxwatch_core.fix.rewrites.releases import Releases
from jaxwatch_core.model.edits import DropFlag, DropOption, NewName, RenameAttribute, WrapValue
from jaxwatch_core.model.names import Place, steps_of, top_module
from jaxwatch_core.model.results import Failure
from jaxwatch_core.scan.replacements import names_offered_in

_UNKNOWN_FLAGS = re.compile(r"(?i)unknown flags? in (\w+)\W+(--[^\n]*)")
_UNKNOWN_OPTION = re.compile(
    r"(?i)(?:unrecognized|unknown|no such|invalid) (?:config(?:uration)? )?(?:option|keys?\(s\)|flag)\W+([\w.]*\w)"
)
_NO_ATTRIBUTE = re.compile(r"'(?:[\w.]+\.)?(?P<owner>\w+)' object has no attribute '(?P<name>\w+)'")
_WRAPPER = re.compile(r"(?<![\w.])(\w+(?:\.\w+)+)\(\.\.\.\)")
_ATTRIBUTE = re.compile(r"""\b(?:attribute|field) [`'"](\w+)[`'"]""")
_CLASS = re.compile(r"<class '(?:[^']*\.)?(\w+)'>")
_MOST_WRAPPERS = 2


def _places_of(failures: Sequence[Failure]) -> tuple[Place, ...]:
    frames = filter(None, (failure.project_frame for failure in failures))
    return tuple(dict.fromkeys(Place(file=frame.path, line=frame.line, cell=frame.cell) for frame in frames))


def dropped_flags(goal: RewriteGoal) -> Iterator[Rewrite]:
    """Yields the rewrite that removes from the code each flag that a failure calls unknown."""
    edits = [
        DropFlag(variable=variable, flag=flag)
        for failure in goal.failures
        for variable, flags in _UNKNOWN_FLAGS.findall(failure.message)
        for flag in re.findall(r"(?<!\S)--([\w-]+)", flags)
    ]
    if edits:
        yield Rewrite(tuple(dict.fromkeys(edits)))


def dropped_options(goal: RewriteGoal) -> Iterator[Rewrite]:
    """Yields the rewrite that no longer sets each option that the package says it does not have."""
    edits = [
        DropOption(module=failure.frames[-1].path.partition("/")[0].removesuffix(".py"), option=option)
        for failure in goal.failures
        if failure.frames and failure.frames[-1].package
        for option in _UNKNOWN_OPTION.findall(failure.message)
    ]
    if edits := list(dict.fromkeys(edits)):
        notes = (f"The option {edit.option} is gone, so older releases now use its default too." for edit in edits)
        yield Rewrite(tuple(edits), notes=tuple(notes))


def is_about_an_object(failure: Failure) -> bool:
    return failure.project_frame is not None and (
        _shows_a_wrapper(failure) or bool(_NO_ATTRIBUTE.search(failure.message))
    )


def _shows_a_wrapper(failure: Failure) -> bool:
    return bool(_WRAPPER.search(failure.message) and _ATTRIBUTE.search(failure.message))


def renamed_attributes(releases: Releases) -> Iterator[Rewrite]:
    """Yields the rewrites of a method or a property that an upstream class has lost, at the lines that failed."""
    goal = releases.goal
    by_attribute: dict[tuple[str, str], list[Failure]] = {}
    for failure in goal.failures:
        if found := _NO_ATTRIBUTE.search(failure.message):
            by_attribute.setdefault((found["owner"], found["name"]), []).append(failure)
    for (owner, name), failures in by_attribute.items():
        searched = sorted({as_lookup([top_module(use.lookup), owner]) for use in releases.uses})
        releases.describe({goal.last_good: searched})
        described = [releases.description(goal.last_good, lookup) for lookup in searched]
        classes = [lookup for each in described for lookup in (each.lookup, *each.namesakes) if lookup][:1]
        for lookup in classes:
            attribute = f"{lookup}.{name}"
            releases.describe({goal.last_good: [lookup, attribute], goal.first_bad: [lookup]})
            before, after = (
                releases.description(choice, lookup).members for choice in (goal.last_good, goal.first_bad)
            )
            notices = releases.description(goal.last_good, attribute).notices
            stated = [offered.rpartition(".")[2] for text in notices for offered in names_offered_in(text)]
            gained = [member for member in after if member not in before]
            for new in dict.fromkeys([*stated, *difflib.get_close_matches(name, gained, 1)]):
                if name in before and new in after:
                    edit = RenameAttribute(old=name, new=new, places=_places_of(failures))
                    note = f"A scan cannot find the uses of {owner}.{name}, so only those that failed are changed."
                    rewrite = releases.needing(f"{lookup}.{new}", (edit,), goal.first_bad)
                    yield together([rewrite, Rewrite((), notes=(note,))])
                    break


def wrapped_values(releases: Releases) -> Iterator[Rewrite]:
    """Yields the rewrites for errors that name an attribute, and show what to put around its value, as `a.B(...)`."""
    failures = [failure for failure in releases.goal.failures if _shows_a_wrapper(failure)]
    choices = [(failure, _wrappers(releases, failure.message)) for failure in failures]
    for rank in range(_MOST_WRAPPERS):
        rewrites: dict[WrapValue, Rewrite] = {}
        for failure, wrappers in choices:
            for function in wrappers[rank : rank + 1]:
                attribute, classes = _ATTRIBUTE.findall(failure.message)[0], _CLASS.findall(failure.message)
                edit = WrapValue(function=function, attribute=attribute, classes=classes, places=_places_of([failure]))
                rewrites[edit] = Rewrite((edit,))
                if not function.fallback:
                    rewrites[edit] = releases.needing(function.lookup, (edit,), releases.goal.first_bad)
        if rewrites:
            yield together(rewrites.values())


def _wrappers(releases: Releases, message: str) -> list[NewName]:
    """Returns the functions that a message shows around a value, those that need no higher floor first."""
    goal, used = releases.goal, [steps_of(use.lookup) for use in releases.uses]
    lookups = [
        as_lookup([*steps[: steps.index(first)], first, *rest])
        for first, *rest in (mention.split(".") for mention in _WRAPPER.findall(message))
        for steps in used
        if first in steps
    ]
    releases.describe(dict.fromkeys([goal.oldest, goal.first_bad], lookups))
    plain: list[NewName] = []
    too_new: list[NewName] = []
    for lookup in dict.fromkeys(lookups):
        new, builtin = releases.description(goal.first_bad, lookup), steps_of(lookup)[-1].lower()
        # A class such as `List` is for values of the builtin of that name, which also stands in where it is missing.
        is_container = builtin in ("list", "dict", "set", "tuple")
        if new.lookup and (not is_container or builtin in _CLASS.findall(message)):
            was_there = bool(releases.description(goal.oldest, lookup).lookup)
            fallback = f"builtins:{builtin}" if is_container and not was_there else None
            function = NewName(lookup=new.lookup, needs_import=new.needs_import, fallback=fallback)
            (plain if was_there or fallback else too_new).append(function)
    return [*plain, *too_new]
