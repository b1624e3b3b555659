"""What an attempt can say of itself before it has a result. Its task writes here, and its heartbeats read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.text import shorten, strip_control_codes
from jaxwatch_core.protocol.worker import AttemptProgress, TestTally
from jaxwatch_core.redaction.credentials import redactor_for

_LONGEST_TEXT = 300


@dataclass
class ProgressRecorder:
    """The versions, the counts of tests and the timings that an attempt has so far."""

    versions: dict[str, str] = field(default_factory=dict)
    count_tests: Callable[[], TestTally] | None = None  # set once the tests start
    timing: str = ""

    def record_lock(self, lock: Lock, recipe: Recipe, chosen: Iterable[str] = ()) -> None:
        """Records the versions of the packages that were chosen or pinned, and of the project's upstreams."""
        named = {*chosen, *lock.pinned}
        self.versions = {name: label for name, label in lock.labels.items() if name in named or recipe.upstream(name)}

    def snapshot(self, secrets: Iterable[str]) -> AttemptProgress:
        """Returns the progress to send to the service, with no secrets in what the tests wrote."""
        redactor = redactor_for(frozenset(secrets))

        def clean(text: str) -> str:
            first_line = strip_control_codes(redactor.redact(text)).partition("\n")[0]
            return shorten(first_line, _LONGEST_TEXT)

        tests = self.count_tests() if self.count_tests else TestTally()
        tests = tests.but(running=clean(tests.running), first_failure=clean(tests.first_failure))
        return AttemptProgress(versions=self.versions, tests=tests, timing=clean(self.timing))
