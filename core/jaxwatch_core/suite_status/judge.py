"""Decides the status of one run of a suite.

A pass must be earned: the report has to be complete and hold a passed test, and the exit status has to agree with it.
Either can turn a pass into a failure, and neither can turn a failure into a pass.
"""

import re
import signal
from dataclasses import dataclass

from jaxwatch_core.model.results import CRASH, NO_PASSES, SUITE, TIMEOUT, Failure, Outcome, Report, Status, worst
from jaxwatch_core.model.text import clip, count, strip_control_codes
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.suite_status.pytest_events import ObservedTests, native_message

PYTEST_ERROR = "PytestError"  # the kind of failure for an error of pytest's own, outside any test
_SHELL_SIGNAL_BASE = 128
_DETAIL = 4000
_SIGNAL_NAMES = {signal.SIGABRT: "Aborted", signal.SIGSEGV: "Segmentation fault", signal.SIGKILL: "Killed"}
_PYTEST_ERROR = re.compile(r"^(?:ERROR: (?!usage)|(?:\S+ -m )?\S+: error: )(.*)", re.MULTILINE)
_LAST_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?(\w+(?:Error|Warning)|\w*Exception)(?:: (.*))?$", re.MULTILINE)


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
    """Returns the failure of a suite in which no test failed, but none passed either."""
    message = f"none of {count(len(outcomes), 'test')} passed" if outcomes else "no tests ran"
    return Failure(test=SUITE, kind=NO_PASSES, message=message)


def command_failure(what: str, process_exit: ProcessExit) -> Failure:
    """Returns the failure of a command with no test report, from the last exception in its output if there is one."""
    output = strip_control_codes(process_exit.output)
    detail = clip(output, _DETAIL)
    if process_exit.timed_out:
        return Failure(
            test=SUITE, kind=TIMEOUT, message=f"{what} was stopped after {process_exit.seconds:.0f} s", detail=detail
        )
    if process_exit.killed_by or process_exit.memory_limit:
        return _crash(SUITE, "", process_exit)
    if raised := _LAST_EXCEPTION.findall(output):
        return Failure(test=SUITE, kind=raised[-1][0], message=raised[-1][1], detail=detail)
    said = native_message(output) or next((line for line in output.splitlines() if ": error: " in line), "")
    message = f"{what} ended with {process_exit}" + (f": {said}" if said else "")
    return Failure(test=SUITE, kind="CommandFailed", message=message, detail=detail)


def _crash(test: str, stderr: str, process_exit: ProcessExit) -> Failure:
    """Returns the failure of a process that died. `stderr` is what pytest had captured for the running test."""
    output = strip_control_codes(process_exit.output)
    if process_exit.memory_limit:
        message = f"killed at the container's memory limit of {process_exit.memory_limit / 2**20:,.0f} MiB"
        return Failure(test=test, kind="OutOfMemory", message=message, detail=clip(output, _DETAIL))
    # Under xdist, or in a script that goes on, only Python's own fatal error tells the signal.
    fatal_error = re.search(r"Fatal Python error: .*", output)
    how = str(process_exit) if process_exit.killed_by or not fatal_error else fatal_error[0]
    message = " / ".join(filter(None, [native_message(stderr) or native_message(output), f"process died: {how}"]))
    return Failure(
        test=test,
        kind=CRASH,
        message=message,
        detail=clip(f"{strip_control_codes(stderr)}\n{output}".strip(), _DETAIL),
    )


def status_of_command(process_exit: ProcessExit) -> Status:
    """Returns the status of a command that did not succeed."""
    if process_exit.timed_out:
        return Status.TIMED_OUT
    if process_exit.killed_by or process_exit.memory_limit:
        return Status.CRASHED
    return Status.FAILED


def judge(
    observed: ObservedTests, process_exit: ProcessExit, *, needs_tests: bool, known_exit: bool = False
) -> SuiteResult:
    """Returns the result of a suite, from what its reports say and how its command ended.

    `known_exit` is for runners that cannot be told of known failures, and so exit 1 over them.
    """
    status, added = _status_and_unreported_failures(observed, process_exit, known_exit)
    collected = {test for test, _ in observed.outcomes}
    interrupted = [
        (failure.test, Outcome.FAILED) for failure in added if "::" in failure.test and failure.test not in collected
    ]
    outcomes = worst([*observed.outcomes, *interrupted])
    if status is Status.PASSED and needs_tests and not any(outcome.is_pass for outcome in outcomes.values()):
        status, added = Status.FAILED, [no_passes(outcomes)]
    if status is Status.PASSED and Outcome.FLAKY in outcomes.values():
        status = Status.FLAKY
    report = Report(
        outcomes=outcomes,
        failures=(*added, *observed.failures),
        durations=observed.durations,
        seconds=process_exit.seconds,
        wrong_environment=bool(observed.mismatches),
        remarks=observed.remarks,
        metrics=observed.metrics,
        collected={file: " ".join(sorted(fingerprints)) for file, fingerprints in observed.fingerprints.items()},
    )
    return SuiteResult(status=status, report=report, reason=failure_summary(report) if status.is_red else "")


def failure_summary(report: Report) -> str:
    """Returns a red report's first failure in one line, with the number of the others."""
    first, *others = report.failing
    where = "" if first.test == SUITE else f"{first.test}: "
    return f"{where}{first.headline}" + (f" (and {len(others):,} more)" if others else "")


def _status_and_unreported_failures(
    observed: ObservedTests, process_exit: ProcessExit, known_exit: bool
) -> tuple[Status, list[Failure]]:
    """Returns the status, and any failures that no report holds, such as a crash. Graver causes go first."""
    if observed.mismatches:
        message = "; ".join(dict.fromkeys(observed.mismatches))
        return Status.FAILED, [Failure(test=SUITE, kind="WrongEnvironment", message=message)]
    # An xdist controller that dies with its workers adds nothing to the tests that they name.
    deaths = [death for death in observed.deaths if death.test != SUITE] or observed.deaths[:1]
    if process_exit.timed_out:
        stopped = command_failure("the suite", process_exit)
        return Status.TIMED_OUT, [stopped.but(test=death.test) for death in deaths] or [stopped]
    if deaths or process_exit.killed_by or (process_exit.memory_limit and process_exit.code):
        crashes = {death.test: _crash(death.test, death.stderr, process_exit) for death in deaths}
        return Status.CRASHED, list(crashes.values()) or [_crash(SUITE, "", process_exit)]
    outcomes = worst(observed.outcomes)
    if any(outcomes.get(failure.test, Outcome.FAILED) is Outcome.FAILED for failure in observed.failures):
        return Status.FAILED, []
    if never_ran := observed.never_ran:
        message = f"pytest stopped early: {count(len(never_ran), 'test')} never ran, from {never_ran[0]}"
        return Status.CRASHED, [Failure(test=SUITE, kind="Incomplete", message=message)]
    if observed.complaints:
        error_line = _PYTEST_ERROR.search(strip_control_codes(process_exit.output))
        said = error_line[1] if error_line else ""
        message = ": ".join(filter(None, [observed.complaints[0], said]))
        return Status.FAILED, [command_failure("pytest", process_exit).but(kind=PYTEST_ERROR, message=message)]
    excused = known_exit and process_exit.code == 1 and Outcome.KNOWN in outcomes.values()
    if process_exit.code != 0 and not excused:
        return Status.FAILED, [command_failure("the suite", process_exit)]
    return Status.PASSED, []
