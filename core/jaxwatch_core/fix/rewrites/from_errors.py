"""The rewrites that start from an error's words, since the scan sees no use: options, flags, methods and values."""

import difflib
import re
from collections.abc import Iterator, Sequence

from jaxwatch_core.fix.rewrites.goal import Rewrite, RewriteGoal, together
from jaxwatch_core.fix.rewrites.new_names import as_lookup, readings_of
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
    return failure.project_frame is not None and any(kind.search(failure.message) for kind in (_NO_ATTRIBUTE, _WRAPPER))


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
    """Yields the rewrites for an error at an assignment that shows what to put around the value, as `a.B(...)`."""
    goal = releases.goal
    failures = [failure for failure in goal.failures if _WRAPPER.search(failure.message)]
    message = " ".join(dict.fromkeys(failure.message for failure in failures))
    used = [steps_of(use.lookup) for use in releases.uses]
    lookups = [
        readings_of(mention, [*steps, ""], ())[0]
        for mention in dict.fromkeys(_WRAPPER.findall(message))
        for steps in used
        if mention.partition(".")[0] in steps
    ]
    releases.describe(dict.fromkeys([goal.oldest, goal.first_bad], lookups))
    options: list[tuple[bool, NewName]] = []
    for lookup in dict.fromkeys(lookups):
        new, builtin = releases.description(goal.first_bad, lookup), steps_of(lookup)[-1].lower()
        # A class such as `List` is for values of the builtin of that name, which also stands in where it is missing.
        is_container = builtin in ("list", "dict", "set", "tuple")
        if not new.lookup or (is_container and f"'{builtin}'" not in message):
            continue
        was_there = bool(releases.description(goal.oldest, lookup).lookup)
        fallback = f"builtins:{builtin}" if is_container and not was_there else None
        options.append(
            (was_there or is_container, NewName(lookup=new.lookup, needs_import=new.needs_import, fallback=fallback))
        )
    for keeps_the_floor, function in sorted(options, key=lambda option: not option[0])[:_MOST_WRAPPERS]:
        edits = (WrapValue(function=function, places=_places_of(failures)),)
        if keeps_the_floor:
            yield Rewrite(edits)
            continue
        yield releases.needing(function.lookup, edits, goal.first_bad)
