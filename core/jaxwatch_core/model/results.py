"""The results of tests: statuses, outcomes, failures and reports."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property

from jaxwatch_core.model.base import Model, digest, unless_set
from jaxwatch_core.model.observations import Frame, Metrics, Observations
from jaxwatch_core.model.script import ChangedLine
from jaxwatch_core.model.test_ids import containers
from jaxwatch_core.model.text import normalize_message

# Ids for what fails outside any test. SUITE also stands for every test that such a failure kept from starting.
SUITE, INSTALL = "(suite)", "(install)"
# The kinds of the failures that jaxwatch reports itself. Any other failure's kind is the type of its exception.
CRASH = "Crash"
TIMEOUT = "Timeout"
UNINSTALLABLE = "Uninstallable"
NO_PASSES = "NoTestPassed"
SLOWDOWN = "Slowdown"
OUTPUT_CHANGED = "OutputChanged"
SIGNATURE_VERSION = 1


class Status(StrEnum):
    """How an attempt, a job or a cell ended. Green is a pass, red is a failure of tests, and the rest is neither."""

    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    UNINSTALLABLE = "uninstallable"
    NEEDS_SETUP = "needs_setup"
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
    """Returns 0 if all cells passed, 1 if any tests failed, and 3 if none failed but a cell could not be tested."""
    found = {status or Status.CANCELLED for status in statuses}
    if any(status.is_red for status in found):
        return 1
    return 0 if all(status.is_green for status in found) else 3


class Outcome(StrEnum):
    """How one test ended. The members are in rising order of severity."""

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
    """Returns one outcome for each test, which is its most severe. A later pass never erases a failure."""
    merged: dict[str, Outcome] = {}
    for test, outcome in outcomes:
        if test not in merged or _SEVERITY[outcome] > _SEVERITY[merged[test]]:
            merged[test] = outcome
    return merged


class Counts(Model):
    """How many tests had each outcome."""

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


class MissingPackage(Model):
    """A package that a test needs, and that nothing installs."""

    name: str
    is_on_the_index: bool


class Failure(Model):
    """Why one test failed, or why a file, a conftest or the whole suite could not run."""

    test: str
    kind: str  # the exception's type, or a word such as Crash
    message: str
    frames: tuple[Frame, ...] = ()  # outermost first
    detail: str = ""
    seconds: float = 0
    missing: MissingPackage | None = unless_set(None)  # if the failure may be only a problem of the set-up
    changed_lines: tuple[ChangedLine, ...] = unless_set(())  # the first few, if a script's output changed

    def model_post_init(self, _: object, /) -> None:
        self.model_fields_set.clear()  # a third of its memory, and a result may have 100,000

    @property
    def headline(self) -> str:
        """The error in one line, such as `KeyError: 'params'`."""
        lines = [line.strip() for line in self.message.splitlines() if line.strip()]
        # NumPy's assertions open with a line that says nothing by itself.
        opening = " ".join(lines[:2]) if lines and lines[0].endswith(":") else "".join(lines[:1])
        return f"{self.kind}: {opening[:500]}" if opening else self.kind

    @property
    def project_frame(self) -> Frame | None:
        """The innermost frame in the project's own code."""
        return next((frame for frame in reversed(self.frames) if frame.package is None), None)

    @property
    def place(self) -> tuple[str, str] | None:
        """The file and function of that frame. It has no line number, so that an edit does not make a failure new."""
        frame = self.project_frame
        return (frame.path, frame.function) if frame else None

    def is_in_an_import(self, package: str | None = None) -> bool:
        """Whether the error was raised while this package, or any but the project, was being imported."""
        imports = {frame.package for frame in self.frames if frame.package and frame.function == "<module>"}
        return package in imports if package else bool(imports)

    @cached_property
    def symptom(self) -> str:
        """The headline without paths, addresses and numbers. It is the same in any project that meets the error."""
        if self.changed_lines:
            return self.kind  # whichever lines they are, so that a search does not take each for another error
        return normalize_message(self.headline)

    @cached_property
    def signature(self) -> str:
        """A digest of the symptom and the place, by which equal failures are grouped."""
        return f"{SIGNATURE_VERSION}:{digest(self.symptom, self.place)[:16]}"


class Report(Model):
    """The outcomes and failures of the tests of one attempt, or of a whole cell."""

    outcomes: dict[str, Outcome] = {}
    failures: tuple[Failure, ...] = ()
    durations: dict[str, float] = {}  # seconds, with set-up and tear-down, for the tests that were timed
    seconds: float = 0
    wrong_environment: bool = False  # the tests did not run on the lock, so they say nothing about it
    remarks: Observations = Observations()
    metrics: Metrics = {}
    collected: dict[str, str] = {}  # of a shard: for each file, a digest of all its cases, the other shards' too
    selected_nothing: bool = False  # of a partial run's cell: none of the tests that were asked for is in its suite

    @property
    def has_outcomes(self) -> bool:
        """Whether the suite got as far as any test."""
        return bool(self.outcomes)

    @property
    def has_passes(self) -> bool:
        """Whether any test passed, if only on a retry."""
        return any(outcome.is_pass for outcome in self.outcomes.values())

    @cached_property
    def _by_test(self) -> dict[str, Failure]:
        return {failure.test: failure for failure in reversed(self.failures)}

    @property
    def failing(self) -> list[Failure]:
        """One failure for each id that counts against the cell."""
        failures = reversed(self._by_test.values())
        return [failure for failure in failures if self.outcomes.get(failure.test, Outcome.FAILED) is Outcome.FAILED]

    def failure_of(self, test: str) -> Failure | None:
        """Returns a test's own failure, or that of what kept it from running, such as its file's import."""
        if test in self.outcomes:
            return self._by_test.get(test) if self.outcomes[test] is Outcome.FAILED else None
        blockers = [test, *containers(test)]
        if not self.has_outcomes:
            blockers.append(SUITE)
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
        """Whether a test was skipped, by itself or with its class or file."""
        return any(self.outcomes.get(scope) is Outcome.SKIPPED for scope in (test, *containers(test)))
