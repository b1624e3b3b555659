"""Reads the commands, such as `/te-ci jax L1`, in a pull request's comments."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import TYPE_CHECKING

from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import DECLARED, FLOOR, LATEST, is_exact, parse_pin
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.text import nearest

if TYPE_CHECKING:
    from markdown_it.token import Token

_MOST_WORDS = 40
_HTML_QUOTES = re.compile(r"(?<!`)<(blockquote|code|pre|q|kbd|samp|tt)\b.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)


class Verb(StrEnum):
    """What a command asks for. RUN is the default, and is never written."""

    RUN = "run"
    RETRY = "retry"
    BISECT = "bisect"
    FIX = "fix"
    CANCEL = "cancel"
    HELP = "help"


_WRITTEN_VERBS = tuple(verb for verb in Verb if verb is not Verb.RUN)


class CommandMistake(Exception):
    """A word of a command is wrong. The message completes a sentence that starts with that word."""

    def __init__(self, word: str, problem: str, meant: str | None = None) -> None:
        super().__init__(problem)
        self.word = word
        self.meant = meant  # the likely correction


@dataclass
class Command:
    """A command from a comment, with each of its words sorted by meaning."""

    verb: Verb = Verb.RUN
    groups: dict[str, set[str]] = field(default_factory=dict)  # a cell must match one word of every group
    pins: dict[str, list[str]] = field(default_factory=dict)
    accelerators: list[str] = field(default_factory=list)
    commit: str | None = None

    @property
    def is_bare(self) -> bool:
        """Whether the command neither narrows the matrix nor adds to it."""
        return not (self.groups or self.pins or self.accelerators)

    def takes(self, cell: Cell, settings: CommandSettings) -> bool:
        """Whether the command selects this cell.

        The default tags stand in for each group that the command leaves out, unless the command names suites.
        """
        defaults: dict[str, set[str]] = {}
        if "suites" not in self.groups:
            for tag in map(str.lower, settings.defaults):
                defaults.setdefault(settings.group_of(tag), set()).add(tag)
        names = {"suites": {cell.recipe.suite.lower()}, "projects": {cell.recipe.project.lower()}}
        tags = set(map(str.lower, cell.tags))
        return all(words & names.get(group, tags) for group, words in (defaults | self.groups).items())


def command_words(body: str, settings: CommandSettings) -> list[str] | None:
    """Returns the words after the command word, on the first line that starts with it. None if no line does."""
    command_word = settings.word.lower()
    if command_word not in body.lower():
        return None
    for line in _own_lines(body):
        tight_pins = "==".join(part.strip() for part in line.split("=="))  # "jax == 0.6.2" is one word
        words = tight_pins.replace(",", " ").split()
        if words and words[0].lower() == command_word:
            return words[1:]
    return None


def _own_lines(body: str) -> Iterator[str]:
    """Yields the lines that a person says in their own voice: not quoted, not code, and not hidden in HTML."""
    from markdown_it import MarkdownIt  # slow to import

    tokens = MarkdownIt().parse(_HTML_QUOTES.sub("<!-- -->", body))
    for opening, token in pairwise(tokens):
        if opening.type == "paragraph_open" and opening.level == 0:
            yield from "".join(map(_as_typed, token.children or ())).splitlines()


def _as_typed(token: "Token") -> str:
    """Returns the text of an inline token. Code, links and HTML become a backtick, which no command accepts."""
    if token.type == "text":
        return token.content
    if token.type.endswith("break"):
        return "\n"
    if token.type.startswith(("em_", "strong_")):  # the stars of "gpu*8 tpu*4" are read as emphasis
        return token.markup
    return "`"


def parse_command(
    words: Sequence[str],
    settings: CommandSettings,
    suites: Mapping[str, Mapping[str, Collection[str]]],
    may_name_others: bool = False,
) -> Command:
    """Makes a command of its words, or raises CommandMistake. `suites` gives each project's suites, with their tags.

    With `may_name_others`, a word that means nothing else is taken for a suite that is not known yet.
    """
    if len(words) > _MOST_WORDS:
        raise CommandMistake(words[_MOST_WORDS], f"is past the limit of {_MOST_WORDS} words")
    group_of_name = _groups_by_name(settings, suites)
    command = Command()
    for word in words:
        lower = word.lower()
        if lower in _WRITTEN_VERBS and command.verb is Verb.RUN:
            command.verb = Verb(lower)
        elif lower in group_of_name:
            command.groups.setdefault(group_of_name[lower], set()).add(lower)
        elif re.search(r"[=<>@]", word):
            package, choice = _parse_pin(word)
            command.pins.setdefault(package, []).append(choice)
        elif re.fullmatch(r"[0-9a-f]{40}", lower):
            command.commit = lower
        elif lower in _WRITTEN_VERBS:
            raise CommandMistake(word, "is a second action, and a command can have only one")
        elif may_name_others and not re.match(r"[cgt]pu($|[:*])", lower):
            command.groups.setdefault("suites", set()).add(lower)
        else:
            command.accelerators.append(_parse_accelerator(word, group_of_name))
    if command.verb not in (Verb.RUN, Verb.FIX) and (command.pins or command.accelerators):
        raise CommandMistake(command.verb, "takes no pins or accelerators")
    if command.verb is Verb.CANCEL and command.groups:
        raise CommandMistake(command.verb, "stops everything, and takes no other words")
    return command


def _groups_by_name(settings: CommandSettings, suites: Mapping[str, Mapping[str, Collection[str]]]) -> dict[str, str]:
    """Returns the group of each project, suite and tag. A tag wins over a suite or a project of the same name."""
    projects = {project.lower(): "projects" for project in suites}
    suite_names: dict[str, str] = {}
    tags: dict[str, str] = {}
    for project_suites in suites.values():
        for suite, suite_tags in project_suites.items():
            suite_names[suite.lower()] = "suites"
            tags |= {tag.lower(): settings.group_of(tag.lower()) for tag in suite_tags}
    return projects | suite_names | tags


def _parse_accelerator(word: str, names: Collection[str]) -> str:
    """Reads a word that is nothing else as an accelerator. If it is not one either, suggests the nearest of `names`."""
    try:
        return str(parse_accelerator(word))
    except ValueError:
        meant = nearest(word, [*names, *_WRITTEN_VERBS, "cpu", "gpu", "tpu"])
        raise CommandMistake(word, "is not a tag, suite, pin, accelerator or full commit id", meant) from None


def _parse_pin(word: str) -> tuple[str, str]:
    """Returns a pin's package and choice. A comment may choose only releases from the index, never a URL or a ref."""
    with suppress(UsageError):
        package, choice = parse_pin(word)
        if is_exact(choice) or choice in (LATEST, FLOOR, DECLARED):
            return package, choice
    raise CommandMistake(word, "does not name one release from the index", _likely_pin(word))


def _likely_pin(word: str) -> str | None:
    """Corrects a near miss, such as `jax=0.6.2` or `jax==lastest`."""
    parts = re.fullmatch(r"([\w.-]+)[=<>~!]+(v?\d[\w.]*|[a-z]+)", word)
    if parts is None:
        return None
    package, written = parts.groups()
    is_version = any(map(str.isdigit, written))
    choice = written if is_version else nearest(written, (LATEST, FLOOR))
    return f"{package}=={choice}" if choice else None
