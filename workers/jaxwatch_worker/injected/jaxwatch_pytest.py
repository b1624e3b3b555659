"""jaxwatch's pytest plugin, which writes each result to a file as it happens.

It runs under the project's Python, so it needs only the standard library of Python 3.8, and pytest 6 or newer. Each
process writes these events, which `jaxwatch_core.suite_status.pytest_events` reads:

    begin, end    the process has loaded the plugin; it has finished, with this exit status
    collecting    a file is about to be imported
    collected     these are the tests that will run
    start         a test is about to run, and is to blame if the process now dies
    failure       an exception, of which one test may have several
    result        a test's outcome
    mismatch      the process is not running on the environment that jaxwatch built

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import enum
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import jaxwatch_guard as guard
import pytest
from jaxwatch_observations import Observer
from jaxwatch_part import PartSelector, take_out_arguments
from jaxwatch_selection import Selector, id_of

SETTINGS = guard.SETTINGS
HookWrapper = Any  # a generator that is sent pluggy's result
EXIT_OK, EXIT_USAGE_ERROR = 0, 4
LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test")  # with these, pytest runs no test


class Outcome(enum.Enum):
    """A test's outcome, from the least to the most severe. The values are those of the core's Outcome."""

    SKIPPED = "skipped"
    PASSED = "passed"
    KNOWN = "known"
    FLAKY = "flaky"
    FAILED = "failed"


SEVERITY = list(Outcome)


class Role(enum.Enum):
    """What a pytest is to the suite."""

    MAIN = "main"  # the suite's command started it
    WORKER = "worker"  # of xdist
    NESTED = "nested"  # a test started it, and its failures are that test's business


def keep_captured_stderr(path: Path) -> None:
    """Moves pytest's capture of stderr from its nameless file to `path`, so that a crash's last message survives."""
    captured = os.fstat(2)
    descriptors = []
    for descriptor in range(2, 256):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), captured):
                descriptors.append(descriptor)
    # While pytest captures, stderr is a deleted file that pytest also holds open under another descriptor.
    if captured.st_nlink == 0 and len(descriptors) > 1:
        with path.open("w+b") as named:
            for descriptor in descriptors:
                os.dup2(named.fileno(), descriptor, inheritable=descriptor == 2)


class Reporter:
    """The hooks that report one process's outcomes and failures, and excuse the suite's `known_failures`."""

    def __init__(self, session_id: str, is_main: bool) -> None:
        self.stream = guard.EventStream()
        self.stream.write("begin", session=session_id, main=is_main)
        self.is_main = is_main
        self.exit_watch = guard.ExitWatch(self.stream.path.with_suffix(".exiting")) if is_main else None
        self.known_failures = [re.compile(pattern, re.DOTALL) for pattern in SETTINGS["known_failures"]]
        self.session: Any = None
        self.is_configured = False
        self.has_ended = False
        # The test that is running, with its outcome, time and exceptions so far.
        self.test: str | None = None
        self.outcome = Outcome.SKIPPED
        self.seconds = 0.0
        # By phase, since a subtest's report is a copy of the one that was made beside its exception.
        self.errors: dict[str, BaseException] = {}
        self.check_environment()

    def check_environment(self) -> None:
        for problem in guard.find_mismatches():
            self.stream.write("mismatch", problem=problem)

    def is_known_failure(self, test: str) -> bool:
        return any(pattern.fullmatch(test) for pattern in self.known_failures)

    def write_failure(
        self, test: str, error: BaseException | None, text: str, seconds: float = 0, excused: bool = False
    ) -> None:
        """Reports a failure of a test, or of the whole suite if `test` is empty. An excused one does not fail it."""
        self.stream.write("failure", test=test, excused=excused, seconds=seconds, **guard.describe_failure(error, text))

    def worsen_outcome(self, outcome: Outcome) -> None:
        self.outcome = max(self.outcome, outcome, key=SEVERITY.index)

    def exit_status(self) -> int:
        if self.session:
            return int(self.session.exitstatus)
        return EXIT_OK if self.is_configured else EXIT_USAGE_ERROR

    def end(self) -> None:
        """Checks the environment again, and writes the last event. A second call does nothing."""
        if self.has_ended:
            return
        self.has_ended = True
        self.check_environment()
        self.stream.write("end", exit=self.exit_status())
        self.stream.close()
        if self.exit_watch:
            self.exit_watch.start()

    def pytest_configure(self) -> None:
        self.is_configured = True

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session

    def pytest_sessionfinish(self) -> None:
        if not self.is_main:
            self.end()  # xdist may stop a worker before its clean-ups run

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> HookWrapper:
        """Reports a file or class that fails or is skipped while it is collected, as if it were one test."""
        test = id_of(collector)
        if isinstance(collector, pytest.File):
            self.stream.write("collecting", test=test)
        result = yield
        if result.excinfo:
            return
        report = result.get_result()
        if report.failed:
            self.report_failed_collection(test, report)
        elif report.skipped and test:
            self.stream.write("result", test=test, outcome=Outcome.SKIPPED.value)

    def report_failed_collection(self, test: str, report: Any) -> None:
        excinfo = getattr(getattr(report, "call", None), "excinfo", None)
        is_known = self.is_known_failure(test)
        self.write_failure(test, excinfo.value if excinfo else None, report.longreprtext, excused=is_known)
        if is_known:
            report.outcome = "skipped"
            report.longrepr = (test, 0, "a known failure")
        if test:
            outcome = Outcome.KNOWN if is_known else Outcome.FAILED
            self.stream.write("result", test=test, outcome=outcome.value)

    def pytest_collection_finish(self, session: Any) -> None:
        absl_flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
        if absl_flags is not None and SETTINGS["parse_absl_flags"]:
            absl_flags.mark_as_parsed()
        only_lists = any(getattr(session.config.option, option, False) for option in LISTING_OPTIONS)
        self.stream.write("collected", tests=[] if only_lists else [id_of(item) for item in session.items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> HookWrapper:
        self.test = id_of(item)
        self.outcome = Outcome.SKIPPED
        self.seconds = 0.0
        self.stream.write("start", test=self.test)
        result = yield
        if not result.excinfo:
            self.stream.write("result", test=self.test, outcome=self.outcome.value, seconds=self.seconds)
        self.test = None
        self.errors.clear()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> HookWrapper:
        """Excuses a known failure. For any other, it keeps the exception until the report is logged."""
        result = yield
        if result.excinfo or not self.test or not result.get_result().failed:
            return
        report = result.get_result()
        error = call.excinfo.value if call.excinfo else None
        if self.is_known_failure(self.test):
            self.write_failure(self.test, error, report.longreprtext, report.duration, excused=True)
            self.worsen_outcome(Outcome.KNOWN)
            # As an expected failure, it stops neither `-x` nor a script under `set -e`.
            report.outcome = "skipped"
            report.wasxfail = "a known failure"
        elif error:
            self.errors[report.when] = error

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        """Adds one phase of a test, or one subtest, to the test's outcome and time."""
        if self.test is None:
            return  # xdist's controller, repeating what a worker has written
        is_subtest = hasattr(report, "context")
        if not is_subtest:  # whose time is part of its test's
            self.seconds += report.duration
        if report.failed or report.outcome == "rerun":
            error = self.errors.pop(report.when, None)
            self.write_failure(self.test, error, report.longreprtext, report.duration, excused=not report.failed)
            self.worsen_outcome(Outcome.FAILED if report.failed else Outcome.FLAKY)
        elif report.passed and report.when == "call":
            self.worsen_outcome(Outcome.PASSED)

    def pytest_internalerror(self, excrepr: object, excinfo: Any) -> None:
        self.write_failure("", excinfo.value, str(excrepr))


