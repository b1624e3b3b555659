"""Keeps Python's garbage collector from scanning the imported modules, which would slow every short command.

Imports make many objects and almost no garbage. This changes only jaxwatch's own process, never the tests'.
"""

import atexit
import ctypes
import gc
import threading
import time
from contextlib import suppress

_START_UP_CPU_SECONDS = 1.5
_POLL_SECONDS = 0.25
_M_ARENA_MAX = -8  # from glibc's malloc.h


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


def share_one_heap() -> None:
    """Has the threads that start from here on reuse each other's freed memory, which glibc otherwise keeps apart."""
    with suppress(AttributeError):  # other C libraries lack the function
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
