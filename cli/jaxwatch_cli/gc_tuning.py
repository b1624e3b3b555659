"""Keeps Python's garbage collector from scanning the imported modules, which would slow every short command.

Imports make many objects and almost no garbage. This changes only jaxwatch's own process, never the tests'.
"""

import atexit
import gc
import threading
import time

_START_UP_CPU_SECONDS = 1.5
_POLL_SECONDS = 0.25


def _resume_after_start_up() -> None:
    while time.process_time() < _START_UP_CPU_SECONDS:
        time.sleep(_POLL_SECONDS)
    gc.freeze()  # later collections skip all that exists now
    gc.enable()


def defer_gc() -> None:
    """Turns garbage collection off until start-up is over, and skips the collection at exit.

    Commands import what they need as they go, so no one line marks the end of start-up. A thread watches the CPU time
    instead.
    """
    gc.disable()
    threading.Thread(target=_resume_after_start_up, daemon=True).start()
    atexit.register(gc.freeze)  # what is left goes with the process
