"""What became of a test, an attempt and a cell."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property

from jaxwatch_core.model.base import Model, digest
from jaxwatch_core.model.observations import Frame, Metrics, Observations
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.text import normalize_message

# Ids for what fails outside any test. SUITE also stands for every test that such a failure kept from starting.
SUITE, INSTALL = "(suite)", "(install)"
NO_PASSES, SLOWDOWN = "NoTestPassed", "Slowdown"
SIGNATURE_VERSION = 1


class Status(StrEnum):
    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    UNINSTALLABLE = "uninstallable"
    UNAVAILABLE = "unavailable"
    ERROR = "error"
    CANCELLED = "cancelled"

    @property
    def is_green(self) -> bool:
        return self in (Status.PASSED, Status.FLAKY)

    @property
    def is_red(self) -> bool:
        return self in (Status.FAILED, Status.CRASHED, Status.TIMED_OUT)


def exit_code(statuses: Iterable[Status | None]) -> int:
    """0 if all passed, 1 if any tests failed, and 3 if nothing failed but something could not be tested."""
    found = {status or Status.CANCELLED for status in statuses}
    return 1 if any(status.is_red for status in found) else 0 if all(status.is_green for status in found) else 3


class Outcome(StrEnum):
    """In rising order of severity."""

    SKIPPED = "skipped"
    PASSED = "passed"
    KNOWN = "known"  # failed, and excused by known_failures
    FLAKY = "flaky"
    FAILED = "failed"

    @property
    def is_pass(self) -> bool:
        return self in (Outcome.PASSED, Outcome.FLAKY)


_SEVERITY = {outcome: rank for rank, outcome in enumerate(Outcome)}


def worst(outcomes: Iterable[tuple[str, Outcome]]) -> dict[str, Outcome]:
    """One outcome per test. A later pass never erases a failure."""
    merged: dict[str, Outcome] = {}
    for test, outcome in outcomes:
        if test not in merged or _SEVERITY[outcome] > _SEVERITY[merged[test]]:
            merged[test] = outcome
    return merged


class Counts(Model):
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    flaky: int = 0  # also counted as passed
    known: int = 0

    @classmethod
    def of(cls, outcomes: Mapping[str, Outcome]) -> "Counts":
        found = Counter(outcome.value for outcome in outcomes.values())
        found["passed"] += found["flaky"]
        return cls(**found)


class Failure(Model):
    test: str
    kind: str  # the exception's type, or a word such as Crash
    message: str
    frames: tuple[Frame, ...] = ()  # outermost first
    detail: str = ""
    seconds: float = 0

    def model_post_init(self, _: object, /) -> None:
        self.model_fields_set.clear()  # a third of its memory, and a result may have 100,000

    @property
    def headline(self) -> str:
        lines = [line.strip() for line in self.message.splitlines() if line.strip()]
        # NumPy's assertions open with a line that says nothing by itself.
        opening = " ".join(lines[:2]) if lines and lines[0].endswith(":") else "".join(lines[:1])
        return f"{self.kind}: {opening[:500]}" if opening else self.kind

    @property
    def project_frame(self) -> Frame | None:
        return next((frame for frame in reversed(self.frames) if frame.package is None), None)

    @property
    def place(self) -> tuple[str, str] | None:
        """No line number, so that an edit above the failure does not make it a new one."""
        frame = self.project_frame
        return (frame.path, frame.function) if frame else None

    def is_in_an_import(self, package: str | None = None) -> bool:
        """Whether it was raised while this package, or any but the project, was being imported."""
        imports = {frame.package for frame in self.frames if frame.package and frame.function == "<module>"}
        return package in imports if package else bool(imports)

    @cached_property
    def symptom(self) -> str:
        """The error without its volatile parts: the same in any project that meets it."""
        return normalize_message(self.headline)

    @cached_property
    def signature(self) -> str:
        return f"{SIGNATURE_VERSION}:{digest(self.symptom, self.place)[:16]}"


class Report(Model):
    """The tests of one attempt, or of a whole cell."""

    outcomes: dict[str, Outcome] = {}
    failures: tuple[Failure, ...] = ()
    durations: dict[str, float] = {}  # seconds, with set-up and tear-down, for the tests that were timed
    seconds: float = 0
    wrong_environment: bool = False  # the tests did not run on the lock, so they say nothing about it
    remarks: Observations = Observations()
    metrics: Metrics = {}
    collected: dict[str, str] = {}  # of a shard: for each file, a digest of all its cases, the other shards' too

    @cached_property
    def _by_test(self) -> dict[str, Failure]:
        return {failure.test: failure for failure in reversed(self.failures)}

    @property
    def failing(self) -> list[Failure]:
        """One failure for each id that counts against the cell."""
        failures = reversed(self._by_test.values())
        return [one for one in failures if self.outcomes.get(one.test, Outcome.FAILED) is Outcome.FAILED]

    def failure_of(self, test: str) -> Failure | None:
        """A test's own failure, or that of what kept it from running: its file's import, a conftest."""
        if test in self.outcomes:
            return self._by_test.get(test) if self.outcomes[test] is Outcome.FAILED else None
        blockers = [test, *containers(test), *([] if self.outcomes else [SUITE])]
        found = next((self._by_test[blocker] for blocker in blockers if blocker in self._by_test), None)
        return None if found and found.kind == NO_PASSES else found

    @cached_property
    def _passing(self) -> set[str]:
        passed = {test for test, outcome in self.outcomes.items() if outcome.is_pass}
        harmless = (test for test, outcome in self.outcomes.items() if outcome is not Outcome.FAILED)
        return passed.union(*map(containers, harmless)) - {failure.test for failure in self.failing}

    def passes(self, test: str) -> bool:
        """Whether a test passed, or a file or class was collected and holds one that did not fail."""
        return test in self._passing

    def skips(self, test: str) -> bool:
        return any(self.outcomes.get(one) is Outcome.SKIPPED for one in (test, *containers(test)))
