"""Watches each Python process of the environment, such as a script or a test's child, and reports as it exits.

A .pth file starts it. It must not change what the process does, so it replaces no function, and imports nothing that
is not built into Python until the process exits. It writes these events:

    options    the config options of the watched packages, among which a search looks for a workaround
    exit       for a script: the exception that ended the process, or else the line at which it exited
"""

import atexit
import os
import sys

TYPE_CHECKING = False  # typing is not built in
if TYPE_CHECKING:
    from types import FrameType

_main_frames: "list[FrameType]" = []
_is_watching = False
_PATH_AT_START = list(sys.path)  # before Python puts a script's folder first


def watch(reports_folder: str, modules: "list[str]", is_script: bool) -> None:
    """Arranges for this process to report. `modules` are the top-level modules of the watched packages."""
    global _is_watching
    if _is_watching:  # Python may read a .pth file twice
        return
    _is_watching = True
    # The first handler to be registered runs last, after all of the process's own.
    atexit.register(_report_quietly, modules, is_script)
    if not is_script:
        return
    _keep_the_traceback_of_a_crash(reports_folder)
    if getattr(sys, "argv", [""])[0].endswith(".py"):
        sys.setprofile(_remember_the_main_frame)


def _keep_the_traceback_of_a_crash(reports_folder: str) -> None:
    import faulthandler

    if not faulthandler.is_enabled() and os.access(reports_folder, os.W_OK):
        file = os.open(f"{reports_folder}/{os.getpid()}.crash", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(file, all_threads=False)


def _remember_the_main_frame(frame: "FrameType", *_: object) -> None:
    """Keeps the script's own frame, and stops before its first line. `sys.exit` leaves no traceback to read."""
    if frame.f_globals.get("__name__") == "__main__":
        _main_frames.append(frame)
        sys.setprofile(None)


def _report_quietly(modules: "list[str]", is_script: bool) -> None:
    if not is_script and not any(module in sys.modules for module in modules):
        return
    try:  # noqa: SIM105 - contextlib is not built in
        _report(modules, is_script)
    except Exception:
        pass


def import_the_reporters() -> None:
    """Imports the modules that write events. They must not find a json.py, say, beside the script."""
    own_path, sys.path = sys.path, _PATH_AT_START
    try:
        __import__("jaxwatch_guard")
        __import__("jaxwatch_options")
    finally:
        sys.path = own_path


def _report(modules: "list[str]", is_script: bool) -> None:
    import_the_reporters()
    import jaxwatch_guard as guard
    from jaxwatch_options import options_of

    stream = guard.EventStream()
    stream.write("options", options=options_of(modules))
    error = getattr(sys, "last_value", None)  # which Python sets as it prints an uncaught exception
    if is_script and error is not None:
        stream.write("exit", **guard.describe_failure(error, ""))
    elif is_script:
        stream.write("exit", frames=guard.describe_frames((frame, frame.f_lineno) for frame in _main_frames))
    stream.close()
