"""Green is earned: the exit status and the report must agree, and either can veto."""

import re
import signal
from dataclasses import dataclass

from jaxwatch_core.model.results import NO_PASSES, SUITE, Failure, Outcome, Report, Status, worst
from jaxwatch_core.model.text import clip, count, strip_control_codes
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.verdict.pytest_events import Observed, native_message

_SHELL_SIGNAL_BASE = 128
_DETAIL = 4000
_SIGNAL_NAMES = {signal.SIGABRT: "Aborted", signal.SIGSEGV: "Segmentation fault", signal.SIGKILL: "Killed"}
_LAST_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?(\w+(?:Error|Exception|Warning))(?:: (.*))?$", re.MULTILINE)


@dataclass(frozen=True)
class ProcessExit:
    """How a command ended."""

    code: int  # negative for a signal
    output: str = ""
    seconds: float = 0
    timed_out: bool = False
    memory_limit: int | None = None  # set if something was killed for passing it

    @property
    def killed_by(self) -> signal.Signals | None:
        number = -self.code if self.code < 0 else self.code - _SHELL_SIGNAL_BASE
        return signal.Signals(number) if number in tuple(signal.Signals) else None

    def __str__(self) -> str:
        if killer := self.killed_by:
            return f"{_SIGNAL_NAMES.get(killer, killer.name)} (signal {killer.value})"
        return f"exit status {self.code}"


def no_passes(outcomes: dict[str, Outcome]) -> Failure:
    message = f"none of {count(len(outcomes), 'test')} passed" if outcomes else "no tests ran"
    return Failure(test=SUITE, kind=NO_PASSES, message=message)


def command_failure(what: str, ending: ProcessExit) -> Failure:
    """For a command with no test report: the last exception in its output, if there is one."""
    output = strip_control_codes(ending.output)
    detail = clip(output, _DETAIL)
    if ending.timed_out:
        return Failure(
            test=SUITE, kind="Timeout", message=f"{what} was stopped after {ending.seconds:.0f} s", detail=detail
        )
    if ending.killed_by or ending.memory_limit:
        return _crash(SUITE, "", ending)
    if raised := _LAST_EXCEPTION.findall(output):
        return Failure(test=SUITE, kind=raised[-1][0], message=raised[-1][1], detail=detail)
    said = native_message(output) or next((line for line in output.splitlines() if ": error: " in line), "")
    message = f"{what} ended with {ending}" + (f": {said}" if said else "")
    return Failure(test=SUITE, kind="CommandFailed", message=message, detail=detail)


def _crash(test: str, stderr: str, ending: ProcessExit) -> Failure:
    output = strip_control_codes(ending.output)
    if ending.memory_limit:
        message = f"killed at the container's memory limit of {ending.memory_limit / 2**20:,.0f} MiB"
        return Failure(test=test, kind="OutOfMemory", message=message, detail=clip(output, _DETAIL))
    # Under xdist, or in a script that goes on, only Python's own last words tell the signal.
    last_words = re.search(r"Fatal Python error: .*", output)
    how = str(ending) if ending.killed_by or not last_words else last_words[0]
    message = " / ".join(filter(None, [native_message(stderr) or native_message(output), f"process died: {how}"]))
    return Failure(
        test=test,
        kind="Crash",
        message=message,
        detail=clip(f"{strip_control_codes(stderr)}\n{output}".strip(), _DETAIL),
    )


def status_of_command(ending: ProcessExit) -> Status:
    return (
        Status.TIMED_OUT
        if ending.timed_out
        else Status.CRASHED
        if ending.killed_by or ending.memory_limit
        else Status.FAILED
    )


def judge(observed: Observed, ending: ProcessExit, *, needs_tests: bool, known_exit: bool = False) -> SuiteResult:
    """`known_exit` is for runners that cannot be told of known failures, and so exit 1 over them."""
    status, added = _vetoes(observed, ending, known_exit)
    collected = {test for test, _ in observed.outcomes}
    interrupted = [(one.test, Outcome.FAILED) for one in added if "::" in one.test and one.test not in collected]
    outcomes = worst([*observed.outcomes, *interrupted])
    if status is Status.PASSED and needs_tests and not any(outcome.is_pass for outcome in outcomes.values()):
        status, added = Status.FAILED, [no_passes(outcomes)]
    if status is Status.PASSED and Outcome.FLAKY in outcomes.values():
        status = Status.FLAKY
    report = Report(
        outcomes=outcomes,
        failures=(*added, *observed.failures),
        durations=observed.durations,
        seconds=ending.seconds,
        wrong_environment=bool(observed.mismatches),
        remarks=observed.remarks,
        metrics=observed.metrics,
        collected={file: " ".join(sorted(own)) for file, own in observed.fingerprints.items()},
    )
    return SuiteResult(status=status, report=report, reason=summary(report) if status.is_red else "")


def summary(report: Report) -> str:
    first, *others = report.failing
    where = "" if first.test == SUITE else f"{first.test}: "
    return f"{where}{first.headline}" + (f" (and {len(others):,} more)" if others else "")


def _vetoes(observed: Observed, ending: ProcessExit, known_exit: bool) -> tuple[Status, list[Failure]]:
    if observed.mismatches:
        message = "; ".join(dict.fromkeys(observed.mismatches))
        return Status.FAILED, [Failure(test=SUITE, kind="WrongEnvironment", message=message)]
    # An xdist controller that dies with its workers adds nothing to the tests that they name.
    deaths = [death for death in observed.deaths if death.test != SUITE] or observed.deaths[:1]
    if ending.timed_out:
        stopped = command_failure("the suite", ending)
        return Status.TIMED_OUT, [stopped.but(test=death.test) for death in deaths] or [stopped]
    if deaths or ending.killed_by or (ending.memory_limit and ending.code):
        crashes = {death.test: _crash(death.test, death.stderr, ending) for death in deaths}
        return Status.CRASHED, list(crashes.values()) or [_crash(SUITE, "", ending)]
    outcomes = worst(observed.outcomes)
    if any(outcomes.get(failure.test, Outcome.FAILED) is Outcome.FAILED for failure in observed.failures):
        return Status.FAILED, []
    if never_ran := observed.never_ran:
        message = f"pytest stopped early: {count(len(never_ran), 'test')} never ran, from {never_ran[0]}"
        return Status.CRASHED, [Failure(test=SUITE, kind="Incomplete", message=message)]
    if observed.complaints:
        said = next(
            iter(re.findall(r"(?m)^(?:ERROR: (?!usage)|\S+: error: )(.*)", strip_control_codes(ending.output))), ""
        )
        message = ": ".join(filter(None, [observed.complaints[0], said]))
        return Status.FAILED, [command_failure("pytest", ending).but(kind="PytestError", message=message)]
    excused = known_exit and ending.code == 1 and Outcome.KNOWN in outcomes.values()
    if ending.code != 0 and not excused:
        return Status.FAILED, [command_failure("the suite", ending)]
    return Status.PASSED, []
