"""Works out, from a function's signatures in several releases, what became of a keyword. It may suspend."""

import difflib
import re
from collections.abc import Iterator, Sequence

from jaxwatch_core.fix.rewrites.broken import Broken, is_raised_at, mentions
from jaxwatch_core.fix.rewrites.goal import Rewrite
from jaxwatch_core.fix.rewrites.releases import Releases
from jaxwatch_core.model.edits import AddKeyword, DropKeyword, NewName, PassByPosition, RenameKeyword
from jaxwatch_core.model.names import Parameter, dotted_name, split_lookup, steps_of
from jaxwatch_core.model.results import Failure
from jaxwatch_core.scan.replacements import replacement_in

Signature = Sequence[Parameter]


def _positional(signature: Signature) -> list[Parameter]:
    return [parameter for parameter in signature if parameter.by_position]


def _position(signature: Signature, *names: str) -> int | None:
    return next((at for at, parameter in enumerate(_positional(signature)) if parameter.name in names), None)


class KeywordPlanner:
    """The rewrites of some broken keywords. With `is_cautious`, it keeps to what a release states."""

    def __init__(self, releases: Releases, broken: Sequence[Broken], is_cautious: bool) -> None:
        self._releases = releases
        self._is_cautious = is_cautious
        by_choice: dict[str, list[str]] = {}
        for each in broken:
            for choice in self._choices(each):
                by_choice.setdefault(choice, []).append(each.name)
        releases.describe(by_choice)

    def _choices(self, broken: Broken) -> list[str]:
        return [self._releases.goal.oldest, broken.had, broken.lost, self._releases.goal.newest]

    def _signature(self, choice: str, broken: Broken) -> Signature:
        return self._releases.description(choice, broken.name).parameters or ()

    def _statements(self, broken: Broken) -> list[str]:
        had, keyword = self._releases.read(broken.had), broken.keyword or ""
        notices = [self._releases.description(choice, broken.name).notices for choice in (broken.had, broken.lost)]
        about_it = [text for texts in notices for text in texts if mentions(text, keyword)]
        return [*broken.messages, broken.warning_in(had) if had else "", *about_it]

    def _successors(self, broken: Broken) -> list[Parameter]:
        """Returns the parameters of the breaking release that may have taken the keyword's place, likeliest first."""
        keyword = broken.keyword or ""
        old, new = self._signature(broken.had, broken), self._signature(broken.lost, broken)
        named = (replacement_in(message, broken.shown) or "" for message in self._statements(broken))
        stated = [split_lookup(name)[2] for name in named if name]
        by_name = {parameter.name: parameter for parameter in new}
        found = [by_name.get(name) or Parameter(name=name, by_position=False) for name in stated if name]
        found += [parameter for parameter in new if parameter.name == keyword and not parameter.by_keyword]
        if self._is_cautious:
            return list(dict.fromkeys(found))
        old_names = [parameter.name for parameter in old]
        gained = [parameter for parameter in new if parameter.name not in old_names]
        position = _position(old, keyword)
        found += [
            parameter for parameter in gained if position is not None and _position(new, parameter.name) == position
        ]
        if broken.is_blamed:
            alike = difflib.get_close_matches(keyword, [parameter.name for parameter in gained], 1)
            found += gained if len(gained) == 1 else [by_name[name] for name in alike]
        return list(dict.fromkeys(found))

    def rewrites(self, broken: Broken) -> Iterator[Rewrite]:
        """Yields the rewrites of one keyword, best first. If there is none, it yields one with a note that says so."""
        keyword, package = broken.keyword or "", self._releases.goal.package
        successors = self._successors(broken)
        for new in successors:
            oldest = self._signature(self._releases.goal.oldest, broken) or self._signature(broken.had, broken)
            was_there = any(parameter.name == new.name and parameter.by_keyword for parameter in oldest)
            rename = (RenameKeyword(**broken.where, old=keyword, new=new.name),)
            if new.by_keyword and was_there:
                yield Rewrite(rename)
                continue
            if by_position := self._by_position(broken, new):
                yield Rewrite((by_position,))
            if new.by_keyword:
                yield self._releases.needing(f"{broken.name}({new.name}=)", rename, broken.lost)
        is_idle = any(re.search(r"(?i)no effect|ignored|unused|not used", text) for text in self._statements(broken))
        if not successors and (broken.is_blamed or is_idle):
            note = f"{broken.shown} has no successor in {package} {broken.lost}, so it is dropped."
            yield Rewrite((DropKeyword(**broken.where, old=keyword),), notes=(note,))
        elif not successors:
            yield Rewrite((), notes=(f"No replacement for {broken.shown} was found in {package}.",))

    def _by_position(self, broken: Broken, new: Parameter) -> PassByPosition | None:
        """Returns the edit that passes the argument by position, if it has the same one in every signature."""
        keyword = broken.keyword or ""
        signatures = [signature for choice in self._choices(broken) if (signature := self._signature(choice, broken))]
        positions = {_position(signature, new.name, keyword) for signature in signatures}
        position = positions.pop() if len(positions) == 1 else None
        if position is None:
            return None
        columns = list(zip(*(_positional(signature)[: position + 1] for signature in signatures), strict=True))
        parameters = []
        for column in columns:
            defaults = {parameter.literal for parameter in column if not parameter.is_required}
            parameters.append(column[-1].but(literal=defaults.pop() if len(defaults) == 1 else None))
        keywords = {parameter.name: at for at, column in enumerate(columns) for parameter in column}
        return PassByPosition(
            **broken.where, old=keyword, parameters=parameters, keywords=keywords | {keyword: position}
        )


def newly_required(releases: Releases, failures: Sequence[Failure]) -> Iterator[Rewrite]:
    """Yields, for each call that fails for lack of an argument, the rewrite that passes what was its default."""
    goal = releases.goal
    lacking = [failure for failure in failures if re.search(r"(?i)\bmissing\b|\brequired\b", failure.message)]
    calls = [(use, failure) for use in releases.uses for failure in lacking if is_raised_at(failure, use)]
    messages = {
        use.lookup: failure.message for use, failure in calls if "(" not in use.lookup and steps_of(use.lookup)[1:]
    }
    releases.describe(dict.fromkeys([goal.last_good, goal.first_bad], messages))
    for function, message in sorted(messages.items()):
        old, new = (
            releases.description(choice, function).parameters or () for choice in (goal.last_good, goal.first_bad)
        )
        now = {parameter.name: parameter for parameter in new}
        uses = [use for use in releases.uses if dotted_name(use.lookup) == dotted_name(function)]
        edits = []
        for parameter in old:
            name, default = parameter.name, parameter.default_name
            if name not in now or now[name] == parameter or not mentions(message, name) or not parameter.by_keyword:
                continue
            needs_import = bool(default) and releases.description(goal.first_bad, default or "").needs_import
            if value := parameter.literal or (default and NewName(lookup=default, needs_import=needs_import)):
                edits.append(
                    AddKeyword(name=function, uses=uses, keyword=name, value=value, position=_position(old, name))
                )
        if edits:
            yield Rewrite(tuple(edits))
