"""Turns Ctrl-C and SIGTERM into `KeyboardInterrupt`, on which a command cancels its runs and prints what it knows."""

import math
import signal
import time

_SAME_REQUEST_SECONDS = 2


def stop_on_signals() -> None:
    """Installs the handlers. Signals that come close together count as one.

    `timeout` and `uv run` pass on a signal that this process also gets directly, and the second would lose the report.
    """
    last_raised = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last_raised
        if time.monotonic() - last_raised > _SAME_REQUEST_SECONDS:
            last_raised = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