def take_role(config: Any) -> tuple[Role, str]:
    """Returns this pytest's role and its session's id, and leaves both in a variable for any pytest that it starts."""
    inherited = os.environ.get(guard.INSIDE_PYTEST)
    if inherited is None:
        role, session_id = Role.MAIN, os.urandom(8).hex()
    else:
        parent_role, session_id = inherited.split(":")
        is_worker = parent_role == Role.MAIN.value and "PYTEST_XDIST_WORKER" in os.environ
        role = Role.WORKER if is_worker else Role.NESTED

    def restore_variable() -> None:
        if inherited:
            os.environ[guard.INSIDE_PYTEST] = inherited
        else:
            os.environ.pop(guard.INSIDE_PYTEST, None)

    os.environ[guard.INSIDE_PYTEST] = f"{role.value}:{session_id}"
    config.add_cleanup(restore_variable)
    return role, session_id


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: Any, parser: Any, args: list[str]) -> HookWrapper:
    """The plugin's entry point. It registers the hooks before any conftest.py is imported, since one may fail."""
    role, session_id = take_role(early_config)
    if role is Role.NESTED:
        if SETTINGS["part"]:
            take_out_arguments(args)
        yield
        return
    reporter = Reporter(session_id, is_main=role is Role.MAIN)
    early_config.add_cleanup(reporter.end)
    early_config.pluginmanager.register(reporter, "jaxwatch-reporter")
    early_config.pluginmanager.register(Observer(reporter.stream), "jaxwatch-observer")
    if SETTINGS["only"] is not None or SETTINGS["shard"]:
        early_config.pluginmanager.register(Selector(reporter.stream), "jaxwatch-selector")
    if SETTINGS["part"]:
        early_config.pluginmanager.register(PartSelector(parser, args), "jaxwatch-part")
    keep_captured_stderr(reporter.stream.path.with_suffix(".stderr"))
    result = yield
    if result.excinfo:
        reporter.write_failure("", result.excinfo[1], "".join(traceback.format_exception(*result.excinfo)))
        reporter.end()
