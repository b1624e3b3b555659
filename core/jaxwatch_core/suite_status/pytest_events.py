"""Reads the events that the pytest plugin streamed into outcomes, failures and crashes."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from jaxwatch_core.model.observations import Metrics, Observations
from jaxwatch_core.model.results import SUITE, Failure, Outcome
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.suite_status.pytest_observations import Event, Locator
from jaxwatch_core.suite_status.truncate import truncated

_OK, _NO_TESTS = 0, 5
_FATAL = re.compile(r"^F\d{4} |\] F |: F |fatal|check failed|unknown flag|terminate called|what\(\)|\baborting\b", re.I)
_LOG_PREFIX = re.compile(r"^.*?\b\w+\.(?:cc|h|cpp):\d+\]\s*")


@dataclass(frozen=True)
class Stream:
    """The events of one pytest process."""

    events: list[Event]
    stderr: str = ""  # what pytest had captured, and not yet reported, when the process ended
    died_at_exit: bool = False  # after its last event


@dataclass(frozen=True)
class DeadProcess:
    """A pytest process that ended before it had finished, with the test that it was running."""

    test: str
    stderr: str


@dataclass
class ObservedTests:
    """All that a suite's test reports say, before `judge` weighs it against the exit status."""

    sessions: int = 0
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    durations: dict[str, float] = field(default_factory=dict)
    deaths: list[DeadProcess] = field(default_factory=list)
    never_ran: list[str] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # why pytest exited with an error though no test failed
    mismatches: list[str] = field(default_factory=list)  # how the environment differed from the lock
    remarks: Observations = field(default_factory=Observations)
    metrics: Metrics = field(default_factory=dict)
    fingerprints: dict[str, set[str]] = field(default_factory=dict)  # by file, from each pytest that collected it

    def add(self, failure: Failure) -> None:
        """Records a failure."""
        self.failures.append(truncated(failure, len(self.failures)))

    def time(self, test: str, seconds: float) -> None:
        """Records a test's duration. A test that ran twice keeps its longer time."""
        if math.isfinite(seconds):
            self.durations[test] = max(round(seconds, 4), self.durations.get(test, 0))


def native_message(stderr: str) -> str:
    """Returns the line of stderr with which native code, such as XLA, explained its crash."""
    lines = [line for line in strip_control_codes(stderr).splitlines() if line.strip()]
    fatal = [line for line in lines if _FATAL.search(line) and "Fatal Python error" not in line and line[0] != " "]
    return _LOG_PREFIX.sub("", fatal[0]).strip() if fatal else ""


def observe(streams: Iterable[Stream], locate: Locator) -> ObservedTests:
    """Reads the streams of all the pytest commands that a suite ran."""
    observed, locate = ObservedTests(), cache(locate)  # many failures share their frames
    sessions: dict[str, list[Stream]] = {}
    for stream in streams:
        observed.mismatches += [event["problem"] for event in stream.events if event["event"] == "mismatch"]
        if stream.events and stream.events[0]["event"] == "begin":
            sessions.setdefault(stream.events[0]["session"], []).append(stream)
    for processes in sessions.values():
        _observe_session(processes, locate, observed)
    return observed


def _observe_session(processes: list[Stream], locate: Locator, observed: ObservedTests) -> None:
    """Adds to `observed` the events of one pytest command: its main process, and any xdist workers."""
    collected: dict[str, None] = {}
    finished: set[str] = set()
    failed = False
    exit_status = _OK
    for stream in processes:
        busy_with, ended = SUITE, False
        for event in stream.events:
            match event:
                case {"event": "collected", "tests": tests}:
                    collected |= dict.fromkeys(tests)
                    busy_with = SUITE
                case {"event": "fingerprints", "files": files}:
                    for file, fingerprint in files.items():
                        observed.fingerprints.setdefault(file, set()).add(fingerprint)
                case {"event": "collecting" | "start", "test": test}:
                    busy_with = test or SUITE
                case {"event": "result", "test": test, "outcome": outcome}:
                    finished.add(test)
                    observed.outcomes.append((test, Outcome(outcome)))
                    if "seconds" in event:
                        observed.time(test, event["seconds"])
                    busy_with = SUITE
                case {"event": "failure", "test": test, "excused": excused}:
                    if not excused:
                        failed = True
                    observed.add(failure_from(test or SUITE, event, locate))
                case {"event": "end", "exit": status}:
                    ended = True
                    if stream.events[0]["main"]:
                        exit_status = status
        if not ended or stream.died_at_exit:
            observed.deaths.append(DeadProcess(busy_with, stream.stderr))
            failed = True
    observed.sessions += 1
    if failed:
        return
    observed.never_ran += [test for test in collected if test not in finished]
    if exit_status == _NO_TESTS:
        observed.complaints.append("pytest collected no tests")
    elif exit_status != _OK:
        observed.complaints.append(f"pytest exited with status {exit_status}")


def failure_from(test: str, event: Event, locate: Locator) -> Failure:
    """Returns the failure that an event describes."""
    frames = (locate(path, line, function) for path, line, function in event["frames"])
    return Failure(
        test=test,
        kind=strip_control_codes(event["kind"]),
        message=strip_control_codes(event["message"]),
        frames=tuple(frame for frame in frames if frame),
        detail=strip_control_codes(event["detail"]),
        seconds=event["seconds"],
    )
