"""What a test run shows besides its outcomes. None of it decides a status."""

import re
from collections.abc import Iterable
from functools import cached_property

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.text import normalize_message

Metrics = dict[str, dict[str, float]]  # by test, then by name

_DOTTED = re.compile(r"(?<![\w./])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+")
_REMEDY = re.compile(r"(?is)(?<=deprecated)\b.*?\b(?:use|using|see|prefer|instead|favou?r|replaced?|renamed|moved)\b")


class Frame(Model):
    path: str  # from the project's root, or from site-packages
    line: int
    function: str
    package: str | None = None  # None for the project's own code

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Deprecation(Model):
    """One warning, from one line."""

    package: str
    module: str  # the package's top-level module
    category: str
    message: str
    test: str  # the first test that met it, or the file that was being imported
    trigger: Frame  # the innermost line outside the package
    via: Frame | None = None  # the project's innermost line, if the trigger is a third package's

    @cached_property
    def name(self) -> str | None:
        """The first of the package's own names that the message holds, unless that is the one to use instead."""
        complaint = _REMEDY.split(self.message, maxsplit=1)[0]
        return next((one for one in _DOTTED.findall(complaint) if one.startswith(f"{self.module}.")), None)

    @property
    def is_of_its_name(self) -> bool:
        """And not of one way to call it, as in "Passing a_min to jax.numpy.clip is deprecated"."""
        return bool(self.name) and self.topic == f"{self.package}: {normalize_message(self.name or '')} is deprecated"

    @cached_property
    def topic(self) -> str:
        """The same in releases that word the rest of the message differently."""
        claim = re.split(r"(?<=deprecated)\b|[.;:]\s|\n", self.message.strip(), maxsplit=1)[0]
        return f"{self.package}: {normalize_message(re.sub(r'[`*]', '', claim))}"


class Uncollected(Model):
    """Something that looks like a test, and that pytest never saw."""

    at: Frame
    why: str


class Observations(Model):
    deprecations: tuple[Deprecation, ...] = ()
    uncollected: tuple[Uncollected, ...] = ()
    skips: dict[str, str] = {}  # the reason, by test
    cases: dict[str, str] = {}  # the arguments behind each of absl's positional ids
    options: dict[str, str] = {}  # the config of jax, flax and the like, as the variables that set it
    unread: dict[str, str] = {}  # the suite's variables that their package does not read, with that package

    @classmethod
    def of_all(cls, parts: Iterable["Observations"]) -> "Observations":
        parts = list(parts)
        warned = sorted((one for part in parts for one in part.deprecations), key=lambda one: one.test, reverse=True)
        by_line = {(one.topic, str(one.trigger)): one for one in warned}
        tables = {
            name: {key: value for part in reversed(parts) for key, value in getattr(part, name).items()}
            for name in ("skips", "cases", "options", "unread")
        }
        return cls(
            deprecations=tuple(by_line[key] for key in sorted(by_line)),
            uncollected=tuple(dict.fromkeys(one for part in parts for one in part.uncollected)),
            **tables,
        )
