"""Streams results out of pytest as they happen. Standard library only; Python 3.8 and pytest 6 or newer.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import jaxwatch_guard as guard
import pytest
from jaxwatch_observations import Observer
from jaxwatch_selection import Selector, id_of

SETTINGS = guard.SETTINGS
Wrapper = Any  # a generator that is sent pluggy's result
OK, USAGE_ERROR = 0, 4
MESSAGE_LIMIT, DETAIL_LIMIT, FRAME_LIMIT = 2000, 6000, 60
SEVERITY = ["skipped", "passed", "known", "flaky", "failed"]
LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test")


def describe(error: BaseException | None, text: str) -> dict[str, Any]:
    detail = text if len(text) <= DETAIL_LIMIT else "…\n" + text[-DETAIL_LIMIT:]
    if error is None:
        return {"kind": "Failed", "message": text[-MESSAGE_LIMIT:], "frames": [], "detail": detail}
    while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__cause__:
        error = error.__cause__
    frames = [
        (os.path.abspath(frame.f_code.co_filename), line or 0, frame.f_code.co_name)  # noqa: PTH100
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0, "<module>"))
    if len(frames) > 2 * FRAME_LIMIT:
        frames[FRAME_LIMIT:-FRAME_LIMIT] = []
    message = "(the exception cannot be printed)"
    with contextlib.suppress(Exception):
        message = str(error)[:MESSAGE_LIMIT]
    return {"kind": type(error).__name__, "message": message, "frames": frames, "detail": detail}


def keep_captured_stderr(path: Path) -> None:
    """Moves pytest's capture from its nameless file to `path`, where an abort's last words outlive the process."""
    captured = os.fstat(2)
    descriptors = []
    for descriptor in range(2, 256):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), captured):
                descriptors.append(descriptor)
    if captured.st_nlink == 0 and len(descriptors) > 1:
        with path.open("w+b") as named:
            for descriptor in descriptors:
                os.dup2(named.fileno(), descriptor, inheritable=descriptor == 2)


class Reporter:
    def __init__(self, session_id: str, is_main: bool) -> None:
        self.stream = guard.Stream()
        self.stream.write("begin", session=session_id, main=is_main)
        self.is_main = is_main
        self.exit_watch = guard.ExitWatch(self.stream.path.with_suffix(".exiting")) if is_main else None
        self.known = [re.compile(pattern, re.DOTALL) for pattern in SETTINGS["known_failures"]]
        self.session: Any = None
        self.configured = self.ended = False
        self.test: str | None = None
        self.outcome = "skipped"
        self.seconds = 0.0
        # By phase, since a subtest's report is a copy of the one that was made beside its exception.
        self.errors: dict[str, BaseException] = {}
        self.check_environment()

    def check_environment(self) -> None:
        for problem in guard.problems():
            self.stream.write("mismatch", problem=problem)

    def is_known(self, test: str) -> bool:
        return any(pattern.fullmatch(test) for pattern in self.known)

    def fail(
        self, test: str, error: BaseException | None, text: str, seconds: float = 0, excused: bool = False
    ) -> None:
        self.stream.write("failure", test=test, excused=excused, seconds=seconds, **describe(error, text))

    def note(self, outcome: str) -> None:
        self.outcome = max(self.outcome, outcome, key=SEVERITY.index)

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self.check_environment()
            status = self.session.exitstatus if self.session else OK if self.configured else USAGE_ERROR
            self.stream.write("end", exit=int(status))
            self.stream.close()
            if self.exit_watch:
                self.exit_watch.start()

    def pytest_configure(self) -> None:
        self.configured = True

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session

    def pytest_sessionfinish(self) -> None:
        if not self.is_main:
            self.end()  # xdist may stop a worker before its clean-ups run

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        test = id_of(collector)
        if isinstance(collector, pytest.File):
            self.stream.write("collecting", test=test)
        result = yield
        if result.excinfo:
            return
        report = result.get_result()
        if report.failed:
            excinfo = getattr(getattr(report, "call", None), "excinfo", None)
            known = self.is_known(test)
            self.fail(test, excinfo and excinfo.value, report.longreprtext, excused=known)
            if known:
                report.outcome, report.longrepr = "skipped", (test, 0, "a known failure")
            if test:
                self.stream.write("result", test=test, outcome="known" if known else "failed")
        elif report.skipped and test:
            self.stream.write("result", test=test, outcome="skipped")

    def pytest_collection_finish(self, session: Any) -> None:
        absl_flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
        if absl_flags is not None and SETTINGS["parse_absl_flags"]:
            absl_flags.mark_as_parsed()
        only_lists = any(getattr(session.config.option, option, False) for option in LISTING_OPTIONS)
        self.stream.write("collected", tests=[] if only_lists else [id_of(item) for item in session.items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        self.test, self.outcome, self.seconds = id_of(item), "skipped", 0.0
        self.stream.write("start", test=self.test)
        result = yield
        if not result.excinfo:
            self.stream.write("result", test=self.test, outcome=self.outcome, seconds=self.seconds)
        self.test = None
        self.errors.clear()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Wrapper:
        result = yield
        if result.excinfo or not self.test or not result.get_result().failed:
            return
        report, error = result.get_result(), call.excinfo and call.excinfo.value
        if self.is_known(self.test):
            # As an expected failure, it stops neither `-x` nor a script under `set -e`.
            self.fail(self.test, error, report.longreprtext, report.duration, excused=True)
            self.note("known")
            report.outcome, report.wasxfail = "skipped", "a known failure"
        elif error:
            self.errors[report.when] = error

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.test is None:
            return  # xdist's controller, repeating what a worker has written
        if not hasattr(report, "context"):  # a subtest's time is part of its test's
            self.seconds += report.duration
        if report.failed or report.outcome == "rerun":
            error = self.errors.pop(report.when, None)
            self.fail(self.test, error, report.longreprtext, report.duration, excused=not report.failed)
            self.note("failed" if report.failed else "flaky")
        elif report.passed and report.when == "call":
            self.note("passed")

    def pytest_internalerror(self, excrepr: object, excinfo: Any) -> None:
        self.fail("", excinfo.value, str(excrepr))


def take_role(config: Any) -> tuple[str, str]:
    """main, worker (of xdist) or nested (started by a test, whose own business its failures are)."""
    outer = os.environ.get(guard.INSIDE_PYTEST)
    if outer is None:
        role, session_id = "main", os.urandom(8).hex()
    else:
        role, session_id = outer.split(":")
        role = "worker" if role == "main" and "PYTEST_XDIST_WORKER" in os.environ else "nested"
    os.environ[guard.INSIDE_PYTEST] = f"{role}:{session_id}"
    config.add_cleanup(
        lambda: os.environ.update({guard.INSIDE_PYTEST: outer}) if outer else os.environ.pop(guard.INSIDE_PYTEST, None)
    )
    return role, session_id


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    role, session_id = take_role(early_config)
    if role == "nested":
        yield
        return
    reporter = Reporter(session_id, is_main=role == "main")
    early_config.add_cleanup(reporter.end)
    early_config.pluginmanager.register(reporter, "jaxwatch-reporter")
    early_config.pluginmanager.register(Observer(reporter.stream, id_of), "jaxwatch-remarker")
    if SETTINGS["only"] is not None or SETTINGS["shard"]:
        early_config.pluginmanager.register(Selector(reporter.stream), "jaxwatch-selector")
    keep_captured_stderr(reporter.stream.path.with_suffix(".stderr"))
    result = yield
    if result.excinfo:
        reporter.fail("", result.excinfo[1], "".join(traceback.format_exception(*result.excinfo)))
        reporter.end()
