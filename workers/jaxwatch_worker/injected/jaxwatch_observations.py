"""Reports what a pytest run shows besides outcomes, for advice and for workarounds.

It writes these events, which `jaxwatch_core.suite_status.pytest_observations` reads:

    warning    a deprecation, with the module that issued it and the code that caused it
    options    the config options of the watched packages
    skip       why a test was skipped
    members    what pytest collected from a module or a class, to show which tests it passed over
    cases      the arguments of absl's parameterized tests, whose names hold only a number
    metrics    the numbers that a test recorded

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import re
import sys
import traceback
import warnings
from types import FrameType
from typing import Any

import jaxwatch_guard as guard
import pytest
from jaxwatch_options import options_of
from jaxwatch_selection import absl_arguments_of, id_of

HookWrapper = Any  # a generator that is sent pluggy's result
WATCHED_MODULES = guard.SETTINGS["modules"]
MOST_WARNINGS, MESSAGE_LIMIT, FRAME_LIMIT = 500, 600, 200
DEPRECATION_CATEGORIES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
ANNOUNCES_A_REMOVAL = re.compile("deprecat|will be removed", re.IGNORECASE)


def top_level_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def issuer_of(frame: FrameType, text: str) -> str:
    """Returns the top-level module that a warning is about: usually that of the frame that called `warn`.

    If the frame is a decorator's wrapper around a watched package's function, the warning is that package's. Between
    two watched packages, that holds only if the text names the wrapped function.
    """
    caller = top_level_of(frame.f_globals.get("__name__"))
    for variable in frame.f_code.co_freevars:
        wrapped = frame.f_locals.get(variable)
        if not callable(wrapped):
            continue
        owner = top_level_of(getattr(wrapped, "__module__", ""))
        if owner in WATCHED_MODULES and (caller not in WATCHED_MODULES or getattr(wrapped, "__name__", "?") in text):
            return owner
    return caller


def frame_that_caused(caller: FrameType, issuer: str) -> FrameType | None:
    """Returns the nearest frame outside the package that issued a warning.

    Returns None if one of that package's modules caused the warning by importing another, which no user can avoid.
    """
    modules_being_imported = 1 if caller.f_code.co_name == "<module>" else 0
    frame = caller.f_back
    while frame and top_level_of(frame.f_globals.get("__name__")) in (issuer, "importlib", "contextlib"):
        if frame.f_code.co_name == "<module>":
            modules_being_imported += 1
        frame = frame.f_back
    return None if modules_being_imported > 1 else frame


def level_through_wrapper(stacklevel: int, caller: FrameType, skip_file_prefixes: tuple[str, ...] | None) -> int:
    """Returns the `stacklevel` with which a wrapper of `warn` points at the frame that its caller meant."""
    if not skip_file_prefixes:
        return max(stacklevel, 1) + 1
    level = max(stacklevel, 2)  # as `warn` itself does, when it is given prefixes
    if caller.f_code.co_filename.startswith(skip_file_prefixes):
        return level  # Python skips the caller's frame, and the wrapper's takes its place in the count
    return level + 1


def metrics_of(item: Any) -> dict[str, float]:
    """Returns the numbers that a test gave to `record_property`, and its median time under pytest-benchmark."""
    metrics = {}
    for name, value in item.user_properties:
        with contextlib.suppress(Exception):
            if not isinstance(value, bool) and (isinstance(value, (numbers.Real, str)) or value.shape == ()):
                metrics[str(name)[:100]] = float(value)
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        metrics["benchmark_seconds"] = item.funcargs["benchmark"].stats.stats.median
    return metrics


class Observer:
    """The hooks that write this module's events. They change no outcome, and no warning that the tests see."""

    def __init__(self, stream: guard.EventStream) -> None:
        self.stream = stream
        self.current_test = ""  # or the file that is being collected
        self.reported_warnings: set[tuple[str, str, int]] = set()
        self.reported_options: set[str] = set()
        self.wrap_warn()

    def wrap_warn(self) -> None:
        """Wraps `warnings.warn`. pytest's own record misses what the project filters out, and omits who warned."""
        warn = warnings.warn
        own_pid = os.getpid()

        @functools.wraps(warn)
        def report_and_warn(message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **named: Any) -> None:
            __tracebackhide__ = True
            caller = sys._getframe(1)
            with contextlib.suppress(Exception):
                if os.getpid() == own_pid:  # a forked child must not write to this process's stream
                    self.report_warning(message, category, caller)
            level = level_through_wrapper(stacklevel, caller, named.get("skip_file_prefixes"))
            warn(message, category, level, *more, **named)

        warnings.warn = report_and_warn

    def report_warning(self, message: object, category: type | None, caller: FrameType) -> None:
        """Reports a warning if it is a deprecation, once for each text and each line that causes it."""
        kind = type(message) if isinstance(message, Warning) else category or UserWarning
        text = str(message)
        if len(self.reported_warnings) >= MOST_WARNINGS:
            return
        if not issubclass(kind, DEPRECATION_CATEGORIES) and not ANNOUNCES_A_REMOVAL.search(f"{kind.__name__} {text}"):
            return
        issuer = issuer_of(caller, text)
        cause = frame_that_caused(caller, issuer)
        if cause is None:
            return
        key = (text, cause.f_code.co_filename, cause.f_lineno)
        if key in self.reported_warnings:
            return
        self.reported_warnings.add(key)
        self.stream.write(
            "warning",
            test=self.current_test,
            frames=guard.describe_frames(traceback.walk_stack(cause))[:FRAME_LIMIT],
            module=issuer,
            category=kind.__name__,
            message=text[:MESSAGE_LIMIT],
        )

    def report_options(self) -> None:
        """Reports each option as it is first seen. The tests may have set it, so that only hints at its default."""
        new = {name: value for name, value in options_of(WATCHED_MODULES).items() if name not in self.reported_options}
        if new:
            self.reported_options.update(new)
            self.stream.write("options", options=new)

    def report_skip(self, test: str, report: Any) -> None:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        self.stream.write("skip", test=test, reason=re.sub("^Skipped: ?", "", str(reason))[:200])

    def report_members(self, collector: Any, report: Any) -> None:
        """Reports what a module or class gave, leaving out the names that start with `test`, as most do."""
        names = {getattr(child, "originalname", None) or child.name for child in report.result}
        is_class = isinstance(collector, pytest.Class)
        self.stream.write(
            "members",
            test=id_of(collector),
            names=sorted(name for name in names if not name.startswith("test")),
            empty=not names,
            bases=[base.__name__ for base in collector.obj.__mro__[1:]] if is_class else None,
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> HookWrapper:
        if isinstance(collector, pytest.File):
            self.current_test = id_of(collector)
        result = yield
        with contextlib.suppress(Exception):
            report = result.get_result()
            if report.skipped:
                self.report_skip(id_of(collector), report)
            elif report.passed and isinstance(collector, (pytest.Module, pytest.Class)):
                self.report_members(collector, report)

    def pytest_collection_finish(self, session: Any) -> None:
        self.report_options()
        cases = {}
        for item in session.items:
            if arguments := absl_arguments_of(item):
                cases[id_of(item)] = arguments
        if cases:
            self.stream.write("cases", cases=cases)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self.current_test = id_of(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> HookWrapper:
        result = yield
        with contextlib.suppress(Exception):
            report = result.get_result()
            if report.skipped:
                self.report_skip(id_of(item), report)
            elif call.when == "teardown" and (metrics := metrics_of(item)):
                self.stream.write("metrics", test=id_of(item), metrics=metrics)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.report_options()
