"""Keeps Python's cycle collector off the imported modules, where it would spend a third of a short command's time."""

import atexit
import gc
import threading
import time

_START_CPU_SECONDS = 1.5


def _resume() -> None:
    while time.process_time() < _START_CPU_SECONDS:
        time.sleep(0.25)
    gc.freeze()
    gc.enable()


def spare_the_collector() -> None:
    """Imports make many objects and almost no garbage, and what is left at exit goes with the process."""
    gc.disable()
    threading.Thread(target=_resume, daemon=True).start()
    atexit.register(gc.freeze)
