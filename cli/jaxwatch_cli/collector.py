"""Keeps Python's cycle collector off the imported modules, where it would spend a third of a short command's time."""

import atexit
import gc
import threading

_START_SECONDS = 1.5


def _resume() -> None:
    gc.freeze()
    gc.enable()


def spare_the_collector() -> None:
    """Imports make many objects and almost no garbage, and what is left at exit goes with the process."""
    gc.disable()
    timer = threading.Timer(_START_SECONDS, _resume)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)
