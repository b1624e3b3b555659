"""Records which of some watched lines run, in each Python process of the environment. A .pth file starts it.

Each record is an empty folder, made at once, so that a process that is killed loses none:

    started    some process watched
    NUMBER     the watched line with this number ran
    lost       some code ran unseen, so a line that has no record may have run too

From Python 3.12 it uses `sys.monitoring`, which costs next to nothing and sees every thread. Before that it needs
the one trace function that a thread can have, which coverage tools and debuggers also want.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False  # typing is not built in
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    # A watched line's number, its file's paths, the lines that stand for it, and the name that their code must have.
    Watched = tuple[int, list[str], list[int], str | None]

_SPARE_TOOL_IDS = (4, 3)  # those that Python reserves for no kind of tool
# XLA calls back into Python from threads of its own, which have no trace function. This function of jax sets that up.
_LOWERS_A_CALLBACK = "emit_python_callback"
_watchers: list[Watcher] = []


def watch(folder: str, watched: list[Watched]) -> None:
    """Starts to watch the lines that no earlier process has reached."""
    if _watchers or not os.access(folder, os.W_OK):  # Python may read a .pth file twice
        return
    reached = os.listdir(folder)  # noqa: PTH208 - pathlib is not built in
    watcher = Watcher(folder, [line for line in watched if str(line[0]) not in reached])
    _watchers.append(watcher)
    watcher.record("started")
    if watcher.pending and hasattr(sys, "monitoring"):
        _monitor(watcher, sys.monitoring)
    elif watcher.pending:
        Tracer(watcher).start()


class Watcher:
    """The lines that this process still waits for."""

    def __init__(self, folder: str, watched: list[Watched]) -> None:
        self.pending = {line[0] for line in watched}
        self._folder = folder
        self._watched = watched
        self._by_file_name: dict[str, list[Watched]] = {}
        # Tests patch modules freely, os among them.
        self._make_folder, self._real_path = os.mkdir, os.path.realpath

    def record(self, name: object) -> None:
        try:  # noqa: SIM105 - contextlib is not built in
            self._make_folder(f"{self._folder}/{name}")
        except OSError:  # another process was first
            pass

    def in_file(self, name: str) -> list[Watched]:
        """Returns the watched lines of a file, by the name that its code has for it."""
        if name not in self._by_file_name:
            try:
                path = self._real_path(name)
            except (OSError, ValueError):  # the name is no path, or the working folder is gone
                path = name
            self._by_file_name[name] = [line for line in self._watched if path in line[1]]
        return self._by_file_name[name]

    def may_reach_a_line(self, code: CodeType) -> bool:
        return any(
            number in self.pending and lines[-1] >= code.co_firstlineno
            for number, _, lines, _ in self.in_file(code.co_filename)
        )

    def on_line(self, code: CodeType, line: int) -> None:
        for number, _, lines, function in self.in_file(code.co_filename):
            if line in lines and number in self.pending and function in (None, code.co_name):
                self.record(number)
                self.pending.discard(number)


def _monitor(watcher: Watcher, monitoring: Any) -> None:
    """Looks once at each function, and once at each line of those in watched files."""
    tool = next((tool for tool in _SPARE_TOOL_IDS if monitoring.get_tool(tool) is None), None)
    if tool is None:
        watcher.record("lost")
        return

    def on_start(code: CodeType, _: int) -> Any:
        if watcher.may_reach_a_line(code):
            monitoring.set_local_events(tool, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def on_line(code: CodeType, line: int) -> Any:
        watcher.on_line(code, line)
        if not watcher.pending:
            monitoring.set_events(tool, 0)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "jaxwatch")
    monitoring.register_callback(tool, monitoring.events.PY_START, on_start)
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    monitoring.set_events(tool, monitoring.events.PY_START)


class Tracer:
    """Watches with a trace function, and notices when code may have run without it.

    An audit hook would notice more, but it doubles the time that jax takes to trace.
    """

    def __init__(self, watcher: Watcher) -> None:
        import threading

        self._threading: Any = threading
        self._watcher = watcher
        self._other_files: set[str] = set()
        self._set_trace, self._start_thread = sys.settrace, _thread.start_new_thread
        self._trace = self._on_call  # one object, to tell it by identity

    def start(self) -> None:
        self._threading.settrace(self._trace)
        self._set_trace(self._trace)
        vars(sys)["settrace"], vars(_thread)["start_new_thread"] = self._on_set_trace, self._on_start_thread
        atexit.register(self._at_exit)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        code = frame.f_code
        if not self._watcher.pending:
            self._set_trace(None)
        elif code.co_name == _LOWERS_A_CALLBACK:
            self._watcher.record("lost")
        elif code.co_filename not in self._other_files:  # this runs for every call, so most files must cost little
            if not self._watcher.in_file(code.co_filename):
                self._other_files.add(code.co_filename)
            elif self._watcher.may_reach_a_line(code):
                return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            self._watcher.on_line(frame.f_code, frame.f_lineno)
        return self._on_line

    def _on_set_trace(self, function: Any) -> None:
        if function is not self._trace:
            self._watcher.record("lost")
        self._set_trace(function)

    def _on_start_thread(self, function: Any, arguments: Any, keywords: Any = None) -> int:
        """Traces a thread that is started without `threading`."""

        def run() -> None:
            self._set_trace(self._trace)
            function(*arguments, **(keywords or {}))

        return self._start_thread(run, ())

    def _at_exit(self) -> None:
        """Notices a trace function that was set from C, as coverage's is."""
        if sys.gettrace() is not self._trace or self._threading._trace_hook is not self._trace:
            self._watcher.record("lost")
