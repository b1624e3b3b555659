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

    def record_lock(self, lock: Lock, recipe: Recipe) -> None:
        """Records the versions of the packages that the cell names, and then of the project's other upstreams."""
        labels = lock.labels
        shown = [*lock.pinned, *filter(recipe.upstream, labels)]
        self.versions = {name: labels[name] for name in shown if name in labels}

    def snapshot(self, secrets: Iterable[str]) -> AttemptProgress:
        """Returns the progress to send to the service, with no secrets in what the tests wrote."""
        redactor = redactor_for(frozenset(secrets))

        def clean(text: str) -> str:
            first_line = strip_control_codes(redactor.redact(text)).partition("\n")[0]
            return shorten(first_line, _LONGEST_TEXT)

        tests = self.count_tests() if self.count_tests else TestTally()
        tests = tests.but(running=clean(tests.running), first_failure=clean(tests.first_failure))
        return AttemptProgress(versions=self.versions, tests=tests, timing=clean(self.timing))
