"""What a test run shows besides its outcomes, such as warnings. None of it decides a status."""

from collections.abc import Iterable
from functools import cached_property

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.mentions import claim_of, deprecated_name
from jaxwatch_core.model.text import normalize_message

Metrics = dict[str, dict[str, float]]  # by test, then by name


class Frame(Model):
    """One line of a traceback."""

    path: str  # from the project's root, or from site-packages
    line: int
    function: str
    package: str | None = None  # None for the project's own code
    cell: int | None = unless_set(None)  # in a notebook, where `line` counts from the top of that cell

    def __str__(self) -> str:
        if self.cell:
            return f"{self.path}, cell {self.cell}, line {self.line}"
        return f"{self.path}:{self.line}"


class Deprecation(Model):
    """One deprecation warning, with the line that caused it."""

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
        return deprecated_name(self.message, self.module)

    @property
    def is_of_its_name(self) -> bool:
        """Whether the name itself is deprecated, and not just one way to call it, such as with one keyword."""
        return bool(self.name) and self.claim == f"{normalize_message(self.name or '')} is deprecated"

    @cached_property
    def claim(self) -> str:
        """The start of the message, up to "deprecated". It stays the same when a release rewords the rest."""
        return normalize_message(claim_of(self.message))

    @cached_property
    def topic(self) -> str:
        """The package and the claim, by which equal warnings are grouped."""
        return f"{self.package}: {self.claim}"


class Uncollected(Model):
    """Something that looks like a test, and that pytest never saw."""

    at: Frame
    why: str


class Observations(Model):
    """All that the pytest plugin noticed in a run of a suite, for advice and for searches to use."""

    deprecations: tuple[Deprecation, ...] = ()
    uncollected: tuple[Uncollected, ...] = ()
    skips: dict[str, str] = {}  # the reason, by test
    cases: dict[str, str] = {}  # the arguments behind each of absl's positional ids
    options: dict[str, str] = {}  # the config of jax, flax and the like, as the variables that set it
    unread: dict[str, str] = {}  # the suite's variables that their package does not read, with that package

    @classmethod
    def of_all(cls, parts: Iterable["Observations"]) -> "Observations":
        """Merges the observations of several processes or shards. Where they disagree, the first part counts."""
        parts = list(parts)
        warnings = [warning for part in parts for warning in part.deprecations]
        # Of the tests that met a warning at one line, the first by name is kept.
        warnings.sort(key=lambda warning: warning.test, reverse=True)
        by_line = {(warning.topic, str(warning.trigger)): warning for warning in warnings}
        tables = {
            name: {key: value for part in reversed(parts) for key, value in getattr(part, name).items()}
            for name in ("skips", "cases", "options", "unread")
        }
        return cls(
            deprecations=tuple(by_line[key] for key in sorted(by_line)),
            uncollected=tuple(dict.fromkeys(test for part in parts for test in part.uncollected)),
            **tables,
        )
