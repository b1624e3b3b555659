"""Streams results out of pytest as they happen. Standard library only; Python 3.8 and pytest 6 or newer.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import jaxwatch_collector
import jaxwatch_guard as guard
import pytest
from jaxwatch_remarks import Remarker

SETTINGS = guard.SETTINGS
Wrapper = Any  # a generator that is sent pluggy's result
OK, USAGE_ERROR, NO_TESTS = 0, 4, 5
MESSAGE_LIMIT, DETAIL_LIMIT, FRAME_LIMIT = 2000, 6000, 60
SEVERITY = ["skipped", "passed", "known", "flaky", "failed"]
LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test")


@functools.lru_cache(None)
def relative(path: object) -> str:
    """Ids start at the project's root, wherever pytest was started and whatever it takes for its rootdir."""
    for candidate in (Path(str(path)), Path(str(path)).resolve()):
        for base in (SETTINGS["root"], SETTINGS["site"]):
            with contextlib.suppress(ValueError):
                return candidate.relative_to(base).as_posix()
    return str(path)


def id_of(node: Any) -> str:
    inside = re.sub(r"0x[0-9a-fA-F]{6,}", "0x", node.nodeid.partition("::")[2])  # an address is new in every run
    path = relative(getattr(node, "path", None) or node.fspath)
    return f"{path}::{inside}" if inside else "" if path == "." else path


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


class Selector:
    """Runs only the tests that a probe or a shard is for."""

    def __init__(self) -> None:
        self.only = None if SETTINGS["only"] is None else set(SETTINGS["only"])
        self.files = {test.partition("::")[0] for test in self.only or ()}
        self.saw_nothing = False

    def wants(self, test: str) -> bool:
        ends = [match.start() for match in re.finditer(r"::|/|$", test)]
        return self.only is None or any(test[:end] in self.only for end in ends)

    def ignores(self, path: object) -> bool | None:
        name = relative(path)
        is_module = name.endswith(".py") and not name.endswith("__init__.py")
        return True if is_module and name not in self.files and not self.wants(name) else None

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self.ignores(collection_path)
    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self.ignores(path)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> Wrapper:
        yield
        self.saw_nothing = not items
        tests = [id_of(item) for item in items]
        kept = set(filter(self.wants, tests))
        if SETTINGS["shard"] and self.only is None:
            shard, shards, placed = SETTINGS["shard"]
            dealt = sorted(kept - placed.keys())[shard::shards]
            kept = {*dealt, *(test for test in kept if placed.get(test) == shard)}
        config.hook.pytest_deselected(items=[item for item, test in zip(items, tests) if test not in kept])
        items[:] = [item for item, test in zip(items, tests) if test in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # A script's other pytest commands may hold the tests that were asked for.
        if session.exitstatus == NO_TESTS and (self.only is not None or not self.saw_nothing):
            session.exitstatus = OK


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
        self.errors: dict[int, BaseException] = {}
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
        # absltest.main() would have parsed them. Until then, even `self.create_tempdir()` raises.
        absl_flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
        if absl_flags is not None:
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
            self.errors[id(report.longrepr)] = error

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.test is None:
            return  # xdist's controller, repeating what a worker has written
        if not hasattr(report, "context"):  # a subtest's time is part of its test's
            self.seconds += report.duration
        if report.failed or report.outcome == "rerun":
            error = self.errors.pop(id(report.longrepr), None)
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
    jaxwatch_collector.spare(early_config)
    reporter = Reporter(session_id, is_main=role == "main")
    early_config.add_cleanup(reporter.end)
    early_config.pluginmanager.register(reporter, "jaxwatch-reporter")
    early_config.pluginmanager.register(Remarker(reporter.stream, id_of), "jaxwatch-remarker")
    if SETTINGS["only"] is not None or SETTINGS["shard"]:
        early_config.pluginmanager.register(Selector(), "jaxwatch-selector")
    keep_captured_stderr(reporter.stream.path.with_suffix(".stderr"))
    result = yield
    if result.excinfo:
        reporter.fail("", result.excinfo[1], "".join(traceback.format_exception(*result.excinfo)))
        reporter.end()
