"""Makes one test of a script's run: its exit status decides, and its traceback tells how it failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.suite_status.judge import ProcessExit, command_failure, failure_summary, judge, status_of_command
from jaxwatch_core.suite_status.pytest_events import ObservedTests, failure_from
from jaxwatch_core.suite_status.pytest_observations import Event, Locator

_TRACEBACK = "Traceback (most recent call last):"
_PRINTED_FRAME = re.compile(r'^ +File "(.+)", line (\d+),? in (\S+)', re.MULTILINE)
_LONGEST_LAST_WORDS = 300


@dataclass(frozen=True)
class ScriptTraces:
    """What the Python processes of one script left behind."""

    exits: Sequence[Event]  # the `exit` event of each, in the order in which they ended
    crash: str  # what faulthandler wrote, if one died
    locate: Locator


def judge_script(name: str, observed: ObservedTests, process_exit: ProcessExit, traces: ScriptTraces) -> SuiteResult:
    """Returns the result of a script, whose one test has the id `name`."""
    if observed.mismatches:
        return judge(observed, process_exit, needs_tests=False)
    report = Report(outcomes={name: Outcome.PASSED}, seconds=process_exit.seconds, remarks=observed.remarks)
    passed = SuiteResult(status=Status.PASSED, report=report)
    if process_exit.code == 0 and not process_exit.timed_out:
        return passed
    failure = _why_it_failed(observed, process_exit, traces).but(test=name)
    return with_failure(passed, failure, status_of_command(process_exit))


def with_failure(result: SuiteResult, failure: Failure, status: Status = Status.FAILED) -> SuiteResult:
    """Returns a script's result with its one test failed."""
    report = result.report.but(outcomes={failure.test: Outcome.FAILED}, failures=(failure,))
    return result.but(status=status, report=report, reason=failure_summary(report))


def _why_it_failed(observed: ObservedTests, process_exit: ProcessExit, traces: ScriptTraces) -> Failure:
    """Returns the best account of a failure: pytest's, an uncaught exception, or what the script printed last."""
    from_the_output = command_failure("it", process_exit)
    if process_exit.timed_out:
        return from_the_output
    if status_of_command(process_exit) is Status.CRASHED:
        # faulthandler lists the innermost frame first.
        return from_the_output.but(frames=_printed_frames(traces.crash, traces.locate)[::-1])
    if observed.failures:
        return observed.failures[0]
    output = strip_control_codes(process_exit.output)
    for event in reversed(traces.exits):
        # An earlier process's exception may have been expected, and is then seldom shown.
        if "kind" in event and (event is traces.exits[-1] or event["kind"] in output):
            return failure_from("", event | {"detail": from_the_output.detail, "seconds": 0}, traces.locate)
    exit_frames = traces.exits[-1]["frames"] if traces.exits else ()
    exit_line = tuple(filter(None, (traces.locate(*frame) for frame in exit_frames)))
    if _TRACEBACK in output:  # it printed an exception that it had caught, as unittest does
        return from_the_output.but(frames=_printed_frames(output.rpartition(_TRACEBACK)[2], traces.locate) or exit_line)
    last_words = output.strip().rpartition("\n")[2][:_LONGEST_LAST_WORDS]
    message = f"it ended with {process_exit}" + (f": {last_words}" if last_words else "")
    return from_the_output.but(kind="CommandFailed", message=message, frames=exit_line)


def _printed_frames(text: str, locate: Locator) -> tuple[Frame, ...]:
    frames = (locate(path, int(line), function) for path, line, function in _PRINTED_FRAME.findall(text))
    return tuple(filter(None, frames))
