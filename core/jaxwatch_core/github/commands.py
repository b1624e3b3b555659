"""Reads `/te-ci` comments."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import DECLARED, FLOOR, LATEST, is_exact, parse_pin
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.text import nearest

VERBS = ("retry", "bisect", "cancel", "help")
_MOST_WORDS = 40
_HTML_QUOTES = re.compile(r"(?<!`)<(blockquote|code|pre|q|kbd|samp|tt)\b.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)


class CommandMistake(Exception):
    def __init__(self, word: str, problem: str, meant: str | None = None) -> None:
        super().__init__(problem)
        self.word, self.meant = word, meant


@dataclass
class Command:
    verb: str = "run"
    groups: dict[str, set[str]] = field(default_factory=dict)  # a cell must match one word of every group
    pins: dict[str, list[str]] = field(default_factory=dict)
    accelerators: list[str] = field(default_factory=list)
    commit: str | None = None

    @property
    def is_bare(self) -> bool:
        return not (self.groups or self.pins or self.accelerators)

    def takes(self, cell: Cell, settings: CommandSettings) -> bool:
        """A default stands in for a group that the command leaves out, unless it names suites."""
        groups: dict[str, set[str]] = {}
        for tag in map(str.lower, () if "suites" in self.groups else settings.defaults):
            groups.setdefault(settings.group_of(tag), set()).add(tag)
        own = {"suites": {cell.recipe.suite.lower()}, "projects": {cell.recipe.project.lower()}}
        tags = set(map(str.lower, cell.tags))
        return all(words & own.get(group, tags) for group, words in (groups | self.groups).items())


def _lines(body: str) -> Iterator[str]:
    """The lines that a person says in their own voice: not quoted, not code, and not hidden in HTML."""
    from markdown_it import MarkdownIt  # slow to import

    tokens = MarkdownIt().parse(_HTML_QUOTES.sub("<!-- -->", body))
    for opening, token in pairwise(tokens):
        if opening.type == "paragraph_open" and opening.level == 0:
            pieces = []
            for child in token.children or ():
                is_break, is_emphasis = child.type.endswith("break"), child.type.startswith(("em_", "strong_"))
                pieces.append(
                    "\n"
                    if is_break
                    else child.markup
                    if is_emphasis
                    else child.content
                    if child.type == "text"
                    else "`"
                )
            yield from "".join(pieces).splitlines()


def command_words(body: str, settings: CommandSettings) -> list[str] | None:
    """What follows the command word on the first line that starts with it."""
    if settings.word.lower() not in body.lower():
        return None
    for line in _lines(body):
        first, *rest = "==".join(part.strip() for part in line.split("==")).replace(",", " ").split() or [""]
        if first.lower() == settings.word.lower():
            return rest
    return None


def parse_command(
    words: Sequence[str], settings: CommandSettings, suites: Mapping[str, Mapping[str, Collection[str]]]
) -> Command:
    """`suites` gives each project's suites, with their tags. A tag wins over a suite or project of the same name."""
    known = {project.lower(): "projects" for project in suites}
    known |= {suite.lower(): "suites" for own in suites.values() for suite in own}
    known |= {
        tag.lower(): settings.group_of(tag.lower()) for own in suites.values() for tags in own.values() for tag in tags
    }
    if len(words) > _MOST_WORDS:
        raise CommandMistake(words[_MOST_WORDS], f"is past the limit of {_MOST_WORDS} words")
    command = Command()
    for word in words:
        lower = word.lower()
        if lower in VERBS and command.verb == "run":
            command.verb = lower
        elif lower in known:
            command.groups.setdefault(known[lower], set()).add(lower)
        elif re.search(r"[=<>@]", word):
            name, choice = _pin(word)
            command.pins.setdefault(name, []).append(choice)
        elif re.fullmatch(r"[0-9a-f]{40}", lower):
            command.commit = lower
        else:
            try:
                command.accelerators.append(str(parse_accelerator(word)))
            except ValueError:
                meant = nearest(word, [*known, *VERBS, "cpu", "gpu", "tpu"])
                problem = "is not a tag, suite, pin, accelerator or full commit id"
                raise CommandMistake(
                    word, "is a second action" if lower in VERBS else problem, None if lower in VERBS else meant
                ) from None
    if command.verb != "run" and (command.pins or command.accelerators):
        raise CommandMistake(command.verb, "takes no pins or accelerators")
    if command.verb == "cancel" and command.groups:
        raise CommandMistake(command.verb, "stops everything, and takes no other words")
    return command


def _pin(word: str) -> tuple[str, str]:
    try:
        name, choice = parse_pin(word)
        if is_exact(choice) or choice in (LATEST, FLOOR, DECLARED):
            return name, choice
    except UsageError:
        pass
    close = re.fullmatch(r"([\w.-]+)[=<>~!]+(v?\d[\w.]*|[a-z]+)", word)
    value = close and (close[2] if any(map(str.isdigit, close[2])) else nearest(close[2], (LATEST, FLOOR)))
    raise CommandMistake(
        word, "does not name one release from the index", f"{close[1]}=={value}" if close and value else None
    )
