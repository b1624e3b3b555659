"""Notes what a pytest run shows besides outcomes: deprecations, config options, metrics and what was collected.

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
from typing import Any, Callable

import jaxwatch_guard as guard
import pytest
from jaxwatch_options import options_of

Wrapper = Any  # a generator that is sent pluggy's result

MOST_WARNINGS, MESSAGE_LIMIT, FRAME_LIMIT = 500, 600, 200
COMING_CHANGES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
ANNOUNCES_A_REMOVAL = re.compile("deprecat|will be removed", re.IGNORECASE)


def top_of(module: object) -> str:
    return str(module).partition(".")[0]


def issuer_of(frame: FrameType, text: str) -> str:
    """A decorator's package warns on behalf of the function that it wraps."""
    own = top_of(frame.f_globals.get("__name__"))
    for variable in frame.f_code.co_freevars:
        wrapped = frame.f_locals.get(variable)
        is_watched = callable(wrapped) and top_of(getattr(wrapped, "__module__", "")) in guard.SETTINGS["modules"]
        if is_watched and (own not in guard.SETTINGS["modules"] or getattr(wrapped, "__name__", "?") in text):
            return top_of(wrapped.__module__)
    return own


class Observer:
    def __init__(self, stream: guard.Stream, id_of: Callable[[Any], str]) -> None:
        self.stream, self.id_of = stream, id_of
        self.busy_with = ""
        self.warned: set[tuple[str, str, int]] = set()
        self.options: dict[str, str] = {}
        self.watch_warnings()

    def watch_warnings(self) -> None:
        """pytest's own record misses what the project filters out, and does not say which package warned."""
        warn, process = warnings.warn, os.getpid()

        @functools.wraps(warn)
        def noting(message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **named: Any) -> None:
            __tracebackhide__ = True
            caller = sys._getframe(1)
            with contextlib.suppress(Exception):
                if process == os.getpid():
                    self.note_warning(message, category, caller)
            # One level more for this function, unless Python skips the caller's frame anyway.
            skipped = named.get("skip_file_prefixes")
            level = max(stacklevel, 2 if skipped else 1) + (not caller.f_code.co_filename.startswith(skipped or ()))
            warn(message, category, level, *more, **named)

        warnings.warn = noting

    def note_warning(self, message: object, category: type | None, caller: FrameType) -> None:
        kind, text = type(message) if isinstance(message, Warning) else category or UserWarning, str(message)
        if len(self.warned) >= MOST_WARNINGS:
            return
        if not issubclass(kind, COMING_CHANGES) and not ANNOUNCES_A_REMOVAL.search(f"{kind.__name__} {text}"):
            return
        module = issuer_of(caller, text)
        outside, imports = caller.f_back, int(caller.f_code.co_name == "<module>")
        while outside and top_of(outside.f_globals.get("__name__")) in (module, "importlib", "contextlib"):
            imports += outside.f_code.co_name == "<module>"
            outside = outside.f_back
        if imports > 1:
            return  # the package's own use, as it is imported
        if outside and (key := (text, outside.f_code.co_filename, outside.f_lineno)) not in self.warned:
            self.warned.add(key)
            frames = [
                (os.path.abspath(frame.f_code.co_filename), line or 0, frame.f_code.co_name)  # noqa: PTH100
                for frame, line in traceback.walk_stack(outside)
            ]
            fields = {"module": module, "category": kind.__name__, "message": text[:MESSAGE_LIMIT]}
            self.stream.write("warning", test=self.busy_with, frames=frames[:FRAME_LIMIT], **fields)

    def note_options(self) -> None:
        """Each at its first reading. The tests may have set it, so it is only a hint of a default."""
        if new := {
            name: value for name, value in options_of(guard.SETTINGS["modules"]).items() if name not in self.options
        }:
            self.options.update(new)
            self.stream.write("options", options=new)

    def note_skip(self, test: str, report: Any) -> None:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        self.stream.write("skip", test=test, reason=re.sub("^Skipped: ?", "", str(reason))[:200])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        if isinstance(collector, pytest.File):
            self.busy_with = self.id_of(collector)
        result = yield
        with contextlib.suppress(Exception):
            test, report = self.id_of(collector), result.get_result()
            if report.skipped:
                self.note_skip(test, report)
            elif report.passed and isinstance(collector, (pytest.Module, pytest.Class)):
                is_class = isinstance(collector, pytest.Class)
                names = {getattr(child, "originalname", None) or child.name for child in report.result}
                self.stream.write(
                    "members",
                    test=test,
                    names=sorted(name for name in names if not name.startswith("test")),
                    empty=not names,
                    bases=[base.__name__ for base in collector.obj.__mro__[1:]] if is_class else None,
                )

    def pytest_collection_finish(self, session: Any) -> None:
        self.note_options()
        cases = {}
        for item in session.items:
            if arguments := getattr(getattr(item, "cls", None), "_test_params_reprs", {}).get(item.name):
                cases[self.id_of(item)] = arguments
        if cases:
            self.stream.write("cases", cases=cases)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self.busy_with = self.id_of(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Wrapper:
        result = yield
        with contextlib.suppress(Exception):
            report = result.get_result()
            if report.skipped:
                self.note_skip(self.id_of(item), report)
            elif call.when == "teardown" and (metrics := metrics_of(item)):
                self.stream.write("metrics", test=self.id_of(item), metrics=metrics)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.note_options()


def metrics_of(item: Any) -> dict[str, float]:
    metrics = {}
    for name, value in item.user_properties:
        with contextlib.suppress(Exception):
            if not isinstance(value, bool) and (isinstance(value, (numbers.Real, str)) or value.shape == ()):
                metrics[str(name)[:100]] = float(value)
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        metrics["benchmark_seconds"] = item.funcargs["benchmark"].stats.stats.median
    return metrics
